"""Turns events into the timeline that a UI draws.

The result depends only on which events were added: not on their order, on repeats, or on whether they came
live or from the full or the settled view.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import partial
from operator import itemgetter
from typing import Any, Final

from eyrie_trio.protocol.events import EVENT_TYPES, EventType, settles
from eyrie_trio.protocol.requests import REQUEST_KINDS
from eyrie_trio.protocol.shapes import Event
from eyrie_trio.protocol.shapes import Item as Item

_ENVELOPE: Final = frozenset({"type", "sessionId", "providerId", "sessionSeq", "seq", "occurredAt"})
_STREAMING: Final = frozenset({"message.delta", "tool.started", "tool.updated", "tool.delta"})
_place: Final = itemgetter("openedSeq")


class Timeline:
    """Folds events into items: messages, tool calls and the other things that a UI shows.

    An item has a `type`, an `openedSeq` that is both its identity and its place, and a `runId`:

    - `message`: `role`, `text` and `done`.
    - `tool`: the call's fields as they now are, `output`, and a `status` that is `running` until it ends.
    - `approval`, `input` and `clientTool`: the request's fields and its answer's, or `status` `pending`.
    - Any other event is an item by itself, under its own type.

    An item whose beginning is on a page that was not added shows once there is enough of it to draw. What a
    `session.rewound` took back is left out.
    """

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._groups: dict[tuple[str, Any], _Group] = {}
        self._stale: dict[tuple[str, Any], _Group] = {}
        self._shown: list[Item] = []
        self._rewound: set[tuple[int, int]] = set()
        self.add(events)

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            if event["type"] in GROUPING:
                self._add(event)
            if event["type"] == "session.rewound":
                after_seq, through_seq = event["afterSeq"], event["sessionSeq"] - event["seq"]
                self._rewound.add((after_seq, through_seq))
                self._replace(after_seq, through_seq, [])

    @property
    def items(self) -> list[Item]:
        """Returns the items in a new list. An item that has not changed is the same object as before."""
        self._build_stale()
        return self._shown.copy()

    def last(self, count: int) -> list[Item]:
        """Returns the last items, at a cost that does not depend on how many come before."""
        self._build_stale()
        return self._shown[max(len(self._shown) - count, 0) :]

    def _add(self, event: Event) -> None:
        kind, id_field = GROUPING[event["type"]]
        key = (kind, event[id_field])
        group = self._groups.get(key) or self._groups.setdefault(key, _Group(event))
        is_next = event["sessionSeq"] > group.latest["sessionSeq"]
        is_streaming = group.latest["type"] in _STREAMING and key not in self._stale
        if group.item and is_streaming and is_next and event["type"].endswith(".delta"):
            field = "output" if kind == "tool" else "text"
            self._show(group, {**group.item, field: group.item[field] + event["text"]})
        else:
            self._stale[key] = group
        group.rows[event["sessionSeq"]] = event
        if is_next:
            group.latest = event

    def _build_stale(self) -> None:
        for (kind, _), group in self._stale.items():
            self._show(group, _BUILDERS[kind]([group.rows[seq] for seq in sorted(group.rows)]))
        self._stale.clear()

    def _show(self, group: "_Group", item: Item | None) -> None:
        before, group.item = group.item, item
        if before and not (item and _place(item) == _place(before)):
            self._replace(_place(before) - 1, _place(before), [])
        if item and not any(after < _place(item) <= through for after, through in self._rewound):
            self._replace(_place(item) - 1, _place(item), [item])

    def _replace(self, after_seq: int, through_seq: int, items: list[Item]) -> None:
        start = bisect_right(self._shown, after_seq, key=_place)
        self._shown[start : bisect_right(self._shown, through_seq, start, key=_place)] = items


class _Group:
    """The events of one item, by number, and what was last built from them."""

    def __init__(self, first: Event) -> None:
        self.rows: dict[int, Event] = {}
        self.latest = first
        self.item: Item | None = None


def _merged(kind: str, rows: list[Event]) -> Item:
    """Builds an item from the fields of its events, other than deltas. Later events override earlier."""
    item: Item = {"type": kind, "openedSeq": rows[0]["sessionSeq"]}
    # A view may hide deltas, so once an item has another event, only their text may affect it.
    for row in [row for row in rows if not row["type"].endswith(".delta")] or rows[:1]:
        later = {name: value for name, value in row.items() if name not in _ENVELOPE}
        item = {**item, **later, **{name: item[name] for name in ("runId", "createdAt") if name in item}}
    return item


def _text(rows: list[Event], field: str) -> str:
    last = rows[-1]
    if settles(last):
        return str(last[field])
    return "".join(row["text"] for row in rows if row["type"].endswith(".delta")) or last.get(field, "")


def _message(rows: list[Event]) -> Item | None:
    ending = rows[-1]["type"]
    if ending == "message.retracted":
        return None
    return {**_merged("message", rows), "text": _text(rows, "text"), "done": ending == "message.completed"}


def _tool(rows: list[Event]) -> Item | None:
    if rows[0]["type"] != "tool.started" and rows[-1]["type"] != "tool.completed":
        return None
    return {"status": "running", **_merged("tool", rows), "output": _text(rows, "output")}


def _request(kind: str, rows: list[Event]) -> Item | None:
    if rows[0]["type"] != f"{kind}.requested":
        return None
    return {"status": "pending", **_merged(kind, rows)}


_BUILDERS: Final[dict[str, Callable[[list[Event]], Item | None]]] = {
    "message": _message,
    "tool": _tool,
    **{name: partial(_request, name) for name in REQUEST_KINDS},
    "single": lambda rows: _merged(rows[0]["type"], rows),
}


def _grouping(event_type: EventType) -> tuple[str, str]:
    if kind := REQUEST_KINDS.get(event_type.name.partition(".")[0]):
        return kind.name, kind.id_field
    return (event_type.item, "openedSeq") if event_type.item else ("single", "sessionSeq")


GROUPING: Final = {name: _grouping(event_type) for name, event_type in EVENT_TYPES.items()}
"""For each type of event: the kind of item it belongs to, and the field that says which one."""
