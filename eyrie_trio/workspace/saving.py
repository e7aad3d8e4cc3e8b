"""Saving what would go with a worktree: its files, and what is only in git's own folder for it."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.store.entities.worktrees import WorktreeRow
from eyrie_trio.workspace.git import Git, failure

_SAVED_REFS: Final = "refs/eyrie/saved/"
# Saving must not depend on the user having told git who they are.
_IDENTITY: Final = {
    "GIT_AUTHOR_NAME": "eyrie",
    "GIT_AUTHOR_EMAIL": "eyrie@localhost",
    "GIT_COMMITTER_NAME": "eyrie",
    "GIT_COMMITTER_EMAIL": "eyrie@localhost",
}
_WHOLE_AND_AS_IT_IS: Final = ("-c", "core.sparseCheckout=false", "-c", "core.safecrlf=false")
_REBASE_AUTOSTASHES: Final = ("rebase-merge/autostash", "rebase-apply/autostash")
_LEFT_DETACHED_HEAD: Final = re.compile(r"^checkout: moving from ([0-9a-f]{40,}) to ", re.MULTILINE)
_NESTED_REPOSITORY: Final = re.compile(r"\x00160000 [^\t]*\t([^\0]*)")


async def save(row: WorktreeRow) -> str | None:
    """Commits what no branch holds, and returns the ref of that commit. The worktree is left as it is."""
    has_folder = os.path.lexists(row.path)
    git_dir = await (_git_dir_of_folder(row) if has_folder else _git_dir_left_behind(row))
    if git_dir is None:
        return None
    for module in await trio.to_thread.run_sync(_submodule_git_dirs, git_dir):
        await _refuse_own_commits(Git.only_in(module, git_dir=module))
    work_tree = row.path if has_folder else git_dir  # Git insists on one, though no file is saved from it.
    git = await _with_copy_of_index(Git.only_in(work_tree, git_dir), git_dir)
    head = await git.ask("rev-parse", "--verify", "HEAD")
    committed = head and await git.run("rev-parse", f"{head}^{{tree}}")
    staged = on_disk = await _staged_tree(git)
    if has_folder:
        on_disk = await _tree_on_disk(git, staged)
        await _refuse_nested_work(git)
    strays = await _on_no_branch(git, [head, *await _commits_set_aside(git, git_dir)])
    if committed == staged == on_disk and not strays:
        return None
    parents = [head] if head else []
    if staged not in (committed, on_disk):
        parents.append(await _commit(git, staged, parents, f"Staged in the worktree of {row.branch}"))
    parents += [stray for stray in strays if stray != head]
    saved = await _commit(git, on_disk, parents, f"Saved from the worktree of {row.branch}")
    await git.run("update-ref", _SAVED_REFS + row.id, saved)
    return _SAVED_REFS + row.id


async def _git_dir_of_folder(row: WorktreeRow) -> str:
    if not os.path.isfile(os.path.join(row.path, ".git")):
        raise failure(
            f"{row.path} is no longer a worktree, so it cannot be saved. Move it away, or delete it."
        )
    return await Git.only_in(row.path).run("rev-parse", "--absolute-git-dir")


async def _git_dir_left_behind(row: WorktreeRow) -> str | None:
    """None if git has forgotten the worktree too, or knows it in another place."""
    common_dir = await Git(row.repo_path).ask("rev-parse", "--git-common-dir")
    if common_dir is None:
        return None
    git_dir = Path(row.repo_path, common_dir, "worktrees", os.path.basename(row.path))
    with suppress(FileNotFoundError):
        if not (git_dir / os.fsdecode((git_dir / "gitdir").read_bytes().rstrip(b"\n"))).exists():
            return str(git_dir)
    return None


# Files


async def _with_copy_of_index(git: Git, git_dir: str) -> Git:
    """The index stays as it is, and a lock that a killed agent left on it does not matter."""
    index, copy = Path(git_dir, "index"), Path(git_dir, "index.eyrie")
    Path(f"{copy}.lock").unlink(missing_ok=True)
    git = git._replace(env={**git.env, **_IDENTITY, "GIT_INDEX_FILE": str(copy)})
    if index.exists():
        await trio.to_thread.run_sync(shutil.copyfile, index, copy)
    else:
        await git.ask("read-tree", "HEAD")
    return git


async def _staged_tree(git: Git) -> str:
    """A file in conflict counts as it is on disk."""
    if entries := await git.run("ls-files", "--unmerged", "-z"):
        conflicted = re.sub(r"[^\t\0]*\t([^\0]*)", r"\1", entries)
        await git.run("update-index", "--add", "--remove", "-z", "--stdin", stdin=conflicted)
    return await git.run("write-tree")


async def _tree_on_disk(git: Git, tracked: str) -> str:
    deleted = await git.run("ls-files", "--deleted", "-z")  # Not what a sparse checkout leaves out.
    # An index read afresh has no "assume unchanged" marks for an edit to hide behind.
    await git.run(*_WHOLE_AND_AS_IT_IS, "read-tree", tracked)
    await git.run(*_WHOLE_AND_AS_IT_IS, "update-index", "--force-remove", "-z", "--stdin", stdin=deleted)
    await git.run(*_WHOLE_AND_AS_IT_IS, "add", "--ignore-removal", ".")
    return await git.run(*_WHOLE_AND_AS_IT_IS, "write-tree")


# Commits


async def _commits_set_aside(git: Git, git_dir: str) -> list[str | None]:
    """What `--autostash` holds during a rebase or merge, and the detached heads that were left."""
    stashes = [Path(git_dir, name) for name in _REBASE_AUTOSTASHES]
    history = await git.ask("reflog", "show", "--format=%gs", "HEAD", "--")
    return [
        *(stash.read_text().strip() for stash in stashes if stash.exists()),
        await git.ask("rev-parse", "--verify", "MERGE_AUTOSTASH"),
        *_LEFT_DETACHED_HEAD.findall(history or ""),
    ]


async def _on_no_branch(git: Git, commits: Iterable[str | None]) -> list[str]:
    tips = dict.fromkeys(filter(None, commits))
    not_held = ("--not", "--branches", "--tags", "--remotes")
    loose = await git.run("rev-list", "--ignore-missing", "--stdin", *not_held, stdin="\n".join(tips))
    return [commit for commit in loose.split() if commit in tips]


async def _commit(git: Git, tree: str, parents: list[str], message: str) -> str:
    parent_args = [arg for parent in parents for arg in ("-p", parent)]
    return await git.run("commit-tree", "--no-gpg-sign", *parent_args, "-m", message, tree)


# Nested repositories. A commit holds only their ids, so what exists nowhere else would be lost.


def _submodule_git_dirs(git_dir: str) -> list[str]:
    """They lie in the worktree's own git folder and go with it, wherever their files are."""
    found = []
    for folder, subfolders, files in os.walk(os.path.join(git_dir, "modules")):
        if "HEAD" in files and "objects" in subfolders:
            found.append(folder)
            subfolders[:] = ["modules"]
    return found


async def _refuse_nested_work(git: Git) -> None:
    for name in _NESTED_REPOSITORY.findall("\0" + await git.run("ls-files", "--stage", "-z")):
        folder = os.path.join(git.folder, name)
        if os.path.lexists(os.path.join(folder, ".git")):
            nested = Git.only_in(folder)
            if await nested.run("status", "--porcelain", "--untracked-files=normal"):
                raise _not_pushed(folder)
            await _refuse_own_commits(nested)
            await _refuse_nested_work(nested)
        elif os.path.isdir(folder) and os.listdir(folder):
            raise failure(
                f"{folder} is a submodule that is not set up, so git cannot save the files in it. "
                "Move them away."
            )


async def _refuse_own_commits(git: Git) -> None:
    if await git.run("rev-list", "-1", "--exclude=refs/tags/*", "--all", "--not", "--remotes"):
        raise _not_pushed(git.folder)


def _not_pushed(folder: str) -> EyrieError:
    return failure(
        f"{folder} is a repository of its own, with work that is not pushed, and that cannot be "
        "saved with the worktree. Push it, or move it away."
    )
