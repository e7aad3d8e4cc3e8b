"""Asks macOS about paths and processes. Whatever it refuses to tell is treated as absent."""

import sys

assert sys.platform == "darwin"

import ctypes
import fcntl
import os
import struct
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Final

_PATH_BYTES: Final = 1024

# Of <sys/sysctl.h>: the question, and `p_starttime`, `p_pid` and `p_sigignore` in a `kinfo_proc`.
_PROCESS_BY_PID: Final = (1, 14, 1)
_PROCESS_RECORD: Final = struct.Struct("qi28xi188xI412x")

# Of <sys/proc_info.h>.
_LIST_DESCRIPTORS: Final = 1
_DESCRIPTOR_RECORD: Final = struct.Struct("iI")
_SOCKET, _PIPE = 2, 6

_libc = ctypes.CDLL(None)


def as_on_disk(real: str) -> str:
    """Returns a path as it is spelled on disk, where letter case and the form of accents may differ."""
    path = Path(real)
    for there in (path, *path.parents):
        with suppress(OSError):
            descriptor = os.open(there, os.O_EVTONLY | os.O_NONBLOCK)
            try:
                answer = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(_PATH_BYTES))
            finally:
                os.close(descriptor)
            spelled = os.fsdecode(answer.partition(b"\0")[0])
            if _folded(spelled) == _folded(str(there)):  # A hard link may be given another of its names.
                return str(spelled / path.relative_to(there))
    return real


def _folded(path: str) -> str:
    return unicodedata.normalize("NFD", path).casefold()


def started_at(pid: int) -> float:
    """Returns a start time that, unlike psutil's, stays when the clock is set. Raises if there is none."""
    return _describe(pid)[0]


def ignored_signals(pid: int) -> int:
    """Returns a mask whose lowest bit is signal 1, even for a program whose environment is hidden."""
    with suppress(ProcessLookupError):
        return _describe(pid)[1]
    return 0


def _describe(pid: int) -> tuple[float, int]:
    question = (ctypes.c_int * 4)(*_PROCESS_BY_PID, pid)
    record, size = ctypes.create_string_buffer(_PROCESS_RECORD.size), ctypes.c_size_t(_PROCESS_RECORD.size)
    failed = _libc.sysctl(question, len(question), record, ctypes.byref(size), None, ctypes.c_size_t(0))
    seconds, microseconds, found_pid, mask = _PROCESS_RECORD.unpack(record.raw)
    if failed or found_pid != pid:  # For one that has gone, it succeeds and writes nothing.
        raise ProcessLookupError(pid)
    return seconds + microseconds / 1e6, mask


def writes_to_pipe(pid: int) -> bool:
    """Whether the process's stdout is a pipe or a socket."""
    first_two = ctypes.create_string_buffer(2 * _DESCRIPTOR_RECORD.size)
    _libc.proc_pidinfo(pid, _LIST_DESCRIPTORS, ctypes.c_uint64(0), first_two, len(first_two))
    return not {(1, _SOCKET), (1, _PIPE)}.isdisjoint(_DESCRIPTOR_RECORD.iter_unpack(first_two.raw))
