"""How a command reports an error, and with which exit code.

The daemon's messages are for programs, and name methods and fields. Here they get commands and flags instead.
"""

import os
import re
import sys
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, Final, TextIO

import click

from eyrie_trio import host
from eyrie_trio.cli.terminal import output
from eyrie_trio.client import EyrieError
from eyrie_trio.protocol.methods import METHODS


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    NOT_FOUND = 3
    CONFLICT = 4
    CUT_SHORT = 5
    INTERRUPTED = 130
    PIPE_CLOSED = 141


_EXITS: Final = {
    "validation.failed": Exit.USAGE,
    "resource.conflict": Exit.CONFLICT,
    "home.busy": Exit.CONFLICT,
}

ADVICE: Final = {
    "method.notFound": "If the daemon is older than this command, `eyrie stop` makes way for a new one.",
    "provider.notFound": 'In `eyrie run`, -p names the agent. A prompt needs no flag: eyrie run "a prompt"',
    "provider.unavailable": "`eyrie doctor` checks every agent. The demo needs none: --provider demo.",
}

# These phrases of the daemon's have no command of the same name, so each has its own replacement.
# A word in capitals is replaced by its id, if that is known.
_PHRASES: Final = {
    "`eyrie run --trust`, or project.update with trusted: true": "`eyrie project update PROJECT --trust`",
    "project.update with trusted: true": "`eyrie project update PROJECT --trust`",
    "config.executablePath with provider.update": "its path with `eyrie provider update PROVIDER -- PROGRAM`",
    "a key with provider.update": "a key with `eyrie provider update PROVIDER --env NAME=VALUE`",
    "provider.update can clear": "`eyrie provider update PROVIDER --reset` clears",
    "one with cwd": "one with --cwd",
    "one with session.close": "one with `eyrie session close ID`",
    "another cwd with session.update": "another directory with `eyrie session update SESSION --cwd DIR`",
    "with files: false": "with --keep-files",
    "back in paths": "back with --path",
    "turn.interrupt": "`eyrie session interrupt SESSION`",
    "queue.add": "--queue",
    "session.options": "`eyrie provider show PROVIDER`",
    "task.bind": "`eyrie task update TASK --cwd .`",
    "turn.start": "`eyrie run -s SESSION`",
}
_NAMES: Final = sorted([*_PHRASES, *(name for name in METHODS if "." in name)], key=len, reverse=True)
# This does not match inside a path, a file's name or a quotation, which are the user's own words.
_MENTION: Final = rf"(?<![^\s(])`?({'|'.join(map(re.escape, _NAMES))})`?(?=[.,;:)]*(?:\s|$))"


def explain(error: BaseException) -> Exit:
    """Prints what went wrong, and returns the exit code. An unexpected error is raised again."""
    match error:
        case BaseExceptionGroup():
            return explain(error.exceptions[0])
        case KeyboardInterrupt():
            return Exit.INTERRUPTED
        case OSError() if host.is_closed_pipe(error):
            _silence(sys.stdout, sys.stderr)
            return Exit.PIPE_CLOSED
        case EyrieError():
            print_error(error)
            return Exit.NOT_FOUND if error.code.endswith(".notFound") else _EXITS.get(error.code, Exit.FAILED)
        case OSError():
            _silence(sys.stdout)
            output.say(output.err, output.styled("Error: ", "bold red"), str(error))
            return Exit.FAILED
    raise error


def _silence(*streams: TextIO) -> None:
    """Points the streams at the null device, or Python would fail again when it flushes them at exit."""
    for stream in streams:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_error(error: EyrieError) -> None:
    if output.wants_json():
        print(output.as_json({"error": error.to_wire()}), file=sys.stderr)
    else:
        code = output.styled(f" ({error.code})", "dim")
        message = error.message
        if click.get_current_context().find_root().invoked_subcommand != "call":  # `call` takes methods.
            message = in_commands(_in_flags(message, error.data))
        output.say(output.err, output.styled("Error: ", "bold red"), message, code)
        if error.code in ADVICE:
            output.hint(ADVICE[error.code])


def set_hint_ids(**ids: str) -> None:
    """Notes the ids that the command is about, as `session=...`, so that its hints can name them."""
    _hint_ids().update({noun.upper(): value for noun, value in ids.items()})


def in_commands(message: str) -> str:
    """Replaces each method that a message names with the command that calls it."""

    def reword(mention: re.Match[str]) -> str:
        phrase = _PHRASES.get(mention[1]) or _command_for(mention[1])
        return re.sub(r"[A-Z]+", lambda word: _hint_ids().get(word[0], word[0]), phrase)

    return re.sub(_MENTION, reword, message) if message else message


def _in_flags(message: str, data: Mapping[str, Any] | None) -> str:
    """Replaces the field that starts a refusal with its flag: `limits.maxTurns` with `--max-turns`."""
    field = str((data or {}).get("field", ""))
    flag = "--" + re.sub("[A-Z]", lambda capital: f"-{capital[0].lower()}", field.rpartition(".")[2])
    flags = click.get_current_context().meta.get("flags", [])
    if field.startswith("sessionConfig.") and flag not in flags:
        flag = f"--set {field.partition('.')[2]}"
    is_ours = message.startswith(f"{field} ") and flag.partition(" ")[0] in flags
    return flag + message.removeprefix(field) if is_ours else message


def _hint_ids() -> dict[str, str]:
    context = click.get_current_context(silent=True)
    known: dict[str, str] = context.meta.setdefault("hint_ids", {}) if context else {}
    return known


def _command_for(method: str) -> str:
    context = click.get_current_context(silent=True)
    root = context.find_root().command if context else None
    noun, _, verb = method.partition(".")
    group = root.commands.get(noun) if isinstance(root, click.Group) else None
    if not (isinstance(group, click.Group) and verb in group.commands):
        return f"`eyrie call {method}`"
    arguments = [each for each in group.commands[verb].params if isinstance(each, click.Argument)]
    words = [each.human_readable_name.strip("[].") for each in arguments[:1]]
    return f"`{' '.join(['eyrie', noun, verb, *words])}`"
