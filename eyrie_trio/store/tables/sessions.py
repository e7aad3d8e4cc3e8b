"""A session's row, and the entity that clients see."""

from typing import Any, NamedTuple

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import invalid, not_found
from eyrie_trio.protocol.option_shapes import ShownOptions
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.requests import REQUEST_KINDS
from eyrie_trio.protocol.scalars import without_absent
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database, from_json
from eyrie_trio.store.tables import queue, visibility


class SessionRow(NamedTuple):
    key: int
    id: str
    task_id: str  # This and `project_id` are empty if an ephemeral session has none.
    project_id: str
    provider_id: str
    cwd: str
    status: shapes.SessionStatus
    title: str | None
    suggested_title: str | None
    options: str
    provider_session_id: str | None
    fork_at: str | None
    last_run_id: str | None
    last_seq: int
    queue_held: bool
    resumes_at: int | None
    revision: int
    created_at: int
    updated_at: int
    archived_at: int | None

    @property
    def agent_options(self) -> AgentOptions:
        return AgentOptions.from_stored(from_json(self.options))


_MAY_BE_EMPTY = ("task_id", "project_id")
_COLUMNS = (f"ifnull({name}, '')" if name in _MAY_BE_EMPTY else name for name in SessionRow._fields)
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM live_sessions WHERE id = ?"


def find(db: Database, session_id: str) -> SessionRow | None:
    row = db.execute(_SELECT, (session_id,)).fetchone()
    return None if row is None else SessionRow(*row)


def last_seq(db: Database, session_id: str) -> int | None:
    """Returns the last event's number, or None if the session is gone. It is cheaper than `find`."""
    return rows.value(db, "SELECT last_seq FROM live_sessions WHERE id = ?", session_id)


def require(db: Database, session_id: str) -> SessionRow:
    if session := find(db, session_id):
        return session
    raise not_found("session", session_id)


def require_shown(db: Database, session_id: str) -> SessionRow:
    """Returns a session that can be given work, and refuses one that is archived."""
    visibility.require_shown(db, "session", session_id)
    return require(db, session_id)


def change(db: Database, session_id: str, **columns: Any) -> None:
    if "updated_at" in columns:
        _clamp_future_times(db)
    rows.change(db, "session", session_id, **columns)


def mark_awake(db: Database, session_id: str) -> None:
    """Marks a session `idle` once its agent has started without a run. The status `error` stays."""
    if require(db, session_id).status in ("suspended", "closed"):
        change(db, session_id, status="idle")


def _clamp_future_times(db: Database) -> None:
    """Moves activity times that lie in the future to just before now, in the same order.

    Otherwise, after the clock has gone back, old activity would be listed as the latest.
    """
    now = db.now()
    ahead = """SELECT id FROM sessions WHERE visibility IN ('shown', 'archived') AND updated_at > ?
               ORDER BY updated_at DESC, key DESC"""
    for age, session_id in enumerate(rows.column(db, ahead, now), 1):
        rows.change(db, "session", session_id, updated_at=now - age)


def any_at(db: Database, task_id: str, cwd: str) -> bool:
    return bool(db.execute("SELECT 1 FROM live_sessions WHERE task_id = ? AND cwd = ?", (task_id, cwd)).get)


def mark_read(db: Database, session: SessionRow, read_seq: int) -> None:
    """Raises `readSeq`. It never falls, so a slower client cannot mark events unread again."""
    if read_seq > session.last_seq:
        raise invalid("readSeq", f"must be at most the session's lastSeq, {session.last_seq}")
    if (read_seq,) > rows.require(db, "session", session.id, "read_seq"):
        change(db, session.id, read_seq=read_seq)


def ephemeral_ids(db: Database) -> list[str]:
    """Returns the ids of all ephemeral sessions, including deleted ones."""
    return rows.column(db, "SELECT id FROM sessions WHERE is_ephemeral")


def is_trusted(db: Database, session: SessionRow) -> bool:
    return bool(db.execute("SELECT trusted FROM projects WHERE id = ?", (session.project_id,)).get)


def get(db: Database, session_id: str) -> shapes.Session:
    session = require(db, session_id)
    requests = f"SELECT kind FROM open_items WHERE session_key = ? AND kind IN {tuple(REQUEST_KINDS)}"
    pending = rows.column(db, requests, session.key)
    # Background work that outlives a failed turn does not hide the turn's error.
    last_error = """SELECT error FROM runs WHERE session_id = ? AND (kind != 'background' OR error NOT NULL)
                    ORDER BY key DESC LIMIT 1"""
    waiting = queue.items(db, session.id)
    return rows.load(
        db,
        "session",
        session_id,
        shapes.Session,
        **dict.fromkeys(ShownOptions.__annotations__) | session.agent_options.shown(),
        taskId=session.task_id,
        projectId=session.project_id,
        title=session.title or session.suggested_title,
        providerSessionId=None if session.fork_at else session.provider_session_id,
        lastRunStatus=db.execute("SELECT status FROM runs WHERE id = ?", (session.last_run_id,)).get,
        pendingRequests=len(pending),
        waitingFor=[kind for kind in REQUEST_KINDS if kind in pending] or None,
        lastError=from_json(db.execute(last_error, (session.id,)).get),
        queue=without_absent(held=bool(session.queue_held), items=waiting, resumesAt=session.resumes_at),
    )
