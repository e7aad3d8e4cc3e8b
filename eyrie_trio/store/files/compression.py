"""Compressing one run's raw lines, in steps between which anything may happen, a kill too.

It writes a partial file, and only the rename in `finish` changes what a reader sees. No step leaves a file
open, as Windows could then neither replace nor remove it. If the run's files have been removed meanwhile, the
next step raises `FileNotFoundError`.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from eyrie_trio.store.files import xz
from eyrie_trio.store.files.raw import RawFiles, RunFiles


class RawCompression:
    def __init__(self, files: RawFiles, session_id: str, run_id: str) -> None:
        self._files = files
        self._session_id = session_id
        self._run_id = run_id
        self._run = RunFiles(files, session_id, run_id)
        self._stream_count = self._run.stream_count()
        self._plain = self._run.plain(self._stream_count)
        self._plain_bytes = 0

    def begin(self) -> bool:
        """Clears away what a kill left. Returns whether there is anything to compress."""
        for leftover in (self._run.partial, *map(self._run.plain, range(self._stream_count))):
            self._files.unlink(self._session_id, leftover)
        if not self._plain.exists() or not self._plain.stat().st_size:
            return False
        self._run.partial.touch()
        return True

    def compressed_so_far(self) -> Iterator[bytes]:
        return _blocks_of(self._run.compressed) if self._stream_count else iter(())

    def plain_blocks(self) -> Iterator[bytes]:
        """Yields the blocks of the plain file that have not been yielded yet."""
        for block in _blocks_of(self._plain, self._plain_bytes):
            self._plain_bytes += len(block)
            yield block

    def write(self, compressed: bytes) -> None:
        with self._run.partial.open("r+b") as file:
            file.seek(0, os.SEEK_END)
            self._files.count(self._session_id, len(compressed))
            file.write(compressed)

    def sync(self) -> None:
        """Syncs the partial file, so a power cut cannot leave its new name empty.

        Safe to call in a thread.
        """
        with self._run.partial.open("r+b") as file:
            os.fsync(file)

    def finish(self) -> bool:
        """Puts the compressed file in place. Returns False, and does nothing, if the agent printed more."""
        if self._plain.stat().st_size != self._plain_bytes:
            return False
        self._files.close(self._session_id, self._run_id)
        replaced_bytes = self._run.compressed.stat().st_size if self._stream_count else 0
        os.replace(self._run.partial, self._run.compressed)
        self._files.count(self._session_id, -replaced_bytes)
        self._files.unlink(self._session_id, self._plain)
        return True

    def abandon(self) -> None:
        with suppress(OSError):
            self._files.unlink(self._session_id, self._run.partial)
            self._files.measure(self._session_id)  # A write may have failed halfway.


def _blocks_of(path: Path, offset: int = 0) -> Iterator[bytes]:
    while True:
        with path.open("rb") as file:
            file.seek(offset)
            block = file.read(xz.BLOCK_BYTES)
        if not block:
            return
        offset += len(block)
        yield block
