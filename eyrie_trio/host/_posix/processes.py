"""Finding and starting programs, and ending them with the commands that they are running."""

import sys

assert sys.platform != "win32"

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Final

import trio

from eyrie_trio.host._posix.process_tree import Survey, TreeSurvey
from eyrie_trio.host.common import AGENT_TAG_VARIABLE, ProcessTree

_KILLS_MAX: Final = 50  # Counted, not timed: a stall must not use them up.
_POLL_SECONDS: Final = 0.03

_NODE_SHEBANG: Final = re.compile(rb"#! ?/usr/bin/env node\s")


async def spawn_tree(argv: Sequence[str], cwd: str, env: Mapping[str, str], tag: str) -> trio.Process:
    """Starts a program with three pipes, as the leader of a session of its own."""
    return await trio.lowlevel.open_process(
        argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=cwd,
        # Without `_`, a process that has one was started by a shell.
        env={name: value for name, value in env.items() if name != "_"} | {AGENT_TAG_VARIABLE: tag},
        start_new_session=True,
    )


def describe_exit(code: int) -> str:
    return f"exit code {code}" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"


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


def variable_name(name: str) -> str:
    """The one spelling of an environment variable's name."""
    return name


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
