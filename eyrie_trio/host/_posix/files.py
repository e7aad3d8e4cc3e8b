"""Files and folders: where things are kept, locks, and watching for changes."""

import sys

assert sys.platform != "win32"

import ctypes
import fcntl
import glob
import os
import shutil
import struct
from contextlib import suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio.host.common import FileLock

_AT_FDCWD: Final = -100
_AT_SYMLINK_NOFOLLOW: Final = 0x100
_STATX_BTIME: Final = 0x800
_STATX: Final = struct.Struct("=I76xqI")  # Of `struct statx`: the mask of what it holds, and the birth time.

_POLL_SECONDS: Final = 1.0

# Of inotify(7).
_NAMES_CHANGED: Final = 0x40 | 0x80 | 0x100 | 0x200
_ITSELF_GONE: Final = 0x400 | 0x800
_DONT_FOLLOW: Final = 0x02000000
_MASK_ADD: Final = 0x20000000


def usual_program_folders(home: Path) -> list[Path]:
    """Where installers put programs. A desktop app starts with a `PATH` that has none of them."""
    in_home = [
        ".local/bin",
        ".claude/local",
        ".opencode/bin",
        ".npm-global/bin",
        ".volta/bin",
        ".bun/bin",
        ".asdf/shims",
        ".local/share/mise/shims",
        ".local/share/pnpm",
        "Library/pnpm",
    ]
    by_node_version = [
        ".nvm/versions/node/*/bin",
        ".local/share/fnm/node-versions/*/installation/bin",
        "Library/Application Support/fnm/node-versions/*/installation/bin",
    ]
    for_all = ["/opt/homebrew/bin", "/usr/local/bin", "/opt/local/bin", "/home/linuxbrew/.linuxbrew/bin"]
    versioned = [home / found for pattern in by_node_version for found in glob.glob(pattern, root_dir=home)]
    versioned.sort(key=_node_version, reverse=True)
    return [*(home / folder for folder in in_home), *versioned, *map(Path, for_all)]


def _node_version(folder: Path) -> list[int]:
    version = next((part for part in reversed(folder.parts) if part.startswith("v")), "")
    return [int(number) for number in version[1:].split(".") if number.isdecimal()]


def birth_time(path: str) -> float | None:
    """When the file was made, if its file system knows. A move within one file system keeps this time."""
    if sys.platform == "linux":  # Python's `stat` does not ask for it there.
        found, statx = ctypes.create_string_buffer(256), getattr(ctypes.CDLL(None), "statx", None)
        if not statx or statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found):
            return None
        mask, seconds, nanoseconds = _STATX.unpack_from(found)
        return seconds + nanoseconds / 1e9 if mask & _STATX_BTIME else None
    return getattr(os.lstat(path), "st_birthtime", None)


def remove_tree(folder: str | os.PathLike[str], ignore_errors: bool = False) -> None:
    shutil.rmtree(folder, ignore_errors)


class FolderLock(FileLock):
    """A lock that stays with a folder, whatever becomes of its files and wherever it is moved."""

    def identify(self, name: str) -> object:
        """Returns a value that stays equal while that name in the folder is the same file."""
        try:
            found = os.stat(name, dir_fd=self.descriptor)
        except OSError:
            return None
        return found.st_dev, found.st_ino


def try_lock(path: Path) -> FileLock | None:
    """Takes the lock on a file, which it makes if need be, unless it is held."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return FileLock(descriptor)


def try_lock_folder(path: Path) -> FolderLock | None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    except OSError:  # NFS locks only what is open for writing.
        pass
    return FolderLock(descriptor)


class FolderWatch:
    """Wakes when a folder or a name in it is removed or moved. Without inotify, it wakes every second."""

    def __init__(self, folder: Path) -> None:
        self._events = _inotify(folder)

    async def wait(self) -> None:
        """Returns once something may have changed since the last call."""
        if self._events is None:
            await trio.sleep(_POLL_SECONDS)
            return
        await trio.lowlevel.wait_readable(self._events)
        with suppress(BlockingIOError):
            os.read(self._events, 2**16)

    def close(self) -> None:
        if self._events is not None:
            os.close(self._events)


def _inotify(folder: Path) -> int | None:
    if sys.platform != "linux":
        return None
    libc = ctypes.CDLL(None)
    events: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    if events < 0:
        return None
    real = folder.resolve()
    if libc.inotify_add_watch(events, bytes(real), _NAMES_CHANGED) < 0:
        os.close(events)
        return None
    for step in {folder, *folder.parents, real, *real.parents}:  # One that we may not read is not watched.
        libc.inotify_add_watch(events, bytes(step), _ITSELF_GONE | _DONT_FOLLOW | _MASK_ADD)
    return events
