"""Reads the system's table of processes. Whatever the system hides is treated as absent."""

import sys

assert sys.platform != "win32"

import os
import signal
import stat
import time
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Final, Literal

import psutil

if sys.platform == "darwin":
    from eyrie_trio.host._posix import macos

_SHELLS: Final = frozenset({"sh", "ash", "bash", "dash", "fish", "ksh", "zsh"})
# On macOS, psutil raises the last two for a call that fails with no errno, as for another user's arguments.
_NOT_TOLD: Final = (psutil.Error, OSError, RuntimeError, SystemError)
_LISTS_CHILDREN: Final = os.path.exists("/proc/thread-self/children")


class Process:
    """One process, at one moment."""

    def __init__(self, pid: int) -> None:
        self._handle = psutil.Process(pid)
        self.pid = pid
        self.group, self.session = os.getpgid(pid), os.getsid(pid)
        with self._handle.oneshot():
            self.parent_pid = self._handle.ppid()
            self.started_at = self._handle.create_time()
            self.has_ended = self._handle.status() == psutil.STATUS_ZOMBIE
        if sys.platform == "darwin":
            self.started_at = macos.started_at(pid)

    @cached_property
    def environment(self) -> dict[str, str]:
        with suppress(*_NOT_TOLD):
            return self._handle.environ()
        return {}

    @cached_property
    def arguments(self) -> list[str]:
        with suppress(*_NOT_TOLD):
            return self._handle.cmdline()
        return []

    @property
    def is_shell(self) -> bool:
        with suppress(*_NOT_TOLD):
            return os.path.basename(self._handle.exe()) in _SHELLS
        return False

    @property
    def wraps_shell(self) -> bool:
        """Whether the process's arguments end like `sh -c COMMAND`, as a sandbox's do."""
        return len(self.arguments) >= 3 and os.path.basename(self.arguments[-3]) in _SHELLS

    @property
    def typed_as(self) -> str:
        """The first word of the shell command that started the process, which bash and zsh leave in `_`."""
        return os.path.basename(self.environment.get("_", ""))

    def ignores(self, number: signal.Signals) -> bool:
        if sys.platform == "darwin":
            return bool(macos.ignored_signals(self.pid) >> (number - 1) & 1)
        with suppress(OSError):
            mask = Path(f"/proc/{self.pid}/status").read_bytes().partition(b"\nSigIgn:")[2].split()[:1]
            return any(int(digits, 16) >> (number - 1) & 1 for digits in mask)
        return False

    @property
    def stdout(self) -> Literal["captured", "file", "other"]:
        """`captured` is how a program reads its child's output: a pipe, a socket or a removed file."""
        if sys.platform == "darwin":
            if macos.writes_to_pipe(self.pid):
                return "captured"
            with suppress(*_NOT_TOLD):
                return "file" if any(file.fd == 1 for file in self._handle.open_files()) else "other"
        with suppress(OSError):
            file = os.stat(f"/proc/{self.pid}/fd/1")
            if stat.S_ISREG(file.st_mode):
                return "file" if file.st_nlink else "captured"
            if stat.S_ISFIFO(file.st_mode) or stat.S_ISSOCK(file.st_mode):
                return "captured"
        return "other"

    def send(self, number: signal.Signals) -> None:
        with suppress(psutil.Error):
            self._handle.send_signal(number)  # It checks that the pid is still this process's.


def now() -> float:
    """Returns the time on the clock of `started_at`, which on Linux is up to a second behind."""
    if sys.platform == "linux":
        uptime = time.clock_gettime(time.CLOCK_BOOTTIME)
        return int(time.time() - uptime) + uptime  # As `psutil.boot_time`, without reading a file.
    return time.time()


def shows_arguments(pid: int) -> bool:
    """Whether /proc has a process's arguments. It is False on a system that has no /proc."""
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb", 0) as arguments:
        return bool(arguments.read(1))
    return False


def living(pids: Iterable[int] | None = None) -> dict[int, Process]:
    """Those of `pids` that are running, or all that are."""
    found = {}
    for pid in filter(None, psutil.pids() if pids is None else pids):  # macOS lists 0, which means "me".
        with suppress(*_NOT_TOLD):
            if not (process := Process(pid)).has_ended:
                found[pid] = process
    return found


def in_sessions_or_leaderless(sessions: Container[int]) -> list[int]:
    """The processes in these OS sessions, or in one whose leader has ended. It reads no process's files."""
    pids, found = set(psutil.pids()), []
    for pid in pids:
        with suppress(OSError):
            if (session := os.getsid(pid)) in sessions or (session and session not in pids):
                found.append(pid)
    return found


def family(pid: int) -> list[int]:
    """A process and its descendants."""
    pids = [pid]
    if not _LISTS_CHILDREN:  # This reads every process, so it costs far more.
        with suppress(psutil.Error):
            pids += [child.pid for child in psutil.Process(pid).children(recursive=True)]
        return pids
    for parent in pids:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{parent}/task"):
                with suppress(OSError), open(f"/proc/{parent}/task/{thread}/children", "rb", 0) as children:
                    pids += map(int, children.read().split())
    return pids
