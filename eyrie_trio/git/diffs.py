"""A checkout's files in the protocol's terms: paths, changes and diffs, and refusals that name files."""

import os
import re
from collections.abc import Sequence
from itertools import groupby, islice
from typing import Final, Literal

from eyrie_trio import host
from eyrie_trio.git.command import Git
from eyrie_trio.protocol.errors import EyrieError, invalid
from eyrie_trio.protocol.limits import CHANGED_FILES_MAX, DIFF_BYTES_MAX, DIFF_FILE_BYTES_MAX
from eyrie_trio.protocol.shapes import Diff, FileChange
from eyrie_trio.text import first_few

_PLAIN_DIFF: Final = ("--no-renames", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
_KINDS: Final[dict[bytes, Literal["add", "update", "delete"]]] = {b"A": "add", b"D": "delete"}
_RAW_ENTRY: Final = re.compile(rb":\d+ \d+ (?P<old>\w+) (?P<new>\w+) (?P<status>[A-Z])\0(?P<name>[^\0]*)\0")
_PATCH_START: Final = re.compile(rb"^(?=diff --git )", re.MULTILINE)  # A file's own lines have a prefix.
_NAMED_MAX: Final = 10


def shown_path(top: str, name: str) -> str:
    """The absolute path of a name in a checkout, as the wire can carry it."""
    return os.fsencode(os.path.normpath(os.path.join(top, name))).decode(errors="replace")


def name_in(top: str, path: str, parameter: str = "path") -> str:
    """Git's name for a path that is absolute, or relative to `top`. `top` itself is named `.`."""
    given = os.path.normpath(os.path.join(top, path))
    if "\0" not in given:
        folder, last = os.path.split(given)
        for spelling in (given, os.path.join(host.real_path(folder), last), host.real_path(given)):
            if (spelling + os.sep).startswith(os.path.join(top, "")):
                return os.path.relpath(spelling, top).replace(os.sep, "/")
    raise invalid(parameter, f"must lie in {shown_path(top, '.')}, and {path!r} does not")


async def changes_between(
    git: Git, top: str, old: str, new: str, path: str | None = None
) -> tuple[list[FileChange], bool]:
    """The files that differ, with paths under `top`, and whether there are more than are listed."""
    output = await git.read(*_diff_tree(old, new, "--raw", "--numstat", "-z"), *_pathspec(top, path))
    entries: list[re.Match[bytes]] = []
    position = 0
    while found := _RAW_ENTRY.match(output, position):
        position = found.end()
        if len(entries) <= CHANGED_FILES_MAX:
            entries.append(found)
    changes = [_change(top, entry) for entry in entries[:CHANGED_FILES_MAX]]
    for change, counts in zip(changes, output[position:].split(b"\0"), strict=False):
        added, removed, _name = counts.split(b"\t", 2)
        if added != b"-":
            change["added"], change["removed"] = int(added), int(removed)
    return changes, len(entries) > CHANGED_FILES_MAX


async def diffs_between(git: Git, top: str, old: str, new: str, path: str | None = None) -> list[Diff]:
    """Returns git's own diff for each file that differs, or for those at or under `path`."""
    pathspec = _pathspec(top, path)
    listing = await git.read(*_diff_tree(old, new, "--raw", "-z"), *pathspec)
    found = _RAW_ENTRY.finditer(listing)
    entries = list(islice(found, CHANGED_FILES_MAX))
    large = await _too_large(git, entries)
    skipped = [f":(top,exclude,glob){_as_glob(name)}" for name in large]
    output = await git.read(*_diff_tree(old, new, "--patch"), *pathspec, *skipped, bytes_max=DIFF_BYTES_MAX)
    # A file that became a link, or the reverse, has two patches with one first line.
    by_file = groupby(_PATCH_START.split(output)[1:], key=lambda patch: patch.partition(b"\n")[0])
    patches = [b"".join(group) for _first_line, group in by_file]
    whole = iter(patches[:-1] if len(output) == DIFF_BYTES_MAX else patches)
    diffs = [
        _diff(_change(top, each), None if each["name"] in large else next(whole, None)) for each in entries
    ]
    if next(found, None):
        diffs[-1]["hasMore"] = True
    return diffs


def _diff_tree(old: str, new: str, *options: str) -> tuple[str, ...]:
    settings = ("-c", f"core.bigFileThreshold={DIFF_FILE_BYTES_MAX}", "-c", "core.quotePath=true")
    return (*settings, "diff-tree", "-r", *_PLAIN_DIFF, *options, old, new)


def _pathspec(top: str, path: str | None) -> tuple[str, ...]:
    name = name_in(top, path or ".")
    return ("--", ":(top,literal)" + name) if name != "." else ("--",)


def _as_glob(name: bytes) -> str:
    """Returns a pattern for only this file. A plain name would also match a folder that replaced it."""
    return re.sub(r"[^/]", r"\\\g<0>", os.fsdecode(name))


async def _too_large(git: Git, entries: list[re.Match[bytes]]) -> set[bytes]:
    """Names the files over the size limit, which git would read whole only to call them binary."""
    sides = [(entry["name"], entry[side]) for entry in entries for side in ("old", "new")]
    object_ids = b"".join(object_id + b"\n" for _name, object_id in sides)
    output = await git.read("cat-file", "--buffer", "--batch-check=%(objectsize)", stdin=object_ids)
    sizes = zip(sides, output.splitlines(), strict=True)
    return {name for (name, _id), size in sizes if size.isdigit() and int(size) > DIFF_FILE_BYTES_MAX}


def _change(top: str, entry: re.Match[bytes]) -> FileChange:
    path = shown_path(top, os.fsdecode(entry["name"]))
    return FileChange(path=path, kind=_KINDS.get(entry["status"], "update"))


def _diff(change: FileChange, patch: bytes | None) -> Diff:
    diff = Diff(path=change["path"], kind=change["kind"], unified=(patch or b"").decode(errors="replace"))
    if patch is None:
        diff["truncated"] = True
    elif b"\nBinary files " in patch or diff["unified"].encode() != patch:
        diff["lossy"] = True
    return diff


def refusal(
    top: str, names: Sequence[str], problem: str, advice: str, reason: str | None = None
) -> EyrieError:
    """Makes the error for files that block a request. `reason` is a short code for programs to test."""
    paths = [shown_path(top, name) for name in names[:CHANGED_FILES_MAX]]
    named = f": {some_of(names)}" if names else ""
    data: dict[str, object] = {"paths": paths, "reason": reason} if reason else {"paths": paths}
    return EyrieError("resource.conflict", f"{problem}{named}. {advice}", data)


def some_of(names: Sequence[str]) -> str:
    return first_few(names, _NAMED_MAX)
