"""Showing a record, by handing git two trees that hold only the files that changed."""

import os
import tempfile
from pathlib import Path

from eyrie_trio.protocol.events import FilesChanged
from eyrie_trio.protocol.shapes import Diff, FileChange
from eyrie_trio.snapshots.baseline import own_git
from eyrie_trio.snapshots.blobs import Lease
from eyrie_trio.snapshots.records import Change, Record, Version, same
from eyrie_trio.workspace import tree_diffs
from eyrie_trio.workspace.git import Git


async def changes_in(record: Record, lease: Lease) -> tuple[list[FileChange], bool]:
    """The files, and whether there are more than are listed."""
    if not record.changes:
        return [], False
    return await tree_diffs.changes_between(*await _as_trees(record, lease))


async def as_event(record: Record, lease: Lease) -> list[FilesChanged]:
    """Its `files.changed`, or nothing."""
    files, has_more = await changes_in(record, lease)
    return [FilesChanged(files, has_more or None, record.is_shared or None)] if files else []


def net_change(records: list[Record]) -> Record:
    """From each file as the first of these runs to change it found it, to the file as the last left it."""
    net: dict[str, Change] = {}
    top = records[0].top
    for record in records:
        for change in record.changes:
            net[change.name], top = net.get(change.name, change)._replace(new=change.new), record.top
    return Record(top, [change for change in net.values() if not same(change.old, change.new)], [])


async def diffs_in(record: Record, lease: Lease, path: str | None) -> list[Diff]:
    return await tree_diffs.diffs_between(*await _as_trees(record, lease), path)


async def _as_trees(record: Record, lease: Lease) -> tuple[Git, str, str, str]:
    folder = Path(tempfile.mkdtemp(dir=lease.folder))
    git = own_git(folder, str(folder))
    blobs = os.path.relpath(lease.blobs.objects, folder / "objects").replace(os.sep, "/")
    (folder / "objects" / "info").mkdir()
    (folder / "objects" / "info" / "alternates").write_bytes(f"{blobs}\n".encode())
    old = await _tree(git, folder / "old", {change.name: change.old for change in record.changes})
    new = await _tree(git, folder / "new", {change.name: change.new for change in record.changes})
    return git, record.top, old, new


async def _tree(git: Git, index: Path, files: dict[str, Version | None]) -> str:
    git = git._replace(env={**git.env, "GIT_INDEX_FILE": str(index)})
    entries = "".join(f"{file.git_mode:o} {file.blob}\t{name}\0" for name, file in files.items() if file)
    await git.run("-c", "core.protectNTFS=false", "update-index", "-z", "--index-info", stdin=entries)
    return await git.run("write-tree")
