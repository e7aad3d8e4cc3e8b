"""Tells a run's own changes from the user's.

The checkout is looked at several times in a run. Each difference between two looks is a step, and the file's
times say when it was made. At the end, the steps made while a tool call ran are the run's record.
"""

import math
import os
import time
from contextlib import suppress
from typing import Any, Final, NamedTuple

import attrs
import trio

from eyrie_trio import host
from eyrie_trio.git import reflog
from eyrie_trio.git.layout import folders_above, lies_in
from eyrie_trio.git.reflog import Head
from eyrie_trio.undo.activity import Activity, Author, Moment, Span, is_within
from eyrie_trio.undo.blobs import Lease
from eyrie_trio.undo.disk import Disk
from eyrie_trio.undo.plan import ConflictError, joined, undo_history
from eyrie_trio.undo.records import Kept, Record, Version, VersionChange, blob_of, same
from eyrie_trio.undo.snapshot import Snapshot

_TICK_SECONDS: Final = 0.02  # A file's times come from a clock that can be this far behind.
_COARSE_SECONDS: Final = 2.0  # Some file systems keep only whole seconds, or every other one.


class _Step(NamedTuple):
    old: Version | None
    new: Version | None
    moment: Moment
    inode: int
    is_older: bool  # The file was made before the previous look, which did not find it here.


