"""A database on its way to a newer version: watching the daemon that still has it, and a copy of it."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import apsw


def copy_path(path: str, version: int) -> Path:
    return Path(f"{path}.format-{version}")


def keep_copy(connection: apsw.Connection, path: str, version: int) -> None:
    """The copy gets its name only once it is whole."""
    partial = Path(f"{path}.partial")
    try:
        partial.unlink(missing_ok=True)
        partial.touch(0o600)
        with closing(apsw.Connection(str(partial))) as copy:
            copy.pragma("journal_mode", "OFF")
            with copy.backup("main", connection, "main") as backup:
                backup.step()
        os.replace(partial, copy_path(path, version))
    finally:
        partial.unlink(missing_ok=True)


def drop_copies(path: str, newest: int) -> None:
    """They hold what may since have been deleted."""
    for version in range(1, newest):
        with suppress(OSError):
            copy_path(path, version).unlink()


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
