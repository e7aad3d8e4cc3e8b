"""Whether a folder may serve as a home. It may be an app's own, with files that are not ours to touch."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Final

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.scalars import ID_PATTERN

DATABASE_NAME: Final = "eyrie.db"
LOCK_NAME: Final = "lock"  # Never removed, since a newcomer may be about to lock it.
LOG_NAME: Final = "eyrie.log"
SOCKET_NAME: Final = "socket"

_SESSION_ROOTS: Final = ("agent-events", "uploads")
_OWN_NAME: Final = re.compile(rf"eyrie\..*|{LOCK_NAME}|{SOCKET_NAME}|config\.toml|worktrees|file-snapshots")
_SIGNATURE: Final = re.compile(rb"\d+ +(sidecar|shared) *\n")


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
