"""Reading runs, which only the log writes, and storing the record of the files that each changed."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import Final, NamedTuple

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import not_found
from eyrie_trio.protocol.scalars import without_absent
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database, to_json
from eyrie_trio.store.db.rows import column
from eyrie_trio.store.tables import sessions

_BATCH_RECORDS: Final = 200
_BATCH_BLOBS: Final = 1000


def is_rewound(session_id: str, seq: str) -> str:
    """Returns SQL that is true if an event was rewound. Both arguments are SQL expressions."""
    return f"""EXISTS (SELECT 1 FROM runs AS rewind WHERE rewind.session_id = {session_id}
                       AND rewind.rewound_to_seq < {seq} AND {seq} <= rewind.after_seq)"""


_FIELDS: Final = tuple(name for name in shapes.Run.__annotations__ if name not in ("inherited", "rewound"))
_SELECT: Final = f"""SELECT after_seq < copied_seq, {is_rewound("runs.session_id", "runs.after_seq + 1")},
                     runs.{rows.columns_for(_FIELDS).replace(", ", ", runs.")}
                     FROM runs JOIN live_sessions ON live_sessions.id = session_id WHERE runs.id = ?"""


def get(db: Database, run_id: str) -> shapes.Run:
    if (row := db.execute(_SELECT, (run_id,)).fetchone()) is None:
        raise not_found("run", run_id)
    is_inherited, was_rewound, *stored = row
    flags = {"inherited": bool(is_inherited) or None, "rewound": bool(was_rewound) or None}
    run: shapes.Run = without_absent(**rows.decoded("run", _FIELDS, stored), **flags)
    return run


def get_in_session(db: Database, session_id: str, run_id: str) -> shapes.Run:
    sessions.require(db, session_id)
    run = get(db, run_id)
    if run["sessionId"] != session_id:
        raise not_found("run", run_id)
    return run


def from_here_on(db: Database, run_id: str) -> list[shapes.Run]:
    """Returns this run and the later runs of its session."""
    query = """SELECT later.id FROM runs JOIN runs AS later USING (session_id)
               WHERE runs.id = ? AND later.key >= runs.key ORDER BY later.key"""
    return [get(db, later_id) for later_id in column(db, query, run_id)]


def in_background(db: Database) -> list[tuple[str, str]]:
    """Returns the session id and run id of each open background run."""
    query = "SELECT session_id, id FROM runs WHERE status = 'running' AND kind = 'background'"
    return list(db.execute(query))


def open_run_id(db: Database, session_id: str) -> str | None:
    return rows.value(db, "SELECT id FROM runs WHERE session_id = ? AND status = 'running'", session_id)


def any_open(db: Database) -> bool:
    return bool(db.execute("SELECT EXISTS (SELECT 1 FROM runs WHERE status = 'running')").get)


def list_runs(
    db: Database, session_id: str, limit: int | None = None, cursor: str | None = None
) -> shapes.Listing[shapes.Run]:
    sessions.require(db, session_id)
    return rows.page(db, "runs", get, {"session_id": session_id}, limit, cursor)


# The stretches of a log that were rewound. Each rewind is a run, whose row says which stretch.


def rewound_in(db: Database, session_id: str, through_seq: int) -> Callable[[int], bool]:
    """Returns a function that tells, from an event's number, whether it was rewound by `through_seq`."""
    stretches = db.execute(
        """SELECT rewound_to_seq, after_seq FROM runs
           WHERE session_id = ? AND rewound_to_seq NOT NULL AND after_seq < ?""",
        (session_id, through_seq),
    ).fetchall()
    return lambda seq: any(start < seq <= end for start, end in stretches)


def undone_stretches(db: Database, session: sessions.SessionRow, through_seq: int) -> list[tuple[int, int]]:
    """Returns the range of events, (after, through], that each rewind took back, with its own run."""
    query = """SELECT rewound_to_seq, ifnull((
                   SELECT after_seq FROM runs AS later WHERE session_id = ?1 AND later.key > runs.key
                   ORDER BY later.key LIMIT 1
               ), ?2) FROM runs WHERE session_id = ?1 AND rewound_to_seq NOT NULL AND after_seq < ?2"""
    return list(db.execute(query, (session.id, through_seq)))


