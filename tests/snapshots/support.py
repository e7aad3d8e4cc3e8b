"""Turns and rewinds on a real checkout with no daemon, and plain copies to compare it with."""

import os
import shutil
from itertools import count
from pathlib import Path

import trio

from eyrie_trio.snapshots import writing
from eyrie_trio.snapshots.planning import plan_undoing
from eyrie_trio.snapshots.records import Record
from eyrie_trio.snapshots.snapshot import Cache, Snapshot
from tests.workspace.helpers import git

_times = count(10**9)


async def turn(blobs, top, edit, cache=None):
    with blobs.lease() as lease:
        snapshot = await Snapshot.take(str(top), lease, cache or Cache())
        edit()
        return Record.unpack((await snapshot.changes_since()).pack())


async def undo(blobs, top, *records):
    """The plan, carried out unless it has conflicts."""
    with blobs.lease() as lease:
        plan = await plan_undoing(str(top), list(records), lease)
        if not plan.conflicts:
            await trio.to_thread.run_sync(writing.write, plan.record, plan.kept_folders, lease)
        return plan


def files_of(top):
    """Each file's bytes and executable bit, and each link's target."""
    found = {}
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [name for name in subfolders if name != ".git"]
        for path in [Path(folder, name) for name in [*subfolders, *files] if name != ".git"]:
            name = path.relative_to(top).as_posix()
            if path.is_symlink():
                found[name] = os.readlink(path)
            elif path.is_file():
                found[name] = path.read_bytes(), bool(path.stat().st_mode & 0o100)
    return found


def stamps_of(folder):
    """Differs after any write, even one that only touches a file."""
    return {
        path: (path.lstat().st_mtime_ns, path.lstat().st_ctime_ns) for path in [folder, *folder.rglob("*")]
    }


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def write(top, files):
    for name, data in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(data)


def commit(top):
    """Afterwards git trusts its index, as it does of files that were not written this very second."""
    long_ago = next(_times)
    for name in files_of(top):
        os.utime(top / name, (long_ago, long_ago), follow_symlinks=False)
    git(top, "add", "-A")
    git(top, "commit", "--allow-empty", "-m", "Next")


def drop_all_history(top):
    git(top, "update-ref", "-d", "HEAD")
    git(top, "read-tree", "--empty")
    git(top, "reflog", "expire", "--expire=now", "--all")
    git(top, "gc", "--prune=now")
