"""Which processes are a program's, and which have detached themselves and are the user's.

A program's are those in its own OS session and, for an agent, in the sessions that it gives its commands.
What leaves those sessions, or runs under `nohup`, has detached itself. In doubt a process is the user's.
"""

from __future__ import annotations

import sys

assert sys.platform != "win32"

import math
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Final

from eyrie_trio.host.common import AGENT_TAG_VARIABLE, ProcessTree

if TYPE_CHECKING:
    from eyrie_trio.host._posix.process_table import Process

_SIGHTINGS_KEPT: Final = 64
_REUSE_SECONDS: Final = 300.0  # Too soon for a pid to have come round, led a session and ended again.
_TICK_SECONDS: Final = 0.05  # Start times are coarse, and a new process takes a moment to begin its session.
_CLOCK_STEP_SECONDS: Final = 60.0  # Setting the clock moves every start time.


def _living(pids: Sequence[int] | None = None) -> dict[int, Process]:
    from eyrie_trio.host._posix.process_table import living  # Late: psutil is slow to import.

    return living(pids)


def new_tag(unique: str) -> str:
    """Makes a tag that names this daemon, so that a daemon on a copy of the home can tell that it lives."""
    [daemon] = _living([os.getpid()]).values()
    return f"{unique}-{daemon.pid}-{daemon.started_at:.0f}"


def is_abandoned(tree: ProcessTree) -> bool:
    """Whether the daemon that started the tree is gone."""
    match tree.tag.split("-"):
        case [_unique, pid, started_at]:
            daemon = _living([int(pid)]).get(int(pid))
            is_same = daemon and abs(daemon.started_at - float(started_at)) < _CLOCK_STEP_SECONDS
            return not is_same or int(pid) == os.getpid()
    # The first release's tags name no daemon, but a living one is its agent's parent.
    parents = _living([agent.parent_pid for agent in _living([tree.pid] if tree.pid else []).values()])
    return not any({"serve", "eyrie_trio.server.shared"} & {*parent.arguments} for parent in parents.values())


def identify(tag: str, pid: int) -> ProcessTree:
    """The tree of an agent that has just started."""
    agent = _living([pid]).get(pid)
    if agent is None:
        return ProcessTree(tag, sightings=())
    return ProcessTree(tag, pid, agent.started_at, ((pid, agent.started_at, agent.started_at),))


def look_at(tree: ProcessTree) -> ProcessTree:
    """Records a living agent's commands. After its death they are hard to tell from detached programs."""
    from eyrie_trio.host._posix.process_table import family, now, shows_arguments

    if not (tree.pid and tree.started_at):
        return tree
    looked_at, pids = now(), family(tree.pid)
    if len(pids) == 1 and tree.sightings and tree.sightings[-1][0] == tree.pid and shows_arguments(tree.pid):
        own = (tree.pid, tree.started_at, max(looked_at, tree.started_at))
        return tree._replace(sightings=(*tree.sightings[:-1], own))  # Without psutil, a look costs a third.
    table = _living(pids)
    sightings = {sighting[0]: sighting for sighting in tree.sightings or ()}
    sessions = set(_commands(tree.pid, table))
    if _has_kept_its_children(table.get(tree.pid)):  # Its own sighting says until when it was watched.
        sessions.add(tree.pid)
    for session in sessions:
        if starts := [process.started_at for process in table.values() if process.session == session]:
            sightings[session] = (session, min(starts), max(looked_at, *starts))
    kept = sorted(sightings.values(), key=lambda sighting: sighting[2])
    return tree._replace(sightings=tuple(kept[-_SIGHTINGS_KEPT:]))


def running_commands(tree: ProcessTree) -> set[int]:
    """The OS sessions of a living agent's shell commands. An MCP server, or its browser, may have one too."""
    from eyrie_trio.host._posix.process_table import family

    table = _living(family(tree.pid)) if tree.pid else {}
    leaders = [table[session] for session in _commands(tree.pid, table)]
    return {each.pid for each in leaders if each.is_shell or each.wraps_shell or _has_replaced_shell(each)}


def _has_kept_its_children(agent: Process | None) -> bool:
    """Whether the agent still lived when its children were read. A dying one loses its arguments first."""
    return agent is not None and bool(agent.arguments)


def _commands(agent_pid: int | None, table: Mapping[int, Process]) -> Iterator[int]:
    """Yields the OS sessions that the agent or its launcher has begun, but none begun by a shell."""
    for process in table.values():
        parent = table.get(process.parent_pid)
        is_begun_by_agent = parent and parent.group == agent_pid and not parent.is_shell
        if process.session == process.pid and is_begun_by_agent and process.typed_as != "setsid":
            yield process.session


