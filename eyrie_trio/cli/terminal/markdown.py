"""An agent's Markdown, drawn for a terminal while it is still arriving.

This module is slow to import, so `screen` imports it only on a terminal.
"""

from typing import Final

from markdown_it import MarkdownIt
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.syntax import Syntax

from eyrie_trio.cli.terminal.output import out, visible

# With HTML on, `List<String>` would lose its second half.
_PARSER: Final = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_BLOCK_PARSER: Final = MarkdownIt("commonmark", {"html": False}).enable("table").disable("inline")


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Code(markdown.CodeBlock):
    """Draws code in the terminal's own colours and with no frame, so that it can be copied."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True)


class _ListItem(markdown.ListItem):
    """Draws every number at one width, since an item is drawn before the list's length is known."""

    def render_number(
        self, console: Console, options: ConsoleOptions, number: int, last_number: int
    ) -> RenderResult:
        marker = f"{number:>2}. "
        narrower = options.update(width=options.max_width - len(marker))
        for line in console.render_lines(self.elements, narrower):
            yield from [Segment(marker), *line, Segment.line()]
            marker = " " * len(marker)


class Markdown(markdown.Markdown):
    """Markdown whose links show their addresses."""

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
        # Parsing decodes `%1B` and `&#13;`, so its output may have new control characters.
        segments = []
        for part in super().__rich_console__(console, options):
            rendered = [part] if isinstance(part, Segment) else console.render(part, options)
            segments += [Segment(visible(segment.text), segment.style) for segment in rendered]
        while segments and segments[0].text in ("", "\n"):  # Rich puts a blank line before a list.
            del segments[0]
        yield from segments


def draw(text: str, width: int) -> list[str]:
    """Returns the lines of the drawn text, with their escape codes."""
    console = Console(force_terminal=out.takes_escape_codes, width=width, height=out.height, highlight=False)
    with console.capture() as drawn:
        console.print(Markdown(text))
    return drawn.get().split("\n")[:-1]


def split_finished(text: str) -> tuple[str, str, bool]:
    """Splits the text before its last block or list item, which is the only part that can still change.

    Returns both parts, and whether the split is inside a list.
    """
    *whole_lines, last_line = text.split("\n")
    start, is_inside_list = 0, False
    for token in _BLOCK_PARSER.parse("\n".join(map(visible, whole_lines))):
        is_item = token.level == 1 and token.type == "list_item_open"
        if (token.level == 0 or is_item) and token.map and token.map[0] > start:
            start, is_inside_list = token.map[0], is_item
    return "\n".join(whole_lines[:start]), "\n".join([*whole_lines[start:], last_line]), is_inside_list
