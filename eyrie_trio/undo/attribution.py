"""Tells a run's own changes from the user's.

`Activity` follows when the run's tool calls were running. `ChangeTracker` looks at the checkout several times
in a run. Each difference between two looks is a step, and the file's times say when it was made. At the end,
the steps made while a tool call ran are the run's record.
"""

import math
import os
import re
import shlex
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from enum import Enum, auto
from fnmatch import fnmatchcase
from itertools import groupby
from typing import Any, Final, NamedTuple

import attrs
import trio

from eyrie_trio import host
from eyrie_trio.git import reflog
from eyrie_trio.git.reflog import Head
from eyrie_trio.protocol.shapes import Event
from eyrie_trio.undo.blobs import Lease
from eyrie_trio.undo.disk import Disk
from eyrie_trio.undo.plan import ConflictError, joined, undo_history
from eyrie_trio.undo.records import (
    Kept,
    Record,
    Version,
    VersionChange,
    blob_of,
    folders_above,
    lies_in,
    same,
)
from eyrie_trio.undo.snapshot import Snapshot

_READING_KINDS: Final = ("read", "search", "think", "fetch")
_EDITING_KINDS: Final = ("edit", "delete", "move")

# A call is reported after it has begun. Codex first gives each command 150 ms in which to end.
_LEAD_SECONDS: Final = 0.05
_LEAD_SECONDS_BY_TOOL: Final = {"commandExecution": 0.3}
_DOUBT_SECONDS: Final = 1.0  # On a busy machine the report can be this late.

_MOVING_COMMANDS: Final = ("mv", "move", "Move-Item")
_MOVE_HINT: Final = re.compile("|".join(_MOVING_COMMANDS))
_WORKTREE_TOOLS: Final = ("EnterWorktree", "ExitWorktree")  # Claude Code changes its folder with these.
_WORKTREE_FOLDER: Final = re.compile(r"worktree at “?(.+?)”?(?: on branch |\. )")

_TICK_SECONDS: Final = 0.02  # A file's times come from a clock that can be this far behind.
_COARSE_SECONDS: Final = 2.0  # Some file systems keep only whole seconds, or every other one.


class Author(Enum):
    AGENT = auto()
    USER = auto()
    UNKNOWN = auto()


class Moment(NamedTuple):
    """When a file changed: between the looks `since` and `seen`, and by its own times `at` to `until`."""

    since: float
    at: float
    until: float
    seen: float
    was_seen_in_a_wait: bool = False
    was_seen_in_a_sync: bool = False


@attrs.define
class Span:
    """A stretch of time in which a call ran. If `is_sure` is false, the call may have been waiting."""

    start: float
    end: float = math.inf
    is_sure: bool = True
    lead: float = _LEAD_SECONDS
    paths: list[str] = attrs.Factory(list)  # The files of an edit. A command has none, and may write any.
    is_reading: bool = False  # The agent takes this command for one that only reads.
    has_succeeded: bool = False

    def may_write(self, path: str) -> bool:
        return not self.paths or any(is_within(path, own) for own in self.paths)


@attrs.define
class _Call:
    id: str
    name: str = ""
    kind: str | None = None
    parent_id: str | None = None
    has_command: bool = False
    paths: list[str] = attrs.Factory(list)  # The call's spans share this list.
    is_allowed: bool | None = None  # None unless the call has asked for approval.
    span: Span | None = None


