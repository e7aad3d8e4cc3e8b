"""The consoles of other processes. Only a process without one can visit them, so a helper does."""

import sys

assert sys.platform == "win32"

import subprocess
from collections.abc import Iterable
from contextlib import suppress
from typing import Final

_HELPER_SECONDS: Final = 30.0

# As text, it does not depend on files that an upgrade may have replaced.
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


def standing_apart(pids: Iterable[int]) -> set[int]:
    """Those that have no console, as a desktop program or a detached one, or one in a window of its own."""
    return _visit("look", pids)


def interrupt(pids: Iterable[int]) -> None:
    """Presses Ctrl-C, once, in each of their consoles."""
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
