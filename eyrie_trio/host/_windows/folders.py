"""Where things are kept on this machine, and how its paths are spelled."""

import sys

assert sys.platform == "win32"

import os
import re
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

_LONG_FORM: Final = re.compile(r"^\\\\\?\\(?:(?=[A-Za-z]:)|UNC(\\))")


def user_home(env: Mapping[str, str]) -> Path:
    """The user's own folder, as a program with this environment sees it."""
    return Path(env.get("USERPROFILE") or os.path.expanduser("~"))


def machine_settings_folder(name: str, *, on_macos: str) -> Path:
    """Where an administrator keeps a program's settings for all users."""
    return Path(os.environ.get("PROGRAMDATA") or r"C:\ProgramData", name)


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


def real_path(path: str | os.PathLike[str]) -> str:
    """The one spelling of a path: links resolved, and with the letter case that it has on disk."""
    real = _LONG_FORM.sub(lambda found: 2 * (found[1] or ""), os.path.realpath(path))
    return real[0].upper() + real[1:]


def birth_time(path: str) -> float | None:
    """When the file was made. A move within one disk keeps this time."""
    status = os.lstat(path)
    return getattr(status, "st_birthtime", status.st_ctime)


def remove_tree(folder: str | os.PathLike[str], ignore_errors: bool = False) -> None:
    """Read-only files go too, as git's are."""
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
