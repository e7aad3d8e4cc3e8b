"""Turns and rewinds on a real checkout, and plain copies to compare it with."""

import os
import shutil
import time
from itertools import count
from pathlib import Path

import trio
from trio.testing import wait_all_tasks_blocked

from eyrie_trio.git import reflog
from eyrie_trio.protocol.events import ApprovalRequested, ToolCompleted, ToolStarted
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.testing.steps import Step
from eyrie_trio.undo import restore
from eyrie_trio.undo.activity import Activity, Span
from eyrie_trio.undo.attribution import ChangeTracker
from eyrie_trio.undo.plan import plan_undoing
from eyrie_trio.undo.records import Record
from eyrie_trio.undo.snapshot import Cache, Snapshot
from tests.support.board import git

_times = count(10**9)


class Command(Step):
    """A tool call of the scripted agent's that really does something. With `asks`, it needs approval."""

    def __init__(self, act, *, asks=False, kind="execute", paths=(), text=""):
        self._act, self._asks, self._kind, self._text = act, asks, kind, text
        self._locations = [{"path": str(path)} for path in paths]

    async def _play(self, stage):
        call_id, given = new_id(), {"command": self._text} if self._text else None
        await stage.emit(ToolStarted(call_id, "tool", self._kind, "Work", given, self._locations))
        if self._asks:
            options = [{"id": "allow", "decision": "allow", "label": "Allow"}]
            request = ApprovalRequested(new_id(), "tool", "Work", options, call_id)
            await stage.request(request.approval_id, request)
        await wait_all_tasks_blocked()
        self._act()
        await stage.emit(ToolCompleted(call_id, "completed"))


class Meanwhile(Step):
    """What the user does while the model is writing, clearly apart from the calls before and after."""

    def __init__(self, act):
        self._act = act

    async def _play(self, _stage):
        await wait_all_tasks_blocked()
        await trio.sleep(0.02)
        self._act()
        await trio.sleep(0.07)


async def turn(blobs, top, edit, cache=None):
    """The record of a turn that is one command."""
    with blobs.lease() as lease:
        began = time.time()
        snapshot = await Snapshot.take(str(top), lease, cache or Cache())
        noted = await reflog.note(str(top), ["", *(f"{name}/" for name in snapshot.repositories())])
        tracker = ChangeTracker(snapshot, lease, Activity(str(top), [Span(began)]), began, noted)
        edit()
        return Record.unpack((await tracker.close()).pack())


async def undo(blobs, top, *records):
    """The plan, carried out unless it has conflicts."""
    with blobs.lease() as lease:
        plan = await plan_undoing(str(top), list(records), lease)
        if not plan.conflicts and not plan.moved:
            await trio.to_thread.run_sync(restore.write, plan.record, plan.kept_folders, lease)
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


class Edit(Command):
    def __init__(self, top, files):
        super().__init__(lambda: write(top, files))


async def session_in(kit, folder):
    return await kit.client.session.create("scripted", cwd=str(folder))
