"""Finding and starting programs and daemons, and ending programs with the commands that they are running."""

import sys

assert sys.platform != "win32"

import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio.host._posix.connections import socket_stream
from eyrie_trio.host._posix.process_tree import Survey, TreeSurvey
from eyrie_trio.host.common import AGENT_TAG_VARIABLE, FileLock, ProcessTree, open_tagged

_KILLS_MAX: Final = 50  # Counted, not timed: a stall must not use them up.
_POLL_SECONDS: Final = 0.03

_NODE_SHEBANG: Final = re.compile(rb"#! ?/usr/bin/env node\s")


async def spawn_tree(argv: Sequence[str], cwd: str, env: Mapping[str, str], tag: str) -> trio.Process:
    """Starts a program with three pipes, as the leader of a session of its own."""
    return await open_tagged(argv, env, tag, cwd=cwd, start_new_session=True)


def jobs_left(leader: trio.Process, tree: ProcessTree) -> list[str]:
    """Returns the background jobs that `stop_tree` would end. It reads few processes, so it is quick."""
    from eyrie_trio.host._posix.process_table import in_sessions_or_leaderless  # Late: psutil is slow.

    survey = TreeSurvey(tree, leader.pid)
    sessions = {leader.pid, *(sighting[0] for sighting in tree.sightings or ())}
    return survey.jobs(survey.members([1, *in_sessions_or_leaderless(sessions)]))  # 1 dates the boot.


async def stop_tree(leader: trio.Process, tree: ProcessTree, grace_seconds: float) -> list[str]:
    """Ends a tree whose leader is alive, or was a moment ago. Returns the background jobs that it ended."""
    [jobs] = await trio.to_thread.run_sync(_stop, [TreeSurvey(tree, leader.pid)], grace_seconds)
    leader.kill()
    await leader.wait()
    return jobs


async def stop_commands(commands: set[int], grace_seconds: float) -> list[str]:
    """Ends commands that `running_commands` has just given, but not their agent. Returns the jobs ended."""
    [jobs] = await trio.to_thread.run_sync(_stop, [Survey(commands)], grace_seconds)
    return jobs


def stop_abandoned(trees: Sequence[ProcessTree], grace_seconds: float) -> list[list[str]]:
    """Ends the trees of a dead daemon, and returns the jobs that were ended in each. It blocks."""
    return _stop([TreeSurvey(tree) for tree in trees], grace_seconds)


def _stop(surveys: Sequence[Survey], grace_seconds: float) -> list[list[str]]:
    """Signals the processes only once, so as not to disturb their clean-up, and later kills what is left."""
    found = {survey: survey.members() for survey in surveys}
    jobs = [survey.jobs(members) for survey, members in found.items()]
    remaining = [member for members in found.values() for member in members]
    for member in remaining:
        member.send(signal.SIGTERM)
        member.send(signal.SIGCONT)  # A suspended process could not act on it.
    kill_at, kills = time.monotonic() + grace_seconds, 0
    while remaining and kills < _KILLS_MAX:
        time.sleep(_POLL_SECONDS)
        remaining = [member for survey in surveys for member in survey.members()]
        if time.monotonic() >= kill_at:
            kills += 1
            for member in remaining:
                member.send(signal.SIGKILL)
    return jobs


def find_program(name: str, path: str) -> str | None:
    return shutil.which(name, path=path)


def command_for(executable: str, env: dict[str, str]) -> list[str]:
    """Returns the command line of a program. One installed under nvm runs with the node beside it.

    Its commands keep the user's `PATH`, and get that node only if they would have none.
    """
    folder = os.path.dirname(executable)
    if node := shutil.which("node", path=folder):
        if not shutil.which("node", path=env["PATH"]):
            env["PATH"] += os.pathsep + folder
        with suppress(OSError), open(executable, "rb") as script:
            if _NODE_SHEBANG.match(script.read(32)):
                return [node, executable]
    return [executable]


def posix_shell(path: str) -> str:
    return find_program("sh", path) or "/bin/sh"


# Daemons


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


async def wait_for_exit(pid: int) -> None:
    """Waits for a process that is not our child, and so can only be polled."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        # Linux calls a process a zombie while its other threads still hold its files and locks.
        while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:  # noqa: ASYNC110
            await trio.sleep(0.01)
