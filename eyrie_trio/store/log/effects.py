"""What each type of event does to a session's state, and whether it is stored.

An effect writes its event to the open run, or drops it. `is_background` is true for background work.
"""

from collections.abc import Callable
from contextlib import closing
from typing import Final

import attrs

from eyrie_trio.protocol import events
from eyrie_trio.protocol.limits import NAME_CHARS_MAX
from eyrie_trio.protocol.requests import KIND_OF_EVENT, REQUEST_KINDS
from eyrie_trio.protocol.scalars import without_absent
from eyrie_trio.protocol.shapes import Event
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import to_json
from eyrie_trio.store.log.read import events_where
from eyrie_trio.store.log.tail import OpenItem, Tail, item_key
from eyrie_trio.store.tables import sessions
from eyrie_trio.store.tables.runs import rewound_in

Effect = Callable[[Tail, Event, bool], None]

SAME_TITLE: Final = "="
"""The `closed_item` of a tool call whose title did not change, so the search index can skip the row."""

_SUGGESTED_TITLE_CHARS: Final = 80
_LATEST: Final = {"plan.updated": "plan_seq", "context.updated": "context_seq"}  # The columns for snapshots.


def closing_event(item: OpenItem) -> events.Body:
    """Makes the event that ends an item which its agent left open."""
    parent = item.parent_id
    match item.kind:
        case "message":
            role = item.role or "assistant"
            return events.MessageCompleted(role, item_id=item.id or None, parent_tool_call_id=parent)
        case "tool":
            return events.ToolCompleted(item.id, "cancelled", parent_tool_call_id=parent)
        case name if name in REQUEST_KINDS:
            return attrs.evolve(REQUEST_KINDS[name].cancelled(item.id), parent_tool_call_id=parent)
        case _:
            return events.ControlCompleted(item.name)


def _plain(tail: Tail, event: Event, _is_background: bool) -> None:
    tail.write(event)


def _latest(tail: Tail, event: Event, _is_background: bool) -> None:
    tail.write(event)
    column = _LATEST[event["type"]]
    tail.db.execute(f"UPDATE sessions SET {column} = ? WHERE key = ?", (tail.last_seq, tail.key))


def _join(tail: Tail, item: OpenItem, event: Event, is_background: bool) -> None:
    """Writes an event as a part of an open item."""
    if is_background and not item.is_background:
        tail.items.put(item._replace(is_background=True))
    event["openedSeq"] = item.opened_seq
    tail.write(event)


def _end(tail: Tail, item: OpenItem, event: Event) -> None:
    del tail.items[item.key]
    if item.parent_id:
        event["parentToolCallId"] = item.parent_id


# Messages


def _message_id(event: Event) -> str:
    item_id: str = event.get("itemId", "")
    return item_id if item_id.strip() else ""


def _message_key(event: Event, item_id: str) -> str:
    return item_key("message", item_id, event["role"], event.get("parentToolCallId"))


def title_from(prompt: str) -> str:
    return prompt.strip().partition("\n")[0][:_SUGGESTED_TITLE_CHARS].strip()


def _title_of_prompt(event: Event) -> str:
    # Editors put attachments first, and every session would be named after a file.
    words = "\n".join(part["text"] for part in event.get("parts", ()) if part["type"] == "text")
    return title_from(words.strip() or event["text"])


def _user_message(tail: Tail, event: Event, _is_background: bool) -> None:
    tail.db.execute(
        "UPDATE sessions SET suggested_title = ? WHERE key = ? AND suggested_title IS NULL",
        (_title_of_prompt(event), tail.key),
    )
    tail.write(event)


def _message_delta(tail: Tail, event: Event, is_background: bool) -> None:
    item_id = _message_id(event)
    item = tail.items.get(_message_key(event, item_id))
    if item is None:
        item = OpenItem(tail.next_seq, "message", item_id, event["role"], event.get("parentToolCallId"))
        tail.items.put(item)
    _join(tail, item, event, is_background)


def _message_completed(tail: Tail, event: Event, _is_background: bool) -> None:
    key = _message_key(event, _message_id(event))
    item = tail.items.pop(key, None) or tail.items.pop(_message_key(event, ""), None)
    if item or event.get("text"):
        event["openedSeq"] = item.opened_seq if item else tail.next_seq
        tail.write(event, key)


def _message_retracted(tail: Tail, event: Event, _is_background: bool) -> None:
    key = _message_key(event, _message_id(event))
    if item := tail.items.pop(key, None):
        event["openedSeq"] = item.opened_seq
    elif (ending := tail.last_ending(key)) and ending[0] == "message.completed":
        event["openedSeq"] = ending[1]
    else:
        return
    tail.write(event, key)


