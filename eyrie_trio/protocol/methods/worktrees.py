"""Methods about managed worktrees."""

from __future__ import annotations

from collections.abc import Sequence

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.methods.table import Namespace
from eyrie_trio.protocol.scalars import Id, ListLimit, LongText, Name, PathText
from eyrie_trio.protocol.shapes import Listing, Worktree

Diffs = list[shapes.Diff]


class WorktreeMethods(Namespace, prefix="worktree."):
    async def create(
        self,
        task_id: Id,
        repo_id: Id,
        *,
        branch: Name | None = None,
        base_ref: Name | None = None,
        restore: bool | None = None,
    ) -> Worktree:
        """Makes a git worktree under the home, on its own branch, binds the task to it and starts its set-up.

        A task that had a worktree before gets the same path again. `restore` brings back the work that was
        saved.
        """

    async def get(self, worktree_id: Id) -> Worktree:
        """Returns the worktree."""

    async def list(
        self,
        *,
        task_id: Id | None = None,
        repo_id: Id | None = None,
        limit: ListLimit | None = None,
        cursor: Id | None = None,
    ) -> Listing[Worktree]:
        """Lists worktrees, oldest first."""

    async def setup(self, worktree_id: Id) -> Worktree:
        """Copies the ignored files that the worktree lacks, and starts the repo's `setup` again."""

    async def status(self, worktree_id: Id) -> shapes.WorktreeStatus:
        """Compares the worktree, including its uncommitted work, with the commit where it left `baseRef`."""

    async def diff(self, worktree_id: Id, *, path: PathText | None = None) -> Diffs:
        """Returns the diffs of the files that `worktree.status` lists, or of those at or under `path`."""

    async def commit(
        self, worktree_id: Id, message: LongText, *, paths: Sequence[PathText] | None = None
    ) -> shapes.Committed:
        """Commits all uncommitted changes, including new files, or only those in `paths`."""

    async def merge(
        self,
        worktree_id: Id,
        *,
        into: Name | None = None,
        squash: bool | None = None,
        message: LongText | None = None,
    ) -> shapes.Committed:
        """Merges the worktree's commits into a branch, by default its base, whole or not at all.

        A refusal is `resource.conflict` with `data.paths` and `data.reason`.
        """

    async def remove(self, worktree_id: Id) -> shapes.RemovedWorktree:
        """Removes a worktree. Its branch stays, and uncommitted work is kept under `savedRef`."""
