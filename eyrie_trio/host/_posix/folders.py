"""Where things are kept on this machine, and how its paths are spelled."""

import sys

assert sys.platform != "win32"

import glob
import os
import shutil
from collections.abc import Mapping
from pathlib import Path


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


def remove_tree(folder: str | os.PathLike[str], ignore_errors: bool = False) -> None:
    shutil.rmtree(folder, ignore_errors)
