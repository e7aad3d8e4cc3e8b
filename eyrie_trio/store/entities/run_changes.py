"""For each run in a checkout: the record of the files that it changed, or why there is none."""

from typing import Final, NamedTuple

from eyrie_trio.store.db.database import Database

_BATCH_RECORDS: Final = 200


class Stored(NamedTuple):
    record: bytes | None = None
    problem: str | None = None


def put(db: Database, run_id: str, stored: Stored) -> None:
    with db.transaction():
        db.execute(
            "INSERT OR REPLACE INTO run_changes SELECT id, ?, ? FROM runs WHERE id = ?", (*stored, run_id)
        )


def get(db: Database, run_id: str) -> Stored:
    return Stored(
        *db.execute("SELECT record, problem FROM run_changes WHERE run_id = ?", (run_id,)).get or ()
    )


def copy(db: Database, from_run_id: str, to_run_id: str) -> None:
    """Gives a fork's run the record of the original's. Call it in a transaction."""
    query = "INSERT INTO run_changes SELECT ?, record, problem FROM run_changes WHERE run_id = ?"
    db.execute(query, (to_run_id, from_run_id))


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
