"""Files that a prompt names as `@path`. Claude Code attaches them without asking, wherever they are.

A file whose reading needs approval is kept from being attached. The model can then ask to read it.
"""

import os
import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Final, NamedTuple

from eyrie_trio.protocol.events import Body, Notice

_SPACES: Final = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"  # JavaScript's `\s`.
_NAME_CHARS_MAX: Final = 1024
_ANY_MENTION: Final = re.compile(rf'@(?=("[^"]+"|[^{_SPACES}]{{1,{_NAME_CHARS_MAX}}}))')
_MENTION: Final = re.compile(rf"(?<![!-~]){_ANY_MENTION.pattern}")  # After a space, or a sign such as `。`.
_UP_TO_LAST_WORD: Final = re.compile(r"\A.*\w", re.ASCII | re.DOTALL)
_NOTE: Final = "[Some files that this message names were not attached. Read those that you need.]"
_PATHS_NAMED: Final = 5


class Mention(NamedTuple):
    position: int
    text: str  # What follows the `@`.
    path: str


def find(text: str, bases: Sequence[str], home: Path, is_command: bool) -> list[Mention]:
    """The mentions of files that exist, erring towards finding one. Relative paths start at `bases`."""

    @cache
    def paths_of(named: str) -> list[str]:
        if len(named) == _NAME_CHARS_MAX:  # The rest is unread, and may lead anywhere.
            return [f"{named[:40]}…"]
        names = [re.sub(r"^~(?=$|[/\\])", lambda _: str(home), name) for name in _readings(named)]
        paths = {os.path.normpath(os.path.join(base, name)) for name in names for base in bases}
        return sorted(filter(_may_exist, paths))

    # A command may take its arguments out of their quotes, so there any `@` may begin a mention.
    matches = (_ANY_MENTION if is_command else _MENTION).finditer(text)
    return [Mention(found.start(), found[1], path) for found in matches for path in paths_of(found[1])]


def _readings(text: str) -> set[str]:
    """A name may be in quotes, and may be followed by punctuation or by lines, as in `#L10`."""
    names = {text.strip("\"'"), *_UP_TO_LAST_WORD.findall(text)}
    return {part.strip() for name in names for part in (name, name.partition("#")[0])} - {""}


def _may_exist(path: str) -> bool:
    """A Windows network share is not looked at, since that would log in to its host."""
    return Path(path).drive.startswith("\\\\") or os.path.exists(path)


def is_folder_in(path: str, folders: Sequence[str]) -> bool:
    if not any(map(Path(path).is_relative_to, folders)) or not os.path.isdir(path):
        return False
    return any(Path(path).resolve().is_relative_to(Path(folder).resolve()) for folder in folders)


def withhold(
    blocks: list[dict[str, Any]], mentions: Sequence[Mention], paths: Collection[str], *, is_command: bool
) -> list[Body]:
    """Changes a prompt's blocks so that these paths are not attached. Only the last block is searched."""
    positions = {mention.position for mention in mentions if mention.path in paths}
    if is_command:  # It has to stay the last block.
        blocks[-1]["text"] = re.sub(
            "@", lambda at: " " if at.start() in positions else "@", blocks[-1]["text"]
        )
    else:
        kept = {f"@{it.text}" for it in mentions if it.position not in positions and "@" not in it.text}
        blocks.append({"type": "text", "text": " ".join([_NOTE, *sorted(kept)])})
    named = ", ".join(sorted(paths)[:_PATHS_NAMED]) + (" and more" if len(paths) > _PATHS_NAMED else "")
    text = f"The prompt names {named} with @. That was not attached, so the agent has to ask to read it."
    return [Notice("warning", "input.skipped", text)]
