"""Copying a log into a draft by replaying its events.

A draft is a session that is built in many transactions and appears in one. It is stored as a deleted session
with `is_draft` set, so clients cannot see it and the reaper leaves it alone. If the draft is abandoned or the
daemon dies, the mark is cleared and the reaper removes it.

Each replayed event has the effect that it had the first time. An event that comes out differently could not
have been in any log, which is how an archive is checked.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Final

from eyrie_trio.protocol.limits import COPY_OPEN_ITEMS_MAX
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.protocol.shapes import Event, RunKind
from eyrie_trio.protocol.signals import Detached
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.db.rows import commit, value
from eyrie_trio.store.log.append import Log, appending
from eyrie_trio.store.log.effects import EFFECTS
from eyrie_trio.store.log.tail import OpenRun, Tail
from eyrie_trio.store.tables import sessions

AfterRun = Callable[[str, str], None]
"""Called with the ids of a finished run and its copy, in the transaction that copies the run's end."""

_OPENINGS: Final[dict[str, RunKind]] = {
    "message.user": "turn",
    "control.requested": "control",
    "run.started": "background",
}


def begin_draft(db: Database, provider_id: str) -> str:
    session_id = new_id()
    insert = """INSERT INTO sessions (id, provider_id, cwd, is_draft, created_at,
                updated_at, purge_requested_at) VALUES (?1, ?2, '', 1, ?3, ?3, ?3)"""
    commit(db, insert, session_id, provider_id, db.now())
    return session_id


@contextmanager
def writing_draft(db: Database, session_id: str) -> Iterator[Log]:
    """Opens a transaction on a draft's log. Events get the last event's time until `tail.now` is set."""
    with appending(db, session_id) as log:
        log.tail.now = db.execute("SELECT updated_at FROM sessions WHERE id = ?", (session_id,)).get
        yield log
        db.execute("UPDATE sessions SET updated_at = ? WHERE id = ?", (log.tail.now, session_id))
        db.announce_nothing()


def suggested_title(db: Database, session_id: str) -> str | None:
    return value(db, "SELECT suggested_title FROM sessions WHERE id = ?", session_id)


def reveal_draft(db: Database, session_id: str, **columns: Any) -> None:
    """Turns a draft into a session. Call this in a transaction, with its task, project and directory."""
    sessions.change(db, session_id, is_draft=False, purge_requested_at=None, queue_held=False, **columns)
    db.execute("UPDATE sessions SET copied_seq = last_seq WHERE id = ?", (session_id,))
    db.note_append(session_id)


def abandon_draft(db: Database, session_id: str) -> None:
    commit(db, "UPDATE sessions SET is_draft = 0 WHERE id = ?", session_id)


class BrokenLogError(Exception):
    """The events are not a log that the daemon could have written."""


class LogCopy:
    def __init__(self, db: Database, draft_id: str, after_run: AfterRun | None = None) -> None:
        self.last_seq = 0
        self._db = db
        self._draft_id = draft_id
        self._after_run = after_run
        self._run: OpenRun | None = None  # A run has no row until its `run.started`.

    def add(self, events: Iterable[Event]) -> None:
        """Copies a batch, in one transaction."""
        with writing_draft(self._db, self._draft_id) as log:
            log.tail.run = self._run
            for event in events:
                self._replay(log.tail, event)
            if len(log.tail.items) > COPY_OPEN_ITEMS_MAX:
                raise BrokenLogError(f"over {COPY_OPEN_ITEMS_MAX} items are open at once")
        self._run, self.last_seq = log.tail.run, log.tail.last_seq

    def finish(self) -> None:
        """Ends the work that is unfinished where the copy stops. That work belongs to the original."""
        if self._run and _start_seq(self._run) > self.last_seq:
            raise BrokenLogError("the last run never starts")
        with writing_draft(self._db, self._draft_id) as log:
            if log.tail.items and not log.run:
                log.append([Detached()])
            log.abort(None, "idle")

    def _replay(self, tail: Tail, event: Event) -> None:
        seq, name, original_run_id = tail.next_seq, event["type"], event["runId"]
        if event["sessionSeq"] != seq:
            raise BrokenLogError(f"event {seq} is missing")
        if tail.run is None and name in _OPENINGS:
            tail.run = OpenRun(new_id(), _OPENINGS[name], tail.last_seq)
        run = tail.run
        if run is None:
            raise BrokenLogError(f"event {seq} ({name}) lies outside any run")
        is_start = name == "run.started"
        if is_start != (seq == _start_seq(run)) or (is_start and event["kind"] != run.kind):
            raise BrokenLogError(f"a run starts wrongly at event {seq}")

        opened_seq = event.pop("openedSeq", None)
        tail.now, tail.provider_id = event["createdAt"], event["providerId"]
        if name in EFFECTS:
            EFFECTS[name](tail, event, False)
        else:  # A type that only a later version knows.
            tail.write(event)
        if tail.last_seq != seq or event["runId"] != run.id or event.get("openedSeq") != opened_seq:
            raise BrokenLogError(f"event {seq} ({name}) does not follow from those before it")
        if name == "run.completed" and self._after_run:
            self._after_run(original_run_id, run.id)


def _start_seq(run: OpenRun) -> int:
    """Returns the number that the run's `run.started` must have: after its request, if it has one."""
    return run.after_seq + (1 if run.kind == "background" else 2)
