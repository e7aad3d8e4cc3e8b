"""Follows when a run's tool calls were running, and judges from that who made a change at some moment."""

import math
import os
import re
import shlex
from collections.abc import Container, Iterator
from contextlib import suppress
from enum import Enum, auto
from fnmatch import fnmatchcase
from itertools import groupby
from typing import Final, NamedTuple

import attrs

from eyrie_trio import host
from eyrie_trio.protocol.shapes import Event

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


class Author(Enum):
    AGENT = auto()
    USER = auto()
    UNKNOWN = auto()


class Moment(NamedTuple):
    """When a file changed: after the look at `since`, and before the look at `seen`.

    The file's own times put the change at `at`, or as late as `until` if they are coarse.
    """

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
    worktree: str | None = None  # A worktree that the agent made for itself, and now works in.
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
    """The source and the target of each `mv` that can be seen without running the command line."""
    lexer = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    with suppress(ValueError):
        for _is_operator, group in groupby(lexer, lambda word: not word.strip(";&|()<>")):
            match [word for word in group if not word.startswith("-")]:
                case [program, *sources, target] if os.path.basename(program) in _MOVING_COMMANDS:
                    yield from ((source, target) for source in sources)
