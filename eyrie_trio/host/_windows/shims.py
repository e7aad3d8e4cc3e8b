"""What a package manager's `.cmd` file would run. Running the file itself would let cmd.exe parse arguments.

Only the forms that npm, pnpm and Yarn write are understood, and a file of one command that ends in `%*`.
"""

import ntpath
import re
from typing import Final, NamedTuple

_ASSIGNMENT: Final = re.compile(r'set\s+"?(\w+)=(.*?)"?', re.IGNORECASE)
_SHIM_VARIABLE: Final = re.compile(r"DP0|_PROG|PATHEXT|NODE_(EXE|PATH)|NP[MX]_\w+_JS")
_SCAFFOLDING: Final = re.compile(
    r"$|[:)]|(echo off|goto|exit|setlocal|endlocal|call :\w+)\b|if (not )?(exist|defined) .*\($"
    r"|for /f .*%NPM_\w+_JS%",
    re.IGNORECASE,
)
_COMMENT: Final = re.compile(r"rem\b|::", re.IGNORECASE)
_CHOICE_OF_INTERPRETER: Final = re.compile(r'if exist "%~dp0[^"]*\.exe" \(', re.IGNORECASE)
_OWN_FOLDER: Final = re.compile(r"%~dp0|%dp0%", re.IGNORECASE)
_VARIABLE: Final = re.compile(r"%(\w+)%")
_WORD: Final = re.compile(r'(?:"[^"]*"|[^\s"])+')


class Shim(NamedTuple):
    argv: list[str]
    node_path: str | None = None


def is_batch_file(path: str) -> bool:
    return path.rstrip(". ").lower().endswith((".cmd", ".bat"))  # Windows ignores those at a name's end.


def read_shim(text: str, folder: str) -> Shim | None:
    """Reads the first program that a shim would start. Returns None if the file does anything more."""
    variables: dict[str, str] = {}
    commands = []
    for line in (line.strip().removeprefix("@") for line in text.splitlines()):
        if _COMMENT.match(line):
            continue
        if line.endswith("%*"):
            commands.append(line.removesuffix("%*").rpartition("title %COMSPEC% &")[2])
        elif assigned := _ASSIGNMENT.fullmatch(line):
            if not _SHIM_VARIABLE.fullmatch(name := assigned[1].upper()):
                return None
            variables.setdefault(name, assigned[2])
        elif not _SCAFFOLDING.match(line):
            return None
    if len(commands) > (2 if _CHOICE_OF_INTERPRETER.search(text) else 1):
        return None
    variables.pop("DP0", None)

    def expand(word: str) -> str:
        word = _VARIABLE.sub(lambda found: variables.get(found[1].upper(), found[0]), word.replace('"', ""))
        if re.search(r"[%&|<>^]", _OWN_FOLDER.sub("", word)):
            raise ValueError(word)
        placed = _OWN_FOLDER.sub(lambda _found: folder + "\\", word)
        return ntpath.normpath(placed) if _OWN_FOLDER.match(word) else placed

    try:
        argv = [expand(word) for word in _WORD.findall(commands[0])]
        node_path = expand(variables["NODE_PATH"]) if "NODE_PATH" in variables else None
    except (IndexError, ValueError):
        return None
    return Shim(argv, node_path) if argv else None
