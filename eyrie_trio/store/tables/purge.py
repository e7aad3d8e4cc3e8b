"""Removing deleted rows for good. Each function is one short transaction, so its caller can yield."""

from typing import Final

from eyrie_trio.protocol.limits import MIB
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database

BATCH_ROWS: Final = 1000
_BATCH_BYTES: Final = 2 * MIB
_BATCH_TASKS: Final = 100
_VACUUM_PAGES: Final = 256

_SESSION_TABLES: Final = {
    "open_items": "session_key = (SELECT key FROM sessions WHERE id = ?)",
    "queued_prompts": "session_id = ?",
    "uploads": "session_id = ?",
    "runs": "session_id = ?",
}


def deleted_session_ids(db: Database) -> list[str]:
    return rows.column(db, "SELECT id FROM sessions WHERE visibility = 'deleted' AND NOT is_draft")


def has_session_row(db: Database, session_id: str) -> bool:
    return bool(db.execute("SELECT 1 FROM sessions WHERE id = ?", (session_id,)).get)


def was_reaped(db: Database, session_id: str) -> bool:
    return bool(db.execute("SELECT 1 FROM reaped_sessions WHERE id = unhex(?)", (session_id,)).get)


def delete_some_events(db: Database, session_id: str) -> bool:
    """Deletes a batch of events, and returns whether there were any.

    The newest go first, so that `last_seq` still counts those that are left.
    """
    with db.transaction():
        key = db.execute("SELECT key FROM sessions WHERE id = ?", (session_id,)).get
        newest = "SELECT seq, length(body) FROM events WHERE session_key = ? ORDER BY seq DESC LIMIT ?"
        first_seq, batch_bytes = 0, 0
        for seq, size in db.execute(newest, (key, BATCH_ROWS)).fetchall():
            first_seq, batch_bytes = seq, batch_bytes + size
            if batch_bytes >= _BATCH_BYTES:
                break
        if first_seq:
            db.execute("DELETE FROM events WHERE session_key = ? AND seq >= ?", (key, first_seq))
            db.execute("UPDATE sessions SET last_seq = ? WHERE key = ?", (first_seq - 1, key))
    return bool(first_seq)


def delete_some_session_rows(db: Database, session_id: str) -> bool:
    """Deletes the rows that refer to a session, and then its own. Returns whether some are left."""
    with db.transaction():
        for table, is_its_own in _SESSION_TABLES.items():
            key = "session_key, opened_seq" if table == "open_items" else "rowid"
            batch = f"SELECT {key} FROM {table} WHERE {is_its_own} LIMIT {BATCH_ROWS}"
            db.execute(f"DELETE FROM {table} WHERE ({key}) IN ({batch})", (session_id,))
            if db.connection.changes() == BATCH_ROWS:
                return True
        db.execute("DELETE FROM sessions WHERE id = ?", (session_id,))
    return False


def delete_some_leaf_tasks(db: Database) -> bool:
    """Deletes a batch of deleted tasks that have nothing beneath them. Returns whether there were any."""
    with db.transaction():
        db.execute(
            f"""DELETE FROM tasks WHERE key IN (
                   SELECT key FROM tasks AS task WHERE visibility = 'deleted'
                   AND NOT EXISTS (SELECT 1 FROM tasks WHERE parent_id = task.id)
                   AND NOT EXISTS (SELECT 1 FROM sessions WHERE task_id = task.id)
                   AND NOT EXISTS (SELECT 1 FROM worktrees WHERE task_id = task.id) LIMIT {_BATCH_TASKS})"""
        )
        return db.connection.changes() > 0


def delete_labels_and_empty_projects(db: Database) -> None:
    with db.transaction():
        db.execute("DELETE FROM labels WHERE purge_requested_at NOT NULL")
        db.execute(
            """DELETE FROM projects WHERE visibility = 'deleted'
               AND NOT EXISTS (SELECT 1 FROM tasks WHERE project_id = projects.id)"""
        )


def vacuum_some(db: Database) -> bool:
    """Gives free pages back to the disk. Returns whether there were any."""
    if not (free_pages := db.connection.pragma("freelist_count")):
        return False
    db.execute(f"PRAGMA incremental_vacuum({_VACUUM_PAGES})").fetchall()
    if not (left := db.connection.pragma("freelist_count")):
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()  # Only now does the file shrink.
    return bool(left < free_pages)


def finished_runs(db: Database, after_key: int) -> list[tuple[int, str, str]]:
    """Returns the key, session id and id of each of the next finished runs, oldest first."""
    query = "SELECT key, session_id, id FROM runs WHERE key > ? AND status != 'running' ORDER BY key LIMIT ?"
    return list(db.execute(query, (after_key, BATCH_ROWS)))


def backlog(db: Database) -> int:
    """Counts what has been deleted and is still to be removed."""
    count: int = db.execute(
        """SELECT (SELECT count(*) FROM projects WHERE visibility = 'deleted')
                + (SELECT count(*) FROM tasks WHERE visibility = 'deleted')
                + (SELECT count(*) FROM sessions WHERE visibility = 'deleted' AND NOT is_draft)
                + (SELECT count(*) FROM worktrees WHERE purge_requested_at NOT NULL)
                + EXISTS (SELECT 1 FROM search_index_parts WHERE needs_merge)"""
    ).get
    return count


def event_count(db: Database) -> int:
    """Counts all events without reading any: a log has no gaps, so its last number is its length."""
    return db.execute("SELECT sum(last_seq) FROM sessions").get or 0
