"""Which processes of a job are its program's, and which have detached themselves and are the user's.

What would outlive the closing of a terminal has detached itself, unless the program itself started it.
"""

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
import os
from collections.abc import Iterator
from contextlib import suppress
from ctypes.wintypes import DWORD, LARGE_INTEGER
from pathlib import PurePath
from typing import Final, NamedTuple

import psutil

from eyrie_trio.host._windows import api, consoles

_PROCESS_LIST: Final = 3
_EXTENDED_LIMITS: Final = 9
_KILL_ON_CLOSE: Final = 0x2000
_PIDS_MAX: Final = 4096  # At one look.


# Job objects. All that a process in one starts is in it too, and dies when this process does.
# Nothing may leave a job: Git Bash and Node have every child leave one that allows it.


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("times", LARGE_INTEGER * 2),
        ("flags", DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", DWORD),
        ("affinity", ctypes.c_size_t),
        ("scheduling", DWORD * 2),
    )


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (("basic", _BasicLimits), ("io", LARGE_INTEGER * 6), ("memory", ctypes.c_size_t * 4))


class _ProcessList(ctypes.Structure):
    _fields_ = (("assigned", DWORD), ("listed", DWORD), ("pids", ctypes.c_size_t * _PIDS_MAX))


class Job:
    def __init__(self) -> None:
        self._handle = api.create_job(None, None)
        self._limit(_KILL_ON_CLOSE)

    def adopt(self, suspended_pid: int) -> None:
        """Takes in a process that has not run yet, and lets it run."""
        process = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, suspended_pid)
        try:
            api.assign_to_job(self._handle, process)
            if status := api.resume_process(process):
                raise OSError(f"It could not be resumed (status {status & 0xFFFFFFFF:#x})")
        finally:
            _winapi.CloseHandle(process)

    def pids(self) -> list[int]:
        if not self._handle:  # Windows would answer for the job that we are in.
            return []
        found = _ProcessList()
        with suppress(OSError):  # There are more than fit.
            api.query_job(self._handle, _PROCESS_LIST, ctypes.byref(found), ctypes.sizeof(found), None)
        return list(found.pids[: found.listed])

    def release(self) -> None:
        """What is still in it lives on."""
        if self._handle:
            self._limit(0)
            _winapi.CloseHandle(self._handle)
            self._handle = 0

    def _limit(self, flags: int) -> None:
        limits = _ExtendedLimits(_BasicLimits(flags=flags))
        api.set_job(self._handle, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))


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
