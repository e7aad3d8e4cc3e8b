"""Managed worktrees: one per task and repo, under the home, and never removed before their work is saved."""

import logging
import os
import shlex
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Final
from weakref import WeakValueDictionary

import attrs
import trio

from eyrie_trio import host
from eyrie_trio.git.command import Git
from eyrie_trio.git.diffs import refusal, some_of
from eyrie_trio.processes.run import Environment
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, RefusalError, StorageError, conflict
from eyrie_trio.protocol.events import Body, Notice, RunCompleted
from eyrie_trio.protocol.limits import IGNORED_NAMED_MAX
from eyrie_trio.protocol.scalars import without_absent
from eyrie_trio.sessions.manager import Request, SessionManager
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database, storage_error
from eyrie_trio.store.log.tail import OpenItems
from eyrie_trio.store.tables import projects, sessions, worktrees
from eyrie_trio.store.tables.agents import WorktreeRoster
from eyrie_trio.store.tables.worktrees import WorktreeRow
from eyrie_trio.worktrees import checkout, repair, saved_work
from eyrie_trio.worktrees.setup import Setups

_NOTICE_OUTPUT_CHARS: Final = 1000

_logger = logging.getLogger(__name__)


class Worktrees:
    def __init__(
        self, manager: SessionManager, root: Path, setups: Setups, wake_reaper: Callable[[], None]
    ) -> None:
        self._manager = manager
        self._db = manager.services.db
        self.root = host.real_path(root)
        self.setups = setups
        self._wake_reaper = wake_reaper
        self._folder_locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        # Two gits that change one repo's list of worktrees trip over each other's half-written files.
        self.repo_locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self.merge_locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self._being_made: dict[str, trio.CancelScope] = {}
        self._being_changed: dict[str, trio.Event] = {}  # By path. The event is set when the change ends.
        self.key_locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()

    # Using

    async def get(self, worktree_id: str) -> shapes.Worktree:
        await self._follow_branch(worktree_id)
        return worktrees.get(self._db, worktree_id)

    async def own(self, worktree_id: str) -> WorktreeRow:
        """Returns a worktree's row. Raises if this home is a copy, and the worktree is the original's."""
        await repair.require_own(worktrees.require(self._db, worktree_id))
        await self._follow_branch(worktree_id)
        return worktrees.require(self._db, worktree_id)

    async def _follow_branch(self, worktree_id: str) -> None:
        """Stores the branch that the worktree is on now."""
        branch = await checkout.branch_of(worktrees.require(self._db, worktree_id))
        if branch and branch != worktrees.require(self._db, worktree_id).branch:
            with self._db.transaction():
                rows.change(self._db, "worktree", worktree_id, branch=branch)

    @asynccontextmanager
    async def locked(self, worktree_id: str) -> AsyncIterator[WorktreeRow]:
        """Gives a worktree's row, and keeps other requests from changing its folder during the block."""
        async with self._folder_locks[worktrees.require(self._db, worktree_id).path]:
            yield await self.own(worktree_id)

    @asynccontextmanager
    async def changing(self, worktree_id: str) -> AsyncIterator[WorktreeRow]:
        """Gives a worktree to one commit, sync or merge. No turn starts or resumes until the block ends."""
        async with self.locked(worktree_id) as row:
            for session in self._sessions_at_work(row):
                async with self._manager.in_order(session.id):  # An answer may be on its way to the agent.
                    pass
            for session in self._sessions_at_work(row):
                if not any(item.kind == "clientTool" for item in OpenItems(self._db, session.key).values()):
                    problem = f"Session {session.id[:8]} has a turn at work in the worktree"
                    raise refusal(row.path, [], problem, "Wait for it, or interrupt it.", "runOpen")
            self._being_changed[row.path] = trio.Event()
            try:
                yield row
            finally:
                self._being_changed.pop(row.path).set()
        self.announce(row)

    def announce(self, row: WorktreeRow) -> None:
        """Tells subscribers that the worktree's status has changed."""
        with suppress(StorageError), self._db.transaction():  # Git's work is done, even on a full disk.
            self._db.touch("worktree", row.id)

    def _sessions_at_work(self, row: WorktreeRow) -> list[sessions.SessionRow]:
        found = (sessions.find(self._db, each) for each in worktrees.sessions_in_turns(self._db))
        return [session for session in found if session and _works_in(session, row.path)]

    async def wait_for_changes(self, session_id: str) -> None:
        """Waits until no commit, sync or merge is under way in a worktree that the session works in."""
        while self._being_changed and (session := sessions.find(self._db, session_id)):
            if not (ends := [end for path, end in self._being_changed.items() if _works_in(session, path)]):
                return
            await ends[0].wait()

    # Hooks around a run

    async def wait_for_setup(self, session_id: str, _run_id: str) -> list[Body]:
        """Holds a run back until its worktree is ready for it, and warns if the set-up has failed."""
        await self.wait_for_changes(session_id)
        try:
            if (row := self._worktree_of(session_id)) is None:
                if session := sessions.find(self._db, session_id):
                    _require_not_removed(self._db, session.cwd)
                return []
            await repair.require_own(row)
        except RefusalError as error:
            return [RunCompleted("failed", error=error.to_wire())]
        if row.id in self._being_made or self.setups.was_cut_off(row.id):
            async with self._folder_locks[row.path]:  # This is held until the worktree has been made.
                if self.setups.was_cut_off(row.id):  # A restart or a refused removal stopped it half way.
                    live = self._manager.find(session_id)
                    with self._db.transaction():
                        self.setups.start(row, live.memory.environment if live else None)
        await self.setups.wait(row.id)
        setup = worktrees.setup_of(self._db, row.id)
        if setup is None or setup["status"] != "failed":
            return []
        code = f" with exit code {setup['exitCode']}" if "exitCode" in setup else ""
        text = f"The worktree's set-up failed{code}. To run it again: `eyrie worktree setup {row.id[:8]}`."
        output = setup.get("output", "")[-_NOTICE_OUTPUT_CHARS:]
        return [Notice("warning", "worktree.setupFailed", f"{text}\n{output}".strip())]

    async def announce_branch(self, session_id: str, _run_id: str) -> list[Body]:
        if row := self._worktree_of(session_id):
            with suppress(RefusalError):  # It is being deleted.
                await self.get(row.id)
        return []

    def _worktree_of(self, session_id: str) -> WorktreeRow | None:
        session = sessions.find(self._db, session_id)
        is_inside = session and session.cwd.startswith(self.root)
        return worktrees.holding(self._db, session.cwd) if session and is_inside else None

    # Making

    @asynccontextmanager
    async def making(self, row: WorktreeRow) -> AsyncIterator[trio.CancelScope]:
        """Locks a new worktree's folder. Gives a scope that is cancelled if the worktree is deleted."""
        scope = self._being_made[row.id] = trio.CancelScope()
        try:
            async with self._folder_locks[row.path]:
                yield scope
        finally:
            del self._being_made[row.id]

    def abandon(self, worktree_ids: Sequence[str]) -> None:
        """Stops making deleted worktrees, all at once, since each may hold a lock that another needs."""
        for worktree_id in worktree_ids:
            if making := self._being_made.get(worktree_id):
                making.cancel()

    # Removing

    async def remove(self, worktree_id: str, environment: Environment) -> shapes.RemovedWorktree:
        async with self.locked(worktree_id) as row:
            if os.path.islink(row.path):
                raise conflict(f"{row.path} is now a link to a folder of yours. Delete the link first.")
            await self._manager.stop_many(worktrees.sessions_inside(self._db, row.path))
            removed = await self._save(row, environment)
            await self.discard(row, removed.get("savedRef"))
        return removed

    async def purge(self, worktree_id: str, *, stops_agents: bool = False) -> None:
        """Saves and removes a worktree that was deleted or left half made. After an error, it stays."""
        if row := worktrees.find(self._db, worktree_id):
            async with self._folder_locks[row.path]:
                if row := worktrees.find(self._db, worktree_id):  # Whoever held the lock may have done it.
                    if stops_agents:
                        await self._manager.stop_many(worktrees.sessions_inside(self._db, row.path))
                    self._require_no_agent(row)
                    if row.is_in_use and await self._is_ours(row):
                        removed = await self._save(row, None)
                        if dropped := removed.get("ignored"):
                            _logger.warning("Ignored files go with a deleted worktree: %s", some_of(dropped))
                    self._retire(row)
                    await self._erase(row)

    def is_unwanted(self, worktree_id: str) -> bool:
        """Whether the reaper should purge a worktree now. One that is being made must be left alone."""
        row = worktrees.find(self._db, worktree_id)
        if row is None or row.id in self._being_made:
            return False
        return row.purge_requested_at is not None or not row.is_in_use

    def _require_no_agent(self, row: WorktreeRow) -> None:
        """Refuses while an agent runs in the worktree, since what it wrote after the save would be lost."""
        if any(map(self._manager.find, worktrees.sessions_inside(self._db, row.path))):
            raise conflict("An agent is at work in the worktree, so it stays. Remove it again.")

    async def _save(self, row: WorktreeRow, environment: Environment) -> shapes.RemovedWorktree:
        """Saves, tears down and saves again. A worktree whose work cannot be saved is not torn down."""
        await self.setups.stop(row.id)
        try:
            saved = await saved_work.save(row, environment)
            self._require_no_agent(row)
            teardown = await self.setups.tear_down(row, environment)
            if await self.setups.stop_jobs(row.id) or teardown:
                saved = await saved_work.save_again(row, environment, saved)
        except OSError as error:
            raise storage_error(error) from None
        ignored = await checkout.ignored(row)
        self._require_no_agent(row)
        removed: shapes.RemovedWorktree = without_absent(
            savedRef=saved and saved.ref,
            ignored=ignored[:IGNORED_NAMED_MAX] or None,
            truncated=len(ignored) > IGNORED_NAMED_MAX or None,
            teardown=teardown,
        )
        return removed

    def _retire(self, row: WorktreeRow, saved_ref: str | None = None) -> None:
        with self._db.transaction():
            worktrees.retire(self._db, row.id, saved_ref)

    async def _erase(self, row: WorktreeRow) -> None:
        if await self._is_ours(row):
            git = await checkout.delete_files(row)
            async with self.repo_locks[row.repo_path]:
                await checkout.unregister(git, row)
        elif os.path.lexists(row.path):
            _logger.warning("%s is a link, or a copy of another home's worktree, so it stays.", row.path)
        WorktreeRoster(self._db, row.id).clear()  # In a copy of a home, these jobs are the original's.
        with self._db.transaction():
            worktrees.forget(self._db, row.id)

    async def discard(self, row: WorktreeRow, saved_ref: str | None = None) -> None:
        """Hides a worktree from clients and deletes it. If the folder stays, the reaper tries again."""
        self._retire(row, saved_ref)
        try:
            await self._erase(row)
        except (OSError, EyrieError):
            self._wake_reaper()

    async def _is_ours(self, row: WorktreeRow) -> bool:
        """Whether the folder may be deleted: not if it is now a link, or if this home is only a copy."""
        if not self._db.is_in_place():  # Its folder would pass for one that was deleted by hand.
            raise conflict("The home has been moved. Remove the worktree in its new place.")
        if os.path.dirname(row.path) != self.root or os.path.islink(row.path):
            return False
        await repair.relink(row)
        return await repair.original_of(row) is None


@attrs.define
class WorktreeRequest(Request):
    worktrees: Worktrees
    syncing: Callable[[str], AbstractAsyncContextManager[None]]
    """Tells undo that no agent makes the changes to a checkout during the block."""

    def users_git(self, row: WorktreeRow) -> Git:
        """Returns a git that has the client's environment, and runs hooks only in a trusted project."""
        repair.require_git_dir(row)
        is_trusted = projects.get(self.db, row.project_id)["trusted"]
        return Git(row.path, runs_hooks=is_trusted, inherited=self.environment)


def _works_in(session: sessions.SessionRow, path: str) -> bool:
    folders = (session.cwd, *session.agent_options.additional_dirs)
    return any(Path(folder).is_relative_to(path) for folder in folders)


def _require_not_removed(db: Database, cwd: str) -> None:
    if not os.path.exists(cwd) and (removed := worktrees.removed_at(db, cwd)):
        task_id, repo_path = removed
        command = shlex.join(["eyrie", "worktree", "create", task_id[:8], "--repo", repo_path, "--restore"])
        raise EyrieError(
            "workingDir.missing", f"The session's worktree was removed. Make it again: `{command}`."
        )
