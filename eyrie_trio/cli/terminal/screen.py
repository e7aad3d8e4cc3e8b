"""The screen that a transcript is written to.

Finished blocks of text stay where they are printed. On a terminal, the "foot" beneath them is redrawn many
times a second: it has a spinner, and the end of the message that is still being written.
"""

import sys
import time
from typing import Final, TextIO

from eyrie_trio.cli.terminal import output
from eyrie_trio.cli.terminal.output import Cell, Console, Text, out, say, styled

FRAMES_PER_SECOND: Final = 12
_PREVIEW_CHARS_MAX: Final = 4000
_GROWTH_BEFORE_PARSING: Final = 1.1  # Parsing a long block again for each line would take ever longer.
_LINE_UP: Final = "\x1b[1A"
_HIDE_CURSOR: Final = "\x1b[?25l"
_SHOW_CURSOR: Final = "\x1b[?25h"


class Screen:
    """Answers go to stdout, as Markdown on a terminal and as they are in a pipe. The rest goes to `aside`."""

    def __init__(self, aside: Console) -> None:
        self.aside = aside
        self.answers: Console = out
        self.activity = ""  # The words beside the spinner.
        self._is_blank = True
        self._has_answered = False
        self._open_text: str | None = None  # What is not yet printed of the message being written.
        self._open_style: str | None = None
        self._parsed_chars = 0
        self._at_line_start = True
        self._terminal: TextIO | None = None  # The real stdout, while the foot is shown.
        self._held: list[str] = []
        self._foot_height = 0

    def block(self, *lines: Cell, is_heading: bool = False) -> None:
        """Prints lines, with a blank line before them unless they follow a heading."""
        self.end_message()
        self._separate(self.aside)
        self.more(*lines)
        self._is_blank = is_heading

    def more(self, *lines: Cell) -> None:
        """Prints more lines of the last block."""
        if lines:
            say(self.aside, *lines, between="\n")

    def unwrapped(self, text: Text) -> None:
        """Prints a block that the terminal wraps itself, so that a command in it is copied as one line."""
        self.block()
        self.aside.print(text)

    def markdown(self, text: str) -> None:
        if self.aside.is_terminal:
            _print(self.aside, text)
        else:
            self.more(text.rstrip())

    def write(self, text: str, style: str | None = None) -> None:
        """Adds to the message being written. With no `style` it is an answer."""
        if self._open_text is None:
            self._open_text, self._open_style, self._parsed_chars = "", style, 0
            self._separate(self._console)
        if not self._console.is_terminal:
            print(output.visible(text), end="", file=self._console.file, flush=True)
            self._at_line_start = text.endswith("\n")
            return
        self._open_text += text
        if "\n" in text and self._open_style:
            finished, _, self._open_text = self._open_text.rpartition("\n")
            _print(self.aside, finished, self._open_style)
        elif "\n" in text and len(self._open_text) > self._parsed_chars * _GROWTH_BEFORE_PARSING:
            self._print_finished(self._open_text)

    def end_message(self) -> None:
        text, self._open_text = self._open_text, None
        if text and text.strip():
            _print(self._console, text.rstrip(), self._open_style)
        if not self._at_line_start:
            say(self._console)
            self._at_line_start = True

    def show_activity(self, activity: str) -> None:
        """Shows the foot until `hide_activity`.

        Meanwhile stdout is held back for `draw_frame`, since redrawing the foot for each line is slow.
        """
        self.activity = activity
        if not self._terminal and out.takes_escape_codes:
            self._terminal, sys.stdout = sys.stdout, output.TerminalStandIn(self._held.append)
            self.draw_frame()

    def hide_activity(self) -> None:
        if self._terminal:
            self._replace_foot([], _SHOW_CURSOR)
            sys.stdout, self._terminal = self._terminal, None

    def draw_frame(self) -> None:
        if self._terminal:
            self._replace_foot(self.foot(out.width), _HIDE_CURSOR)

    def foot(self, width: int) -> list[str]:
        """Returns the foot's lines. A foot taller than the terminal could not be erased, so it is cut."""
        # The first line says what kind of block this is, so it stays when the middle is left out.
        first_line, newline, rest = (self._open_text or "").partition("\n")
        preview = first_line[-_PREVIEW_CHARS_MAX:] + newline + rest[-_PREVIEW_CHARS_MAX:]
        mark = output.SPINNER[int(time.monotonic() * FRAMES_PER_SECOND) % len(output.SPINNER)]
        lines = _drawn(preview, self._open_style, width) if preview.strip() else []
        lines += _drawn(f"{mark} {self.activity}", "dim", width)
        return lines[-max(1, out.height - 2) :]

    def _replace_foot(self, lines: list[str], cursor: str) -> None:
        erasure = _LINE_UP.join([output.ERASE_LINE] * self._foot_height)
        frame = "".join([erasure, *self._held, "\n".join(lines), cursor])
        print(frame, end="", file=self._terminal, flush=True)
        self._held.clear()
        self._foot_height = len(lines)

    @property
    def _console(self) -> Console:
        return self.aside if self._open_style else self.answers

    def _separate(self, console: Console) -> None:
        if not self._is_blank:
            # An answer in a file starts on its first line.
            say(console if self._has_answered else self.aside)
        self._is_blank = False
        self._has_answered |= console is out

    def _print_finished(self, text: str) -> None:
        from eyrie_trio.cli.terminal.markdown import split_finished

        finished, self._open_text, is_inside_list = split_finished(text)
        self._parsed_chars = len(self._open_text)
        if finished.strip():
            _print(self.answers, finished)
            if not is_inside_list:
                say(self.answers)


def _print(console: Console, text: str, style: str | None = None) -> None:
    lines = _drawn(text, style, console.width, console)
    print("".join(f"{line}\n" for line in lines), end="", file=console.file, flush=True)


def _drawn(text: str, style: str | None, width: int, console: Console = out) -> list[str]:
    """Returns the text's lines with their escape codes. With no style, the text is Markdown."""
    if style:
        return console.drawn(styled(text, style).lines(width))
    from eyrie_trio.cli.terminal.markdown import draw

    return draw(text, width)
