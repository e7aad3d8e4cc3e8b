"""The bytes of files, stored once for the whole home, as loose objects so that git can diff them."""

import hashlib
import os
import re
import shutil
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Final, NamedTuple

import trio

from eyrie_trio import host
from eyrie_trio.protocol.errors import over_limit
from eyrie_trio.protocol.limits import MIB, SNAPSHOT_FREE_BYTES_MIN

_CHUNK_BYTES: Final = MIB
_COMPRESSED_BYTES_MAX: Final = 16 * MIB  # A larger file is seldom text, and would hold up the prompt.
_STASH: Final = "stash"
_BLOB_ID: Final = re.compile(r"[0-9a-f]{40}")


class Content(NamedTuple):
    """Bytes that may be too many for memory. Each call of `chunks` reads them from their start."""

    size: int
    chunks: Callable[[], Iterable[bytes]]


class ShrunkError(OSError):
    """A file ended before the size that it had a moment ago."""


def chunks_of(file: BinaryIO, start: int, size: int) -> Iterator[bytes]:
    file.seek(start)
    while size:
        if not (chunk := file.read(min(size, _CHUNK_BYTES))):
            raise ShrunkError(f"{file.name} got shorter while it was read")
        size -= len(chunk)
        yield chunk


def require_room(folder: Path, size: int) -> None:
    """Raises unless the disk has room to spare. The log shares the disk, and a turn needs it to end."""
    if shutil.disk_usage(folder).free - size < SNAPSHOT_FREE_BYTES_MIN:
        raise over_limit(
            f"Copying the files would leave less than {SNAPSHOT_FREE_BYTES_MIN // MIB} MiB free on the disk"
            " of the daemon's home. Make room there, or have git ignore what is large."
        )


class Blobs:
    """The store of blobs. When a lease ends, `on_release` gets its blobs, which may now be needless."""

    def __init__(self, home: Path, on_release: Callable[[set[str]], None] = lambda _blobs: None) -> None:
        self.root = home / "file-snapshots"
        self.objects = self.root / "objects"
        self.total_bytes = 0
        self._on_release = on_release
        self._scratch = self.root / "scratch"
        self._leases: list[Lease] = []
        self.lock = threading.Lock()  # Leases hold and add blobs in threads.

    def path(self, blob: str) -> str:
        return os.path.join(self.objects, blob[:2], blob[2:])

    def read(self, blob: str) -> bytes:
        return b"".join(self.chunks(blob))

    def size(self, blob: str) -> int:
        """The size of the file whose bytes the blob holds."""
        return int(next(self._inflated(blob)).partition(b"\0")[0].removeprefix(b"blob "))

    def chunks(self, blob: str) -> Iterator[bytes]:
        chunks = self._inflated(blob)
        yield next(chunks).partition(b"\0")[2]  # The first begins with git's header.
        yield from chunks

    def _inflated(self, blob: str) -> Iterator[bytes]:
        unpacker = zlib.decompressobj()
        with open(self.path(blob), "rb") as file, suppress(zlib.error):
            while not unpacker.eof and (packed := unpacker.unconsumed_tail or file.read(_CHUNK_BYTES)):
                yield unpacker.decompress(packed, _CHUNK_BYTES)
        if not unpacker.eof:
            raise OSError(f"{self.path(blob)} is damaged")

    @contextmanager
    def lease(self, left_behind: Path | None = None) -> Iterator["Lease"]:
        for folder in (self.root, self.objects, self._scratch):
            folder.mkdir(mode=0o700, exist_ok=True)
        lease = Lease(self, left_behind or Path(tempfile.mkdtemp(dir=self._scratch)))
        self._leases.append(lease)
        try:
            yield lease
        finally:
            self._leases.remove(lease)
            host.remove_tree(lease.folder, ignore_errors=True)
            with self.lock:
                held = set(lease.held)
            self._on_release(held)

    def left_behind(self) -> list[Path]:
        """Returns the folders of the leases that a killed daemon left. Call this at start-up."""
        return list(self._scratch.glob("*"))

    def measure(self) -> set[str]:
        """Sets `total_bytes`, and returns every blob. It blocks, so it runs in a thread."""
        sizes = {}
        for path in self.objects.glob("??/*"):
            trio.from_thread.check_cancelled()
            if _BLOB_ID.fullmatch(blob := path.parent.name + path.name):
                with suppress(FileNotFoundError):
                    sizes[blob] = path.stat().st_size
        self.total_bytes = sum(sizes.values())
        return set(sizes)

    def remove_unless_held(self, blob: str) -> None:
        with self.lock, suppress(FileNotFoundError):
            if not any(blob in lease.held for lease in self._leases):
                size = os.path.getsize(self.path(blob))
                os.unlink(self.path(blob))
                self.total_bytes = max(self.total_bytes - size, 0)