# Tool calls


def _tool_started(tail: Tail, event: Event, is_background: bool) -> None:
    if tail.items.tool(event["toolCallId"]):
        _tool_updated(tail, {**event, "type": "tool.updated"}, is_background)
        return
    item = OpenItem(
        tail.next_seq,
        "tool",
        event["toolCallId"],
        parent_id=event.get("parentToolCallId"),
        name=event["name"],
        tool_kind=event["kind"],
        title=event["title"],
    )
    tail.items.put(item)
    _join(tail, item, event, is_background)


def _tool_updated(tail: Tail, event: Event, is_background: bool) -> None:
    if item := tail.items.tool(event["toolCallId"]):
        item = item._replace(
            name=event.get("name", item.name),
            tool_kind=event.get("kind", item.tool_kind),
            title=event.get("title", item.title),
        )
        tail.items.put(item)
        _join(tail, item, event, is_background)


def _tool_delta(tail: Tail, event: Event, is_background: bool) -> None:
    if item := tail.items.tool(event["toolCallId"]):
        _join(tail, item, event, is_background)


def _tool_completed(tail: Tail, event: Event, _is_background: bool) -> None:
    if item := tail.items.tool(event["toolCallId"]):
        _end(tail, item, event)
        event["openedSeq"] = item.opened_seq
        event["name"] = event["name"] or item.name
        event["title"] = event["title"] or item.title
        if event["kind"] == "other":
            event["kind"] = item.tool_kind
        if item.is_denied and event["status"] != "completed":
            event["status"] = "denied"
        tail.write(event, SAME_TITLE if event["title"] == item.title else None)


# Requests


def _requested(tail: Tail, event: Event, is_background: bool) -> None:
    kind = KIND_OF_EVENT[event["type"]]
    item = OpenItem(
        tail.next_seq,
        kind.name,
        event[kind.id_field],
        parent_id=event.get("parentToolCallId"),
        tool_call_id=event.get("toolCallId"),
        is_background=is_background,
    )
    if item.key not in tail.items:
        tail.items.put(item)
        tail.write(event)
        tail.db.touch("session", tail.session_id)


def _resolved(tail: Tail, event: Event, _is_background: bool) -> None:
    kind = KIND_OF_EVENT[event["type"]]
    if item := tail.items.get(item_key(kind.name, event[kind.id_field])):
        _end(tail, item, event)
        tool = tail.items.tool(item.tool_call_id)
        if tool and event.get("decision") in ("deny", "denyAlways", "cancel"):
            tail.items.put(tool._replace(is_denied=True))
        tail.write(event, item.key)
        tail.db.touch("session", tail.session_id)


def _call_released(tail: Tail, event: Event, _is_background: bool) -> None:
    if item_key("clientTool", event["callId"]) in tail.items:
        tail.write(event)


# Runs and the session


def _control_requested(tail: Tail, event: Event, _is_background: bool) -> None:
    tail.items.put(OpenItem(tail.next_seq, "control", "", name=event["command"]))
    tail.write(event)


def _control_completed(tail: Tail, event: Event, _is_background: bool) -> None:
    if tail.items.pop(item_key("control", ""), None):
        tail.write(event)


def _run_started(tail: Tail, event: Event, _is_background: bool) -> None:
    assert tail.run
    tail.db.execute(
        """INSERT INTO runs (id, session_id, kind, status, after_seq, started_at, provider_session_id)
           SELECT ?1, id, ?3, 'running', ?4, ?5, iif(fork_at IS NULL, provider_session_id, NULL)
           FROM sessions WHERE id = ?2""",
        (tail.run.id, tail.session_id, tail.run.kind, tail.run.after_seq, tail.now),
    )
    status = "idle" if tail.run.kind == "background" else "active"
    sessions.change(tail.db, tail.session_id, status=status, last_run_id=tail.run.id, updated_at=tail.now)
    tail.write(event)


def _run_completed(tail: Tail, event: Event, _is_background: bool) -> None:
    assert tail.run
    as_json = [to_json(event.get(name)) for name in ("error", "usage", "output")]
    tail.db.execute(
        """UPDATE runs SET status = ?, completed_at = ?, interrupted_by = ?, model = ?,
           error = ?, usage = ?, output = ? WHERE id = ?""",
        (event["status"], tail.now, event.get("interruptedBy"), event.get("model"), *as_json, tail.run.id),
    )
    sessions.change(tail.db, tail.session_id, status="idle", updated_at=tail.now)
    tail.write(event)
    tail.run = None


