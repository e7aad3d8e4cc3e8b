"""Where a transcript is written: blocks that stay and, on a terminal, a changing foot beneath them."""

from typing import Final, NamedTuple

import trio
from markdown_it import MarkdownIt
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.live import Live
from rich.segment import Segment, SegmentLines
from rich.spinner import Spinner
from rich.syntax import Syntax
from rich.text import Text

from eyrie_trio.cli.terminal.output import Cell, out, say, styled, visible

# With HTML on, `List<String>` would lose its second half.
_PARSER: Final = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])

FRAMES_PER_SECOND: Final = 12
_PREVIEW_CHARS_MAX: Final = 4000
_OPEN_BLOCK_CHARS_MAX: Final = 100_000


# An agent's Markdown, drawn for a terminal while it is still arriving.


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Code(markdown.CodeBlock):
    """In the terminal's own colours and with no frame, so that it can be copied."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True)


class _ListItem(markdown.ListItem):
    """Keeps the number's full stop, and lines up although each item is drawn before the next is known."""

    def render_number(
        self, console: Console, options: ConsoleOptions, number: int, last_number: int
    ) -> RenderResult:
        marker = f"{number:>2}. "
        for line in console.render_lines(
            self.elements, options.update(width=options.max_width - len(marker))
        ):
            yield from [Segment(marker), *line, Segment.line()]
            marker = " " * len(marker)


class Markdown(markdown.Markdown):
    """A link shows its address instead of hiding it."""

    elements = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "list_item_open": _ListItem,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False, justify="default")
        self.parsed = _PARSER.parse(visible(text))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        # Parsing decodes `%1B` and `&#13;`, so what comes out of it needs the same care as what went in.
        segments = []
        for part in super().__rich_console__(console, options):
            rendered = [part] if isinstance(part, Segment) else console.render(part, options)
            segments += [Segment(visible(segment.text), segment.style) for segment in rendered]
        while segments and segments[0].text in ("", "\n"):  # Rich puts a blank line before a list.
            del segments[0]
        yield from segments


class Split(NamedTuple):
    finished: str
    rest: str
    is_inside_list: bool


def split_finished(text: str) -> Split:
    """Cuts before the last block or list item, which alone can still change."""
    *whole_lines, last_line = text.split("\n")
    start, is_inside_list = 0, False
    for token in _PARSER.parse("\n".join(map(visible, whole_lines))):
        is_item = token.level == 1 and token.type == "list_item_open"
        if (token.level == 0 or is_item) and token.map and token.map[0] > start:
            start, is_inside_list = token.map[0], is_item
    rest = "\n".join([*whole_lines[start:], last_line])
    return Split("\n".join(whole_lines[:start]), rest, is_inside_list)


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
        self._set_off(self.aside)
        self.more(*lines)

    def more(self, *lines: Cell) -> None:
        """Prints more lines of the last block."""
        if lines:
            say(self.aside, *lines, between="\n")

    def unwrapped(self, text: Text) -> None:
        """More of the last block, for the terminal to wrap, so that a command in it is copied as one line."""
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
            self._set_off(self._console)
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
        """The foot. It is never taller than the terminal, which could not then take it back."""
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

    def _set_off(self, console: Console) -> None:
        if not self._is_blank:
            say(
                console if self._has_answered else self.aside
            )  # An answer in a file starts on its first line.
        self._is_blank = False
        self._has_answered |= console is out

    def _print_finished(self, text: str) -> None:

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
    # It is slow to import, and only a terminal needs it.

    return Markdown(text)
