"""Methods about managed worktrees."""

from __future__ import annotations

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.methods.table import Namespace
from eyrie_trio.protocol.scalars import Id, ListLimit, Name
from eyrie_trio.protocol.shapes import Listing, Worktree


class WorktreeMethods(Namespace, prefix="worktree."):
    async def create(
        self, task_id: Id, repo_id: Id, *, branch: Name | None = None, base_ref: Name | None = None
    ) -> Worktree:
        """Makes a git worktree under the home, on its own branch, and binds the task to it."""

    async def list(
        self,
        *,
        task_id: Id | None = None,
        repo_id: Id | None = None,
        limit: ListLimit | None = None,
        cursor: Id | None = None,
    ) -> Listing[Worktree]:
        """Lists worktrees, oldest first."""

    async def remove(self, worktree_id: Id) -> shapes.RemovedWorktree:
        """Removes a worktree. Its branch stays, and uncommitted work is kept under `savedRef`."""
