"""Locks that end with the process that holds them. No child inherits one unasked.

A file is locked by being open for writing while others may only read it. Unlike a lock on a range of bytes,
that can be handed to another process. Nobody can remove the file meanwhile, or move a folder above it.
"""

import sys

assert sys.platform == "win32"

import _winapi
import msvcrt
import os
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from eyrie_trio.host._windows import api

_SHARE_READ: Final = 0x1
_OPEN_ALWAYS: Final = 4
_SHARING_VIOLATION: Final = 32


class FileLock(NamedTuple):
    descriptor: int

    def write(self, signature: bytes) -> None:
        """Writes over the start of its file."""
        os.lseek(self.descriptor, 0, os.SEEK_SET)
        os.write(self.descriptor, signature)

    def is_at(self, path: Path) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.fstat(self.descriptor), path.stat())
        return False

    def close(self) -> None:
        os.close(self.descriptor)


class FolderLock(NamedTuple):
    """It need hold nothing, since the folder and its open files cannot go. A link to it can still change."""

    real_path: str

    def is_at(self, path: Path) -> bool:
        with suppress(OSError):
            return path.samefile(self.real_path)
        return False

    def identify(self, name: str) -> object:
        """Equal for as long as that name in the folder is the same file."""
        return os.path.exists(os.path.join(self.real_path, name))

    def close(self) -> None:
        pass


def try_lock(path: Path) -> FileLock | None:
    """Takes the lock on a file, which it makes if need be, unless it is held."""
    access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
    try:
        handle = api.create_file(str(path), access, _SHARE_READ, None, _OPEN_ALWAYS, 0, None)
    except OSError as error:
        if error.winerror == _SHARING_VIOLATION:
            return None
        raise
    return FileLock(msvcrt.open_osfhandle(handle, os.O_NOINHERIT))


def try_lock_folder(path: Path) -> FolderLock | None:
    return FolderLock(os.path.realpath(path, strict=True))
