"""Reads a checkout's files from disk, never through a link. This code blocks, so it runs in a thread."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Final

import trio

from eyrie_trio.git.layout import folders_above
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import MIB, SNAPSHOT_BYTES_MAX, SNAPSHOT_FILES_MAX
from eyrie_trio.undo.blobs import Content, Lease, ShrunkError, chunks_of
from eyrie_trio.undo.records import Version

_SETTLED_SECONDS: Final = 2.0  # Within the coarsest clock of a file system, an edit may leave no other stamp.
_REREADS_MAX: Final = 5
_STASHED_BYTES_MAX: Final = 64 * 1024  # A larger copy is stored, so that open runs can share it.

Stamp = tuple[int, ...]
Known = dict[str, tuple[Stamp, Version]]


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def check_size(files: int, size: int) -> None:
    if files > SNAPSHOT_FILES_MAX or size > SNAPSHOT_BYTES_MAX:
        is_many = files > SNAPSHOT_FILES_MAX
        most = f"{SNAPSHOT_FILES_MAX:,} files" if is_many else f"{SNAPSHOT_BYTES_MAX // MIB} MiB"
        message = f"It would have to copy more than {most}. Have git ignore what is large or generated."
        raise EyrieError("limit.exceeded", message)


def _put_file(path: str, store: Callable[[Content], str]) -> str:
    """Stores a file at the size that it had when opened. A file that shrinks meanwhile is read again."""
    with open(path, "rb", buffering=0) as file:

        def put() -> str:
            size = os.fstat(file.fileno()).st_size
            return store(Content(size, lambda: chunks_of(file, 0, size)))

        for _ in range(_REREADS_MAX):
            with suppress(ShrunkError):
                return put()
        return put()


class Disk:
    """One look at a checkout. With `stashes`, its copies of small files go to the lease's stash."""

    def __init__(self, top: str, *, stashes: bool = False) -> None:
        self._top = top
        self._stashes = stashes
        self._is_folder = {"": True}

    def path(self, name: str) -> str:
        return os.path.join(self._top, name)

    def status(self, name: str) -> os.stat_result | None:
        if not self.is_folder(name.rpartition("/")[0]):
            return None
        try:
            return os.lstat(self.path(name))
        except FileNotFoundError:
            return None

    def statuses(self, names: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
        """Yields those of the names that exist and can be reached, each with its status."""
        for name in names:
            with suppress(OSError):
                if status := self.status(name):
                    yield name, status

    def is_folder(self, name: str) -> bool:
        if name not in self._is_folder:
            status = self.status(name)
            self._is_folder[name] = status is not None and stat.S_ISDIR(status.st_mode)
        return self._is_folder[name]

    def store(self, names: Iterable[str], lease: Lease, known: Known) -> dict[str, Version | None]:
        """Copies the readable files, and returns their versions. `known` saves reading a file twice."""
        versions: dict[str, Version | None] = {}
        files: dict[str, os.stat_result] = {}
        for name in names:
            try:
                status = self.status(name)
            except PermissionError:
                continue
            if status and (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                files[name] = status
            else:
                versions[name] = None
        check_size(len(files), sum(status.st_size for status in files.values()))
        for name in known.keys() - files.keys():
            known.pop(name, None)
        for name, status in files.items():
            trio.from_thread.check_cancelled()
            with suppress(PermissionError):
                versions[name] = self._store_one(name, status, lease, known)
        return versions

    def _store_one(self, name: str, status: os.stat_result, lease: Lease, known: Known) -> Version | None:
        stamp, version = known.get(name, (None, None))
        is_unchanged = stamp == stamp_of(status)
        has_copy = lease.stashed.__contains__ if self._is_for_stash(status.st_size) else lease.hold
        if version and is_unchanged and has_copy(version.blob):
            return version

        def store(content: Content) -> str:
            if self._is_for_stash(content.size):
                return lease.stash(content)
            return lease.write(content) if is_unchanged else lease.put(content)

        is_settled = time.time() - max(status.st_ctime, status.st_mtime) > _SETTLED_SECONDS
        try:
            if stat.S_ISLNK(status.st_mode):
                blob = lease.put(os.fsencode(os.readlink(self.path(name))))
            else:
                blob = _put_file(self.path(name), store)
        except FileNotFoundError:
            if not lease.folder.exists():
                raise  # It is the home that has gone, and not the file.
            return None
        version = Version(status.st_mode, blob)
        if is_settled:
            known[name] = stamp_of(status), version
        return version

    def _is_for_stash(self, size: int) -> bool:
        return self._stashes and size <= _STASHED_BYTES_MAX

    def folders_holding(self, names: Iterable[str]) -> list[str]:
        """Returns the existing folders that contain these names."""
        return list(filter(self.is_folder, {folder for name in names for folder in folders_above(name)}))

    def private_folders(self, folders: Iterable[str]) -> dict[str, int]:
        """Returns the permissions of each folder that not everyone may read."""
        closed = {name: it.st_mode for name, it in self.statuses(folders) if not it.st_mode & stat.S_IROTH}
        return {name: stat.S_IMODE(mode) for name, mode in closed.items() if stat.S_ISDIR(mode)}

    def folders_in(self, names: Iterable[str], skipped: set[str]) -> set[str]:
        """Returns these folders and all beneath them, without entering `skipped`."""
        found, waiting = set(), list(names)
        while waiting:
            trio.from_thread.check_cancelled()
            if (name := waiting.pop()) not in skipped:
                found.add(name)
                with suppress(OSError), os.scandir(self.path(name)) as entries:
                    waiting += [f"{name}/{e.name}" for e in entries if e.is_dir(follow_symlinks=False)]
        return found
