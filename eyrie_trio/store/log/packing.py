"""The form of a large event's row once it is compacted: deflated, less the texts that an earlier row has.

A packed body is `MARK` and a deflated list of pieces, which join to the very bytes that were stored. A piece
is bytes, or the `[seq, index]` of such a piece in this row or an earlier one of its run.
"""

import hashlib
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final, NamedTuple

import msgpack

from eyrie_trio.store.db.database import Database

MARK: Final = b"\xc1"  # MessagePack never uses it, so a packed row cannot pass for an event.

_TEXT_BYTES_MIN: Final = 512
_TEXTS_REMEMBERED: Final = 1000
_LENDER_RATIO_MAX: Final = 16  # Reading a row inflates those that it borrows from, which must not dwarf it.

_Pieces = list[bytes | list[int]]


class _Place(NamedTuple):
    seq: int
    piece: int
    body_bytes: int


class Packer:
    """For the rows of one run, oldest first. Each that it packs must be stored, as later ones refer to it."""

    def __init__(self) -> None:
        self._places: dict[bytes, _Place] = {}  # By the text's digest.

    def pack(self, bodies: dict[int, bytes]) -> dict[int, bytes]:
        """Both are by number. A damaged row is left out."""
        packed = {}
        for seq, body in bodies.items():
            with suppress(ValueError, RecursionError, msgpack.UnpackException):
                packed[seq] = self._pack(seq, body)
        return packed

    def _pack(self, seq: int, body: bytes) -> bytes:
        texts = list(_large_texts(msgpack.unpackb(body, raw=True)))
        pieces: _Pieces = []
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
    """A row's body as it was first stored. One that is not packed, or is damaged, is returned as it is."""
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
