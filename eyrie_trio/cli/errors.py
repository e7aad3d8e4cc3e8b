"""The daemon's messages speak to programs, of methods and fields. A person is told commands and flags."""

import re
from collections.abc import Mapping
from typing import Any, Final

import click

from eyrie_trio.protocol.methods import METHODS

# For what is not simply the command of the same name. A word in capitals is filled in, if it is known.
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
# Not as part of a path, a file's name or a quotation, which are the user's own words.
_MENTION: Final = re.compile(rf"(?<![^\s(])`?({'|'.join(map(re.escape, _NAMES))})`?(?=[.,;:)]*(?:\s|$))")


def concerning(**ids: str) -> None:
    """Notes what the command is about, as `session=...`, for the hints that it may come to print."""
    _known().update({noun.upper(): value for noun, value in ids.items()})


def in_commands(message: str) -> str:
    def reword(mention: re.Match[str]) -> str:
        phrase = _PHRASES.get(mention[1]) or _command_for(mention[1])
        return re.sub(r"[A-Z]+", lambda word: _known().get(word[0], word[0]), phrase)

    return _MENTION.sub(reword, message)


def in_flags(message: str, data: Mapping[str, Any] | None) -> str:
    """A refused value's message begins with its field, such as `limits.maxTurns` for `--max-turns`."""
    field = str((data or {}).get("field", ""))
    flag = "--" + re.sub("[A-Z]", lambda capital: f"-{capital[0].lower()}", field.rpartition(".")[2])
    flags = click.get_current_context().meta.get("flags", [])
    if field.startswith("sessionConfig.") and flag not in flags:
        flag = f"--set {field.partition('.')[2]}"
    is_ours = message.startswith(f"{field} ") and flag.partition(" ")[0] in flags
    return flag + message.removeprefix(field) if is_ours else message


def _known() -> dict[str, str]:
    context = click.get_current_context(silent=True)
    known: dict[str, str] = context.meta.setdefault("concerning", {}) if context else {}
    return known


def _command_for(method: str) -> str:
    from eyrie_trio.cli.app import eyrie

    noun, _, verb = method.partition(".")
    group = eyrie.commands.get(noun)
    if not (isinstance(group, click.Group) and verb in group.commands):
        return f"`eyrie call {method}`"
    arguments = [each for each in group.commands[verb].params if isinstance(each, click.Argument)]
    words = [each.human_readable_name.strip("[].") for each in arguments[:1]]
    return f"`{' '.join(['eyrie', noun, verb, *words])}`"
