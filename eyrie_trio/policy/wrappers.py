"""Follows a command through the programs that run other commands, such as `sh -c`, `env` and `xargs`."""

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from eyrie_trio.policy.bash import UNKNOWN, Reader, Words
from eyrie_trio.protocol.limits import COMMAND_CHARS_MAX

# Each wrapper, with the letters of its options that take a value.
_WRAPPERS: Final = (
    dict.fromkeys(("builtin", "busybox", "chroot", "command", "coproc", "nohup", "setsid", "taskset"), "")
    | {"doas": "uC", "env": "uCa", "exec": "a", "flock": "wE", "ionice": "cn", "nice": "n", "stdbuf": "ioe"}
    | {"sudo": "CDghpRrTtUu", "time": "fo", "timeout": "ks", "watch": "n", "xargs": "adEILnPs"}
)
_AFTER_AN_OPERAND: Final = ("chroot", "flock", "taskset", "timeout")
# These run a program from a project or a package. Only deny rules look inside them.
_LAUNCHER: Final = re.compile(
    r"(np|pnp|bun|uv)x|python[\d.]* -m|uv(?= pip)|(uv|poetry|pipenv|pipx|pdm|hatch|conda) run"
    r"|(npm|pnpm|yarn|bundle) (exec|dlx)"
)
_SHELLS: Final = ("sh", "bash", "dash", "ash", "ksh", "zsh")
_OPAQUE: Final = ("alias", "cmd", "csh", "fish", "parallel", "powershell", "pwsh", "su", "tcsh")
_KEYWORDS: Final = ("!", "{", "}", "do", "done", "elif", "else", "fi", "if", "then", "until", "while")
_SYSTEM_SHELL: Final = re.compile(r"((/usr|/usr/local|/opt/homebrew)?/bin/)?(ba|da|z)?sh (-l?c|-l -c)")
ASSIGNMENT: Final = re.compile(r"\w+\+?=")


class Command(NamedTuple):
    assignments: Words
    words: Words
    wrapper: "Command | None" = None  # The outermost command that has these words among its arguments.
    is_only_shell: bool = False  # It starts the system's shell on a script, and does nothing else.


class Effects(Reader):
    """All that a command line would run and write, as far as its text tells."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.commands: list[Command] = []
        self.is_whole = len(text) <= COMMAND_CHARS_MAX
        waiting: list[str | Command] = [text[:COMMAND_CHARS_MAX]] if text else []
        room = COMMAND_CHARS_MAX
        for found in waiting:  # The list grows by what each command runs.
            for inner in self._parse(found) if isinstance(found, str) else self._unwrap(found):
                room -= len(inner) if isinstance(inner, str) else sum(map(len, inner.words), len(inner.words))
                if room < 0:
                    self.is_whole = False
                    return
                waiting.append(inner)

    def _parse(self, text: str) -> Iterator[Command]:
        for assignments, words in dict.fromkeys(self.commands_in(text)):
            is_only_shell = not assignments and bool(_SYSTEM_SHELL.fullmatch(" ".join(words[:-1])))
            yield Command(assignments, words, is_only_shell=is_only_shell)

    def _unwrap(self, command: Command) -> Iterator[str | Command]:
        """Records a command, and yields each script or command that it runs."""
        self.commands.append(command)
        if not (words := command.words):
            return
        program, wrapper = program_name(words[0]), command.wrapper or command
        if program in ("printf", "test", "["):  # With -v these set a variable, or evaluate its subscript.
            self.is_plain &= not any(word.startswith("-v") for word in words)
        if UNKNOWN in words[0] or program in _OPAQUE or program in _KEYWORDS:
            self.is_clear = False
        elif command.is_only_shell:
            yield words[-1]
        elif program in _SHELLS or program in ("source", "."):
            at = next(operands(words, "oO"), len(words))
            script, options = "".join(words[at : at + 1]), words[1:at]
            if any(re.fullmatch(r"-[a-zA-Z]+", option) and "c" in option for option in options):
                yield script
            elif not script or "-s" in options or re.match(rf"/dev/|/proc/|<?{UNKNOWN}", script):
                self.is_clear &= options == ("--version",)  # The script comes from a pipe.
        elif program in ("eval", "trap"):
            arguments = words[2:] if words[1:2] == ("--",) else words[1:]
            yield " ".join(arguments if program == "eval" else arguments[:1])
        elif program == "find":
            marked = tuple(word.replace("{}", UNKNOWN) for word in words)
            for at, word in enumerate(words):
                if word in ("-exec", "-execdir", "-ok", "-okdir"):
                    ends = (end for end in range(at, len(words)) if words[end] in (";", "+"))
                    yield Command((), marked[at + 1 : next(ends, None)], wrapper)
        elif program in _WRAPPERS and not (program == "command" and words[1:2] in (("-v",), ("-V",))):
            for at in operands(words, _WRAPPERS[program]):
                inner = words[at + (program in _AFTER_AN_OPERAND) :]
                if program == "xargs":
                    slot = re.search(r" (?:-\w*?I ?|-i|--replace=)(\S+)", " ".join(words[:at]))
                    inner = (*(word.replace(slot[1] if slot else "{}", UNKNOWN) for word in inner), UNKNOWN)
                if program == "watch" or inner[:1] == ("-c",):
                    yield " ".join(inner).removeprefix("-c")
                else:
                    yield Command(tuple(filter(ASSIGNMENT.match, words[1:at])), inner, wrapper)
            if program == "env":  # Its option -S splits a string into a command by rules of its own.
                self.is_clear &= not any(re.match(r"-[iv]*S|--s", word) for word in words)


def program_name(word: str) -> str:
    """Returns a program's name without its folder, and in lower case, since some systems ignore case."""
    return word.rpartition("/")[2].lower().removesuffix(".exe")


def launched(words: Words) -> Iterator[Words]:
    """Yields each command that a launcher such as `uv run` or `python -m` may start."""
    found = _LAUNCHER.match(" ".join((program_name(words[0]), *words[1:2])))
    if found and found.string[found.end() :][:1] in ("", " "):
        rest = words[found[0].count(" ") :]
        yield from (rest[at:] for at in operands(rest, None) if UNKNOWN not in rest[at])


def operands(words: Words, valued: str | None) -> Iterator[int]:
    """Yields each place where the first word after a program's options may be.

    `valued` has the letters of the short options that take a value, or is None if they are not known.
    """
    is_value: bool | None = False  # None means that the word may be either.
    for at in range(1, len(words)):
        word = words[at]
        if is_value or (ASSIGNMENT.match(word) and program_name(words[0]) in _WRAPPERS):
            is_value = False
        elif not word.startswith(("-", "+")):
            yield at
            if is_value is False:
                return
            is_value = False
        elif "=" in word or word in ("--", "--no-pager", "--login", "--norc", "--noprofile"):
            is_value = False
        elif valued is None or word.startswith("--"):
            is_value = None
        else:
            is_value = next((at for at, letter in enumerate(word, 1) if letter in valued), 0) == len(word)
