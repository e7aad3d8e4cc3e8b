"""Where things are kept on this machine, and how its paths are spelled."""

import sys

assert sys.platform != "win32"

import glob
import os
import shutil
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Final

_AT_FDCWD: Final = -100
_AT_SYMLINK_NOFOLLOW: Final = 0x100
_STATX_BTIME: Final = 0x800
_STATX: Final = struct.Struct("=I76xqI")  # Of `struct statx`: the mask of what it holds, and the birth time.


def user_home(env: Mapping[str, str]) -> Path:
    """The user's own folder, as a program with this environment sees it."""
    return Path(env.get("HOME") or os.path.expanduser("~"))


def machine_settings_folder(name: str, *, on_macos: str) -> Path:
    """Where an administrator keeps a program's settings for all users."""
    return Path("/Library/Application Support", on_macos) if sys.platform == "darwin" else Path("/etc", name)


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
    versioned = [home / found for pattern in by_node_version for found in glob.glob(pattern, root_dir=home)]
    return [
        *(home / folder for folder in in_home),
        *sorted(versioned, key=_node_version, reverse=True),
        *map(
            Path, ["/opt/homebrew/bin", "/usr/local/bin", "/opt/local/bin", "/home/linuxbrew/.linuxbrew/bin"]
        ),
    ]


def _node_version(folder: Path) -> list[int]:
    version = next((part for part in reversed(folder.parts) if part.startswith("v")), "")
    return [int(number) for number in version[1:].split(".") if number.isdecimal()]


def real_path(path: str | os.PathLike[str]) -> str:
    """The one spelling of a path: links resolved, and with the letter case that it has on disk."""
    real = os.path.realpath(path)
    if sys.platform == "darwin":
        from eyrie_trio.host._posix.macos import as_on_disk

        real = as_on_disk(real)
    return real


def birth_time(path: str) -> float | None:
    """When the file was made, if its file system knows. A move within one file system keeps this time."""
    if sys.platform == "linux":  # Python's `stat` does not ask for it there.
        import ctypes

        found, statx = ctypes.create_string_buffer(256), getattr(ctypes.CDLL(None), "statx", None)
        if not statx or statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found):
            return None
        mask, seconds, nanoseconds = _STATX.unpack_from(found)
        return seconds + nanoseconds / 1e9 if mask & _STATX_BTIME else None
    return getattr(os.lstat(path), "st_birthtime", None)


def remove_tree(folder: str | os.PathLike[str], ignore_errors: bool = False) -> None:
    shutil.rmtree(folder, ignore_errors)
