"""Where a transcript is written: blocks that stay and, on a terminal, the "foot" beneath them."""

from typing import Final

import trio
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.live import Live
from rich.segment import SegmentLines
from rich.spinner import Spinner
from rich.text import Text

from eyrie_trio.cli.terminal.output import Cell, out, say, styled, visible

FRAMES_PER_SECOND: Final = 12
_PREVIEW_CHARS_MAX: Final = 4000
_OPEN_BLOCK_CHARS_MAX: Final = 100_000


class Screen:
    """Answers go to stdout, as Markdown on a terminal and as they are in a pipe. The rest goes to `aside`."""

    def __init__(self, aside: Console) -> None:
        self.aside = aside
        self.answers: Console = out
        self._is_blank = True
        self._has_answered = False
        self._open_text: str | None = None  # What is not yet printed of the message being written.
        self._open_style: str | None = None
        self._at_line_start = True
        self._spinner = Spinner("dots", style="dim")
        self._live: Live | None = None

    def block(self, *lines: Cell) -> None:
        """Prints lines, set off from what came before."""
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
        self.aside.print(text, soft_wrap=True)

    def markdown(self, text: str) -> None:
        if self.aside.is_terminal:
            self.aside.print(_markdown(text))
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
            self._print(text.rstrip())
        if not self._at_line_start:
            say(self._console)
            self._at_line_start = True

    def name_activity(self, activity: str) -> None:
        self._spinner.update(text=styled(activity, "dim"))

    def show_activity(self, activity: str) -> None:
        """Shows a spinner, and the unfinished end of the message, until `hide_activity`."""
        self.name_activity(activity)
        if self._live is None and self.aside.is_terminal:
            self._live = Live(
                self,
                console=self.aside,
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()

    def hide_activity(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    async def animate(self) -> None:
        """Redraws the foot. Rich's own thread would race with printing, and leave old feet on the screen."""
        while self.aside.is_terminal:
            await trio.sleep(1 / FRAMES_PER_SECOND)
            if self._live:
                self._live.refresh()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Draws the foot. A foot taller than the terminal could not be erased, so it is cut."""
        # The first line says what kind of block this is, so it stays when the middle is left out.
        first_line, newline, rest = (self._open_text or "").partition("\n")
        preview = first_line[-_PREVIEW_CHARS_MAX:] + newline + rest[-_PREVIEW_CHARS_MAX:]
        if preview.strip():
            lines = console.render_lines(self._drawn(preview), options, pad=False)
            yield SegmentLines(lines[-max(1, console.height - 3) :], new_lines=True)
        yield self._spinner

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
            self._print(finished)
            return
        finished, self._open_text, is_inside_list = split_finished(text)
        if finished.strip():
            self._print(finished)
            if not is_inside_list:
                say(self.answers)

    def _print(self, text: str) -> None:
        self._console.print(self._drawn(text))

    def _drawn(self, text: str) -> RenderableType:
        return styled(text, self._open_style) if self._open_style else _markdown(text)


def _markdown(text: str) -> RenderableType:
    from eyrie_trio.cli.terminal.markdown import Markdown

    return Markdown(text)