@attrs.define
class ChangeTracker:
    """Collects the steps of one run, and decides which of them the run made."""

    snapshot: Snapshot
    lease: Lease
    activity: Activity
    began: float  # When the snapshot was begun.
    heads: dict[str, Head]
    looked: float = attrs.Factory(lambda self: self.began, takes_self=True)
    _steps: dict[str, list[_Step]] = attrs.Factory(dict)

    def as_json(self) -> list[Any]:
        spans = [attrs.astuple(span) for span in self.activity.spans]
        return [self.began, self.looked, self.heads, dict(self._steps), spans, [*self.activity.moves]]

    @classmethod
    def from_json(cls, data: list[Any] | None, snapshot: Snapshot, lease: Lease) -> "ChangeTracker":
        """Restores the tracker of a run that a kill cut short. Any call may have run after its last look."""
        began, looked, noted, steps, spans, moves = data or (0, 0, {}, {}, [], [])
        activity = Activity(snapshot.top, [*(Span(*span) for span in spans), Span(looked)], moves)
        heads = {prefix: Head(*head) for prefix, head in noted.items()}
        tracker = cls(snapshot, lease, activity, began, heads, looked)
        for name, rows in steps.items():
            tracker._steps[name] = [
                _Step(old and Version(*old), new and Version(*new), Moment(*moment), *rest)
                for old, new, moment, *rest in rows
            ]
        return tracker

    async def look(self) -> Record:
        """Notes the steps since the last look. Returns all that differs from the snapshot, whoever did it."""
        started = time.time()
        found = await self.snapshot.changes_since()
        changes = {name: (steps[-1].new, steps[0].old) for name, steps in self._steps.items()}
        for name, old, new in found.changes:
            changes[name] = changes.get(name, (old, None))[0], new
        changes = {name: versions for name, versions in changes.items() if not same(*versions)}
        if changes:
            for name, step in (await trio.to_thread.run_sync(self._as_steps, changes)).items():
                self._steps[name] = [*self._steps.get(name, ()), step]
        self.looked = started
        return found

    def _as_steps(self, changes: dict[str, tuple[Version | None, Version | None]]) -> dict[str, _Step]:
        disk, steps = Disk(self.snapshot.top), {}
        made_before = max(self.began, self.looked - _TICK_SECONDS)
        for name, (old, new) in changes.items():
            moment, inode, made = self._moment(disk, name, self.looked), 0, math.inf
            with suppress(OSError):
                if new and (status := disk.status(name)):
                    is_new_here = not old or self._was_moved_over(name, status.st_ino)
                    born = host.birth_time(disk.path(name)) if is_new_here else None
                    inode, made = status.st_ino, _latest(min(status.st_mtime, born or math.inf))
            steps[name] = _Step(old, new, moment, inode, made < made_before)
        return steps

    def _was_moved_over(self, name: str, inode: int) -> bool:
        """Whether a call said that it would move a file here, and no look has found that file here yet."""
        is_known = any(step.inode == inode for step in self._steps.get(name, ()))
        return not is_known and bool(self.activity.sources_of(self._path(name)))

    def _moment(self, disk: Disk, name: str, since: float) -> Moment:
        """When a file changed. A deletion or a folder's move shows only in the times of the folders above."""
        now, at = time.time(), math.inf
        for place in (name, *folders_above(name), "."):
            with suppress(OSError):
                status = disk.status(place)
                times = (status.st_ctime, status.st_mtime) if status else ()
                changed = max((each for each in times if each <= time.time()), default=0.0)
                if _latest(changed) >= since:
                    at = changed
                    break
                if changed >= since - _TICK_SECONDS:
                    at = min(at, changed)
        return Moment(since, at, _latest(at), now, self.activity.is_waiting, self.activity.is_syncing)

    async def close(self) -> Record:
        """Takes a last look, and returns what the run itself changed."""
        found = await self.look()
        kept = await trio.to_thread.run_sync(self._uncovered, [*found.kept])
        lost = set(found.kept) & set(self.snapshot.repositories())
        steps = {name: each for name, each in self._steps.items() if not lies_in(name, lost)}
        moved_in, changes = await self._moved_in(steps), []
        for number, name in enumerate(sorted(steps)):
            if number % 100 == 0:
                await trio.lowlevel.checkpoint()
            own, reason = self._own_changes(name, steps[name], moved_in)
            if own:
                try:
                    old = await undo_history(own[0].new, own, self.lease)
                except ConflictError:  # The user edited the same lines between two of the run's changes.
                    old, reason = own[0].old, Kept.DOUBTFUL
                if not same(old, own[0].new):
                    changes.append(VersionChange(name, old, own[0].new))
            if reason:
                kept[name] = reason
        brought = await reflog.brought_since(found.top, self.heads, only_sure=True) if changes else {}
        by_git = {name for name, old, new in changes if brought.get(name) == (blob_of(old), blob_of(new))}
        changes = [change for change in changes if change.name not in by_git]
        kept |= dict.fromkeys(by_git, Kept.BROUGHT)
        return found._replace(changes=changes, kept=kept, heads=self.heads)

    def _own_changes(
        self, name: str, steps: list[_Step], moved_in: set[tuple[str, _Step]]
    ) -> tuple[list[VersionChange], Kept | None]:
        """Returns the run's changes to a file, newest first, and the reason if an older step must stay."""
        own, reason, path = [], None, self._path(name)
        for step in reversed(steps):
            if step.moment.was_seen_in_a_sync:
                reason = Kept.BROUGHT
                continue
            author = self.activity.author_of(path, step.moment, is_last=step is steps[-1])
            if author is Author.USER:
                continue
            if author is Author.UNKNOWN or (name, step) in moved_in:
                reason = Kept.DOUBTFUL if author is Author.UNKNOWN else Kept.MOVED_IN
                break
            own.append(VersionChange(name, step.old, step.new))
        is_as_it_was = same(steps[0].old, steps[-1].new)
        return ([], None) if is_as_it_was and reason else (joined(own), reason)

    async def _moved_in(self, steps: dict[str, list[_Step]]) -> set[tuple[str, _Step]]:
        """Returns the steps that moved a file in from a place of which the snapshot has no copy."""
        rows = [(name, step) for name, each in steps.items() for step in each]
        copies = {each[0].old.blob for each in steps.values() if each[0].old}
        arrivals = [(name, step) for name, step in rows if step.new and step.new.blob not in copies]
        moved_in = {
            (name, step)
            for name, step in arrivals
            if not step.old and not all(map(self._covers, self.activity.sources_of(self._path(name))))
        }
        fresh = [step for name, step in rows if not step.is_older and (name, step) not in moved_in]
        written = {(step.inode, blob_of(step.new)) for step in fresh}
        older = [(name, step) for name, step in arrivals if (step.inode, blob_of(step.new)) not in written]
        if older:
            deleted = {name for name, step in rows if not step.new}
            gone = {(step.inode, blob_of(step.new)) for name, step in rows if name in deleted} & written
            inodes = await self.snapshot.inodes_of(deleted) | {inode for inode, _blob in gone}
            low_halves = {inode & 0xFFFFFFFF for inode in inodes}  # Git's index keeps no more.
            moved_in |= {(name, step) for name, step in older if step.inode & 0xFFFFFFFF not in low_halves}
        return moved_in

    def _uncovered(self, unseen: list[str]) -> dict[str, Kept]:
        """Returns the paths without a copy that the run may have changed."""
        disk, names = Disk(self.snapshot.top), set[str]()
        for name in unseen:
            moment = self._moment(disk, name, self.began)
            author = self.activity.author_of(self._path(name), moment, is_last=True)
            if author is Author.AGENT or (author is Author.UNKNOWN and not os.path.isfile(disk.path(name))):
                names.add(name)
        paths = [path for path in self.activity.edited() if not self._covers(path)]
        if self.activity.worktree and self.activity.may_have_written:
            paths.append(self.activity.worktree)
        names |= set(map(self._name, paths)) - self._steps.keys()
        return dict.fromkeys(sorted(names), Kept.UNCOVERED)

    def _covers(self, path: str) -> bool:
        return is_within(path, self.snapshot.top) and self.snapshot.covers(self._name(path))

    def _path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.snapshot.top, name))

    def _name(self, path: str) -> str:
        """The name of a path in the checkout. A path outside the checkout stays absolute."""
        top = self.snapshot.top
        return os.path.relpath(path, top).replace(os.sep, "/") if is_within(path, top) else path


def _latest(file_time: float) -> float:
    """The latest moment that a file's time can stand for."""
    return file_time + _COARSE_SECONDS if file_time.is_integer() else file_time
