"""A session as Markdown: the conversation first, with tool output and reasoning folded away."""

import re
from contextlib import closing
from datetime import UTC, datetime
from typing import Any, BinaryIO, Final

import trio
from markdown_it import MarkdownIt

from eyrie_trio.history.draft import BATCH_EVENTS
from eyrie_trio.protocol.fold import Item
from eyrie_trio.protocol.limits import KIB
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.log import read
from eyrie_trio.store.tables import sessions
from eyrie_trio.store.tables.sessions import SessionRow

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

_BATCH_CHARS: Final = 256 * KIB


# Text is escaped so that it cannot change the document around it.


def prose(text: str) -> str:
    """Returns a message's Markdown, made safe to embed. If that fails, the message is shown as code."""
    markdown = _LINE_END.sub("\n", text.strip())  # Indented, it would continue a list before it.
    if not _NEEDS_CARE.search(markdown):
        return markdown
    if len(markdown) <= _PARSED_CHARS_MAX:
        markdown = _tamed(markdown)
        if all(_is_tame(viewer, markdown) for viewer in _VIEWERS):
            return markdown
    return fenced(text)


def _tamed(markdown: str) -> str:
    """Turns HTML and link definitions into text and images into links, lowers headings, closes fences."""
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
    """Quotes text. Tabs become spaces, or the quote's mark would shift them and change what is code."""
    return "\n".join(f"> {line.expandtabs(4)}" if line else ">" for line in _LINE_END.split(block))


def _backticks(text: str, least: int) -> str:
    """Returns more backticks than the text has in a row."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


async def write_markdown(db: Database, session: SessionRow, file: BinaryIO, *, include_rewound: bool) -> None:
    title = session.title or session.suggested_title or "Untitled session"
    facts = filter(None, [session.provider_id, session.agent_options.model, session.cwd])
    file.write(f"# {plain(title)}\n\n{' · '.join(map(code, facts))}\n".encode())
    after_seq = 0
    while after_seq < session.last_seq:
        sessions.require(db, session.id)
        entries, after_seq = _some_entries(db, session, after_seq, include_rewound)
        await trio.to_thread.run_sync(_write, entries, file)  # Parsing one message can take a second.


def _some_entries(
    db: Database, session: SessionRow, after_seq: int, include_rewound: bool
) -> tuple[list[Item], int]:
    """Returns the next batch of entries, and the number of the last event that it covers."""
    through_seq, room = min(after_seq + BATCH_EVENTS, session.last_seq), _BATCH_CHARS
    batch = []
    entries = read.entries(db, session, after_seq, through_seq, include_rewound=include_rewound)
    with closing(entries):
        for entry in entries:
            batch.append(entry)
            room -= len(str(entry))
            if room <= 0:
                return batch, entry.get("openedSeq") or entry["sessionSeq"]
    return batch, through_seq


def _write(entries: list[Item], file: BinaryIO) -> None:
    for entry in entries:
        if block := _block(entry):
            file.write(f"\n{quoted(block) if 'parentToolCallId' in entry else block}\n".encode())


def _block(entry: Item) -> str | None:
    match entry:
        case {"type": "message.user", "text": text}:
            when = datetime.fromtimestamp(entry["createdAt"] // 1000, UTC)
            steered = f"\n\n## {plain(entry['providerId'])}" if entry["seq"] > 1 else ""
            mark = " (rewound)" if "rewound" in entry else ""
            return f"## You, {when:%Y-%m-%d %H:%M} UTC{mark}\n\n{quoted(prose(text))}{steered}"
        case {"type": "run.started", "kind": "turn"}:
            return f"## {plain(entry['providerId'])}"
        case {"type": "message", "role": "reasoning", "text": text}:
            return _folded("Reasoning", prose(text))
        case {"type": "message", "text": text} | {"type": "approval.requested", "kind": "plan", "text": text}:
            return prose(text)
        case {"type": "tool"}:
            return _tool(entry)
        case {"type": "plan.updated", "steps": steps}:
            marks = {"completed": "x"}
            return "\n".join(f"- [{marks.get(step['status'], ' ')}] {plain(step['text'])}" for step in steps)
        case {"type": "input.requested", "questions": questions}:
            return "\n\n".join(f"**Question:** {plain(question['text'])}" for question in questions)
        case {"type": "input.resolved", "answers": answers}:
            return "\n\n".join(f"**Answer:** {plain(', '.join(chosen))}" for chosen in answers.values())
    remark = _remark(entry)
    return remark and f"*{plain(remark)}*"


def _remark(entry: Item) -> str | None:
    match entry:
        case {"type": "control.requested", "command": command}:
            return f"You ran {command}."
        case {"type": "context.compacted"}:
            return "The agent replaced its history with a summary."
        case {"type": "notice", "text": text}:
            return f"Notice: {text}"
        case {"type": "run.completed", "error": {"message": message}}:
            return f"Failed: {message}"
        case {"type": "run.completed", "status": "failed" | "interrupted" as status}:
            return f"{status.title()}."
    return None


def _tool(call: Item) -> str:
    outcome = [] if call["status"] == "completed" else [call["status"]]
    if call.get("exitCode"):
        outcome.append(f"exit code {call['exitCode']}")
    label = f"**{call['kind'].title()}**" if call["kind"] != "other" else "**Tool**"
    if outcome:
        label += f" ({', '.join(outcome)})"
    title = call["title"].strip() or call["name"]
    blocks = [f"{label}\n\n{fenced(title)}" if "\n" in title else f"{label} {code(title)}"]
    blocks += [fenced(diff["unified"], "diff") for diff in call.get("diffs", ())]
    if call["output"].strip():
        blocks.append(_folded("Output", fenced(call["output"])))
    return "\n\n".join(blocks)


def _folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"