def runs_before(db: Database, session_id: str, seq: int) -> Generator[tuple[int, str, bool], None, None]:
    """Yields the start and kind of each earlier run, newest first, and whether it was a rewind."""
    query = """SELECT after_seq, kind, rewound_to_seq NOT NULL FROM runs
               WHERE session_id = ? AND after_seq < ? ORDER BY key DESC"""
    with closing(db.execute(query, (session_id, seq))) as found:
        yield from found


# A run in a checkout has a record of the files that it changed, or a problem that says why not. A blob is a
# stored copy of a file. `run_blobs` lists each record's blobs, so one lookup tells whether a blob is needed.


class StoredChanges(NamedTuple):
    record: bytes | None = None
    problem: str | None = None


def put_changes(db: Database, run_id: str, stored: StoredChanges, blobs: set[str]) -> list[str]:
    """Stores a run's record. Returns the blobs of the record that it replaces."""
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
    db.execute(query, (to_json(sorted(blobs)), run_id))


def without_blobs(db: Database, after_key: int) -> list[tuple[int, str, bytes]]:
    """Returns the key, run id and bytes of the next records whose blobs are not listed."""
    query = """SELECT rowid, run_id, record FROM run_changes WHERE rowid > ? AND record NOT NULL
               AND NOT EXISTS (SELECT 1 FROM run_blobs WHERE run_id = run_changes.run_id)
               ORDER BY rowid LIMIT ?"""
    return list(db.execute(query, (after_key, _BATCH_RECORDS)))


def needed(db: Database, blobs: Iterable[str]) -> set[str]:
    """Returns the given blobs that some record still names."""
    query = "SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM run_blobs WHERE blob = unhex(value))"
    return set(column(db, query, to_json(list(blobs))))


def release_some_deleted(db: Database) -> list[str]:
    """Takes a batch of deleted sessions' blobs out of `run_blobs`, and returns them."""
    query = """DELETE FROM run_blobs WHERE (run_id, blob) IN (
                   SELECT run_id, blob FROM sessions CROSS JOIN runs ON session_id = sessions.id
                   CROSS JOIN run_blobs ON run_id = runs.id
                   WHERE visibility = 'deleted' AND NOT is_draft LIMIT ?
               ) RETURNING lower(hex(blob))"""
    with db.transaction():
        return column(db, query, _BATCH_BLOBS)


def get_changes(db: Database, run_id: str) -> StoredChanges:
    query = "SELECT record, problem FROM run_changes WHERE run_id = ?"
    return StoredChanges(*db.execute(query, (run_id,)).get or ())


def copy(db: Database, from_run_id: str, to_run_id: str) -> None:
    """Gives a fork's run the record of the original's. Call it in a transaction."""
    query = "INSERT INTO run_changes SELECT ?, record, problem FROM run_changes WHERE run_id = ?"
    db.execute(query, (to_run_id, from_run_id))
    query = "INSERT INTO run_blobs SELECT ?, blob FROM run_blobs WHERE run_id = ?"
    db.execute(query, (to_run_id, from_run_id))


def newest_changes(db: Database, before_key: int | None) -> list[tuple[int, bytes]]:
    """Returns the next records with their keys, newest first, leaving out deleted sessions."""
    query = """SELECT run_changes.rowid, record FROM run_changes CROSS JOIN runs ON runs.id = run_id
               CROSS JOIN sessions ON sessions.id = session_id
               WHERE run_changes.rowid < ? AND record NOT NULL AND (visibility != 'deleted' OR is_draft)
               ORDER BY run_changes.rowid DESC LIMIT ?"""
    return list(db.execute(query, (before_key or 2**63 - 1, _BATCH_RECORDS)))


def give_up_changes(db: Database, through_key: int, problem: str) -> None:
    with db.transaction():
        query = "UPDATE run_changes SET record = NULL, problem = ? WHERE rowid <= ? AND record NOT NULL"
        db.execute(query, (problem, through_key))
        query = "DELETE FROM run_blobs WHERE run_id IN (SELECT run_id FROM run_changes WHERE rowid <= ?)"
        db.execute(query, (through_key,))
