"""Starting programs, and ending them with all that they started."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Final, NamedTuple

import trio

AGENT_TAG_VARIABLE: Final = "EYRIE_AGENT_TAG"
"""Set for an agent and inherited by its commands, so they are found even after leaving its process group."""

_KILL_SECONDS_MAX: Final = 2.0


class ProcessTree(NamedTuple):
    """Enough to find an agent and its commands again, even from another daemon. A pid alone may be reused."""

    tag: str
    pid: int | None = None
    started_at: float | None = None


async def spawn_tree(argv: Sequence[str], cwd: str, env: Mapping[str, str], tag: str) -> trio.Process:
    """Starts a program with three pipes, as the leader of a session of its own."""
    return await trio.lowlevel.open_process(
        argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=cwd,
        env={**env, AGENT_TAG_VARIABLE: tag},
        start_new_session=True,
    )


def describe_exit(code: int) -> str:
    return f"exit code {code}" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"


def identify(tag: str, pid: int) -> ProcessTree:
    import psutil  # Here and below: a daemon that starts no agent does not pay for importing it.

    try:
        return ProcessTree(tag, pid, psutil.Process(pid).create_time())
    except psutil.Error:
        return ProcessTree(tag)


async def stop_tree(
    leader: trio.Process, tree: ProcessTree, grace_seconds: float, session_id: int | None = None
) -> None:
    """Asks the leader's group to end, and then kills what is left of the tree. See `kill_trees`."""
    if leader.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader.pid, signal.SIGTERM)
    with trio.move_on_after(grace_seconds):
        await leader.wait()
    await trio.to_thread.run_sync(kill_trees, [tree], session_id)
    leader.kill()
    await leader.wait()


def kill_trees(trees: Sequence[ProcessTree], session_id: int | None = None) -> None:
    """Kills the trees' processes, again and again until none is left to start another. It blocks.

    An orphan with a cleaned environment is known only by its OS session. That number is reused in time, so
    give it only for a leader that was alive a moment ago.
    """
    deadline = time.monotonic() + _KILL_SECONDS_MAX
    while (pids := _living_members(trees, session_id)) and time.monotonic() < deadline:
        for pid in pids:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)


def _living_members(trees: Sequence[ProcessTree], session_id: int | None) -> set[int]:
    import psutil

    tags = {tree.tag for tree in trees}
    leaders = {tree.pid: tree.started_at for tree in trees}
    members = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            is_leader = pid in leaders and leaders[pid] == process.create_time()
            if is_leader or os.getsid(pid) == session_id or process.environ().get(AGENT_TAG_VARIABLE) in tags:
                family = [process, *process.children(recursive=True)]
                members |= {member.pid for member in family if member.status() != psutil.STATUS_ZOMBIE}
    return members - {os.getpid()}
