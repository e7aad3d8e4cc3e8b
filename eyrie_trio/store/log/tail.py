"""The end of a session's log during one transaction. Only this module numbers and inserts events."""

from typing import Final, Literal, NamedTuple

import msgpack

from eyrie_trio.protocol.events import EVENT_TYPES, settles
from eyrie_trio.protocol.limits import WAITING_EVENTS_MAX
from eyrie_trio.protocol.shapes import Event, Role, RunKind, ToolKind
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.db.rows import value

SEMANTIC: Final = 0
DELTA: Final = 1
SETTLING: Final = 2

WorkFlag = Literal["has_background_work", "has_scheduled_work"]
_Row = tuple[int, int, str, int | None, int, str | None, bytes]


class OpenItem(NamedTuple):
    opened_seq: int
    kind: str  # message, tool, approval, input or control
    id: str  # Empty for a message that the agent gave none.
    role: Role | None = None
    parent_id: str | None = None
    tool_call_id: str | None = None  # The call that an approval is about.
    is_background: bool = False
    is_denied: bool = False
    name: str = ""
    tool_kind: ToolKind = "other"
    title: str = ""

    @property
    def key(self) -> str:
        return item_key(self.kind, self.id, self.role, self.parent_id)


def item_key(kind: str, item_id: str, role: str | None = None, parent_id: str | None = None) -> str:
    """Makes the key by which later events find an item. A message's key includes its role and parent."""
    if kind != "message":
        return f"{kind} {item_id}"
    return f"{role} {len(item_id)} {item_id} {parent_id or ''}"


_COLUMNS: Final = ", ".join(OpenItem._fields)
_SELECT: Final = f"SELECT {_COLUMNS} FROM open_items WHERE session_key = ? ORDER BY opened_seq"
_INSERT: Final = f"INSERT INTO open_items (session_key, {_COLUMNS}) VALUES (?{', ?' * len(OpenItem._fields)})"


class OpenItems(dict[str, OpenItem]):
    """A session's open items by key. An item that opens and ends in one transaction is never written."""

    def __init__(self, db: Database, session_key: int) -> None:
        self._db = db
        self._session_key = session_key
        self._stored = [OpenItem(*row) for row in db.execute(_SELECT, (session_key,))]
        super().__init__((item.key, item) for item in self._stored)

    def put(self, item: OpenItem) -> None:
        self[item.key] = item

    def tool(self, tool_call_id: str | None) -> OpenItem | None:
        return None if tool_call_id is None else self.get(item_key("tool", tool_call_id))

    def outlives_turn(self, item: OpenItem) -> bool:
        """Whether the item is background work, or lies beneath a tool call that is."""
        while not item.is_background:
            above = self.tool(item.tool_call_id) or self.tool(item.parent_id)
            if above is None or above.opened_seq >= item.opened_seq:
                return False
            item = above
        return True

    def save(self) -> None:
        stored, current = set(self._stored), set(self.values())
        for item in stored - current:
            self._db.execute(
                "DELETE FROM open_items WHERE session_key = ? AND opened_seq = ?",
                (self._session_key, item.opened_seq),
            )
        for item in current - stored:
            self._db.execute(_INSERT, (self._session_key, *item))


class OpenRun(NamedTuple):
    id: str
    kind: RunKind
    after_seq: int


class Tail:
    """A log's last number, open run and open items. Each transaction reads them, so a rollback is clean."""

    def __init__(self, db: Database, session_id: str) -> None:
        self.db = db
        self.session_id = session_id
        self.now = db.now()
        self.key: int
        self.last_seq: int
        self.has_background_work: bool
        self.has_scheduled_work: bool
        *session, run_id, kind, after_seq = db.execute(
            """SELECT sessions.key, provider_id, last_seq, has_background_work, has_scheduled_work,
                      runs.id, kind, after_seq
               FROM sessions LEFT JOIN runs ON runs.id = last_run_id AND runs.status = 'running'
               WHERE sessions.id = ?""",
            (session_id,),
        ).get
        self.key, self.provider_id, self.last_seq, self.has_background_work, self.has_scheduled_work = session
        self.run = OpenRun(run_id, kind, after_seq) if run_id else None
        self.items = OpenItems(db, self.key)
        self._rows: list[_Row] = []
        self._events: list[Event] = []
        self._pack = msgpack.Packer().pack

    @property
    def next_seq(self) -> int:
        return self.last_seq + 1

    def write(self, event: Event, closed_item: str | None = None) -> None:
        """Adds the event to the open run."""
        assert self.run
        seq = self.last_seq = self.last_seq + 1
        event["sessionId"] = self.session_id
        event["runId"] = self.run.id
        event["providerId"] = self.provider_id
        event["sessionSeq"] = seq
        event["seq"] = seq - self.run.after_seq
        event["createdAt"] = self.now
        body, opened_seq = self._pack(event), event.get("openedSeq")
        self._rows.append((self.key, seq, event["type"], opened_seq, tier_of(event), closed_item, body))
        self._events.append(event)

    def set_flag(self, name: WorkFlag, is_set: bool) -> None:
        if is_set != getattr(self, name):
            setattr(self, name, is_set)
            self.db.execute(f"UPDATE sessions SET {name} = ? WHERE key = ?", (is_set, self.key))

    def last_ending(self, item_key: str) -> tuple[str, int] | None:
        """Returns the type and `openedSeq` of the last event that ended such an item. It scans the log."""
        self._flush()
        query = """SELECT type, opened_seq FROM events WHERE session_key = ? AND closed_item = ?
                   ORDER BY seq DESC LIMIT 1"""
        return value(self.db, query, self.key, item_key)

    def save(self) -> None:
        self._flush()
        self.items.save()

    def _flush(self) -> None:
        if self._rows:
            self.db.connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", self._rows)
            self.db.execute("UPDATE sessions SET last_seq = ? WHERE key = ?", (self.last_seq, self.key))
            self.db.note_append(self.session_id, self._events)
            self._rows, self._events = [], []


def tier_of(event: Event) -> int:
    declared = EVENT_TYPES.get(event["type"])
    if declared and declared.tier == "delta":
        return DELTA
    return SETTLING if settles(event) else SEMANTIC


# Every event belongs to a run, so those that come between runs, such as notices, wait for the next.


def add_waiting(db: Database, session_key: int, event: Event) -> None:
    """Keeps an event for the next run. A notice is kept once, as each start of an agent may repeat it."""
    row = (session_key, msgpack.packb(event))
    if event["type"] == "notice":
        db.execute("DELETE FROM waiting_events WHERE session_key = ? AND body = ?", row)
    db.execute("INSERT INTO waiting_events VALUES (?, ?)", row)
    db.execute(
        """DELETE FROM waiting_events WHERE rowid IN (
           SELECT rowid FROM waiting_events WHERE session_key = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)""",
        (session_key, WAITING_EVENTS_MAX),
    )


def take_waiting(db: Database, session_key: int) -> list[Event]:
    query = "DELETE FROM waiting_events WHERE session_key = ? RETURNING rowid, body"
    return [msgpack.unpackb(body) for _rowid, body in sorted(db.execute(query, (session_key,)))]
