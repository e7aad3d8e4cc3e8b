"""A daemon's own process: starting it, what it is handed, and its end."""

import sys

assert sys.platform == "win32"

import _winapi
import msvcrt
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Final

import trio

from eyrie_trio.host._windows import api
from eyrie_trio.host._windows.connections import PipeStream, connected_pair
from eyrie_trio.host._windows.files import FileLock
from eyrie_trio.host.common import AGENT_TAG_VARIABLE

_APPEND_DATA: Final = 0x4
_READ_ATTRIBUTES: Final = 0x80
_SHARE_ALL: Final = 0x7
_OPEN_ALWAYS: Final = 4


def start_daemon(
    argv: Sequence[str], env: Mapping[str, str], lock: FileLock, log_path: Path
) -> trio.abc.HalfCloseableStream:
    """Starts a program that outlives us and holds nothing of ours but `lock`. Returns a connection to it.

    The arguments that are added for `take_over` stay as they are: a running relay may be of an older release.
    """
    program, *arguments = argv
    env = {name: value for name, value in env.items() if name != AGENT_TAG_VARIABLE}
    if program == sys.executable and sys.prefix != sys.base_prefix:
        # A virtual environment's python.exe is a launcher, which would stay and keep what is handed over.
        program, env["__PYVENV_LAUNCHER__"] = vars(sys)["_base_executable"], program
    with ExitStack() as closing:
        log = _open_log(log_path)
        closing.callback(os.close, log)
        ours, theirs = connected_pair()
        closing.callback(_winapi.CloseHandle, theirs)
        handed = [msvcrt.get_osfhandle(lock.descriptor), theirs]
        for handle in handed:
            os.set_handle_inheritable(handle, True)
        start = partial(
            subprocess.Popen,
            [program, *arguments, *map(str, handed)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handed}),
            cwd=log_path.anchor,
            env=env,
        )
        try:
            daemon = start(creationflags=subprocess.DETACHED_PROCESS | subprocess.CREATE_BREAKAWAY_FROM_JOB)
        except PermissionError:  # We are in a job object that lets nothing leave.
            daemon = start(creationflags=subprocess.DETACHED_PROCESS)
        daemon.returncode = 0  # Nobody waits for it, which Python would otherwise warn of.
    return PipeStream(ours)


def _open_log(path: Path) -> int:
    """Opens the log so that it can still be renamed when it is full, which `open` would prevent."""
    access = _APPEND_DATA | _READ_ATTRIBUTES
    handle = api.create_file(str(path), access, _SHARE_ALL, None, _OPEN_ALWAYS, 0, None)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def take_over(arguments: Sequence[str]) -> tuple[FileLock, trio.abc.Stream]:
    """Returns the lock and the connection that `start_daemon` handed to this program."""
    lock, starter = handed = list(map(int, arguments))
    for handle in handed:
        os.set_handle_inheritable(handle, False)
    return FileLock(msvcrt.open_osfhandle(lock, os.O_NOINHERIT)), PipeStream(starter)


def raise_open_file_limit() -> None:
    """Does nothing, since a process on Windows may have millions of handles."""


def keep_freed_memory() -> None:
    """Does nothing, since only glibc has this setting."""


async def wait_for_exit(pid: int) -> None:
    with suppress(OSError):  # It has gone already.
        process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
        try:
            await trio.lowlevel.WaitForSingleObject(process)
        finally:
            _winapi.CloseHandle(process)
