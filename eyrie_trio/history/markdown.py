"""A session as Markdown: the conversation first, with tool output and reasoning folded away."""

from contextlib import closing
from datetime import UTC, datetime
from typing import BinaryIO, Final

import trio

from eyrie_trio.history.markup import code, fenced, plain, prose, quoted
from eyrie_trio.history.reading import BATCH_EVENTS
from eyrie_trio.protocol.fold import Item
from eyrie_trio.protocol.limits import KIB
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.log import read
from eyrie_trio.store.tables import sessions
from eyrie_trio.store.tables.sessions import SessionRow

_BATCH_CHARS: Final = 256 * KIB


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
    """The next batch, and how far it reaches."""
    through_seq, room = min(after_seq + BATCH_EVENTS, session.last_seq), _BATCH_CHARS
    batch = []
    with closing(
        read.entries(db, session, after_seq, through_seq, include_rewound=include_rewound)
    ) as entries:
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