def _session_updated(tail: Tail, event: Event, _is_background: bool) -> None:
    """Applies a change to the session. Between runs no event is stored: clients hear through `changes`."""
    columns: dict[str, str | None] = {}
    if "providerSessionId" in event:
        columns |= {"provider_session_id": event["providerSessionId"], "fork_at": None}
    if "title" in event:
        columns["title" if event.get("renamed") else "suggested_title"] = event["title"][:NAME_CHARS_MAX]
    config = event.get("sessionConfig", {}) | ({"mode": event["mode"]} if "mode" in event else {})
    if patch := without_absent(model=event.get("model"), sessionConfig=config or None):
        patched = "SELECT json_patch(options, ?) FROM sessions WHERE key = ?"
        columns["options"] = tail.db.execute(patched, (to_json(patch), tail.key)).get
    if columns:
        sessions.change(tail.db, tail.session_id, **columns)
    if tail.run:
        tail.write(event)


def _session_rewound(tail: Tail, event: Event, _is_background: bool) -> None:
    """Stores `session.rewound`. A copied run has a new id, so the target run is found by its position."""
    assert tail.run
    db, after_seq = tail.db, event["afterSeq"]
    query = "SELECT id FROM runs WHERE session_id = ? AND after_seq = ? AND status != 'running'"
    if not (run_id := db.execute(query, (tail.session_id, after_seq)).get):
        return
    event["beforeRunId"] = run_id
    tail.write(event)
    db.execute(
        "UPDATE runs SET rewound_to_seq = min(?1, ifnull(rewound_to_seq, ?1)) WHERE id = ?2",
        (after_seq, tail.run.id),
    )
    is_rewound = rewound_in(db, tail.session_id, tail.last_seq)
    for event_type, column in _LATEST.items():
        if db.execute(f"SELECT {column} FROM sessions WHERE key = ?", (tail.key,)).get > after_seq:
            query = "SELECT seq FROM events WHERE session_key = ? AND seq <= ? AND type = ? ORDER BY seq DESC"
            with closing(db.execute(query, (tail.key, after_seq, event_type))) as found:
                latest = next((seq for (seq,) in found if not is_rewound(seq)), 0)
            db.execute(f"UPDATE sessions SET {column} = ? WHERE key = ?", (latest, tail.key))
    turns = "SELECT after_seq + 1 FROM runs WHERE session_id = ? AND kind = 'turn'"
    if all(map(is_rewound, rows.column(db, turns, tail.session_id))):  # The next prompt is the first again.
        sessions.change(db, tail.session_id, suggested_title=None)
    _take_back_suggested_title(tail)


def _take_back_suggested_title(tail: Tail) -> None:
    """Restores the earlier title if the latest came from a rewound run, whose prompt it may quote."""
    session = sessions.find(tail.db, tail.session_id)  # A draft is not found, and is given its title later.
    if not session or session.suggested_title is None:
        return
    is_rewound = rewound_in(tail.db, session.id, tail.last_seq)
    title, is_outdated = None, False
    sources = "type IN ('message.user', 'session.updated')"
    for source, _size in events_where(tail.db, session, sources, 0, tail.last_seq):
        is_kept = not is_rewound(source["sessionSeq"])
        if source["type"] == "message.user" and is_kept:
            title = title or _title_of_prompt(source)
        elif source["type"] == "session.updated" and "title" in source and not source.get("renamed"):
            is_outdated = not is_kept
            if is_kept:
                title = source["title"][:NAME_CHARS_MAX]
    if is_outdated:
        sessions.change(tail.db, session.id, suggested_title=title)


EFFECTS: Final[dict[str, Effect]] = {
    **dict.fromkeys(events.EVENT_TYPES, _plain),
    "message.user": _user_message,
    "message.delta": _message_delta,
    "message.completed": _message_completed,
    "message.retracted": _message_retracted,
    "tool.started": _tool_started,
    "tool.updated": _tool_updated,
    "tool.delta": _tool_delta,
    "tool.completed": _tool_completed,
    **dict.fromkeys(_LATEST, _latest),
    **{kind.event_types[0]: _requested for kind in REQUEST_KINDS.values()},
    **{kind.event_types[1]: _resolved for kind in REQUEST_KINDS.values()},
    "clientTool.released": _call_released,
    "run.started": _run_started,
    "run.completed": _run_completed,
    "control.requested": _control_requested,
    "control.completed": _control_completed,
    "session.updated": _session_updated,
    "session.rewound": _session_rewound,
}
