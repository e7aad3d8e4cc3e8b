"""Disk space held back for when there is none: SQLite has to write in order to open, and to delete."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Final

from eyrie_trio.protocol.limits import KIB, MIB

RESERVE_BYTES: Final = 8 * MIB  # A whole WAL's checkpoint, and as much again for the write itself.

_STEP_BYTES: Final = 256 * KIB


class Reserve:
    """A file of filler. With no path it holds nothing."""

    def __init__(self, path: Path | None = None, is_in_place: Callable[[], bool] = lambda: True) -> None:
        self._path = path
        self._is_in_place = is_in_place

    def release(self) -> bool:
        """Gives its space to the disk. Returns whether it had any."""
        with suppress(OSError):
            if self._path and self._is_in_place() and self._path.stat().st_size:
                os.truncate(self._path, 0)
                return True
        return False

    def grow_some(self) -> bool:
        """Returns whether it grew, which it does until it or the disk is full."""
        with suppress(OSError):
            if self._path and self._is_in_place():
                with self._path.open("ab", buffering=0) as file:
                    wanted = min(RESERVE_BYTES - file.tell(), _STEP_BYTES)
                    return wanted > 0 and file.write(os.urandom(wanted)) > 0  # Zeros may be compressed away.
        return False

    def refill(self) -> None:
        while self.grow_some():
            pass
