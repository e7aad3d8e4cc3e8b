"""Owning a home: its folder, its lock and its log file."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, Literal, NamedTuple

from eyrie_trio import host
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import MIB
from eyrie_trio.server.home_folder import LOCK_NAME, LOG_NAME, prepare_home

_LOG_BYTES_MAX: Final = 2 * MIB

Role = Literal["sidecar", "shared"]


class Lock(NamedTuple):
    """The home's lock. A daemon holds it until its process ends."""

    file: host.FileLock

    def sign(self, role: Role) -> None:
        """Tells newcomers who holds it."""
        with suppress(OSError):  # On a full disk the lock holds all the same.
            self.file.write(f"{os.getpid():<20} {role:<10}\n".encode())

    def close(self) -> None:
        self.file.close()


class LockHolder(NamedTuple):
    pid: int | None = None
    role: str | None = None


@contextmanager
def using_home(home: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"The home {home} cannot be used: {error}. Check EYRIE_HOME."
        raise EyrieError("storage.failed", message) from None


def lock_home(home: Path) -> Lock | None:
    prepare_home(home)
    file = host.try_lock(home / LOCK_NAME)
    if file is None:
        return None
    if folder := host.try_lock_folder(home):  # A daemon whose lock file was removed still holds this.
        folder.close()
        return Lock(file)
    file.close()
    return None


def read_owner(home: Path) -> LockHolder:
    """Whoever signed the lock last."""
    with suppress(FileNotFoundError):
        match (home / LOCK_NAME).read_text(errors="replace").split():
            case [pid, role] if pid.isdecimal():
                return LockHolder(int(pid), role)
    return LockHolder()


def busy(home: Path) -> EyrieError:
    pid, role = read_owner(home)
    way_out = (
        "It does not answer. End that process"
        if role == "shared"
        else "Quit the app that started it, start every client with `eyrie serve --shared`"
    )
    return EyrieError(
        "home.busy",
        f"The home {home} is owned by another daemon (pid {pid or 'unknown'}). {way_out}, "
        "or set EYRIE_HOME to another folder.",
        {"pid": pid} if pid else None,
    )


def log_to(home: Path, is_in_place: Callable[[], bool]) -> None:
    handler = _RotatingLog(home / LOG_NAME)
    handler.addFilter(lambda _record: is_in_place())
    logging.getLogger("eyrie_trio").addHandler(handler)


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
