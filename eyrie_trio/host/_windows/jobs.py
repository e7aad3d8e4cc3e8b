"""Job objects. All that a process in one starts is in it too, and dies when this process does.

Nothing may leave a job: Git Bash and Node have every child leave one that allows it.
"""

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
from contextlib import suppress
from ctypes.wintypes import DWORD, LARGE_INTEGER
from typing import Final

from eyrie_trio.host._windows import api

_PROCESS_LIST: Final = 3
_EXTENDED_LIMITS: Final = 9
_KILL_ON_CLOSE: Final = 0x2000
_PIDS_MAX: Final = 4096  # At one look.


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
