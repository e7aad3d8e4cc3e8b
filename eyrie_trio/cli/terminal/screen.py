"""The screen that a transcript is written to.

Finished blocks of text stay where they are printed. On a terminal, the "foot" beneath them is redrawn many
times a second: it has a spinner, and the end of the message that is still being written.
"""

import sys
import time
from typing import Final, TextIO

from eyrie_trio.cli.terminal.output import (
    ERASE_LINE,
    SPINNER,
    Cell,
    Console,
    TerminalStandIn,
    Text,
    out,
    say,
    styled,
    visible,
)

FRAMES_PER_SECOND: Final = 12
_PREVIEW_CHARS_MAX: Final = 4000
_OPEN_BLOCK_CHARS_MAX: Final = 100_000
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
        self._at_line_start = True
        self._terminal: TextIO | None = None  # The real stdout, while the foot is shown.
        self._held: list[str] = []
        self._foot_height = 0

    def block(self, *lines: Cell) -> None:
        """Prints lines, with a blank line before them."""
        self.end_message()
        self._separate(self.aside)
        self.more(*lines)

    def heading(self, text: str) -> None:
        """Prints a line that the next block follows with no gap."""
        self.block(styled(text, "dim"))
        self._is_blank = True

    def more(self, *lines: Cell) -> None:
        """Prints more lines of the last block."""
        if lines:
            say(self.aside, *lines, between="\n")

    def unwrapped(self, text: Text) -> None:
        """Adds to the last block, and lets the terminal wrap it, so that a command is copied as one line."""
        self.aside.print(text)

    def markdown(self, text: str) -> None:
        if self.aside.is_terminal:
            _print(_markdown(text, self.aside.width), self.aside)
        else:
            self.more(text.rstrip())

    def write(self, text: str, style: str | None = None) -> None:
        """Adds to the message being written. With no `style` it is an answer."""
        if self._open_text is None:
            self._open_text, self._open_style = "", style
            self._separate(self._console)
        if not self._console.is_terminal:
            print(visible(text), end="", file=self._console.file, flush=True)
            self._at_line_start = text.endswith("\n")
            return
        self._open_text += text
        if "\n" in text:
            self._print_finished(self._open_text)

    def end_message(self) -> None:
        text, self._open_text = self._open_text, None
        if text and text.strip():
            _print(self._drawn(text.rstrip(), out.width), self._console)
        if not self._at_line_start:
            say(self._console)
            self._at_line_start = True

    def show_activity(self, activity: str) -> None:
        """Shows the foot until `hide_activity`.

        Meanwhile stdout is held back for `draw_frame`, since redrawing the foot for each line is slow.
        """
        self.activity = activity
        if not self._terminal and out.takes_escape_codes:
            self._terminal, sys.stdout = sys.stdout, TerminalStandIn(self._held.append)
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
        mark = SPINNER[int(time.monotonic() * FRAMES_PER_SECOND) % len(SPINNER)]
        lines = self._drawn(preview, width) if preview.strip() else []
        lines += drawn_lines(styled(f"{mark} {self.activity}", "dim"), width)
        return lines[-max(1, out.height - 2) :]

    def _replace_foot(self, lines: list[str], cursor: str) -> None:
        erasure = _LINE_UP.join([ERASE_LINE] * self._foot_height)
        print(
            "".join([erasure, *self._held, "\n".join(lines), cursor]), end="", file=self._terminal, flush=True
        )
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

        # Past the limit a block is cut, since parsing it again for every line would take ever longer.
        if self._open_style or len(text) > _OPEN_BLOCK_CHARS_MAX:
            finished, _, self._open_text = text.rpartition("\n")
            _print(self._drawn(finished, out.width), self._console)
            return
        finished, self._open_text, is_inside_list = split_finished(text)
        if finished.strip():
            _print(self._drawn(finished, out.width), self.answers)
            if not is_inside_list:
                say(self.answers)

    def _drawn(self, text: str, width: int) -> list[str]:
        if self._open_style:
            return self._console.drawn(styled(text, self._open_style).lines(width))
        return _markdown(text, width)


def drawn_lines(content: Text, width: int) -> list[str]:
    return out.drawn(content.lines(width))


def _print(lines: list[str], console: Console) -> None:
    print("".join(f"{line}\n" for line in lines), end="", file=console.file, flush=True)


def _markdown(text: str, width: int) -> list[str]:
    from eyrie_trio.cli.terminal.markdown import draw

    return draw(text, width)
