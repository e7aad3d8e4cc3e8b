"""Finding programs, and the commands that start them."""

import sys

assert sys.platform == "win32"

import os
from pathlib import Path, PurePath
from typing import Final

from eyrie_trio.host._windows.shims import is_batch_file, read_shim

_SUFFIXES: Final = (".exe", ".com", ".cmd", ".bat")
_SHIM_CHARACTERS_MAX: Final = 2**16
_SHIMS_MAX: Final = 4  # Yarn's leads to another.


def variable_name(name: str) -> str:
    """The one spelling of an environment variable's name."""
    return name.upper()


def find_program(name: str, path: str) -> str | None:
    """Unlike `shutil.which`, it never looks in the current directory."""
    spellings = [name] if name.lower().endswith(_SUFFIXES) else [name + suffix for suffix in _SUFFIXES]
    folders = [""] if os.path.dirname(name) else path.split(os.pathsep)
    candidates = (PurePath(folder, spelling) for folder in folders for spelling in spellings)
    return next((str(file) for file in candidates if file.is_absolute() and os.path.isfile(file)), None)


def command_for(executable: str, env: dict[str, str]) -> list[str]:
    """Looks through a package manager's shim. Raises `ValueError` for any other batch file."""
    argv = [executable]
    for _depth in range(_SHIMS_MAX):
        if not is_batch_file(argv[0]):
            break
        with open(argv[0], encoding="utf-8-sig", errors="replace") as file:
            shim = read_shim(file.read(_SHIM_CHARACTERS_MAX), os.path.dirname(argv[0]))
        if shim is None:
            raise ValueError(
                "it is a batch file, so cmd.exe would take its arguments for commands. "
                "Set config.executablePath and config.args to what it runs"
            )
        wanted, *arguments = shim.argv
        if PurePath(wanted).name.lower() == "node.exe" and not os.path.isfile(wanted):
            wanted = "node"  # There is none beside the shim.
        if (program := find_program(wanted, env["PATH"])) is None:
            raise ValueError(f"it runs {wanted}, which was not found")
        if shim.node_path:
            env["NODE_PATH"] = os.pathsep.join(filter(None, [shim.node_path, env.get("NODE_PATH")]))
        argv = [program, *arguments, *argv[1:]]
    return argv


def posix_shell(path: str) -> str:
    """The one that comes with Git. Raises `OSError`."""
    git = find_program("git", path)
    beside_git = [str(folder / "bin") for folder in Path(git).parents[1:3]] if git else []
    if shell := find_program("sh.exe", os.pathsep.join([*beside_git, path])):
        return shell
    raise FileNotFoundError("sh.exe was not found. It comes with Git for Windows")
