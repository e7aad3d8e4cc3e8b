"""The code blocks of a page in the docs, so that tests can run what readers will copy.

[example] = code_blocks("docs/python.md", "python", under="Errors")
"""

from pathlib import Path

from markdown_it import MarkdownIt

CHECKOUT = Path(__file__).parents[2]


def code_blocks(page, language, *, under=None):
    """The text of the page's blocks in `language`: all, or those directly under the heading `under`."""
    tokens = MarkdownIt().parse((CHECKOUT / page).read_text(encoding="utf-8"))
    blocks, heading = [], None
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = tokens[index + 1].content
        elif token.type == "fence" and token.info == language and under in (None, heading):
            blocks.append(token.content)
    if not blocks:
        raise LookupError(f"{page} has no {language} block" + (f" under {under!r}" if under else ""))
    return blocks
