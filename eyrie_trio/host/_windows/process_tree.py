"""Which processes of a job object are its program's, and which have detached themselves and are the user's.

What would outlive the closing of a terminal has detached itself, unless the program itself started it.
"""

import sys

assert sys.platform == "win32"

import os
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Final, NamedTuple

import psutil

_HELPER_SECONDS: Final = 30.0

# Only a process without a console can attach to another's, so a helper does. It is given as text, so that it
# does not depend on files that an upgrade may have replaced.
_HELPER: Final = """
import ctypes, os, sys
kernel, user = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.WinDLL("user32")
HAS_NO_CONSOLE, CTRL_C = 6, 0
action, *pids = sys.argv[1:]
visited = set()
for pid in map(int, pids):
    kernel.FreeConsole()
    if pid in visited:
        continue
    if not kernel.AttachConsole(pid):
        is_apart = ctypes.get_last_error() == HAS_NO_CONSOLE
    elif action == "interrupt":
        is_apart, sharing = False, (ctypes.c_ulong * 1024)()
        visited.update(sharing[: kernel.GetConsoleProcessList(sharing, len(sharing))])
        kernel.SetConsoleCtrlHandler(None, True)
        kernel.GenerateConsoleCtrlEvent(CTRL_C, 0)
    else:
        is_apart = user.IsWindowVisible(kernel.GetConsoleWindow())
    if is_apart:
        os.write(1, b"%d " % pid)
"""


class Member(NamedTuple):
    process: psutil.Process
    parent_pid: int
    command: str
    typed_as: str
    """The first word of the shell command that started it, which Git Bash leaves in `_`."""


class Survey:
    """Finds a program's processes, again and again over the few seconds that stopping them takes."""

    def __init__(self, list_pids: Callable[[], list[int]], leader_pid: int) -> None:
        self._list_pids = list_pids
        self._leader_pid = leader_pid
        self._is_detached = {leader_pid: False}
        self.has_met_nohup = False

    def members(self) -> dict[int, Member]:
        table = dict(_living(self._list_pids()))
        new = {pid: member for pid, member in table.items() if pid not in self._is_detached}
        further_down = [pid for pid, member in new.items() if member.parent_pid != self._leader_pid]
        apart = _standing_apart(further_down)
        for pid, member in sorted(new.items(), key=lambda entry: entry[1].process.create_time()):
            is_under_detached = self._is_detached.get(member.parent_pid, False)
            is_under_nohup = member.typed_as == "nohup"
            self._is_detached[pid] = is_under_detached or pid in apart or is_under_nohup
            self.has_met_nohup |= is_under_nohup
        return {pid: member for pid, member in table.items() if not self._is_detached[pid]}

    def has_orphans(self) -> bool:
        """Whether there may be jobs. This is far quicker than `members`, which starts a helper."""
        return bool(self.jobs(dict(_living(self._list_pids()))))

    def jobs(self, members: dict[int, Member]) -> list[str]:
        """Returns the command lines that a command has left running, but not the program's own helpers."""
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


def _standing_apart(pids: Iterable[int]) -> set[int]:
    """Returns the processes with no console, such as desktop programs, or with a window of their own."""
    return _visit("look", pids)


def interrupt(pids: Iterable[int]) -> None:
    """Presses Ctrl-C once in each console of the processes."""
    _visit("interrupt", pids)


def _visit(action: str, pids: Iterable[int]) -> set[int]:
    if arguments := list(map(str, pids)):
        with suppress(OSError, subprocess.TimeoutExpired):
            helper = subprocess.run(
                [sys.executable, "-I", "-S", "-c", _HELPER, action, *arguments],
                input=b"",
                capture_output=True,
                timeout=_HELPER_SECONDS,
                creationflags=subprocess.CREATE_NO_WINDOW,
            )
            return set(map(int, helper.stdout.split()))
    return set()
