"""Owning a home: its folder, its lock and its log file."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, Literal, NamedTuple

from eyrie_trio import host
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import MIB
from eyrie_trio.protocol.scalars import ID_PATTERN

DATABASE_NAME: Final = "eyrie.db"
LOCK_NAME: Final = "lock"  # Never removed, since a newcomer may be about to lock it.
LOG_NAME: Final = "eyrie.log"
SOCKET_NAME: Final = "socket"

_SESSION_ROOTS: Final = ("agent-events", "uploads")
_OWN_NAME: Final = re.compile(rf"eyrie\..*|{LOCK_NAME}|{SOCKET_NAME}|config\.toml|worktrees|file-snapshots")
_SIGNATURE: Final = re.compile(rb"\d+ +(sidecar|shared) *\n")


_LOG_BYTES_MAX: Final = 2 * MIB

Role = Literal["sidecar", "shared"]


# Whether a folder may serve as a home. It may be an app's own, with files that are not ours to touch.


def prepare_home(home: Path) -> None:
    """Makes the folder if need be. One that it refuses is left as it was."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _size(home / DATABASE_NAME):
        if shows_sessions(home) or _size(home / f"{DATABASE_NAME}-wal"):  # SQLite would discard that file.
            raise _refusal(
                home,
                f"has the files of sessions, but its {DATABASE_NAME} is missing or empty. Put it back, "
                "or to start afresh set EYRIE_HOME to a new folder",
            )
        if taken := _taken_name(home):
            raise _refusal(home, f"has another program's {taken!r}. Set EYRIE_HOME to another folder")
    if home.stat().st_mode & 0o077:
        _make_private(home)


def shows_sessions(home: Path) -> bool:
    return any(
        re.fullmatch(rf"{ID_PATTERN}(\.raw\.jsonl)?", name)
        for root in _SESSION_ROOTS
        for session_id in _names(home / root)
        if re.fullmatch(ID_PATTERN, session_id)
        for name in _names(home / root / session_id)
    )


def _taken_name(home: Path) -> str | None:
    """A daemon signs the lock before it makes the socket, so they are looked at in the other order."""
    has_socket, lock = os.path.lexists(home / SOCKET_NAME), home / LOCK_NAME
    if os.path.lexists(lock) and (lock.is_symlink() or not lock.is_file()):
        return LOCK_NAME
    if not _size(lock):
        return SOCKET_NAME if has_socket else None
    with lock.open("rb") as file:
        return None if _SIGNATURE.match(file.read(100)) else LOCK_NAME


def _make_private(home: Path) -> None:
    """An app's folder keeps its mode, so there it is our own files that are private."""
    if _is_all_ours(home):
        home.chmod(0o700)
        return
    for file in (home / DATABASE_NAME, home / LOG_NAME):  # SQLite gives the WAL its database's mode.
        with suppress(FileExistsError):
            file.touch(0o600, exist_ok=False)
        if (mode := file.stat().st_mode) & 0o077:
            file.chmod(mode & 0o700)


def _is_all_ours(home: Path) -> bool:
    return all(_OWN_NAME.fullmatch(name) or name in _SESSION_ROOTS for name in _names(home)) and all(
        re.fullmatch(ID_PATTERN, name) for root in _SESSION_ROOTS for name in _names(home / root)
    )


def _names(folder: Path) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []


def _size(file: Path) -> int:
    with suppress(FileNotFoundError):
        return file.stat().st_size
    return 0


def _refusal(home: Path, problem: str) -> EyrieError:
    return EyrieError("storage.failed", f"The home {home} {problem}. Nothing in it was changed.")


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
