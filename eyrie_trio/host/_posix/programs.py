"""Finding programs, and the commands that start them."""

import sys

assert sys.platform != "win32"

import os
import re
import shutil
from contextlib import suppress
from typing import Final

_NODE_SHEBANG: Final = re.compile(rb"#! ?/usr/bin/env node\s")


def variable_name(name: str) -> str:
    """The one spelling of an environment variable's name."""
    return name


def find_program(name: str, path: str) -> str | None:
    return shutil.which(name, path=path)


def command_for(executable: str, env: dict[str, str]) -> list[str]:
    """An agent installed under nvm is a script for the node beside it, whatever older one `PATH` has.

    Its commands keep the user's `PATH`, and get that node only if they would have none.
    """
    folder = os.path.dirname(executable)
    if node := shutil.which("node", path=folder):
        if not shutil.which("node", path=env["PATH"]):
            env["PATH"] += os.pathsep + folder
        with suppress(OSError), open(executable, "rb") as script:
            if _NODE_SHEBANG.match(script.read(32)):
                return [node, executable]
    return [executable]


def posix_shell(path: str) -> str:
    return find_program("sh", path) or "/bin/sh"
