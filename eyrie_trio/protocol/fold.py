"""The fold from events to the timeline that a UI draws.

The result depends only on which events were added: not on their order, on repeats, or on whether they came
live or from the full or the settled view.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Final

from eyrie_trio.protocol.events import EVENT_TYPES, EventType, settles
from eyrie_trio.protocol.requests import KIND_OF_EVENT, REQUEST_KINDS
from eyrie_trio.protocol.shapes import Event

Item = dict[str, Any]

_ENVELOPE: Final = frozenset({"type", "sessionId", "providerId", "sessionSeq", "seq", "occurredAt"})


class Timeline:
    """Events in, items out.

    An item has a `type`, an `openedSeq` that is both its identity and its place, and a `runId`:

    - `message`: `role`, `text` and `done`.
    - `tool`: the call's fields as they now are, `output`, and a `status` that is `running` until it ends.
    - `approval`, `input` and `clientTool`: the request's fields and its answer's, or `status` `pending`.
    - Any other event is an item by itself, under its own type.

    An item whose beginning is on a page that was not added shows once there is enough of it to draw. What a
    `session.rewound` took back is left out.
    """

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._rows: dict[tuple[str, Any], dict[int, Event]] = {}
        self._items: dict[tuple[str, Any], Item | None] = {}
        self._rewound: set[tuple[int, int]] = set()
        self.add(events)

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            if event["type"] in GROUPING:
                kind, id_field = GROUPING[event["type"]]
                key = (kind, event[id_field])
                self._rows.setdefault(key, {})[event["sessionSeq"]] = event
                self._items.pop(key, None)
            if event["type"] == "session.rewound":
                self._rewound.add((event["afterSeq"], event["sessionSeq"] - event["seq"]))

    @property
    def items(self) -> list[Item]:
        for key in self._rows.keys() - self._items.keys():
            rows = self._rows[key]
            self._items[key] = _BUILDERS[key[0]]([rows[seq] for seq in sorted(rows)])
        items = sorted(filter(None, self._items.values()), key=lambda item: item["openedSeq"])
        for after_seq, through_seq in self._rewound:
            items = [item for item in items if not after_seq < item["openedSeq"] <= through_seq]
        return items


def _merged(kind: str, rows: list[Event]) -> Item:
    """The fields of the rows that are not deltas, later over earlier, as an item."""
    item: Item = {"type": kind, "openedSeq": rows[0]["sessionSeq"]}
    # Deltas come and go with the view, so nothing but their text may show once there is another row.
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
    if kind := KIND_OF_EVENT.get(event_type.name):
        return kind.name, kind.id_field
    return (event_type.item, "openedSeq") if event_type.item else ("single", "sessionSeq")


GROUPING: Final = {name: _grouping(event_type) for name, event_type in EVENT_TYPES.items()}
"""For each type of event: the kind of item it belongs to, and the field that says which one."""
