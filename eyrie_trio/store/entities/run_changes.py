"""For each run in a checkout: the record of the files that it changed, or why there is none.

`run_blobs` lists the stored files that each record names, so that one look tells whether a file is needed.
"""

import json
from collections.abc import Iterable
from typing import Final, NamedTuple

from eyrie_trio.store.db.database import Database
from eyrie_trio.store.db.rows import column

_BATCH_RECORDS: Final = 200
_BATCH_BLOBS: Final = 1000


class Stored(NamedTuple):
    record: bytes | None = None
    problem: str | None = None


def put(db: Database, run_id: str, stored: Stored, blobs: set[str]) -> list[str]:
    """Returns the blobs of the record that this one replaces."""
    with db.transaction():
        replaced = column(db, "DELETE FROM run_blobs WHERE run_id = ? RETURNING lower(hex(blob))", run_id)
        db.execute(
            "INSERT OR REPLACE INTO run_changes SELECT id, ?, ? FROM runs WHERE id = ?", (*stored, run_id)
        )
        _insert_blobs(db, run_id, blobs)
    return replaced


def list_blobs(db: Database, blobs_by_run: dict[str, set[str]]) -> None:
    with db.transaction():
        for run_id, blobs in blobs_by_run.items():
            _insert_blobs(db, run_id, blobs)


def _insert_blobs(db: Database, run_id: str, blobs: set[str]) -> None:
    query = "INSERT INTO run_blobs SELECT runs.id, unhex(value) FROM runs, json_each(?) WHERE runs.id = ?"
    db.execute(query, (json.dumps(sorted(blobs)), run_id))


def without_blobs(db: Database, after_key: int) -> list[tuple[int, str, bytes]]:
    """The key, run and record of the next records that have no blobs listed."""
    query = """SELECT rowid, run_id, record FROM run_changes WHERE rowid > ? AND record NOT NULL
               AND NOT EXISTS (SELECT 1 FROM run_blobs WHERE run_id = run_changes.run_id)
               ORDER BY rowid LIMIT ?"""
    return list(db.execute(query, (after_key, _BATCH_RECORDS)))


def needed(db: Database, blobs: Iterable[str]) -> set[str]:
    """Those of these blobs that a record names."""
    query = "SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM run_blobs WHERE blob = unhex(value))"
    return set(column(db, query, json.dumps(list(blobs))))


def release_some_deleted(db: Database) -> list[str]:
    """Unlists a batch of the blobs of deleted sessions' runs, and returns them."""
    query = """DELETE FROM run_blobs WHERE (run_id, blob) IN (
                   SELECT run_id, blob FROM sessions CROSS JOIN runs ON session_id = sessions.id
                   CROSS JOIN run_blobs ON run_id = runs.id
                   WHERE visibility = 'deleted' AND NOT is_draft LIMIT ?
               ) RETURNING lower(hex(blob))"""
    with db.transaction():
        return column(db, query, _BATCH_BLOBS)


def get(db: Database, run_id: str) -> Stored:
    return Stored(
        *db.execute("SELECT record, problem FROM run_changes WHERE run_id = ?", (run_id,)).get or ()
    )


def copy(db: Database, from_run_id: str, to_run_id: str) -> None:
    """Gives a fork's run the record of the original's. Call it in a transaction."""
    query = "INSERT INTO run_changes SELECT ?, record, problem FROM run_changes WHERE run_id = ?"
    db.execute(query, (to_run_id, from_run_id))
    db.execute(
        "INSERT INTO run_blobs SELECT ?, blob FROM run_blobs WHERE run_id = ?", (to_run_id, from_run_id)
    )


def newest(db: Database, before_key: int | None) -> list[tuple[int, bytes]]:
    """The next records, with their keys. Those of deleted sessions are left out."""
    query = """SELECT run_changes.rowid, record FROM run_changes CROSS JOIN runs ON runs.id = run_id
               CROSS JOIN sessions ON sessions.id = session_id
               WHERE run_changes.rowid < ? AND record NOT NULL AND (visibility != 'deleted' OR is_draft)
               ORDER BY run_changes.rowid DESC LIMIT ?"""
    return list(db.execute(query, (before_key or 2**63 - 1, _BATCH_RECORDS)))


def give_up(db: Database, through_key: int, problem: str) -> None:
    with db.transaction():
        query = "UPDATE run_changes SET record = NULL, problem = ? WHERE rowid <= ? AND record NOT NULL"
        db.execute(query, (problem, through_key))
        query = "DELETE FROM run_blobs WHERE run_id IN (SELECT run_id FROM run_changes WHERE rowid <= ?)"
        db.execute(query, (through_key,))
