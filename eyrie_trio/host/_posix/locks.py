"""Locks on files, which end with the process that holds them."""

import fcntl
import os
from pathlib import Path
from typing import NamedTuple


class FileLock(NamedTuple):
    descriptor: int

    def write(self, signature: bytes) -> None:
        """Writes over the start of its file."""
        os.pwrite(self.descriptor, signature, 0)

    def close(self) -> None:
        os.close(self.descriptor)


def try_lock(path: Path) -> FileLock | None:
    """Takes the lock on `path`, unless it is held. No child inherits it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return FileLock(descriptor)
