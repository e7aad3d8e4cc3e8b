"""Sessions that are built in many transactions and appear in one.

A draft is a tombstone with no task, which the reaper leaves alone while `is_draft` is set. No client can see
it. If it is abandoned, or the daemon dies, the mark is cleared and it is reaped like any deleted session.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from eyrie_trio.protocol.ids import new_id
from eyrie_trio.protocol.signals import Detached
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.entities import sessions
from eyrie_trio.store.log.append import Log, appending


def begin(db: Database, provider_id: str) -> str:
    session_id = new_id()
    with db.transaction():
        db.execute(
            """INSERT INTO sessions (id, provider_id, cwd, is_draft, created_at,
               updated_at, purge_requested_at) VALUES (?1, ?2, '', 1, ?3, ?3, ?3)""",
            (session_id, provider_id, db.now()),
        )
    return session_id


@contextmanager
def writing(db: Database, session_id: str) -> Iterator[Log]:
    """One transaction on a draft's log. Its time stands at that of the last event until it is set."""
    with appending(db, session_id) as log:
        log.tail.now = db.execute("SELECT updated_at FROM sessions WHERE id = ?", (session_id,)).get
        yield log
        db.execute("UPDATE sessions SET updated_at = ? WHERE id = ?", (log.tail.now, session_id))
        db.announce_nothing()


def close_log(db: Database, session_id: str) -> None:
    """Ends as interrupted what was still going on where the copy stops. That work is the original's."""
    with writing(db, session_id) as log:
        if log.tail.items and not log.run:
            log.append([Detached()])
        log.abort(None, "idle")


def suggested_title(db: Database, session_id: str) -> str | None:
    title: str | None = db.execute("SELECT suggested_title FROM sessions WHERE id = ?", (session_id,)).get
    return title


def reveal(db: Database, session_id: str, **columns: Any) -> None:
    """Makes it a session. Call it in a transaction, with at least its task, project and directory."""
    sessions.change(db, session_id, is_draft=False, purge_requested_at=None, queue_held=False, **columns)
    db.execute("UPDATE sessions SET copied_seq = last_seq WHERE id = ?", (session_id,))
    db.note_append(session_id)


def abandon(db: Database, session_id: str) -> None:
    with db.transaction():
        db.execute("UPDATE sessions SET is_draft = 0 WHERE id = ?", (session_id,))
