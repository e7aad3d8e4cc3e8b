"""Owning a home: its folder, its lock and its log file."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

from eyrie_trio import host
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import MIB

_LOG_BYTES_MAX: Final = 2 * MIB


@contextmanager
def own_home(home: Path) -> Iterator[None]:
    """Holds the home's lock. The lock file is never removed, since a newcomer may be about to lock it."""
    lock_path = home / "lock"
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = host.try_lock(lock_path)
    except OSError as error:
        raise EyrieError(
            "storage.failed", f"The home {home} cannot be used: {error}. Check EYRIE_HOME."
        ) from None
    if lock is None:
        raise _busy(home, lock_path.read_text(errors="replace").strip())
    try:
        with suppress(OSError):  # On a full disk the lock holds all the same.
            os.pwrite(lock, b"%-20d\n" % os.getpid(), 0)
        logging.getLogger("eyrie_trio").addHandler(_RotatingLog(home / "eyrie.log"))
        yield
    finally:
        os.close(lock)


def _busy(home: Path, pid: str) -> EyrieError:
    return EyrieError(
        "home.busy",
        f"The home {home} is owned by another daemon (pid {pid or 'unknown'}). Quit the app that started it, "
        "start every client with `eyrie serve --shared`, or set EYRIE_HOME to another folder.",
        {"pid": int(pid)} if pid.isdecimal() else None,
    )


class _RotatingLog(logging.Handler):
    """Sets up the file at the first record: a healthy daemon logs nothing, and the import is slow."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._file: logging.Handler | None = None

    def emit(self, record: logging.LogRecord) -> None:
        from logging.handlers import RotatingFileHandler

        if self._file is None:
            logging.raiseExceptions = False  # Nobody may be reading stderr, and a full pipe would stall us.
            self._file = RotatingFileHandler(
                self._path, maxBytes=_LOG_BYTES_MAX, backupCount=1, encoding="utf-8", delay=True
            )
            self._file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        self._file.handle(record)
