"""Packing the large events of finished runs: each is deflated, and a repeated text is stored once.

A packed body is `MARK` and a deflated list of pieces, which join to the very bytes that were stored. A piece
is bytes, or the `[seq, index]` of such a piece in this row or an earlier one of its run.
"""

import hashlib
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any, Final, NamedTuple

import msgpack

from eyrie_trio.protocol.limits import KIB
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.db.rows import commit
from eyrie_trio.store.tables import sessions

MARK: Final = b"\xc1"  # MessagePack never uses it, so a packed row cannot pass for an event.

_TEXT_BYTES_MIN: Final = 512
_TEXTS_REMEMBERED: Final = 1000
# Reading a row inflates the rows that it refers to, so each may be only this many times as large.
_LENDER_RATIO_MAX: Final = 16
_PACKED_BYTES_MIN: Final = KIB
_BATCH_ROWS: Final = 250
_BATCH_BYTES: Final = 256 * KIB


class _Place(NamedTuple):
    seq: int
    piece: int
    body_bytes: int


class Packer:
    """Packs the rows of one run, oldest first. Store every packed row: later rows may refer to it."""

    def __init__(self) -> None:
        self._places: dict[bytes, _Place] = {}  # By the text's digest.

    def pack(self, bodies: dict[int, bytes]) -> dict[int, bytes]:
        """Packs bodies, which are keyed by their events' numbers. A damaged body is left out."""
        packed = {}
        for seq, body in bodies.items():
            with suppress(ValueError, RecursionError, msgpack.UnpackException):
                packed[seq] = self._pack(seq, body)
        return packed

    def _pack(self, seq: int, body: bytes) -> bytes:
        texts = list(_large_texts(msgpack.unpackb(body, raw=True)))
        pieces: list[bytes | list[int]] = []
        end = 0
        for text in texts:
            if (start := body.find(text, end)) >= 0:
                pieces.append(body[end:start])
                pieces.append(self._piece_for(text, _Place(seq, len(pieces), len(body))))
                end = start + len(text)
        return MARK + zlib.compress(msgpack.packb([*pieces, body[end:]]))

    def _piece_for(self, text: bytes, here: _Place) -> bytes | list[int]:
        digest = hashlib.sha256(text).digest()
        place = self._places.get(digest)
        if place and place.body_bytes <= here.body_bytes * _LENDER_RATIO_MAX:
            return [place.seq, place.piece]
        self._places[digest] = here
        if len(self._places) > _TEXTS_REMEMBERED:
            del self._places[next(iter(self._places))]
        return text


def _large_texts(value: object) -> Iterator[bytes]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _large_texts(each)
    elif isinstance(value, bytes) and len(value) >= _TEXT_BYTES_MIN:
        yield value


def unpacked(db: Database, session_key: int, seq: int, body: bytes) -> bytes:
    """Returns a row's body as it was first stored. An unpacked or damaged body is returned as it is."""
    if not isinstance(body, bytes) or not body.startswith(MARK):
        return body
    query = "SELECT body FROM events WHERE session_key = ? AND seq = ?"
    try:
        rows = {seq: _pieces(body)}
        for lender in {piece[0] for piece in rows[seq] if isinstance(piece, list)} - {seq}:
            rows[lender] = _pieces(db.execute(query, (session_key, lender)).get)
        return b"".join(rows[piece[0]][piece[1]] if isinstance(piece, list) else piece for piece in rows[seq])
    except (zlib.error, LookupError, TypeError, ValueError):
        return body


def _pieces(body: bytes) -> Any:
    return msgpack.unpackb(zlib.decompress(body[len(MARK) :]))


# Finding the runs that are still to be compacted, and packing their events a batch at a time.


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
    """Returns the next run that is not yet compacted, in the order in which the runs ended."""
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
    commit(db, "UPDATE runs SET is_compacted = 1 WHERE id = ?", run.id)


def next_batch(db: Database, run: FinishedRun, after_seq: int) -> Batch | None:
    """Reads the next rows to pack. It skips open items, which a snapshot measures by their stored size."""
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
    """Stores a packed batch. All its rows move to the table's end, or their pages would stay half empty."""
    with db.transaction():
        if session := sessions.find(db, run.session_id):  # If it was deleted, its key may be another's.
            seqs = range(batch.after_seq + 1, batch.through_seq + 1)
            db.connection.executemany(
                """UPDATE events SET rowid = (SELECT max(rowid) + 1 FROM events), body = ifnull(?, body)
                   WHERE session_key = ? AND seq = ?""",
                [(packed.get(seq), session.key, seq) for seq in seqs],
            )
