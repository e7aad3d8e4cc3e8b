"""Managed worktrees: one per task and repo, under the home, and never removed before their work is saved."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, conflict, not_found
from eyrie_trio.protocol.ids import new_id
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import storage_error
from eyrie_trio.store.entities import projects, repos, tasks, worktrees
from eyrie_trio.store.entities.worktrees import WorktreeRow
from eyrie_trio.workspace import checkouts, saving

_SLUG_CHARS: Final = 40


class Worktrees:
    def __init__(self, manager: SessionManager, root: Path, wake_reaper: Callable[[], None]) -> None:
        self._manager = manager
        self._db = manager.services.db
        self._root = root
        self._wake_reaper = wake_reaper
        # Two gits that change one repo's worktrees at once trip over each other's half-written files.
        self._repo_locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self._being_made: dict[str, trio.CancelScope] = {}

    async def create(
        self, task_id: str, repo_id: str, branch: str | None = None, base_ref: str | None = None
    ) -> shapes.Worktree:
        row = self._reserve(task_id, repo_id, branch)
        making = self._being_made[row.id] = trio.CancelScope()
        try:
            async with self._repo_locks[row.repo_path]:
                await self._make(row, base_ref, making)
                return worktrees.get(self._db, row.id)
        finally:
            del self._being_made[row.id]

    async def remove(self, worktree_id: str) -> shapes.RemovedWorktree:
        (repo_path,) = rows.require(self._db, "worktree", worktree_id, "repo_path")
        async with self._repo_locks[repo_path]:
            rows.require(self._db, "worktree", worktree_id)
            row = worktrees.find(self._db, worktree_id)
            assert row
            await self._stop_agents_in(row)
            saved_ref = await self._save(row)
            await self._discard(row)
        return {"savedRef": saved_ref} if saved_ref else {}

    def abandon(self, worktree_ids: Sequence[str]) -> None:
        """Cuts off the making of deleted ones: all at once, since each may hold a lock that another needs."""
        for worktree_id in worktree_ids:
            if making := self._being_made.get(worktree_id):
                making.cancel()

    async def purge(self, worktree_id: str, *, stops_agents: bool = False) -> None:
        """Saves and removes one that was deleted, or whose making was cut off. If it raises, that stays."""
        if row := worktrees.find(self._db, worktree_id):
            async with self._repo_locks[row.repo_path]:
                if row := worktrees.find(self._db, worktree_id):  # Whoever held the lock may have done it.
                    if stops_agents:
                        await self._stop_agents_in(row)
                    self._require_no_agent(row)
                    if row.is_in_use:
                        await self._save(row)
                    self._retire(row)
                    await self._erase(row)

    def is_unwanted(self, worktree_id: str) -> bool:
        """Whether it is for the reaper now. One that is being made is not, and neither is one just made."""
        row = worktrees.find(self._db, worktree_id)
        if row is None or row.id in self._being_made:
            return False
        return row.purge_requested_at is not None or not row.is_in_use

    def _reserve(self, task_id: str, repo_id: str, branch: str | None) -> WorktreeRow:
        with self._db.transaction():
            task, repo = tasks.get(self._db, task_id), repos.get(self._db, repo_id)
            worktree_id, name = new_id(), _slug(task["title"])
            row = WorktreeRow(
                worktree_id,
                task_id,
                task["projectId"],
                repo_id,
                repo["path"],
                os.path.join(os.path.realpath(self._root), f"{name}-{worktree_id}"),
                branch or f"eyrie/{name}-{task_id[:8]}",
            )
            worktrees.reserve(self._db, row)
        return row

    async def _make(self, row: WorktreeRow, base_ref: str | None, making: trio.CancelScope) -> None:
        had_branch = True
        try:
            with making:
                had_branch = await checkouts.has_branch(row)
                if base_ref or not had_branch:
                    await checkouts.make_branch(row, base_ref or "HEAD")
                rows.require(self._db, "task", row.task_id)
                await checkouts.check_out(row, runs_hooks=projects.get(self._db, row.project_id)["trusted"])
                with self._db.transaction():
                    worktrees.put_to_use(self._db, row)
                return
            raise not_found("task", row.task_id)
        except EyrieError:
            await self._discard(row)
            if not had_branch:
                with suppress(EyrieError):
                    await checkouts.delete_branch(row)
            raise

    async def _stop_agents_in(self, row: WorktreeRow) -> None:
        await self._manager.stop_many(worktrees.sessions_inside(self._db, row.path))

    def _require_no_agent(self, row: WorktreeRow) -> None:
        """What it wrote after the save would be lost."""
        if any(map(self._manager.find, worktrees.sessions_inside(self._db, row.path))):
            raise conflict("An agent is at work in the worktree, so it stays. Remove it again.")

    async def _save(self, row: WorktreeRow) -> str | None:
        try:
            saved_ref = await saving.save(row) if self._is_ours(row) else None
        except OSError as error:
            raise storage_error(error) from None
        self._require_no_agent(row)
        return saved_ref

    def _retire(self, row: WorktreeRow) -> None:
        with self._db.transaction():
            worktrees.retire(self._db, row.id)

    async def _erase(self, row: WorktreeRow) -> None:
        if self._is_ours(row):
            await checkouts.remove(row)
        with self._db.transaction():
            worktrees.forget(self._db, row.id)

    async def _discard(self, row: WorktreeRow) -> None:
        """Once it is retired it is gone for clients, and a folder that stays is the reaper's trouble."""
        self._retire(row)
        try:
            await self._erase(row)
        except (OSError, EyrieError):
            self._wake_reaper()

    def _is_ours(self, row: WorktreeRow) -> bool:
        """Not if a link has taken its place, or if this home is a copy of the one that made it."""
        return os.path.dirname(row.path) == os.path.realpath(self._root) and not os.path.islink(row.path)


def _slug(title: str) -> str:
    """A title's plain letters and digits, which are safe in a folder's name and a branch's."""
    return "-".join(re.findall("[a-z0-9]+", title.lower()))[:_SLUG_CHARS].rstrip("-") or "task"
