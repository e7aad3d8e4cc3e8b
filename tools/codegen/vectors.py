"""Sample logs and what the Python fold makes of them. A fold in another language must give the same."""

import json
from collections.abc import Iterator
from typing import Any

from eyrie_trio.protocol import Timeline
from eyrie_trio.protocol.events import settles
from eyrie_trio.protocol.shapes import Event


def _log(*bodies: Event) -> list[Event]:
    shared = {"sessionId": "s", "runId": "r", "providerId": "p"}
    return [
        {**shared, "sessionSeq": seq, "seq": seq, "createdAt": seq * 10, **body}
        for seq, body in enumerate(bodies, 1)
    ]


def _event(type: str, **fields: Any) -> Event:
    return {"type": type, **fields}


def _message(step: str, opened_seq: int, **fields: Any) -> Event:
    return {"type": f"message.{step}", "openedSeq": opened_seq, "role": "assistant", **fields}


def _tool(step: str, opened_seq: int, **fields: Any) -> Event:
    call = {"name": "sh", "kind": "execute", "title": "make"} if step in ("started", "completed") else {}
    return {"type": f"tool.{step}", "openedSeq": opened_seq, "toolCallId": f"t{opened_seq}", **call, **fields}


_QUESTION = {"id": "q", "text": "Name?", "options": [], "multiple": False, "freeText": True, "secret": False}

LOGS = {
    "client tools": _log(
        _event("clientTool.requested", callId="a", name="open", input={"path": "x"}),
        _event("clientTool.requested", callId="b", name="open", input={}),
        _event("clientTool.released", callId="b"),
        _event("clientTool.resolved", callId="a", status="resolved"),
        _event("limits.updated", limits=[{"id": "week", "name": "Weekly", "usedPercent": 80.5}]),
        _event("native", method="thread/name/updated", params={"name": "n"}),
    ),
    "completed message": _log(
        _message("delta", 1, text="Helo", occurredAt=5),
        _message("delta", 1, text=" 世界"),
        _message("completed", 1, text="Hello 世界 🦅"),
    ),
    "empty completion": _log(
        _message("delta", 1, text="Cut "),
        _message("delta", 1, text="short"),
        _message("completed", 1, text=""),
    ),
    "retractions": _log(
        _message("delta", 1, text="Streamed"),
        _message("retracted", 1),
        _message("completed", 3, text="Whole"),
        _message("retracted", 3),
    ),
    "interleaved messages": _log(
        _message("delta", 1, text="Hm", role="reasoning"),
        _message("delta", 2, text="Sub", itemId="m", parentToolCallId="t"),
        _message("completed", 2, text="Sub-agent", itemId="m", parentToolCallId="t"),
        _message("completed", 1, text="Hmm", role="reasoning"),
    ),
    "completed tool": _log(
        _tool("started", 1, input={"target": "all"}),
        _tool("updated", 1, locations=[{"path": "/Makefile"}]),
        _tool("delta", 1, text="cc"),
        _tool("completed", 1, status="completed", output="cc -o app", exitCode=0, runId="later"),
    ),
    "truncated tools": _log(
        _tool("started", 1),
        _tool("delta", 1, text="all of it"),
        _tool("completed", 1, status="failed", output="all", truncated=True),
        _tool("started", 4),
        _tool("completed", 4, status="completed", output="some", truncated=True),
    ),
    "requests": _log(
        _event("approval.requested", approvalId="1", kind="tool", title="Run make", options=[]),
        _event("input.requested", inputId="1", questions=[_QUESTION]),
        _event("approval.resolved", approvalId="1", status="resolved", decision="deny"),
        _event("input.resolved", inputId="1", status="resolved", answers={"q": ["Ada"]}),
    ),
    "turn": _log(
        _event("message.user", role="user", text="Go"),
        _event("run.started", kind="turn"),
        _event("plan.updated", steps=[{"text": "Build", "status": "pending"}]),
        _event("notice", level="info", code="retry", text="Trying again"),
        _event("run.completed", status="completed", usage={"costUsd": 0.25}),
    ),
    "control": _log(
        _event("control.requested", command="compact"),
        _event("context.compacted", beforeTokens=9),
        _event("context.updated", usedTokens=3),
        _event("session.updated", mode="plan"),
        _event("control.completed", command="compact"),
    ),
    "rewind": _log(
        _event("files.changed", files=[{"path": "/a", "kind": "add", "added": 1, "removed": 0}]),
        _message("completed", 2, text="Taken back"),
        _tool("started", 3),
        _event("control.requested", command="rewind", seq=1),
        _tool("completed", 3, status="cancelled", seq=2),
        _event("session.rewound", beforeRunId="r", afterSeq=1, seq=3),
    ),
    "unknown types": _log(_event("message.future", openedSeq=1), _event("constructor")),
}


def settled_view(log: list[Event]) -> list[Event]:
    settled = {event["openedSeq"] for event in log if settles(event)}
    return [
        event for event in log if not (event["type"].endswith(".delta") and event["openedSeq"] in settled)
    ]


def _views(log: list[Event]) -> Iterator[tuple[int, ...]]:
    """What a client may hold: the settled view, the log so far, or only its newest page."""
    numbers = tuple(event["sessionSeq"] for event in log)
    yield tuple(event["sessionSeq"] for event in settled_view(log))
    for cut in range(len(log)):
        yield numbers[: cut + 1]
        yield numbers[cut:]


def lines() -> str:
    """One log a line. Each of its cases names the events to add, and gives the items that must result."""
    vectors = []
    for name, log in LOGS.items():
        cases = [
            {"add": view, "items": Timeline(log[seq - 1] for seq in view).items}
            for view in sorted(set(_views(log)))
        ]
        vectors.append({"name": name, "log": log, "cases": cases})
    return "".join(json.dumps(vector, separators=(",", ":")) + "\n" for vector in vectors)
