"""A session as Markdown: the conversation first, with tool output and reasoning folded away."""

import re
from contextlib import closing
from datetime import UTC, datetime
from typing import BinaryIO, Final

from markdown_it import MarkdownIt

from eyrie_trio.history.reading import BATCH_EVENTS
from eyrie_trio.protocol.fold import Item
from eyrie_trio.protocol.limits import KIB
from eyrie_trio.store import sessions, timeline
from eyrie_trio.store.database import Database
from eyrie_trio.store.sessions import SessionRow
from eyrie_trio.workspace.pacing import give_way

_BATCH_BYTES: Final = 32 * KIB

_BLOCKS: Final = MarkdownIt("commonmark", {"html": False}).disable("inline")
_PARSED_CHARS_MAX: Final = 256 * KIB  # Parsing more would stall the daemon.
_NEEDS_CARE: Final = re.compile("<|```|~~~")
_CODE_OR_TAG: Final = re.compile(r"\\.|(?<!`)(`+)(?!`).+?(?<!`)\1(?!`)|`+|<(?=[A-Za-z/!?])")
_PUNCTUATION: Final = re.compile(r"[\\`*_\[\]<>&#|~]")
_LINE_END: Final = re.compile(r"\r\n?|\n")


async def write_markdown(db: Database, session: SessionRow, file: BinaryIO) -> None:
    title = session.title or session.suggested_title or "Untitled session"
    facts = filter(None, [session.provider_id, session.model, session.cwd])
    file.write(f"# {_plain(title)}\n\n{' · '.join(map(_code, facts))}\n".encode())
    after_seq = 0
    while after_seq < session.last_seq:
        sessions.require(db, session.id)
        after_seq = _write_some(db, session, after_seq, file)
        await give_way()


def _write_some(db: Database, session: SessionRow, after_seq: int, file: BinaryIO) -> int:
    """Returns how far it got."""
    through_seq, room = min(after_seq + BATCH_EVENTS, session.last_seq), _BATCH_BYTES
    with closing(timeline.entries(db, session, after_seq, through_seq)) as entries:
        for entry in entries:
            if block := _block(entry):
                room -= file.write(f"\n{_quoted(block) if 'parentToolCallId' in entry else block}\n".encode())
            if room <= 0:
                return int(entry.get("openedSeq") or entry["sessionSeq"])
    return through_seq


def _block(entry: Item) -> str | None:
    match entry:
        case {"type": "message.user", "text": text}:
            when = datetime.fromtimestamp(entry["createdAt"] // 1000, UTC)
            steered = f"\n\n## {_plain(entry['providerId'])}" if entry["seq"] > 1 else ""
            return f"## You, {when:%Y-%m-%d %H:%M} UTC\n\n{_quoted(_prose(text))}{steered}"
        case {"type": "run.started", "kind": "turn"}:
            return f"## {_plain(entry['providerId'])}"
        case {"type": "message", "role": "reasoning", "text": text}:
            return _folded("Reasoning", _prose(text))
        case {"type": "message", "text": text} | {"type": "approval.requested", "kind": "plan", "text": text}:
            return _prose(text)
        case {"type": "tool"}:
            return _tool(entry)
        case {"type": "plan.updated", "steps": steps}:
            marks = {"completed": "x"}
            return "\n".join(f"- [{marks.get(step['status'], ' ')}] {_plain(step['text'])}" for step in steps)
        case {"type": "input.requested", "questions": questions}:
            return "\n\n".join(f"**Question:** {_plain(question['text'])}" for question in questions)
        case {"type": "input.resolved", "answers": answers}:
            return "\n\n".join(f"**Answer:** {_plain(', '.join(chosen))}" for chosen in answers.values())
    remark = _remark(entry)
    return remark and f"*{_plain(remark)}*"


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
    blocks = [f"{label}\n\n{_fenced(title)}" if _LINE_END.search(title) else f"{label} {_code(title)}"]
    blocks += [_fenced(diff["unified"], "diff") for diff in call.get("diffs", ())]
    if call["output"].strip():
        blocks.append(_folded("Output", _fenced(call["output"])))
    return "\n\n".join(blocks)


def _prose(text: str) -> str:
    """A message's own Markdown, but with HTML as text and with a code block that it left open closed."""
    if len(text) > _PARSED_CHARS_MAX:
        return _fenced(text)
    lines = _LINE_END.split(text.strip("\r\n"))
    blocks = _BLOCKS.parse("\n".join([*lines, "", "What follows."])) if _NEEDS_CARE.search(text) else []
    code = {number for block in blocks if block.tag == "code" and block.map for number in range(*block.map)}
    lines = [
        line if number in code else _CODE_OR_TAG.sub(_escape_tag, line) for number, line in enumerate(lines)
    ]
    if blocks and blocks[-1].type == "fence":
        lines.append(blocks[-1].markup)
    return "\n".join(lines)


def _escape_tag(found: re.Match[str]) -> str:
    return "\\<" if found[0] == "<" else found[0]


def _plain(text: str) -> str:
    return _PUNCTUATION.sub(r"\\\g<0>", " ".join(text.split()))


def _code(text: str) -> str:
    marks, line = _backticks(text, 1), " ".join(_LINE_END.split(text))
    return f"{marks} {line} {marks}" if "`" in text else f"{marks}{line}{marks}"


def _fenced(text: str, language: str = "") -> str:
    marks = _backticks(text, 3)
    return f"{marks}{language}\n{text.rstrip()}\n{marks}"


def _backticks(text: str, least: int) -> str:
    """More than the text has in a row."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _quoted(block: str) -> str:
    return "\n".join(f"> {line}" if line else ">" for line in _LINE_END.split(block))
