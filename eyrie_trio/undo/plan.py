"""Plans a rewind: what taking back runs' changes would do to the files as they are. It writes none."""

import os
import stat
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import trio

from eyrie_trio.git import reflog
from eyrie_trio.git.layout import folders_above
from eyrie_trio.protocol.limits import DIFF_FILE_BYTES_MAX
from eyrie_trio.undo.blobs import Lease
from eyrie_trio.undo.disk import Disk
from eyrie_trio.undo.git_index import own_git
from eyrie_trio.undo.records import Record, Version, VersionChange, blob_of, same


class Plan(NamedTuple):
    """What a rewind would write. `record` may be written only if `conflicts` and `moved` are empty."""

    record: Record
    conflicts: set[str]
    kept_folders: set[str]
    moved: set[str]  # Those that a merge, pull, rebase, reset or switch has changed as well.


class ConflictError(Exception):
    """Taking a change out of a file would also take out later work."""


async def plan_undoing(top: str, records: list[Record], lease: Lease) -> Plan:
    """Plans how to take the records' changes out of the files. `records` are in the order of their runs."""
    histories: defaultdict[str, list[VersionChange]] = defaultdict(list)
    for record in reversed(records):
        for change in record.changes:
            histories[change.name].append(change)
    now = await trio.to_thread.run_sync(Disk(top).store, histories, lease, {})
    changes, conflicts = [], histories.keys() - now.keys()
    for name, current in sorted(now.items()):
        try:
            if not same(current, result := await undo_history(current, histories[name], lease)):
                changes.append(VersionChange(name, current, result))
        except ConflictError:
            conflicts.add(name)
    conflicts |= await trio.to_thread.run_sync(_obstructed, Disk(top), changes)
    conflicts |= await trio.to_thread.run_sync(_renamed_by_case, Disk(top), changes, list(histories))
    coming = [name for name, old, _new in changes if old is None]
    folders = await trio.to_thread.run_sync(Disk(top).folders_holding, coming)
    moved = await _moved_by_git(top, records, histories, now)
    above = {folder for change in changes for folder in folders_above(change.name)}
    private = {name: mode for record in reversed(records) for name, mode in record.private.items()}
    private |= await trio.to_thread.run_sync(Disk(top).private_folders, above)
    undoing = Record(top, changes, folders, private=private)
    return Plan(undoing, conflicts, _folders_from_before(records), moved)


async def _moved_by_git(
    top: str, records: list[Record], histories: dict[str, list[VersionChange]], now: dict[str, Version | None]
) -> set[str]:
    """Finds the files that git has changed too. A soft reset, which leaves files alone, does not count."""
    heads = {at: head for record in reversed(records) if record.changes for at, head in record.heads.items()}
    moved = set()
    for name, (before, _after) in (await reflog.brought_since(top, heads)).items():
        if net := joined(histories.get(name, [])):
            current = now.get(name)
            if len(net) > 1 or not same(current, net[0].new) or before != blob_of(current):
                moved.add(name)
    return moved


def _folders_from_before(records: list[Record]) -> set[str]:
    """Returns the folders that existed before these runs, leaving out those that one of the runs made."""
    found: dict[str, bool] = {}
    for record in records:
        was_there = set(record.folders)
        for change in record.changes:
            for folder in folders_above(change.name):
                found.setdefault(folder, folder in was_there)
    return {folder for folder, is_from_before in found.items() if is_from_before}


async def undo_history(
    current: Version | None, newest_first: list[VersionChange], lease: Lease
) -> Version | None:
    try:
        return await _undo_each(current, newest_first, lease)
    except ConflictError:  # Try again without the changes that cancel out, such as a turn and its rewind.
        return await _undo_each(current, joined(newest_first), lease)


def joined(newest_first: list[VersionChange]) -> list[VersionChange]:
    """Joins each unbroken series of one file's changes, and drops those that come to nothing."""
    series = newest_first[:1]
    for change in newest_first[1:]:
        if same(change.new, series[-1].old):
            series[-1] = series[-1]._replace(old=change.old)
        else:
            series.append(change)
    return [change for change in series if not same(change.old, change.new)]


async def _undo_each(current: Version | None, changes: list[VersionChange], lease: Lease) -> Version | None:
    for _name, old, new in changes:
        if same(current, new):
            current = old
        elif not same(current, old) and not same(old, new):
            current = await _merge(current, old, new, lease)
    return current


async def _merge(current: Version | None, old: Version | None, new: Version | None, lease: Lease) -> Version:
    """Takes the change from `old` to `new` out of `current`."""
    if not (current and old and new) or not all(stat.S_ISREG(file.mode) for file in (current, old, new)):
        raise ConflictError
    mode = old.mode if current.git_mode == new.git_mode else current.mode
    if current.blob in (old.blob, new.blob):
        return Version(mode, old.blob)
    if old.blob == new.blob:
        return Version(mode, current.blob)
    if max(lease.blobs.size(file.blob) for file in (current, old, new)) > DIFF_FILE_BYTES_MAX:
        raise ConflictError  # Git would hold all three versions in memory.
    git = own_git(lease.folder)
    folder, files = Path(git.folder), {"current": current, "new": new, "old": old}

    def unpack() -> None:
        for name, version in files.items():
            (folder / name).write_bytes(lease.blobs.read(version.blob))

    await trio.to_thread.run_sync(unpack)
    if await git.try_run("merge-file", *files) is None:
        raise ConflictError
    return Version(mode, await trio.to_thread.run_sync(lambda: lease.put((folder / "current").read_bytes())))


def _obstructed(disk: Disk, changes: list[VersionChange]) -> set[str]:
    """Finds the files that cannot be restored, because something else is in their place or their folder's."""
    going = {name for name, _old, new in changes if new is None}
    coming = {name for name, old, _new in changes if old is None}

    def is_blocked(folder: str) -> bool:
        is_taken = disk.status(folder) is not None and not disk.is_folder(folder)
        return folder in coming or (is_taken and folder not in going)

    def is_occupied(name: str) -> bool:
        if disk.is_folder(name):
            return any(is_occupied(f"{name}/{inner}") for inner in os.listdir(disk.path(name)))
        return disk.status(name) is not None and name not in going

    return {name for name in coming if is_occupied(name) or any(map(is_blocked, folders_above(name)))}


def _renamed_by_case(disk: Disk, changes: list[VersionChange], names: list[str]) -> set[str]:
    """Finds names that differ only in case. On some disks, removing `A` would also remove `a`."""
    going = {name for name, _old, new in changes if new is None}
    staying = {name.casefold(): name for name in names if name not in going}
    pairs = [(name, staying[name.casefold()]) for name in going if name.casefold() in staying]
    found = [(name, disk.status(name), disk.status(other)) for name, other in pairs]
    return {name for name, one, other in found if one and other and os.path.samestat(one, other)}
