"""A worktree on disk: making it and removing it. The user's checkout is only read."""

import os
import shutil

import trio

from eyrie_trio.protocol.errors import invalid
from eyrie_trio.store.entities.worktrees import WorktreeRow
from eyrie_trio.workspace.git import Git


async def has_branch(row: WorktreeRow) -> bool:
    git = Git(row.repo_path)
    checked = await git.run("check-ref-format", "--branch", row.branch)
    if checked != row.branch or checked == "@":
        raise invalid("branch", f"must be a branch's own name, and {row.branch!r} stands for another")
    return await git.ask("show-ref", "--verify", f"refs/heads/{row.branch}") is not None


async def make_branch(row: WorktreeRow, base_ref: str) -> None:
    await Git(row.repo_path).run("branch", "--no-track", "--", row.branch, base_ref)


async def delete_branch(row: WorktreeRow) -> None:
    await Git(row.repo_path).ask("branch", "--delete", "--force", "--", row.branch)


async def check_out(row: WorktreeRow, *, runs_hooks: bool) -> None:
    git = Git(row.repo_path, runs_hooks=runs_hooks)
    await git.run("worktree", "add", "--quiet", "--", row.path, row.branch)


async def remove(row: WorktreeRow) -> None:
    """Raises `OSError` if the folder stays."""
    git = Git(row.repo_path)
    if os.path.lexists(row.path):
        if common_dir := await Git.only_in(row.path).ask("rev-parse", "--git-common-dir"):
            common_dir = os.path.realpath(os.path.join(row.path, common_dir))  # The repo may have moved.
            git = Git(common_dir, {"GIT_DIR": common_dir})
        await trio.to_thread.run_sync(shutil.rmtree, row.path, abandon_on_cancel=True)
    # Not `prune`, which would forget the user's worktrees on an unplugged disk too. The repo may be gone.
    await git.ask("worktree", "remove", "--force", "--force", "--", row.path)
