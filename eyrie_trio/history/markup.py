"""Putting text into a Markdown document so that it cannot change what stands round it."""

import re
from typing import Any, Final

from markdown_it import MarkdownIt

from eyrie_trio.protocol.limits import KIB

_PARSED_CHARS_MAX: Final = 128 * KIB
_HEADING_SHIFT: Final = 2  # The document keeps the levels above for itself.

_BLOCKS: Final = MarkdownIt("commonmark", {"html": False}).disable("inline")
_VIEWERS: Final = (MarkdownIt(), MarkdownIt().enable("table"))  # They see different code spans.

_NEEDS_CARE: Final = re.compile(r"[<#]|```|~~~|!\[|\]:|^[ \t>]*[=-]+[ \t]*$", re.MULTILINE)
_TO_KEEP: Final = r"\\.|(?<!`)(`{1,3})(?!`).+?(?<!`)\1(?!`)"
_TO_ESCAPE: Final = r"<(?=[A-Za-z/!?])(?!https?://)|!(?=\[)|^\[(?=[^\]]+\]:)"
_INLINE: Final = re.compile(f"{_TO_KEEP}|(?P<mark>{_TO_ESCAPE})")
_PUNCTUATION: Final = re.compile(r"[\\`*_\[\]<>&#|~]")
_LINE_END: Final = re.compile(r"\r\n?|\n")


def prose(text: str) -> str:
    """A message's own Markdown, tamed. Where that fails, as with a crafted one, it is shown as code."""
    markdown = _LINE_END.sub("\n", text.strip())  # Indented, it would continue a list before it.
    if not _NEEDS_CARE.search(markdown):
        return markdown
    if len(markdown) <= _PARSED_CHARS_MAX:
        markdown = _tamed(markdown)
        if all(_is_tame(viewer, markdown) for viewer in _VIEWERS):
            return markdown
    return fenced(text)


def _tamed(markdown: str) -> str:
    """With HTML and link definitions as text, images as links, headings lowered and an open fence closed."""
    lines = markdown.split("\n")
    blocks = _BLOCKS.parse(f"{markdown}\n\nWhat follows.")
    kept = {number for block in blocks if block.tag == "code" and block.map for number in range(*block.map)}
    lines = [line if number in kept else _INLINE.sub(_escaped, line) for number, line in enumerate(lines)]
    for block in blocks:
        if block.type == "heading_open" and block.map:
            last, marks = block.map[1] - 1, block.markup
            lowered = "#" * min(len(marks) + _HEADING_SHIFT, 6) if "#" in marks else f"\\{marks}"
            lines[last] = lines[last].replace(marks, lowered, 1)
    if blocks[-1].type == "fence":
        lines.append(blocks[-1].markup)
    return "\n".join(lines)


def _escaped(found: re.Match[str]) -> str:
    return f"\\{found[0]}" if found["mark"] else found[0]


def _is_tame(viewer: MarkdownIt, markdown: str) -> bool:
    definitions: dict[str, Any] = {}
    blocks = viewer.parse(f"{markdown}\n\nWhat follows.", definitions)
    tokens = [token for block in blocks for token in (block, *(block.children or ()))]
    is_wild = any(token.type.startswith("html") or token.tag in ("img", "h1", "h2") for token in tokens)
    return not is_wild and not definitions and blocks[-1].type == "paragraph_close"


def plain(text: str) -> str:
    return _PUNCTUATION.sub(r"\\\g<0>", " ".join(text.split()))


def code(text: str) -> str:
    marks, line = _backticks(text, 1), _LINE_END.sub(" ", text)
    return f"{marks} {line} {marks}" if "`" in text else f"{marks}{line}{marks}"


def fenced(text: str, language: str = "") -> str:
    marks = _backticks(text, 3)
    return f"{marks}{language}\n{text.rstrip()}\n{marks}"


def quoted(block: str) -> str:
    """Tabs become spaces, since the quote's mark would move their stops and so change what is code."""
    return "\n".join(f"> {line.expandtabs(4)}" if line else ">" for line in _LINE_END.split(block))


def _backticks(text: str, least: int) -> str:
    """More than the text has in a row."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
