"""An xz file that can be read from any place: each block of the text is a stream of its own.

`xzcat` reads it whole. `lzma` is imported where it is used, so a Python built without it still serves.
"""

import io
import os
import zlib
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate
from typing import Any, BinaryIO, Final, NamedTuple

from eyrie_trio.protocol.limits import KIB

# An agent prints a file several times in a turn. xz finds the copies within a block, whereas deflate looks
# back only 32 KiB.
BLOCK_BYTES: Final = 512 * KIB

_PRESET: Final = 2
_WINDOW_BYTES_MIN: Final = 4 * KIB
_HEADER_BYTES: Final = 12
_FOOTER_BYTES: Final = 12
_INDEX_BYTES_MAX: Final = 12  # The largest index of a stream that has one block of `BLOCK_BYTES`.


class Stream(NamedTuple):
    start: int
    end: int
    text_bytes: int


def compress(block: bytes) -> bytes:
    import lzma

    window = max(len(block), _WINDOW_BYTES_MIN)  # A full window is slow to set up.
    return lzma.compress(block, filters=[{"id": lzma.FILTER_LZMA2, "preset": _PRESET, "dict_size": window}])


def streams_in(file: BinaryIO) -> list[Stream]:
    """Finds the file's streams from the last, since each ends with its sizes. Damage raises `OSError`."""
    streams, end = [], file.seek(0, os.SEEK_END)
    while end:
        file.seek(max(end - _INDEX_BYTES_MAX - _FOOTER_BYTES, 0))
        ending = file.read(min(end, _INDEX_BYTES_MAX + _FOOTER_BYTES))
        index_bytes = (int.from_bytes(ending[-8:-4], "little") + 1) * 4
        index = ending[:-_FOOTER_BYTES][-index_bytes:]
        if not index.startswith(b"\0\1") or zlib.crc32(index[:-4]) != int.from_bytes(index[-4:], "little"):
            raise OSError(f"{file.name} is damaged")
        block_bytes, text_bytes, *_padding = _numbers(index[2:-4])
        start = end - _FOOTER_BYTES - index_bytes - (block_bytes + 3) // 4 * 4 - _HEADER_BYTES
        if start < 0:
            raise OSError(f"{file.name} is damaged")
        streams.append(Stream(start, end, text_bytes))
        end = start
    return streams[::-1]


def _numbers(data: bytes) -> list[int]:
    """Decodes xz's integers: seven bits to a byte, lowest first, with the top bit set if more follow."""
    numbers, number, shift = [], 0, 0
    for byte in data:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(number)
            number = shift = 0
    return numbers


class Reader(io.RawIOBase):
    """Reads the text of compressed streams, and then a plain file. It closes neither file."""

    def __init__(self, file: BinaryIO, streams: list[Stream], rest: BinaryIO) -> None:
        self._rest = rest
        self._starts = [0, *accumulate(stream.text_bytes for stream in streams)]
        self._block = lru_cache(2)(lambda number: _text_of(file, streams[number]))
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            offset += self._starts[-1] + self._rest.seek(0, os.SEEK_END)
        self._position = offset + (self._position if whence == os.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        number = bisect_right(self._starts, self._position) - 1
        offset = self._position - self._starts[number]
        if number == len(self._starts) - 1:
            self._rest.seek(offset)
            data = self._rest.read(len(buffer))
        else:
            data = self._block(number)[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _text_of(file: BinaryIO, stream: Stream) -> bytes:
    """Decompresses a stream. A damaged one reads as a line of zeros, so only its own lines are lost."""
    import lzma

    file.seek(stream.start)
    try:
        return lzma.decompress(file.read(stream.end - stream.start), lzma.FORMAT_XZ)
    except lzma.LZMAError:
        return b"\n".rjust(stream.text_bytes, b"\0")
