"""Keeping track of the commands that an agent starts, so that they can be stopped even once it is dead.

A job is a process that a command has left running in the background, as a shell's `&` does.
"""

from collections.abc import Sequence
from typing import Final

import trio

from eyrie_trio import host
from eyrie_trio.concurrency import Pulse
from eyrie_trio.processes.run import Roster
from eyrie_trio.protocol.events import Notice
from eyrie_trio.text import first_few

_PAUSES_SECONDS: Final = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_JOBS_NAMED: Final = 5
_JOB_CHARACTERS: Final = 80


def jobs_ended(jobs: Sequence[str], along_with: str = "the agent") -> Notice:
    return _about_jobs("process.stopped", f"Jobs were stopped with {along_with}", jobs)


def _about_jobs(code: str, news: str, jobs: Sequence[str]) -> Notice:
    named = first_few([f"`{job[:_JOB_CHARACTERS]}`" for job in jobs], _JOBS_NAMED)
    return Notice("warning", code, f"{news}: {named}. One that is started with nohup or setsid stays.")


class CommandWatch:
    """Looks at an agent's processes a few times whenever a new one is likely, since nothing announces one."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._tree: host.ProcessTree
        self._leader: trio.Process
        self._jobs: Sequence[str] = ()  # The jobs that the user has been warned of.
        self._may_have_new_jobs = False
        self._pauses: Sequence[float] = ()
        self._changed = Pulse()

    def begin(self, leader: trio.Process, tree: host.ProcessTree) -> None:
        self._leader, self._tree = leader, tree

    def end(self) -> None:
        self._roster.forget(self._tree.tag)

    def expect_command(self) -> None:
        self._pauses = _PAUSES_SECONDS
        self._changed.fire()

    def note_tool_call(self) -> None:
        """Call this when a tool call starts, and when it ends, since the next one may have waited for it."""
        self._may_have_new_jobs = True
        self.expect_command()

    def note_turn_end(self, *, is_interrupted: bool) -> Notice | None:
        """Returns a warning if the turn leaves new jobs behind.

        The warning comes now because an agent is mostly stopped between turns, when nobody may be watching.
        """
        self._pauses = _PAUSES_SECONDS[:1]
        self._changed.fire()
        if is_interrupted or not self._may_have_new_jobs:  # An interrupted turn's jobs may be ending now.
            return None
        known, self._jobs = self._jobs, host.jobs_left(self._leader, self.look())
        self._may_have_new_jobs = False
        new = [job for job in self._jobs if job not in known]
        news = "Jobs are still running, and will be stopped with the agent"
        return _about_jobs("process.left", news, new) if new else None

    async def run(self) -> None:
        while True:
            await self._changed.until(lambda: self._pauses)
            pauses, self._pauses = self._pauses, ()
            self.look()
            await trio.sleep(pauses[0])  # Not cut short, which bounds the cost of a flood of calls.
            self.look()
            for pause in pauses[1:]:
                with trio.move_on_after(pause):
                    await self._changed.until(lambda: self._pauses)
                    break
                self.look()
            if not self._pauses:
                self._roster.record(self._tree)  # This saves the time of the last look.

    def look(self) -> host.ProcessTree:
        """Reads the agent's processes, and records them if it has started or ended a command."""
        seen = host.look_at(self._tree)
        if self._leader.returncode is None:  # A dead agent's commands have lost their parent, and go unseen.
            before, self._tree = self._tree, seen
            if _sessions(seen) != _sessions(before):
                self._roster.record(seen)
        return self._tree

    def running_commands(self) -> set[int]:
        """Returns the agent's shell commands, in the form that `host.stop_commands` takes."""
        return host.running_commands(self._tree)


def _sessions(tree: host.ProcessTree) -> set[int]:
    return {sighting[0] for sighting in tree.sightings or ()}