@attrs.define
class Activity:
    """One run's tool calls, as its events tell them. Times are those of `time.time`."""

    cwd: str
    spans: list[Span] = attrs.Factory(list)
    moves: list[tuple[str, str]] = attrs.Factory(list)  # What its calls said they would move, and where to.
    worktree: str | None = None  # A folder of the agent's own making, in which it now works.
    is_syncing: bool = False  # The daemon merges in the checkout, while a client tool's call waits.
    _calls: dict[str, _Call] = attrs.field(factory=dict, init=False)
    _waits: dict[str, str | None] = attrs.field(factory=dict, init=False)  # Requests, with their calls' ids.

    @property
    def is_waiting(self) -> bool:
        return bool(self._waits)

    @property
    def is_working(self) -> bool:
        return any(call.span for call in self._calls.values())

    def follow(self, event: Event, now: float) -> bool:
        """Takes in an event. Returns whether a call that can write has begun, paused or ended."""
        call_id = event.get("toolCallId")
        call, request_id = self._calls.get(call_id or ""), event.get("approvalId") or event.get("inputId", "")
        match event["type"]:
            case "tool.started":
                self._calls[event["toolCallId"]] = call = _Call(event["toolCallId"])
                self._describe(call, event)
            case "tool.updated" if call:
                self._describe(call, event)
            case "tool.completed" if call:
                self._describe(call, event)
                self._complete(call, event)
            case "approval.requested" | "input.requested":
                self._waits[request_id] = call_id
                if call and call.span:
                    call.span.is_sure = False
            case "approval.resolved" | "input.resolved":
                if call := self._calls.get(self._waits.pop(request_id, None) or ""):
                    call.is_allowed = event.get("decision", "allow").startswith("allow")
            case _:
                return False
        waiting = self._waiting_calls() if self._waits else ()
        has_moved = [self._update_span(each, waiting, now) for each in self._calls.values()]
        if event["type"] == "tool.completed":
            del self._calls[event["toolCallId"]]
        return any(has_moved)

    def _describe(self, call: _Call, event: Event) -> None:
        call.name, call.kind = event.get("name", call.name), event.get("kind") or call.kind
        call.parent_id = event.get("parentToolCallId", call.parent_id)
        if isinstance(given := event.get("input"), dict) and isinstance(given.get("command"), str):
            call.has_command = True
            if _MOVE_HINT.search(given["command"]):
                self.moves += [(self._path(old), self._path(new)) for old, new in _moves_in(given["command"])]
        if call.kind in _EDITING_KINDS:
            for place in (*event.get("locations", ()), *event.get("diffs", ())):
                with suppress(OSError, ValueError):
                    path = self._path(place["path"])
                    call.paths += {path, host.real_path(path)}.difference(call.paths)

    def _complete(self, call: _Call, event: Event) -> None:
        call.is_allowed, paths = False, call.paths
        if event["status"] != "completed":
            return
        if call.span:
            call.span.has_succeeded = True
        self.moves += [(old, new) for old in paths if not os.path.lexists(old) for new in paths]
        if call.name in _WORKTREE_TOOLS:
            found = _WORKTREE_FOLDER.search(event.get("output", ""))
            is_entered = call.name == _WORKTREE_TOOLS[0]
            self.worktree = (found[1] if found else self.cwd) if is_entered else None

    def _path(self, given: str) -> str:
        """The absolute path, with the links among its folders resolved."""
        path = os.path.join(self.cwd, os.path.expanduser(given.replace("$HOME", "~").replace("\0", "")))
        folder, last = os.path.split(os.path.normpath(path))
        return os.path.join(host.real_path(folder), last)

    def _waiting_calls(self) -> set[str]:
        """The calls that wait for an answer, and the sub-agents that wait for those calls."""
        waiting: set[str] = set()
        for call_id in self._waits.values():
            while call_id in self._calls and call_id not in waiting:
                waiting.add(call_id)
                call_id = self._calls[call_id].parent_id
        return waiting

    def _update_span(self, call: _Call, waiting: Container[str], now: float) -> bool:
        before, is_reading = call.span, call.kind in _READING_KINDS
        can_write = not is_reading or call.has_command
        is_running = can_write and call.is_allowed is not False and call.id not in waiting
        is_sure = bool(call.is_allowed) or not self._waits  # It may be queued behind the call that waits.
        if before and is_running and before.is_sure == is_sure:
            return False
        if before:
            before.end, call.span = now, None
        if is_running:
            lead = _LEAD_SECONDS_BY_TOOL.get(call.name, _LEAD_SECONDS)
            call.span = Span(now, math.inf, is_sure, lead, call.paths, is_reading)
            self.spans.append(call.span)
        return bool(before or call.span)

    @property
    def may_have_written(self) -> bool:
        return any(not span.is_reading for span in self.spans)

    def edited(self) -> set[str]:
        """The paths that the run's edit tools say they have changed."""
        return {path for span in self.spans if span.has_succeeded for path in span.paths}

    def author_of(self, path: str, moment: Moment, *, is_last: bool) -> Author:
        """Who made a change. With `is_last`, the file has not changed again in this run."""
        author = Author.USER
        for span in self.spans:
            if span.end < moment.since or (moment.was_seen_in_a_wait and span.start > moment.seen):
                continue
            could_write = span.is_sure and span.may_write(path)
            is_before_end = moment.at <= span.end
            if could_write and is_before_end:
                is_known_edit = is_last and span.has_succeeded and bool(span.paths)
                if is_known_edit or moment.until >= span.start - span.lead:
                    return Author.AGENT
            # A change after the call's end may lie on top of one that the call made.
            earliest = span.start - _DOUBT_SECONDS * could_write
            if moment.until >= earliest and (could_write or is_before_end):
                author = Author.UNKNOWN
        return author

    def sources_of(self, path: str) -> list[str]:
        """The places from which a call said that it would move something to this path."""
        sources = []
        for old, new in self.moves:
            first_part = is_within(path, new) and os.path.relpath(path, new).split(os.sep)[0]
            if path == new or (first_part and fnmatchcase(first_part, os.path.basename(old))):
                sources.append(old)
        return sources


def is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def _moves_in(command: str) -> Iterator[tuple[str, str]]:
    """The source and the target of each `mv` that a command line plainly has."""
    lexer = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    with suppress(ValueError):
        for _is_operator, group in groupby(lexer, lambda word: not word.strip(";&|()<>")):
            match [word for word in group if not word.startswith("-")]:
                case [program, *sources, target] if os.path.basename(program) in _MOVING_COMMANDS:
                    yield from ((source, target) for source in sources)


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
                except ConflictError:  # The user's edit in between cannot be parted from what came before.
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
        """The run's changes to a file, newest first, back to any step that must stay, and the reason."""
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