class Survey:
    """Finds the processes of some OS sessions, again and again over the seconds that stopping them takes."""

    def __init__(self, sessions: set[int], leader_pid: int | None = None) -> None:
        self._sessions = sessions
        self._leader_pid = leader_pid
        self._members: set[tuple[int, float]] = set()
        self._table: dict[int, Process] = {}

    def members(self, among: Sequence[int] | None = None) -> list[Process]:
        self._table = _living(among)
        self._table.pop(os.getpid(), None)  # A dead daemon's agent may have started this one.
        self._find_sessions()
        inside = [process for process in self._table.values() if process.session in self._sessions]
        members = [process for process in inside if not self._is_under_nohup(process)]
        self._members |= {(member.pid, member.started_at) for member in members}
        return members

    def jobs(self, members: Sequence[Process]) -> list[str]:
        """Returns the command lines of what commands have left running, without the agent's helpers."""
        pids = {member.pid for member in members}
        orphans = [each for each in members if each.pid != each.session and each.parent_pid not in pids]
        jobs = [each for each in orphans if each.session != self._leader_pid or each.ignores(signal.SIGINT)]
        return [" ".join(job.arguments) for job in jobs]

    def _find_sessions(self) -> None:
        """A subclass adds the sessions that it finds in the latest table."""

    def _is_under_nohup(self, process: Process) -> bool:
        """Looks for `nohup` on the process's oldest ancestor in the tree, or on one whose parent lacks it."""
        while process.pid != self._leader_pid and (process.pid, process.started_at) not in self._members:
            parent = self._table.get(process.parent_pid)
            if parent is None or parent.session not in self._sessions:
                return _outlives_hangup(process)
            if _outlives_hangup(process) and not _outlives_hangup(parent):
                return True
            process = parent
        return False


class TreeSurvey(Survey):
    """A survey that also finds out which OS sessions belong to a tree."""

    def __init__(self, tree: ProcessTree, child_pid: int | None = None) -> None:
        """`child_pid` is the tree's first process, if that is our own child and was alive a moment ago."""
        super().__init__({child_pid} if child_pid else set(), child_pid)
        self._tree = tree
        own = [seen_at for session, _first, seen_at in tree.sightings or () if session == tree.pid]
        self._unwatched_since = max(own, default=0) - _TICK_SECONDS

    def _find_sessions(self) -> None:
        tree = self._tree
        if tree.sightings is None:
            return
        spans = {session: (first, last) for session, first, last in tree.sightings}
        if tree.pid and tree.started_at:
            spans.setdefault(tree.pid, (tree.started_at, tree.started_at))
        agent = self._table.get(tree.pid or 0)
        if agent and agent.started_at == tree.started_at and _has_kept_its_children(agent):
            self._unwatched_since = math.inf
        booted_at = min((process.started_at for process in self._table.values()), default=0)
        for process in self._table.values():
            if (span := spans.get(process.session)) and span[0] >= booted_at:
                slack = 0 if process.session in self._table else _REUSE_SECONDS
                is_ours = span[0] <= process.started_at <= span[1] + slack or self._is_tagged(process)
            else:
                is_ours = self._is_tagged(process) and self._looks_left_behind(process)
            if is_ours:
                self._sessions.add(process.session)
        if tree.pid in self._sessions:
            self._leader_pid = tree.pid
            self._sessions.update(_commands(tree.pid, self._table))

    def _is_tagged(self, process: Process | None) -> bool:
        return process is not None and process.environment.get(AGENT_TAG_VARIABLE) == self._tree.tag

    def _looks_left_behind(self, process: Process) -> bool:
        """Judges a process in a session that was never seen, such as that of a very short or new command."""
        if self._is_tagged(self._table.get(process.parent_pid)) or process.typed_as == "setsid":
            return False
        is_job = process.ignores(signal.SIGINT)  # As a shell's `&` has it do.
        is_new = process.started_at >= self._unwatched_since
        if process.session == process.pid:
            return is_new and not is_job and _looks_like_command(process)
        return process.session not in self._table and (is_job or is_new) and process.stdout == "captured"


def _looks_like_command(leader: Process) -> bool:
    """Whether the process is a dead agent's shell, or the last program of that shell, which replaces it."""
    if not leader.typed_as:
        return leader.stdout == "captured" or (leader.stdout == "file" and leader.is_shell)
    return leader.stdout == "captured" and _has_replaced_shell(leader)


def _has_replaced_shell(leader: Process) -> bool:
    return bool(leader.typed_as) and leader.typed_as in map(os.path.basename, leader.arguments[:2])


def _outlives_hangup(process: Process) -> bool:
    """Whether the process ignores SIGHUP but not SIGTERM, or was run with `nohup`, which Node undoes."""
    ignores_only_hangup = process.ignores(signal.SIGHUP) and not process.ignores(signal.SIGTERM)
    return ignores_only_hangup or process.typed_as == "nohup"
