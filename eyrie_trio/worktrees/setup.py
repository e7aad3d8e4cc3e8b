"""Running a repo's `setup` and `teardown`, which come from the user, never from the repository's files."""

import os
from contextlib import suppress
from typing import Final, NamedTuple

import trio

from eyrie_trio import host
from eyrie_trio.processes.run import Environment, environment_from, run_command
from eyrie_trio.protocol.errors import EyrieError, StorageError
from eyrie_trio.protocol.limits import SETUP_SECONDS_MAX, TEARDOWN_SECONDS_MAX
from eyrie_trio.protocol.shapes import CommandResult
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.tables import projects, worktrees
from eyrie_trio.store.tables.agents import WorktreeRoster
from eyrie_trio.store.tables.worktrees import WorktreeRow

_CUT_OFF: Final = CommandResult(status="failed", output="It was stopped before it had finished.")
_TERMINATE_SECONDS: Final = 2.0


class _Running(NamedTuple):
    scope: trio.CancelScope
    has_ended: trio.Event


def fail_cut_off_setups(db: Database) -> None:
    """Records as failed the set-ups that the previous daemon left running."""
    with suppress(StorageError), db.transaction():
        for worktree_id in worktrees.being_set_up(db):
            worktrees.set_setup(db, worktree_id, _CUT_OFF)


class Setups:
    def __init__(self, db: Database, nursery: trio.Nursery) -> None:
        self._db = db
        self._nursery = nursery
        self.running: dict[str, _Running] = {}

    def start(self, row: WorktreeRow, environment: Environment) -> None:
        """Starts the set-up. Call it last in a transaction, so that no worktree is seen without a status."""
        command = projects.repo_command(self._db, row.repo_id, "setup")
        worktrees.set_setup(self._db, row.id, {"status": "running"} if command else None)
        if command:
            running = self.running[row.id] = _Running(trio.CancelScope(), trio.Event())
            self._nursery.start_soon(self._set_up, row, command, environment, running)

    def was_cut_off(self, worktree_id: str) -> bool:
        return worktrees.setup_of(self._db, worktree_id) == _CUT_OFF

    async def wait(self, worktree_id: str) -> None:
        while running := self.running.get(worktree_id):
            await running.has_ended.wait()

    async def stop(self, worktree_id: str) -> None:
        if running := self.running.get(worktree_id):
            running.scope.cancel()
            await running.has_ended.wait()

    async def stop_jobs(self, worktree_id: str) -> bool:
        """Ends what the worktree's commands left running, under any daemon. Returns whether any had run."""
        roster = WorktreeRoster(self._db, worktree_id)
        if trees := [host.ProcessTree(*tree) for tree in roster.ended()]:
            await trio.to_thread.run_sync(host.stop_abandoned, trees, _TERMINATE_SECONDS)
            roster.clear()
        return bool(trees)

    async def tear_down(self, row: WorktreeRow, environment: Environment) -> CommandResult | None:
        command = projects.repo_command(self._db, row.repo_id, "teardown")
        if command and os.path.isdir(row.path):
            return await self._run(row, command, environment, TEARDOWN_SECONDS_MAX)
        return None

    async def _set_up(
        self, row: WorktreeRow, command: str, environment: Environment, running: _Running
    ) -> None:
        result = _CUT_OFF
        try:
            with running.scope:
                await self.stop_jobs(row.id)  # An earlier run's server would hold the port.
                result = await self._run(row, command, environment, SETUP_SECONDS_MAX)
        finally:
            # On a failing disk it stays `running` until the next start.
            with suppress(EyrieError), self._db.transaction():
                worktrees.set_setup(self._db, row.id, result)
            del self.running[row.id]
            running.has_ended.set()

    async def _run(
        self, row: WorktreeRow, command: str, environment: Environment, seconds: float
    ) -> CommandResult:
        env = environment_from(environment) | {
            "EYRIE_REPO_PATH": row.repo_path,
            "EYRIE_WORKTREE_PATH": row.path,
        }
        # The shell waits for its input to close, since one that ends before it is recorded leaves no trace.
        command = f"read -r _ || :; {command}"
        return await run_command(command, row.path, env, seconds, WorktreeRoster(self._db, row.id))
