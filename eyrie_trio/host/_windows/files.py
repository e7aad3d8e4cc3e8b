"""Files and folders: where things are kept, locks, and watching for changes."""

import sys

assert sys.platform == "win32"

import _winapi
import msvcrt
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

import trio

from eyrie_trio.host._windows import api
from eyrie_trio.host.common import FileLock

_SHARE_READ: Final = 0x1
_OPEN_ALWAYS: Final = 4
_SHARING_VIOLATION: Final = 32

_POLL_SECONDS: Final = 1.0
_FILE_NAMES_CHANGED: Final = 0x1


def usual_program_folders(home: Path) -> list[Path]:
    """Where installers put programs. An app that was started before them has none of these in `PATH`."""
    in_home = [
        ".local/bin",
        ".opencode/bin",
        ".bun/bin",
        "AppData/Roaming/npm",
        "AppData/Local/pnpm",
        "AppData/Local/Volta/bin",
        "AppData/Local/Microsoft/WinGet/Links",
        "AppData/Local/Programs/Git/cmd",
        "scoop/shims",
    ]
    for_all = Path(os.environ.get("PROGRAMFILES") or r"C:\Program Files")
    return [*(home / folder for folder in in_home), for_all / "nodejs", for_all / "Git/cmd"]


def birth_time(path: str) -> float | None:
    """When the file was made. A move within one disk keeps this time."""
    status = os.lstat(path)
    return getattr(status, "st_birthtime", status.st_ctime)


def remove_tree(folder: str | os.PathLike[str], ignore_errors: bool = False) -> None:
    """Removes a folder with all its files, also read-only ones such as git's."""
    with suppress(OSError):
        shutil.rmtree(folder)
        return
    _make_writable(folder)
    shutil.rmtree(folder, ignore_errors)


def _make_writable(path: str | os.PathLike[str]) -> None:
    with suppress(OSError):
        found = os.lstat(path)
        if found.st_file_attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT:  # What it leads to is not ours.
            return
        if not found.st_mode & stat.S_IWRITE:
            os.chmod(path, stat.S_IWRITE)
        for name in os.listdir(path) if stat.S_ISDIR(found.st_mode) else ():
            _make_writable(os.path.join(path, name))


class FolderLock(NamedTuple):
    """Locks nothing, since Windows cannot move a folder with open files. A link to it can still change."""

    real_path: str

    def is_at(self, path: Path) -> bool:
        with suppress(OSError):
            return path.samefile(self.real_path)
        return False

    def identify(self, name: str) -> object:
        """Returns a value that stays equal while that name in the folder is the same file."""
        return os.path.exists(os.path.join(self.real_path, name))

    def close(self) -> None:
        pass


def try_lock(path: Path) -> FileLock | None:
    """Takes the lock on a file, which it makes if need be, by opening it so that others may only read.

    Unlike a lock on a range of bytes, that can be handed to another process. Nobody can remove the file
    meanwhile, or move a folder above it.
    """
    access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
    try:
        handle = api.create_file(str(path), access, _SHARE_READ, None, _OPEN_ALWAYS, 0, None)
    except OSError as error:
        if error.winerror == _SHARING_VIOLATION:
            return None
        raise
    return FileLock(msvcrt.open_osfhandle(handle, os.O_NOINHERIT))


def try_lock_folder(path: Path) -> FolderLock | None:
    return FolderLock(os.path.realpath(path, strict=True))


class FolderWatch:
    """Wakes when a name in a folder changes, or every second if the file system cannot tell."""

    def __init__(self, folder: Path) -> None:
        self._changed: int | None = None
        with suppress(OSError):
            self._changed = api.watch_folder(str(folder), False, _FILE_NAMES_CHANGED)

    async def wait(self) -> None:
        """Returns once something may have changed since the last call."""
        if self._changed is None:
            await trio.sleep(_POLL_SECONDS)
            return
        await trio.lowlevel.WaitForSingleObject(self._changed)
        api.renew_watch(self._changed)

    def close(self) -> None:
        if self._changed is not None:
            api.close_watch(self._changed)
