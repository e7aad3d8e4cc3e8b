"""Events that came between runs, such as notices. Every event has a run, so they are kept for the next."""

import msgpack

from eyrie_trio.protocol.limits import WAITING_EVENTS_MAX
from eyrie_trio.protocol.shapes import Event
from eyrie_trio.store.db.database import Database


def add(db: Database, session_key: int, event: Event) -> None:
    """A notice is kept once, since each start of an agent may repeat it."""
    row = (session_key, msgpack.packb(event))
    if event["type"] == "notice":
        db.execute("DELETE FROM waiting_events WHERE session_key = ? AND body = ?", row)
    db.execute("INSERT INTO waiting_events VALUES (?, ?)", row)
    db.execute(
        """DELETE FROM waiting_events WHERE rowid IN (
           SELECT rowid FROM waiting_events WHERE session_key = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)""",
        (session_key, WAITING_EVENTS_MAX),
    )


def take(db: Database, session_key: int) -> list[Event]:
    rows = db.execute(
        "DELETE FROM waiting_events WHERE session_key = ? RETURNING rowid, body", (session_key,)
    )
    return [msgpack.unpackb(body) for _rowid, body in sorted(rows)]
