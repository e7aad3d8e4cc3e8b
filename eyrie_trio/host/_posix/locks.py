"""Locks on files and folders, which end with the process that holds them. No child inherits one."""

import sys

assert sys.platform != "win32"

import fcntl
import os
from pathlib import Path
from typing import NamedTuple


class FileLock(NamedTuple):
    descriptor: int

    def write(self, signature: bytes) -> None:
        """Writes over the start of its file."""
        os.pwrite(self.descriptor, signature, 0)

    def is_at(self, path: Path) -> bool:
        return _identity(self.descriptor) == _identity(path)

    def close(self) -> None:
        os.close(self.descriptor)


class FolderLock(NamedTuple):
    """It stays with the folder, whatever becomes of the files in it and wherever it is moved."""

    descriptor: int

    def is_at(self, path: Path) -> bool:
        return _identity(self.descriptor) == _identity(path)

    def identify(self, name: str) -> object:
        """Equal for as long as that name in the folder is the same file."""
        return _identity(name, self.descriptor)

    def close(self) -> None:
        os.close(self.descriptor)


def try_lock(path: Path) -> FileLock | None:
    """Takes the lock on a file, which it makes if need be, unless it is held."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return FileLock(descriptor)


def try_lock_folder(path: Path) -> FolderLock | None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    except OSError:  # NFS locks only what is open for writing.
        pass
    return FolderLock(descriptor)


def _identity(file: int | str | Path, folder: int | None = None) -> tuple[int, int] | None:
    try:
        found = os.stat(file, dir_fd=folder)
    except OSError:
        return None
    return found.st_dev, found.st_ino
