"""Ending what the last daemon left open. There is no nursery yet, so this appends directly."""

from eyrie_trio.protocol.shapes import ErrorInfo
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.log.append import appending
from eyrie_trio.store.tables import queue, sessions

_CRASHED = ErrorInfo(
    code="daemon.crashed", message="The daemon ended during this run. Send a prompt to go on."
)


def recover(db: Database) -> None:
    """Each step is a transaction, so a daemon that dies here leaves the rest to the next."""
    for (session_id,) in db.execute("SELECT session_id FROM runs WHERE status = 'running'").fetchall():
        with appending(db, session_id) as log:
            log.abort(_CRASHED, "suspended")
    for (session_id,) in db.execute("SELECT id FROM sessions WHERE has_scheduled_work").fetchall():
        with appending(db, session_id) as log:
            log.lose_work("has_scheduled_work")
    awake = "SELECT id FROM sessions WHERE status = 'idle' AND last_run_id IS NOT NULL"
    waiting = """SELECT DISTINCT session_id FROM queued_prompts
                 WHERE NOT (SELECT queue_held FROM sessions WHERE sessions.id = session_id)"""
    with db.transaction():
        db.execute("UPDATE sessions SET is_draft = 0 WHERE visibility = 'deleted' AND is_draft")
        db.execute("UPDATE sessions SET purge_requested_at = ? WHERE is_ephemeral", (db.now(),))
        for (session_id,) in db.execute(awake).fetchall():
            sessions.change(db, session_id, status="suspended")
        for (session_id,) in db.execute(waiting).fetchall():
            queue.hold(db, session_id)
