"""A daemon's own process: starting it, what it is handed, its limits and its end."""

import sys

assert sys.platform != "win32"

import os
import resource
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio.host._posix.connections import socket_stream
from eyrie_trio.host._posix.files import FileLock
from eyrie_trio.host.common import AGENT_TAG_VARIABLE

_OPEN_FILES_WANTED: Final = 8192


def start_daemon(
    argv: Sequence[str], env: Mapping[str, str], lock: FileLock, log_path: Path
) -> trio.abc.HalfCloseableStream:
    """Starts a program that outlives us and holds nothing of ours but `lock`. Returns a connection to it.

    The arguments that are added for `take_over` stay as they are: a running relay may be of an older release.
    """

    def leave_the_tree() -> None:
        if os.fork():
            os._exit(0)

    ours, theirs = socket.socketpair()
    with theirs, log_path.open("ab") as log:
        handed = [lock.descriptor, theirs.fileno()]
        subprocess.run(
            [*argv, *map(str, handed)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            pass_fds=handed,
            cwd="/",
            env={name: value for name, value in env.items() if name != AGENT_TAG_VARIABLE},
            start_new_session=True,
            preexec_fn=leave_the_tree,
        )
    return socket_stream(ours)


def take_over(arguments: Sequence[str]) -> tuple[FileLock, trio.abc.Stream]:
    """Returns the lock and the connection that `start_daemon` handed to this program."""
    lock, starter = handed = list(map(int, arguments))
    for descriptor in handed:
        os.set_inheritable(descriptor, False)
    return FileLock(lock), socket_stream(socket.socket(fileno=starter))


def raise_open_file_limit() -> None:
    """Raises the limit, since each live session holds several descriptors and macOS allows only 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES_WANTED if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES_WANTED)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def keep_freed_memory() -> None:
    """Spares every large read and page its page faults, at the price of up to 8 MiB.

    glibc hands freed memory back to the kernel once it has twice the largest block that was ever freed.
    """
    bytes(4 * 2**20)


async def wait_for_exit(pid: int) -> None:
    """Waits for a process that is not our child, and so can only be polled."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        # Linux calls a process a zombie while its other threads still hold its files and locks.
        while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:  # noqa: ASYNC110
            await trio.sleep(0.01)
