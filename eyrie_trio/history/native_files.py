"""Reading an agent's own file with its dialect's reader. Only the disk makes anything here raise."""

import codecs
import os
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from eyrie_trio.protocol.events import Body
from eyrie_trio.protocol.limits import KIB
from eyrie_trio.providers.common.history import (
    COMPRESSED_SUFFIX,
    Entry,
    Extent,
    HistoryFiles,
    Reader,
    open_uncompressed,
)
from eyrie_trio.providers.common.lines import LineReader

_CHUNK_BYTES: Final = 128 * KIB


def survey(reader: Reader, entries: Iterable[Entry | None]) -> None:
    for entry in filter(None, entries):
        with suppress(Exception):  # The second pass counts it.
            reader.survey(entry)


def cwd_of(reader: Reader) -> str | None:
    return reader.cwd if isinstance(reader.cwd, str) and "\0" not in reader.cwd else None


def meaning(reader: Reader, entry: Entry | None) -> Sequence[Body] | None:
    try:
        return None if entry is None else reader.read(entry)
    except Exception:  # A shape that no reader foresaw costs one entry, not the conversation.
        return None


def entries_of(history: HistoryFiles, path: Path) -> Generator[list[Entry | None], None, None]:
    """The entries, a chunk's worth at a time. None stands for a line that is torn, or no JSON object."""
    entries: list[Entry | None] = []

    def collect(entry: Entry) -> Sequence[Body]:
        entries.append(entry)
        return ()

    lines = LineReader(collect)
    for extent in history.extents(path):
        for chunk in _chunks(extent):
            line_count = len(lines.feed(chunk))
            yield entries + [None] * (line_count - len(entries))
            entries.clear()


def _chunks(extent: Extent) -> Iterator[bytes]:
    """It stops at the size that the file had at first, as its agent may still be writing."""
    with open_uncompressed(extent.path) as file:
        whole = sys.maxsize if extent.path.suffix == COMPRESSED_SUFFIX else os.fstat(file.fileno()).st_size
        left = whole if extent.size is None else extent.size
        mark = codecs.BOM_UTF8
        while left > 0 and (chunk := file.read(min(left, _CHUNK_BYTES))):
            left -= len(chunk)
            yield chunk.removeprefix(mark)
            mark = b""
    yield b"\n"
