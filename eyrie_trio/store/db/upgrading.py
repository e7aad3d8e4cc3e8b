"""A database on its way to a newer version: the room that it needs, and the daemon that still has it."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

import apsw

from eyrie_trio.protocol.limits import MIB

SPARE_MIB: Final = 4
"""Enough for a migration that only adds empty tables, as those after the first format do."""


def mib_needed(path: str) -> int:
    """Enough free space to write the whole database anew: once in a temporary file, and once in its WAL."""
    size = sum(os.path.getsize(file) for file in (path, f"{path}-wal") if os.path.exists(file))
    return math.ceil(2.05 * size / MIB) + SPARE_MIB


def drop_old_copy(path: str) -> None:
    """Version 0.2 left this behind when its upgrade failed. It takes room, and may hold deleted text."""
    with suppress(OSError):
        os.unlink(f"{path}.format-1")


class Onlooker:
    """Looks into a database, of any format so far, that another process's daemon is using."""

    def __init__(self, path: Path) -> None:
        self._connection = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE)

    def sees_open_run(self) -> bool:
        try:
            return bool(self._connection.execute("SELECT 1 FROM runs WHERE status = 'running' LIMIT 1").get)
        except apsw.BusyError:
            return True

    @contextmanager
    def barring_runs(self) -> Iterator[bool]:
        """Gives True if no run is open. Then none begins within the block, as the daemon cannot write."""
        with suppress(apsw.BusyError):
            self._connection.execute("BEGIN IMMEDIATE")
        if self._connection.in_transaction and self.sees_open_run():
            self._connection.execute("ROLLBACK")
        try:
            yield self._connection.in_transaction
        finally:
            if self._connection.in_transaction:
                self._connection.execute("ROLLBACK")

    def close(self) -> None:
        self._connection.close(force=True)
