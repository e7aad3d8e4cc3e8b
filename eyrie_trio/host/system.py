"""The host's names that come with Trio.

Each system has a private package that supplies them, except those that differ by only a line.
"""

import os
import signal
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import trio

from eyrie_trio.host.common import AGENT_TAG_VARIABLE, FileLock, ProcessTree

if sys.platform == "win32":
    from eyrie_trio.host._windows import connections, files, processes, stdio
    from eyrie_trio.host._windows.processes import identify, is_abandoned, look_at, new_tag, running_commands
else:
    from eyrie_trio.host._posix import connections, files, processes, stdio
    from eyrie_trio.host._posix.process_tree import identify, is_abandoned, look_at, new_tag, running_commands

Listener = connections.Listener
connect_to = connections.connect_to

FolderWatch = files.FolderWatch
birth_time = files.birth_time
remove_tree = files.remove_tree
try_lock = files.try_lock
try_lock_folder = files.try_lock_folder
usual_program_folders = files.usual_program_folders

command_for = processes.command_for
find_program = processes.find_program
jobs_left = processes.jobs_left
posix_shell = processes.posix_shell
spawn_tree = processes.spawn_tree
start_daemon = processes.start_daemon
stop_abandoned = processes.stop_abandoned
stop_commands = processes.stop_commands
stop_tree = processes.stop_tree
take_over = processes.take_over
wait_for_exit = processes.wait_for_exit

fresh_terminal_input = stdio.fresh_terminal_input
pipe_waiter = stdio.pipe_waiter
read_waiting = stdio.read_waiting
take_stdio = stdio.take_stdio
widen_pipe = stdio.widen_pipe

_OPEN_FILES_WANTED = 8192
_EXIT_CODE_MAX = 0xFFFF  # Above it are Windows's own, which are known by their hexadecimal form.


def user_home(env: Mapping[str, str]) -> Path:
    """The user's own folder, as a program with this environment sees it."""
    return Path(env.get("USERPROFILE" if sys.platform == "win32" else "HOME") or os.path.expanduser("~"))


def machine_settings_folder(name: str, *, on_macos: str) -> Path:
    """Where an administrator keeps a program's settings for all users."""
    if sys.platform == "win32":
        return Path(os.environ.get("PROGRAMDATA") or r"C:\ProgramData", name)
    return Path("/Library/Application Support", on_macos) if sys.platform == "darwin" else Path("/etc", name)


def variable_name(name: str) -> str:
    """The one spelling of an environment variable's name."""
    return name.upper() if sys.platform == "win32" else name


def describe_exit(code: int) -> str:
    if code < 0:
        return f"signal {-code} ({signal.strsignal(-code)})"
    return f"exit code {code}" if code <= _EXIT_CODE_MAX else f"exit code 0x{code:X}"


def stop_requests() -> AbstractContextManager[AsyncIterator[int]]:
    """Catches the signals that ask this process to end, and gives them as a stream."""
    if sys.platform == "win32":
        return trio.open_signal_receiver(signal.SIGINT, signal.SIGBREAK)
    else:  # noqa: RET505 (mypy skips only a whole branch for another system)
        return trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def suspend() -> None:
    """Does what Ctrl-Z does. On Windows that is nothing, since no shell could resume the process."""
    if sys.platform != "win32":
        os.kill(0, signal.SIGTSTP)


def raise_open_file_limit() -> None:
    """Raises the limit, since each live session holds several descriptors and macOS allows only 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES_WANTED if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES_WANTED)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def keep_freed_memory() -> None:
    """Has glibc keep up to 8 MiB of freed memory, so that large reads cause no page faults.

    glibc hands freed memory back to the kernel once it has twice the largest block that was ever freed.
    """
    bytes(4 * 2**20)
