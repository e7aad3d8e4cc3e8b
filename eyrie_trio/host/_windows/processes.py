"""Starting programs, and ending them with the commands that they are running."""

import sys

assert sys.platform == "win32"

import os
import subprocess
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Final

import trio

from eyrie_trio.host._windows.process_tree import Job
from eyrie_trio.host._windows.shims import is_batch_file
from eyrie_trio.host.common import AGENT_TAG_VARIABLE, ProcessTree

_CREATE_SUSPENDED: Final = 0x4
_KILL_SECONDS_MAX: Final = 2.0
_POLL_SECONDS: Final = 0.03
_EXIT_CODE_MAX: Final = 0xFFFF  # Above it are the system's own, which are known by their hexadecimal form.

_jobs: Final = weakref.WeakKeyDictionary[trio.Process, Job]()


def away_from_terminal() -> dict[str, Any]:
    """Options for starting a process that Ctrl-C here does not reach, and that opens no window."""
    return {"creationflags": subprocess.CREATE_NO_WINDOW}


async def spawn_tree(argv: Sequence[str], cwd: str, env: Mapping[str, str], tag: str) -> trio.Process:
    """Starts a program with three pipes and a hidden console, in a job of its own."""
    if is_batch_file(argv[0]):
        raise ValueError("it is a batch file, so cmd.exe would take its arguments for commands")
    process = await trio.lowlevel.open_process(
        argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=cwd,
        env={name: value for name, value in env.items() if name != "_"} | {AGENT_TAG_VARIABLE: tag},
        creationflags=subprocess.CREATE_NO_WINDOW | _CREATE_SUSPENDED,
    )
    try:
        job = _jobs[process] = Job()
        weakref.finalize(process, job.release)  # What git leaves behind when it ends by itself is the user's.
        job.adopt(process.pid)
    except OSError:
        process.kill()
        raise
    return process


def describe_exit(code: int) -> str:
    return f"exit code {code}" if code <= _EXIT_CODE_MAX else f"exit code {code:#X}".replace("X", "x")


def jobs_left(leader: trio.Process, tree: ProcessTree) -> list[str]:
    """The background jobs that `stop_tree` would end."""
    from eyrie_trio.host._windows.process_tree import Survey

    survey = Survey(_jobs[leader], leader.pid)
    return survey.jobs(survey.members()) if survey.has_orphans() else []


async def stop_tree(leader: trio.Process, tree: ProcessTree, grace_seconds: float) -> list[str]:
    """Ends a tree whose leader is alive, or was a moment ago. Returns the background jobs that it ended."""
    job = _jobs[leader]
    jobs = await trio.to_thread.run_sync(_stop, job, leader.pid, grace_seconds) if job.pids() else []
    leader.kill()
    await leader.wait()
    job.release()
    return jobs


def _stop(job: Job, leader_pid: int, grace_seconds: float) -> list[str]:
    """Asks once, with Ctrl-C, and then kills."""
    import psutil  # Late: it is slow to import.

    from eyrie_trio.host._windows import consoles
    from eyrie_trio.host._windows.process_tree import Survey

    survey = Survey(job, leader_pid)
    remaining = survey.members()
    jobs = survey.jobs(remaining)
    if not survey.has_met_nohup:  # That keeps its console, and Ctrl-C reaches all that are on one.
        consoles.interrupt(remaining)
    kill_at = time.monotonic() + grace_seconds
    is_last_round = False
    while remaining and not is_last_round:
        time.sleep(_POLL_SECONDS)
        is_last_round = time.monotonic() > kill_at + _KILL_SECONDS_MAX
        remaining = survey.members()
        if time.monotonic() >= kill_at:
            for member in remaining.values():
                with suppress(psutil.Error):
                    member.process.kill()  # It checks that the pid is still this process's.
    return jobs


def new_tag(unique: str) -> str:
    """It names this daemon too, so that one on a copy of its home can tell that it is alive."""
    return f"{unique}-{os.getpid()}"


def identify(tag: str, pid: int) -> ProcessTree:
    """The tree of an agent that has just started. Its job knows the rest."""
    return ProcessTree(tag, pid)


def look_at(tree: ProcessTree) -> ProcessTree:
    return tree


def running_commands(tree: ProcessTree) -> set[int]:
    """None: here nothing tells a command from one of the agent's own helpers."""
    return set()


async def stop_commands(commands: set[int], grace_seconds: float) -> list[str]:
    assert not commands
    return []


def is_abandoned(tree: ProcessTree) -> bool:
    """Whether the daemon that started it is gone."""
    import psutil

    daemon = tree.tag.rpartition("-")[2]
    return not daemon.isdecimal() or int(daemon) == os.getpid() or not psutil.pid_exists(int(daemon))


def stop_abandoned(trees: Sequence[ProcessTree], grace_seconds: float) -> list[list[str]]:
    """A dead daemon's jobs died with it. All that can be left is a process which had yet to join one."""
    if tags := {tree.tag for tree in trees if tree.pid is None}:
        import psutil

        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.environ().get(AGENT_TAG_VARIABLE) in tags:
                    process.kill()
    return [[] for _tree in trees]
