"""Which runs are still to be compacted, and packing one's events a batch at a time."""

from contextlib import closing
from itertools import islice
from typing import Final, NamedTuple

from eyrie_trio.protocol.limits import KIB
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.entities import sessions
from eyrie_trio.store.log.packing import MARK

_PACKED_BYTES_MIN: Final = KIB
_BATCH_ROWS: Final = 250
_BATCH_BYTES: Final = 256 * KIB


class FinishedRun(NamedTuple):
    completed_at: int
    key: int
    id: str
    session_id: str
    after_seq: int
    through_seq: int


class Batch(NamedTuple):
    after_seq: int
    through_seq: int
    large: dict[int, bytes]  # The bodies to pack, by number.


def next_run(db: Database, previous: FinishedRun | None) -> FinishedRun | None:
    """Of those that are not compacted, in the order in which they ended."""
    row = db.execute(
        """SELECT completed_at, run.key, run.id, session_id, after_seq, ifnull(
               (SELECT after_seq FROM runs WHERE session_id = run.session_id AND key > run.key ORDER BY key),
               last_seq
           ) FROM runs AS run INDEXED BY runs_to_compact JOIN live_sessions ON live_sessions.id = session_id
           WHERE completed_at NOT NULL AND NOT is_compacted AND (completed_at, run.key) > (?, ?)
           ORDER BY completed_at, run.key LIMIT 1""",
        previous[:2] if previous else (-(2**63), 0),
    ).get
    return FinishedRun(*row) if row else None


def mark_compacted(db: Database, run: FinishedRun) -> None:
    with db.transaction():
        db.execute("UPDATE runs SET is_compacted = 1 WHERE id = ?", (run.id,))


def next_batch(db: Database, run: FinishedRun, after_seq: int) -> Batch | None:
    """An open item's rows are left for later, since a snapshot takes them by their stored size."""
    if not (session := sessions.find(db, run.session_id)):
        return None
    query = """SELECT seq, body, opened_seq IN (SELECT opened_seq FROM open_items WHERE session_key = ?1)
               FROM events WHERE session_key = ?1 AND seq > ?2 AND seq <= ?3 ORDER BY seq"""
    large, seq, room = {}, after_seq, _BATCH_BYTES
    with closing(db.execute(query, (session.key, after_seq, run.through_seq))) as rows:
        for seq, body, is_open in islice(rows, _BATCH_ROWS):
            if isinstance(body, bytes):
                if len(body) >= _PACKED_BYTES_MIN and not body.startswith(MARK) and not is_open:
                    large[seq] = body
                room -= len(body)
            if room <= 0:
                break
    return Batch(after_seq, seq, large) if seq > after_seq else None


def store_packed(db: Database, run: FinishedRun, batch: Batch, packed: dict[int, bytes]) -> None:
    """The whole batch moves to the table's end, or its pages would stay half empty for good."""
    with db.transaction():
        if session := sessions.find(db, run.session_id):  # If it was deleted, its key may be another's.
            seqs = range(batch.after_seq + 1, batch.through_seq + 1)
            db.connection.executemany(
                """UPDATE events SET rowid = (SELECT max(rowid) + 1 FROM events), body = ifnull(?, body)
                   WHERE session_key = ? AND seq = ?""",
                [(packed.get(seq), session.key, seq) for seq in seqs],
            )
