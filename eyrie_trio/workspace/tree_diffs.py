"""The difference between two git trees or commits, as the protocol's `FileChange` and `Diff`."""

import os
import re
from itertools import groupby
from typing import Final, Literal

from eyrie_trio import host
from eyrie_trio.protocol.errors import invalid
from eyrie_trio.protocol.limits import CHANGED_FILES_MAX, DIFF_BYTES_MAX, DIFF_FILE_BYTES_MAX
from eyrie_trio.protocol.shapes import Diff, FileChange
from eyrie_trio.workspace.git import Git

_DIFF_TREE: Final = ("diff-tree", "-r", "--no-renames", "--no-ext-diff", "--no-textconv")
_KINDS: Final[dict[bytes, Literal["add", "update", "delete"]]] = {b"A": "add", b"D": "delete"}
_STATUS_AND_NAME: Final = re.compile(rb":[^\0]* ([A-Z])\0([^\0]*)\0")
_PATCH_START: Final = re.compile(rb"^(?=diff --git )", re.MULTILINE)  # A file's own lines have a prefix.
_MODES: Final = re.compile(rb"^(?:old|new) mode \d+\n", re.MULTILINE)


def shown_path(top: str, name: str) -> str:
    """The absolute path of a name in a checkout, as the wire can carry it."""
    return os.fsencode(os.path.normpath(os.path.join(top, name))).decode(errors="replace")


def name_in(top: str, path: str, parameter: str = "path") -> str:
    """Git's name for a path that is absolute, or relative to `top`. That of `top` itself is `.`."""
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
    output = await git.read(*_DIFF_TREE, "--raw", "--numstat", "-z", old, new, *_pathspec(top, path))
    changes: list[FileChange] = []
    position = 0
    while found := _STATUS_AND_NAME.match(output, position):
        position = found.end()
        if len(changes) <= CHANGED_FILES_MAX:
            kind = _KINDS.get(found[1], "update")
            changes.append(FileChange(path=shown_path(top, os.fsdecode(found[2])), kind=kind))
    for change, counts in zip(changes, output[position:].split(b"\0"), strict=False):
        added, removed, _name = counts.split(b"\t", 2)
        if added != b"-":
            change["added"], change["removed"] = int(added), int(removed)
    return changes[:CHANGED_FILES_MAX], len(changes) > CHANGED_FILES_MAX


async def diffs_between(git: Git, top: str, old: str, new: str, path: str | None = None) -> list[Diff]:
    """A diff for each of those files, or for those at or under `path`."""
    changes, _has_more = await changes_between(git, top, old, new, path)
    arguments = ("-c", f"core.bigFileThreshold={DIFF_FILE_BYTES_MAX}", *_DIFF_TREE, "--patch", old, new)
    output = await git.read(*arguments, *_pathspec(top, path), bytes_max=DIFF_BYTES_MAX)
    # A file that became a link, or the reverse, has two patches with one first line.
    by_file = groupby(_PATCH_START.split(output)[1:], key=lambda patch: patch.partition(b"\n")[0])
    patches = [list(group) for _first_line, group in by_file]
    if len(output) == DIFF_BYTES_MAX:
        patches.pop()
    patches += [[]] * (len(changes) - len(patches))
    return [_diff(change, parts) for change, parts in zip(changes, patches, strict=False)]


def _pathspec(top: str, path: str | None) -> tuple[str, ...]:
    name = name_in(top, path or ".")
    return ("--", ":(top,literal)" + name) if name != "." else ("--",)


def _diff(change: FileChange, patches: list[bytes]) -> Diff:
    path, kind = change["path"], change["kind"]
    old, new = "/dev/null" if kind == "add" else path, "/dev/null" if kind == "delete" else path
    modes = hunks = b""
    for patch in patches:
        header, start, rest = patch.partition(b"\n@@ ")
        modes += b"".join(_MODES.findall(header + b"\n"))
        hunks += start[1:] + rest
    diff = Diff(path=path, kind=kind, unified=modes.decode())
    if "added" not in change:
        diff["unified"] += f"Binary files {old} and {new} differ\n"
    elif hunks:
        diff["unified"] += f"--- {old}\n+++ {new}\n{hunks.decode(errors='replace')}"
    elif change["added"] or change["removed"]:
        diff["truncated"] = True
    return diff
