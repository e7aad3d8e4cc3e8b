"""The bytes of files, stored once for the whole home, as loose objects so that git can diff them."""

import hashlib
import os
import re
import tempfile
import threading
import zlib
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio import host
from eyrie_trio.protocol.limits import MIB

_COMPRESSED_BYTES_MAX: Final = 16 * MIB  # A larger file is seldom text, and would hold up the prompt.
_BLOB_ID: Final = re.compile(r"[0-9a-f]{40}")


class Blobs:
    def __init__(self, home: Path) -> None:
        self.root = home / "file-snapshots"
        self.objects = self.root / "objects"
        self.total_bytes = 0
        self._scratch = self.root / "scratch"
        self._leases: list[Lease] = []
        self._spared: list[Lease] | None = None  # Every lease that was open at some time in this sweep.
        self._removing = threading.Lock()

    def path(self, blob: str) -> str:
        return os.path.join(self.objects, blob[:2], blob[2:])

    def read(self, blob: str) -> bytes:
        with open(self.path(blob), "rb") as file:
            try:
                return zlib.decompress(file.read()).partition(b"\0")[2]
            except zlib.error:
                raise OSError(f"{file.name} is damaged") from None

    @contextmanager
    def lease(self, left_behind: Path | None = None) -> Iterator["Lease"]:
        for folder in (self.root, self.objects, self._scratch):
            folder.mkdir(mode=0o700, exist_ok=True)
        lease = Lease(self, left_behind or Path(tempfile.mkdtemp(dir=self._scratch)), self._removing)
        self._leases.append(lease)
        if self._spared is not None:
            self._spared.append(lease)
        try:
            yield lease
        finally:
            self._leases.remove(lease)
            host.remove_tree(lease.folder, ignore_errors=True)

    def left_behind(self) -> list[Path]:
        """At start-up, the folders of the leases that a killed daemon had."""
        return list(self._scratch.glob("*"))

    async def sweep(self, find_wanted: Callable[[], Awaitable[set[str]]]) -> None:
        """Removes what is neither wanted nor leased, and measures the rest. One sweep at a time."""
        if not self.objects.exists():
            return
        self._spared = list(self._leases)
        try:
            self.total_bytes = await trio.to_thread.run_sync(self._sweep, await find_wanted(), self._spared)
        finally:
            self._spared = None

    def _sweep(self, wanted: set[str], spared: list["Lease"]) -> int:
        kept_bytes = 0
        for path in self.objects.glob("??/*"):
            trio.from_thread.check_cancelled()
            blob = path.parent.name + path.name
            with self._removing:
                if blob in wanted or any(blob in lease.held for lease in spared):
                    kept_bytes += path.stat().st_size
                elif _BLOB_ID.fullmatch(blob):
                    path.unlink()
        return kept_bytes


class Lease:
    """One piece of work: a scratch folder, and the blobs that no sweep may take from under it."""

    def __init__(self, blobs: Blobs, folder: Path, removing: threading.Lock) -> None:
        self.blobs = blobs
        self.folder = folder
        self.held: set[str] = set()
        self._removing = removing

    def hold(self, blob: str) -> bool:
        """Whether it is stored."""
        with self._removing:
            self.held.add(blob)
        with suppress(FileNotFoundError):
            return os.path.getsize(self.blobs.path(blob)) > 0  # A power cut can leave it empty.
        return False

    def put(self, data: bytes) -> str:
        header = b"blob %d\0" % len(data)
        digest = hashlib.sha1(header, usedforsecurity=False)
        digest.update(data)
        blob = digest.hexdigest()
        if not self.hold(blob):
            packer = zlib.compressobj(1 if len(data) <= _COMPRESSED_BYTES_MAX else 0)
            descriptor, unfinished = tempfile.mkstemp(dir=self.folder)
            with open(descriptor, "wb") as file:
                file.writelines([packer.compress(header), packer.compress(data), packer.flush()])
                self.blobs.total_bytes += file.tell()
            (self.blobs.objects / blob[:2]).mkdir(exist_ok=True)
            os.replace(unfinished, self.blobs.path(blob))
        return blob
