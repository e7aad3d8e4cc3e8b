"""The end of one session's log, during one transaction: the only place that numbers and inserts events."""

from typing import Final, Literal, NamedTuple

import msgpack

from eyrie_trio.protocol.events import EVENT_TYPES, settles
from eyrie_trio.protocol.shapes import Event, RunKind
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.log.items import OpenItems

SEMANTIC: Final = 0
DELTA: Final = 1
SETTLING: Final = 2

WorkFlag = Literal["has_background_work", "has_scheduled_work"]
_Row = tuple[int, int, str, int | None, int, str | None, bytes]


class OpenRun(NamedTuple):
    id: str
    kind: RunKind
    after_seq: int


class Tail:
    """Numbers come from the table each time, so a rollback leaves no gap and nothing to undo."""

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
        row = (
            self.key,
            seq,
            event["type"],
            event.get("openedSeq"),
            tier_of(event),
            closed_item,
            self._pack(event),
        )
        self._rows.append(row)

    def set_flag(self, name: WorkFlag, value: bool) -> None:
        if value != getattr(self, name):
            setattr(self, name, value)
            self.db.execute(f"UPDATE sessions SET {name} = ? WHERE key = ?", (value, self.key))

    def last_ending(self, item_key: str) -> tuple[str, int] | None:
        """The type and `openedSeq` of the latest row to end such an item. It scans, and is rarely needed."""
        self._flush()
        ending: tuple[str, int] | None = self.db.execute(
            """SELECT type, opened_seq FROM events WHERE session_key = ? AND closed_item = ?
               ORDER BY seq DESC LIMIT 1""",
            (self.key, item_key),
        ).get
        return ending

    def save(self) -> None:
        self._flush()
        self.items.save()

    def _flush(self) -> None:
        if self._rows:
            self.db.connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", self._rows)
            self.db.execute("UPDATE sessions SET last_seq = ? WHERE key = ?", (self.last_seq, self.key))
            self.db.note_append(self.session_id)
            self._rows.clear()


def tier_of(event: Event) -> int:
    declared = EVENT_TYPES.get(event["type"])
    if declared and declared.tier == "delta":
        return DELTA
    return SETTLING if settles(event) else SEMANTIC
