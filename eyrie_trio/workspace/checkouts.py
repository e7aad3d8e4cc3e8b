"""A worktree on disk: making it, saving the work in it, and removing it. The user's checkout is only read."""

import os
import shutil
from contextlib import suppress
from typing import Final

import trio

from eyrie_trio.protocol.errors import invalid
from eyrie_trio.store.worktrees import WorktreeRow
from eyrie_trio.workspace.git import Git, failure

SAVED_REFS: Final = "refs/eyrie/saved/"

_SUBMODULE_MODE: Final = "160000 "
# Saving must not depend on the user having told git who they are.
_IDENTITY: Final = {
    "GIT_AUTHOR_NAME": "eyrie",
    "GIT_AUTHOR_EMAIL": "eyrie@localhost",
    "GIT_COMMITTER_NAME": "eyrie",
    "GIT_COMMITTER_EMAIL": "eyrie@localhost",
}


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
    await Git(row.repo_path, runs_hooks=runs_hooks).run(
        "worktree", "add", "--quiet", "--", row.path, row.branch
    )


async def save(row: WorktreeRow) -> str | None:
    """Commits what no branch holds, and returns the ref of that commit. The worktree is left as it is."""
    if not os.path.lexists(row.path):
        return None
    if not os.path.isfile(os.path.join(row.path, ".git")):
        raise failure(
            f"{row.path} is no longer a worktree, so it cannot be saved. Move it away, or delete it."
        )
    git = _only_in(row.path)
    index = os.path.join(await git.run("rev-parse", "--absolute-git-dir"), "index")
    scratch_index = f"{index}.eyrie"
    git = git._replace(env={**git.env, **_IDENTITY, "GIT_INDEX_FILE": scratch_index})
    head = await git.ask("rev-parse", "--verify", "HEAD")
    committed = head and await git.run("rev-parse", f"{head}^{{tree}}")
    staged = await _staged_tree(git, index, scratch_index) or committed
    on_disk = await _tree_on_disk(git, staged)
    await _refuse_nested_work(git)
    is_on_branch = await git.ask("symbolic-ref", "--quiet", "HEAD") is not None
    if is_on_branch and committed == staged == on_disk:
        return None
    parents = [head] if head else []
    if staged and staged not in (committed, on_disk):
        parents.append(await _commit(git, staged, parents, f"Staged in the worktree of {row.branch}"))
    saved = await _commit(git, on_disk, parents, f"Saved from the worktree of {row.branch}")
    await git.run("update-ref", SAVED_REFS + row.id, saved)
    return SAVED_REFS + row.id


async def remove(row: WorktreeRow) -> None:
    """Raises `OSError` if the folder stays."""
    if os.path.lexists(row.path):
        await trio.to_thread.run_sync(shutil.rmtree, row.path, abandon_on_cancel=True)
    # Not `prune`, which would forget the user's worktrees on an unplugged disk too. The repo may be gone.
    await Git(row.repo_path).ask("worktree", "remove", "--force", "--force", "--", row.path)


def _only_in(folder: str) -> Git:
    """If the folder's `.git` is broken, git must fail, and not find a repository further up."""
    return Git(folder, {"GIT_DIR": os.path.join(folder, ".git"), "GIT_WORK_TREE": folder})


async def _staged_tree(git: Git, index: str, scratch_index: str) -> str | None:
    """None in the middle of a merge. It works on a copy, since a killed agent may have left a lock."""
    with suppress(FileNotFoundError):
        os.remove(f"{scratch_index}.lock")
    if not os.path.exists(index):
        return None
    await trio.to_thread.run_sync(shutil.copyfile, index, scratch_index)
    return await git.ask("write-tree")


async def _tree_on_disk(git: Git, tracked: str | None) -> str:
    """An index read afresh has no "assume unchanged" marks for an edit to hide behind."""
    await git.run("read-tree", tracked or "--empty")
    await git.run("-c", "core.safecrlf=false", "-c", "core.sparseCheckout=false", "add", "--all")
    return await git.run("write-tree")


async def _refuse_nested_work(git: Git) -> None:
    """A commit holds only the id of a nested repository, so what exists nowhere else would be lost."""
    for entry in (await git.run("ls-files", "--stage", "-z")).split("\0"):
        if not entry.startswith(_SUBMODULE_MODE):
            continue
        folder = os.path.join(git.folder, entry.partition("\t")[2])
        if not os.path.lexists(os.path.join(folder, ".git")):
            continue
        nested = _only_in(folder)
        edits = await nested.run("status", "--porcelain", "--untracked-files=normal")
        own_commits = await nested.run(
            "rev-list", "-1", "--exclude=refs/tags/*", "--all", "--not", "--remotes"
        )
        if edits or own_commits:
            raise failure(
                f"{folder} is a repository of its own, with work that is not pushed, and that cannot be "
                "saved with the worktree. Push it, or move it away."
            )


async def _commit(git: Git, tree: str, parents: list[str], message: str) -> str:
    parent_args = [arg for parent in parents for arg in ("-p", parent)]
    return await git.run("commit-tree", "--no-gpg-sign", *parent_args, "-m", message, tree)
