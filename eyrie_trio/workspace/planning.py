"""Choosing a new worktree's path and base: those of the task's last one, so that its sessions go on."""

import os
import re
from typing import Final

from eyrie_trio.protocol import shapes
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.tables import projects, worktrees
from eyrie_trio.store.tables.worktrees import Predecessor, WorktreeRow
from eyrie_trio.workspace import branches, saving
from eyrie_trio.workspace.git import Git

_SLUG_CHARS: Final = 40


def new_path(root: str, task: shapes.Task, worktree_id: str) -> str:
    return os.path.join(root, f"{_slug(task['title'])}-{worktree_id}")


async def default_branch(git: Git, task: shapes.Task) -> str:
    """A branch cannot also be a folder of branches."""
    separator = "-" if await branches.tip(git, "eyrie") else "/"
    return f"eyrie{separator}{_slug(task['title'])}-{task['id'][:8]}"


async def predecessor(db: Database, root: str, task: shapes.Task, repo: shapes.Repo) -> Predecessor | None:
    """The first format kept no record of one. Its sessions have its path, which ends with its id."""
    if recorded := worktrees.predecessor(db, task["id"], repo["path"]):
        return recorded
    git = Git(repo["path"])
    is_only_repo = set(projects.get(db, task["projectId"])["repoIds"]) <= {repo["id"]}
    for path in worktrees.unrecorded_folders(db, task["id"]):
        if os.path.dirname(path) == root and not os.path.lexists(path):
            saved_ref = saving.SAVED_REFS + path.rpartition("-")[2]
            if branch := await saving.branch_saved_from(git, saved_ref):
                return Predecessor(path, branch, None, saved_ref)
            if is_only_repo:
                return Predecessor(path, await default_branch(git, task), None, None)
    return None


async def with_base(row: WorktreeRow, base_ref: str | None, before: Predecessor | None) -> WorktreeRow:
    kept = before.base_ref if before and before.branch == row.branch else None
    if not base_ref and kept and await branches.commit_of(Git(row.repo_path), kept):
        base_ref = kept
    return await branches.with_base(row, base_ref)


def repeats(row: WorktreeRow, before: Predecessor | None) -> bool:
    """Whether it has the last one's branch and base, as when an app sends the same request again."""
    return before is not None and before.branch == row.branch and before.base_ref in (None, row.base_ref)


def _slug(title: str) -> str:
    """A title's plain letters and digits, which are safe in a folder's name and a branch's."""
    return "-".join(re.findall("[a-z0-9]+", title.lower()))[:_SLUG_CHARS].rstrip("-") or "task"
