"""Which processes of a job are its program's, and which have detached themselves and are the user's.

What would outlive the closing of a terminal has detached itself, unless the program itself started it.
"""

import sys

assert sys.platform == "win32"

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

import psutil

from eyrie_trio.host._windows import consoles
from eyrie_trio.host._windows.jobs import Job


class Member(NamedTuple):
    process: psutil.Process
    parent_pid: int
    command: str
    typed_as: str
    """The first word of the shell command that started it, which Git Bash leaves in `_`."""


class Survey:
    """Finds a job's processes, again and again over the few seconds that stopping them takes."""

    def __init__(self, job: Job, leader_pid: int) -> None:
        self._job = job
        self._leader_pid = leader_pid
        self._is_detached = {leader_pid: False}
        self.has_met_nohup = False

    def members(self) -> dict[int, Member]:
        table = dict(_living(self._job.pids()))
        new = {pid: member for pid, member in table.items() if pid not in self._is_detached}
        further_down = [pid for pid, member in new.items() if member.parent_pid != self._leader_pid]
        apart = consoles.standing_apart(further_down)
        for pid, member in sorted(new.items(), key=lambda entry: entry[1].process.create_time()):
            is_under_detached = self._is_detached.get(member.parent_pid, False)
            is_under_nohup = member.typed_as == "nohup"
            self._is_detached[pid] = is_under_detached or pid in apart or is_under_nohup
            self.has_met_nohup |= is_under_nohup
        return {pid: member for pid, member in table.items() if not self._is_detached[pid]}

    def has_orphans(self) -> bool:
        """Far quicker than `members`, which starts a helper."""
        return bool(self.jobs(dict(_living(self._job.pids()))))

    def jobs(self, members: dict[int, Member]) -> list[str]:
        """Those that a command has left behind it, as against the program's own helpers."""
        parents = {*members, self._leader_pid, os.getpid()}
        return [member.command for member in members.values() if member.parent_pid not in parents]


def _living(pids: list[int]) -> Iterator[tuple[int, Member]]:
    for pid in pids:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            facts = process.as_dict(["name", "ppid", "cmdline", "environ"])
            process.create_time()
            if str(facts["name"]).lower() != "conhost.exe":  # A console ends with its last process.
                typed_as = PurePath((facts["environ"] or {}).get("_", "")).stem
                yield pid, Member(process, facts["ppid"], " ".join(facts["cmdline"] or ()), typed_as)
