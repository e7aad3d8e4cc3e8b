"""Locks on files, which end with the process that holds them."""

import fcntl
import os
from pathlib import Path


def try_lock(path: Path) -> int | None:
    """Takes the lock on `path`, which lasts until the returned descriptor closes. No child inherits it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def sign_lock(descriptor: int, signature: bytes) -> None:
    """Writes over the start of the lock's file."""
    os.pwrite(descriptor, signature, 0)
