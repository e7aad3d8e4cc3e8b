"""Learning that a folder, or a name in it, has been removed, replaced or moved."""

import sys

assert sys.platform != "win32"

import ctypes
import os
from contextlib import suppress
from pathlib import Path
from typing import Final

import trio

_POLL_SECONDS: Final = 1.0

# Of inotify(7).
_NAMES_CHANGED: Final = 0x40 | 0x80 | 0x100 | 0x200
_ITSELF_GONE: Final = 0x400 | 0x800
_DONT_FOLLOW: Final = 0x02000000
_MASK_ADD: Final = 0x20000000


class FolderWatch:
    """Linux tells it of changes. Elsewhere, or past the user's quota of watches, it wakes every second."""

    def __init__(self, folder: Path) -> None:
        self._events = _inotify(folder)

    async def wait(self) -> None:
        """Returns once something may have changed since it last did."""
        if self._events is None:
            await trio.sleep(_POLL_SECONDS)
            return
        await trio.lowlevel.wait_readable(self._events)
        with suppress(BlockingIOError):
            os.read(self._events, 2**16)

    def close(self) -> None:
        if self._events is not None:
            os.close(self._events)


def _inotify(folder: Path) -> int | None:
    if sys.platform != "linux":
        return None
    libc = ctypes.CDLL(None)
    events: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    if events < 0:
        return None
    real = folder.resolve()
    if libc.inotify_add_watch(events, bytes(real), _NAMES_CHANGED) < 0:
        os.close(events)
        return None
    for step in {folder, *folder.parents, real, *real.parents}:  # One that we may not read is not watched.
        libc.inotify_add_watch(events, bytes(step), _ITSELF_GONE | _DONT_FOLLOW | _MASK_ADD)
    return events
