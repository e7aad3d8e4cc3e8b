"""Owning a home: checking its folder, taking its lock, and keeping hold of it while a daemon runs.

A home may be an app's own folder, so files that are not ours are never touched.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Final, Literal, NamedTuple

import trio

from eyrie_trio import host
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.scalars import ID_PATTERN
from eyrie_trio.server.greeting import SOCKET_NAME

DATABASE_NAME: Final = "eyrie.db"
LOCK_NAME: Final = "lock"  # Never removed, since a newcomer may be about to lock it.
LOG_NAME: Final = "eyrie.log"
SESSION_ROOTS: Final = ("agent-events", "uploads")

_OWN_NAME: Final = re.compile(rf"eyrie\..*|{LOCK_NAME}|{SOCKET_NAME}|config\.toml|worktrees|file-snapshots")
_SIGNATURE: Final = re.compile(rb"\d+ +(sidecar|shared) *\n")

_SETTLE_SECONDS: Final = 0.3  # A file made while the folder is being removed would make that fail.
_LOCK_TRIES: Final = 40  # Another process holds the new file only until it finds the folder locked.
_LOCK_RETRY_SECONDS: Final = 0.05

Role = Literal["sidecar", "shared"]


def prepare_home(home: Path) -> None:
    """Creates the folder if it is missing, and makes it private. A refused folder is left unchanged."""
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
    """Whether the folder has the raw files or uploads of any session."""
    return any(
        re.fullmatch(rf"{ID_PATTERN}(\.raw\.jsonl)?", name)
        for root in SESSION_ROOTS
        for session_id in _names(home / root)
        if re.fullmatch(ID_PATTERN, session_id)
        for name in _names(home / root / session_id)
    )


def _taken_name(home: Path) -> str | None:
    """Returns the name of the lock or the socket, if another program has a file of that name.

    A starting daemon signs the lock and then makes the socket, so the socket must be looked at first.
    """
    has_socket, lock = os.path.lexists(home / SOCKET_NAME), home / LOCK_NAME
    if os.path.lexists(lock) and (lock.is_symlink() or not lock.is_file()):
        return LOCK_NAME
    if not _size(lock):
        return SOCKET_NAME if has_socket else None
    with lock.open("rb") as file:
        return None if _SIGNATURE.match(file.read(100)) else LOCK_NAME


def _make_private(home: Path) -> None:
    """Hides the folder from other users. If it also has an app's files, only our own files are hidden."""
    if _is_all_ours(home):
        home.chmod(0o700)
        return
    for file in (home / DATABASE_NAME, home / LOG_NAME):  # SQLite gives the WAL its database's mode.
        with suppress(FileExistsError):
            file.touch(0o600, exist_ok=False)
        if (mode := file.stat().st_mode) & 0o077:
            file.chmod(mode & 0o700)


def _is_all_ours(home: Path) -> bool:
    return all(_OWN_NAME.fullmatch(name) or name in SESSION_ROOTS for name in _names(home)) and all(
        re.fullmatch(ID_PATTERN, name) for root in SESSION_ROOTS for name in _names(home / root)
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


def sign(lock: host.FileLock, role: Role) -> None:
    """Writes this process's id and role into the home's lock file, for other processes to read."""
    with suppress(OSError):  # On a full disk the lock holds all the same.
        lock.write(f"{os.getpid():<20} {role:<10}\n".encode())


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


def lock_home(home: Path) -> host.FileLock | None:
    """Takes the home's lock, which a daemon holds until it ends. Returns None if another process has it."""
    prepare_home(home)
    if (file := host.try_lock(home / LOCK_NAME)) is None:
        return None
    if folder := host.try_lock_folder(home):  # A daemon whose lock file was removed still holds this.
        folder.close()
        return file
    file.close()
    return None


def read_owner(home: Path) -> LockHolder:
    """Returns the process that last signed the lock, which may have ended since."""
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


class HomeWatch:
    """Locks the home's folder until the process ends, and watches for its files being removed.

    A missing lock or socket is made again. If the folder or its database goes, the daemon must stop. A moved
    folder still has its database, so the runs' ends are stored there, and nothing is written at the old path.
    """

    def __init__(self, home: Path, lock: host.FileLock, role: Role) -> None:
        self.home = home
        self.listener: host.Listener | None = None
        self._lock = lock
        self._role: Role = role
        self._has_remade_lock = False
        self._has_rival = False
        self._database: dict[str, object] = {}
        sign(lock, role)
        with using_home(home):
            if (folder := host.try_lock_folder(home)) is None:
                raise busy(home)
        self._folder = folder

    def note_database(self) -> None:
        """Remembers which files the database has. Call it once the database is open."""
        names = (DATABASE_NAME, f"{DATABASE_NAME}-wal")
        self._database = {name: self._folder.identify(name) for name in names}

    def has_database(self) -> bool:
        """Whether what is committed will be found in the folder, wherever that now is."""
        is_same = all(self._folder.identify(name) == file for name, file in self._database.items())
        return is_same and not self._has_rival

    def is_in_place(self) -> bool:
        """Whether the home's path still leads to this daemon's home."""
        return self._folder.is_at(self.home) and self.has_database()

    async def wait_until_lost(self) -> None:
        """Repairs the lock and the socket as needed, and returns when the home is beyond repair."""
        with closing(host.FolderWatch(self.home)) as watch:
            try:
                while self.is_in_place():
                    if self._is_whole():
                        await watch.wait()
                    else:
                        await trio.sleep(_SETTLE_SECONDS)
                        await self._mend()
                cause = "was removed, moved or replaced, or has lost its database or its lock"
            except OSError as error:
                cause = f"cannot be repaired: {error}"
        if self._has_remade_lock and not self.has_database() and self._has_lock():
            with suppress(OSError):  # The folder is probably being removed.
                (self.home / LOCK_NAME).unlink()
        with suppress(OSError):
            print(f"eyrie: The home {self.home} {cause}. The daemon is stopping.", file=sys.stderr)

    def _has_lock(self) -> bool:
        return self._lock.is_at(self.home / LOCK_NAME)

    def _is_whole(self) -> bool:
        return self._has_lock() and (self.listener is None or self.listener.is_reachable())

    async def _mend(self) -> None:
        for _attempt in range(_LOCK_TRIES):
            if not self.is_in_place() or self._has_lock():
                break
            if file := host.try_lock(self.home / LOCK_NAME):
                self._lock.close()
                self._lock, self._has_remade_lock = file, True
                sign(file, self._role)
            else:
                await trio.sleep(_LOCK_RETRY_SECONDS)
        else:
            self._has_rival = True
        if self.listener and not self.listener.is_reachable() and self.is_in_place():
            self.listener.renew()
