"""Work on the database's file as a whole: upgrading it, rewriting it, and reserving room for it."""

import logging
import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Final

import apsw

from eyrie_trio.protocol.limits import KIB, MIB
from eyrie_trio.store.db.schema import SEARCH_TABLES

SPARE_MIB: Final = 4
"""The free space that any migration after the first needs. Those only add empty tables."""

_IS_OF_THE_INDEX = "tbl_name = 'search_texts' OR tbl_name GLOB 'search_index*'"

_logger = logging.getLogger(__name__)

RESERVE_BYTES: Final = 8 * MIB  # A whole WAL's checkpoint, and as much again for the write itself.

_STEP_BYTES: Final = 256 * KIB


def mib_needed(path: str) -> int:
    """The free space that a rewrite needs: one copy of the database in a temporary file, one in its WAL."""
    size = sum(os.path.getsize(file) for file in (path, f"{path}-wal") if os.path.exists(file))
    return math.ceil(2.05 * size / MIB) + SPARE_MIB


def drop_old_copy(path: str) -> None:
    """Removes the copy that a failed upgrade to 0.2 left. It takes room, and may hold deleted text."""
    with suppress(OSError):
        os.unlink(f"{path}.format-1")


class RunProbe:
    """Tells whether another process's daemon has a run open, by reading its database of any format."""

    def __init__(self, path: Path) -> None:
        self._connection = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE)

    def sees_open_run(self) -> bool:
        try:
            return bool(self._connection.execute("SELECT 1 FROM runs WHERE status = 'running' LIMIT 1").get)
        except apsw.BusyError:
            return True

    def close(self) -> None:
        self._connection.close(force=True)


# Rewriting the file, which drops a damaged search index and any deleted text in free pages.


def has_damaged_index(connection: apsw.Connection) -> bool:
    """Checks the search index. That reads all of it, so call this only after something has failed."""
    tables = f"SELECT name FROM sqlite_schema WHERE type = 'table' AND ({_IS_OF_THE_INDEX})"
    names = [name for (name,) in connection.execute(tables)]
    try:
        return any(connection.pragma("integrity_check", name) != "ok" for name in names)
    except (apsw.CorruptError, apsw.SQLError):
        return True


def strike_index(connection: apsw.Connection) -> None:
    """Removes a damaged index from the schema, as `DROP` would read it. The next rewrite makes a new one."""
    _logger.warning("The search index was damaged, and is rebuilt from the log")
    connection.pragma("writable_schema", "ON")
    try:
        with connection:
            connection.execute(f"DELETE FROM sqlite_schema WHERE {_IS_OF_THE_INDEX}")
            connection.execute("UPDATE sessions SET indexed_seq = 0")
            connection.execute("UPDATE counters SET value = 1 WHERE name = 'needs_rewrite'")
    finally:
        connection.pragma("writable_schema", "RESET")


def rewrite_if_due(connection: apsw.Connection) -> None:
    if not connection.execute("SELECT value FROM counters WHERE name = 'needs_rewrite'").get:
        return
    checkpoint(connection)
    try:
        connection.execute("VACUUM")
        connection.execute("UPDATE counters SET value = 0 WHERE name = 'needs_rewrite'")
    except apsw.Error as error:
        _logger.warning("The database could not be rewritten, and the next start tries again: %s", error)
    checkpoint(connection)  # A rewrite that failed has left its WAL, which may fill the disk.
    if not connection.table_exists("main", "search_texts"):
        with connection:
            connection.execute(SEARCH_TABLES)


def checkpoint(connection: apsw.Connection) -> None:
    """Moves what it can from the WAL into the database's own file, and gives the WAL's room back."""
    with suppress(apsw.Error):
        connection.pragma("wal_checkpoint", "TRUNCATE")


class Reserve:
    """A file of filler that holds disk space back, because SQLite must write even to open or to delete.

    With no path it holds nothing.
    """

    def __init__(self, path: Path | None = None, is_in_place: Callable[[], bool] = lambda: True) -> None:
        self._path = path
        self._is_in_place = is_in_place

    def release(self) -> bool:
        """Gives the reserved space back to the disk. Returns whether there was any."""
        with suppress(OSError):
            if self._path and self._is_in_place() and self._path.stat().st_size:
                os.truncate(self._path, 0)
                return True
        return False

    def grow_some(self) -> bool:
        """Adds one step of filler. Returns False once the reserve or the disk is full."""
        with suppress(OSError):
            if self._path and self._is_in_place():
                with self._path.open("ab", buffering=0) as file:
                    wanted = min(RESERVE_BYTES - file.tell(), _STEP_BYTES)
                    return wanted > 0 and file.write(os.urandom(wanted)) > 0  # Zeros may be compressed away.
        return False

    def refill(self) -> None:
        while self.grow_some():
            pass