class Lease:
    """A scratch folder for one piece of work, and the blobs that must not be removed while that lasts."""

    def __init__(self, blobs: Blobs, folder: Path) -> None:
        self.blobs = blobs
        self.folder = folder
        self.held: set[str] = set()
        self.stashed: dict[str, tuple[int, int]] = {}  # Where each blob starts in the stash, and its size.

    def stash(self, content: Content) -> str:
        """Like `put` for a small file, but the copy goes with the lease unless `unstash` stores it.

        Most copies are never needed, and adding to one file is far quicker than making a file for each.
        """
        data = b"".join(content.chunks())
        blob = _digest(Content(len(data), lambda: [data]))
        if blob not in self.stashed:
            require_room(self.folder, len(data))
            with open(os.path.join(self.folder, _STASH), "ab") as file:
                start = file.tell()
                file.write(data)
            self.stashed[blob] = start, len(data)
        return blob

    def unstash(self, blobs: set[str]) -> None:
        """Stores those of the blobs that are only in the stash."""
        for blob in blobs & self.stashed.keys():
            trio.from_thread.check_cancelled()
            if not self.hold(blob):
                with open(self.folder / _STASH, "rb") as file:
                    data = b"".join(chunks_of(file, *self.stashed[blob]))
                if self.put(data) != blob:
                    raise OSError(f"{file.name} is damaged")

    def hold(self, blob: str) -> bool:
        """Keeps a blob from being removed during the lease. Returns whether the blob is stored."""
        with self.blobs.lock:
            self.held.add(blob)
        return self._is_stored(blob)

    def _is_stored(self, blob: str) -> bool:
        with suppress(FileNotFoundError):
            return os.path.getsize(self.blobs.path(blob)) > 0  # A power cut can leave it empty.
        return False

    def put(self, data: bytes | Content) -> str:
        """Stores the bytes and returns their id. Bytes that are stored already need no room."""
        content = Content(len(data), lambda: [data]) if isinstance(data, bytes) else data
        blob = _digest(content)
        return blob if self.hold(blob) else self.write(content)

    def write(self, content: Content) -> str:
        """Like `put`, in one pass, for bytes that are unlikely to be stored."""
        packer = zlib.compressobj(1 if content.size <= _COMPRESSED_BYTES_MAX else 0)
        require_room(self.folder, content.size)
        descriptor, unfinished = tempfile.mkstemp(dir=self.folder)

        def write(chunk: bytes) -> None:
            if len(chunk) >= _CHUNK_BYTES:  # Something else may be filling the disk too.
                require_room(self.folder, len(chunk))
            file.write(packer.compress(chunk))

        try:
            with open(descriptor, "wb") as file:
                blob = _digest(content, write)
                file.write(packer.flush())
                size = file.tell()
            with self.blobs.lock:
                self.held.add(blob)
                if not self._is_stored(blob):
                    (self.blobs.objects / blob[:2]).mkdir(exist_ok=True)
                    os.replace(unfinished, self.blobs.path(blob))
                    self.blobs.total_bytes += size
        finally:
            Path(unfinished).unlink(missing_ok=True)
        return blob


def _digest(content: Content, take: Callable[[bytes], None] = lambda _chunk: None) -> str:
    """Returns the content's id as a git object. `take` gets that object piece by piece."""
    header = b"blob %d\0" % content.size
    digest = hashlib.sha1(header, usedforsecurity=False)
    take(header)
    for chunk in content.chunks():
        digest.update(chunk)
        take(chunk)
    return digest.hexdigest()
