"""Saving what would go with a worktree (files, and what only git's folder for it has), and restoring it."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Final

import trio

from eyrie_trio import host, repositories
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.store.entities.worktrees import WorktreeRow
from eyrie_trio.workspace.git import Git, failure
from eyrie_trio.workspace.refusals import refusal

SAVED_REFS: Final = "refs/eyrie/saved/"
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
_NESTED_REPOSITORY: Final = re.compile(r"\x00160000 (\w+) \d\t([^\0]*)")
_SAVED: Final = "Saved from the worktree of "
_STAGED: Final = "Staged in the worktree of "


async def save(row: WorktreeRow) -> str | None:
    """Commits what no branch holds, and returns the ref of that commit. The worktree is left as it is."""
    has_folder = os.path.lexists(row.path)
    git_dir = git_dir_of_folder(row) if has_folder else await _git_dir_left_behind(row)
    if git_dir is None:
        return None
    for module in await trio.to_thread.run_sync(submodule_git_dirs, git_dir):
        await _refuse_own_commits(Git.only_in(module, git_dir=module))
    work_tree = row.path if has_folder else git_dir  # Git insists on one, though no file is saved from it.
    git = await _with_copy_of_index(Git.only_in(work_tree, git_dir), git_dir)
    head = await git.ask("rev-parse", "--verify", "HEAD")
    committed = head and await git.run("rev-parse", f"{head}^{{tree}}")
    staged = on_disk = await _staged_tree(git)
    if has_folder:
        on_disk = await _tree_on_disk(git, staged)
        await _refuse_nested_work(git)
    earlier = await git.ask("rev-parse", "--verify", SAVED_REFS + row.id)  # From before its teardown.
    strays = await _on_no_branch(git, [head, *await _commits_set_aside(git, git_dir), earlier])
    if committed == staged == on_disk and not strays:
        return None
    parents = [head] if head else []
    if staged not in (committed, on_disk):
        parents.append(await _commit(git, staged, parents, _STAGED + row.branch))
    parents += [stray for stray in strays if stray != head]
    saved = await _commit(git, on_disk, parents, _SAVED + row.branch)
    await git.run("update-ref", SAVED_REFS + row.id, saved)
    return SAVED_REFS + row.id


async def restore(row: WorktreeRow, saved_ref: str) -> None:
    """Makes saved work uncommitted again in a new worktree, on top of what its branch has gained since."""
    git = Git.only_in(row.path)
    git = git._replace(env={**git.env, **_IDENTITY})
    if await git.ask("rev-parse", "--verify", saved_ref) is None:
        raise failure(f"{saved_ref} has been deleted, so there is nothing to restore.")
    head = await git.run("rev-parse", "HEAD")
    parents = (await git.run("rev-parse", f"{saved_ref}^@")).split()
    base = parents[0] if parents else head
    if await _on_no_branch(git, [base]):  # Commits on a detached HEAD are part of the work.
        base = await git.ask("merge-base", head, base) or base
    work = await _commit(git, f"{saved_ref}^{{tree}}", [base], "Restored")
    try:
        await git.run(*_WHOLE_AND_AS_IT_IS, "-c", "rerere.enabled=false", "cherry-pick", "--no-commit", work)
    except EyrieError:
        if names := await unmerged(git):
            problem = f"The work in {saved_ref} conflicts with what {row.branch} has gained since"
            raise refusal(row.path, names, problem, "Make the worktree without restoring.") from None
        raise
    await git.run("reset", "--quiet")
    if parents[:1] == [head]:
        for parent in parents[1:2]:
            if (await _message_of(git, parent)).startswith(_STAGED):
                await git.run("read-tree", parent)


async def branch_saved_from(git: Git, saved_ref: str) -> str:
    """Empty if there is no such ref."""
    return (await _message_of(git, saved_ref)).removeprefix(_SAVED)


def git_dir_of_folder(row: WorktreeRow) -> str:
    """Raises if the folder is no longer tied to its repository."""
    git_dir = repositories.git_dir_of(row.path)
    if git_dir is None:
        raise failure(f"{row.path} is no longer a worktree. Move it away, or delete it, and then remove it.")
    if not os.path.isdir(git_dir):
        raise failure(
            f"{row.path} is tied to {git_dir}, which is not a git repository any more. If the repository was "
            f"moved, run `git worktree repair {shlex.quote(row.path)}` in it. If not, move the folder away."
        )
    return git_dir


async def _git_dir_left_behind(row: WorktreeRow) -> str | None:
    """None if git has forgotten the worktree too, or knows it in another place."""
    git_dir = await git_dir_in_repo(row, os.path.basename(row.path))
    known = git_dir and repositories.folder_of(git_dir)
    return git_dir if known and not os.path.exists(known) else None


async def git_dir_in_repo(row: WorktreeRow, name: str) -> str | None:
    common_dir = await Git(row.repo_path).ask("rev-parse", "--git-common-dir")
    return common_dir and host.real_path(os.path.join(row.repo_path, common_dir, "worktrees", name))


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


async def unmerged(git: Git) -> list[str]:
    entries = await git.names("ls-files", "--unmerged", "-z")
    return list(dict.fromkeys(entry.partition("\t")[2] for entry in entries))


async def _staged_tree(git: Git) -> str:
    """A file in conflict counts as it is on disk."""
    if names := await unmerged(git):
        await git.run("update-index", "--add", "--remove", "-z", "--stdin", stdin="\0".join(names))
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


async def _message_of(git: Git, commit: str) -> str:
    return (await git.ask("cat-file", "commit", commit) or "").partition("\n\n")[2]


async def _commit(git: Git, tree: str, parents: list[str], message: str) -> str:
    parent_args = [arg for parent in parents for arg in ("-p", parent)]
    return await git.run("commit-tree", "--no-gpg-sign", *parent_args, "-m", message, tree)


# Nested repositories. A commit holds only their ids, so what exists nowhere else would be lost.


async def nested_repositories(git: Git) -> list[tuple[str, str]]:
    """The commit and the name of each in the index."""
    return _NESTED_REPOSITORY.findall("\0" + await git.run("ls-files", "--stage", "-z"))


def submodule_git_dirs(git_dir: str) -> list[str]:
    """They lie in the worktree's own git folder and go with it, wherever their files are."""
    found = []
    for folder, subfolders, files in os.walk(os.path.join(git_dir, "modules")):
        if "HEAD" in files and "objects" in subfolders:
            found.append(folder)
            subfolders[:] = ["modules"]
    return found


async def _refuse_nested_work(git: Git) -> None:
    for _commit_id, name in await nested_repositories(git):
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
