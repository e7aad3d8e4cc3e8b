"""Saving the work that removing a worktree would lose, as a commit under a ref, and restoring it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Final, NamedTuple

import trio

from eyrie_trio import host
from eyrie_trio.git import branches, layout, status
from eyrie_trio.git.command import Git, failure
from eyrie_trio.git.diffs import refusal, shown_path
from eyrie_trio.processes.run import Environment
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.store.tables.worktrees import WorktreeRow
from eyrie_trio.worktrees import repair

SAVED_REFS: Final = "refs/eyrie/saved/"
# Saving must not depend on the user having told git who they are.
_IDENTITY: Final = {
    "GIT_AUTHOR_NAME": "eyrie",
    "GIT_AUTHOR_EMAIL": "eyrie@localhost",
    "GIT_COMMITTER_NAME": "eyrie",
    "GIT_COMMITTER_EMAIL": "eyrie@localhost",
}
# With these settings, git leaves out no file for a sparse checkout, and refuses none for its line endings.
_EVERY_FILE: Final = ("-c", "core.sparseCheckout=false", "-c", "core.safecrlf=false")
_REBASE_AUTOSTASHES: Final = ("rebase-merge/autostash", "rebase-apply/autostash")
_LEFT_DETACHED_HEAD: Final = re.compile(r"^checkout: moving from ([0-9a-f]{40,}) to ", re.MULTILINE)
_SAVED: Final = "Saved from the worktree of "
_STAGED: Final = "Staged in the worktree of "


class Saved(NamedTuple):
    """A worktree's files and commits at one moment. It has no `ref` if a branch holds them all."""

    tree: str
    parents: list[str]
    ref: str | None


async def save(row: WorktreeRow, environment: Environment) -> Saved | None:
    """Commits what no branch holds, without changing the worktree. Returns None if git has forgotten it."""
    if (git := await _git_for_saving(row, environment)) is None:
        return None
    git_dir = git.env["GIT_DIR"]
    for module in await trio.to_thread.run_sync(repair.submodule_git_dirs, git_dir):
        await _refuse_own_commits(Git.only_in(module, git_dir=module))
    head = await git.try_run("rev-parse", "--verify", "HEAD")
    committed = head and await git.run("rev-parse", f"{head}^{{tree}}")
    staged = on_disk = await _staged_tree(git)
    if git.folder == row.path:
        await _refuse_nested_work(git)
        on_disk = await _tree_on_disk(git, staged)
    earlier = await git.try_run("rev-parse", "--verify", SAVED_REFS + row.id)  # From before a teardown.
    if earlier and head and await git.try_run("rev-parse", "--verify", f"{earlier}^") == head:
        on_disk = await _with_lost_work(git, head, earlier, on_disk)
    strays = await _on_no_branch(git, [head, *await _commits_set_aside(git, git_dir), earlier])
    parents = [head] if head else []
    if committed == staged == on_disk and not strays:
        return Saved(on_disk, parents, None)
    if staged not in (committed, on_disk):
        parents.append(await commit_tree(git, staged, parents, _STAGED + row.branch))
    return await _keep(git, row, on_disk, parents + [stray for stray in strays if stray != head])


async def save_again(row: WorktreeRow, environment: Environment, before: Saved | None) -> Saved | None:
    """Saves after a teardown: the work as it was `before`, with the files that the teardown added.

    Whatever else the teardown changed is kept in a last parent, which a restore does not use.
    """
    after = await save(row, environment)
    if not (before and after and (git := await _git_for_saving(row, environment))):
        return after or before
    if not (after.ref or await _on_no_branch(git, before.parents)):
        return before
    untracked_now = set(await status.untracked(git)) if git.folder == row.path else set()
    await git.run(*_EVERY_FILE, "read-tree", before.tree)
    if added := untracked_now.intersection(await status.untracked(git)):
        adding = (*_EVERY_FILE, "update-index", "--add", "-z", "--stdin")
        await git.execute(adding, os.fsencode("\0".join(added)))  # Git skips a file in a saved one's way.
    tree = await git.run(*_EVERY_FILE, "write-tree")
    return await _keep(git, row, tree, before.parents + ([after.ref] if after.ref else []))


async def save_files(row: WorktreeRow, environment: Environment, ref: str) -> None:
    """Commits the files as they are on disk under `ref`, whose reflog keeps the earlier such commits."""
    if git := await _git_for_saving(row, environment):
        tree = await _tree_on_disk(git, await _staged_tree(git))
        commit = await commit_tree(git, tree, ["HEAD"], _SAVED + row.branch)
        await git.run("update-ref", "--create-reflog", ref, commit)


async def _keep(git: Git, row: WorktreeRow, tree: str, parents: list[str]) -> Saved:
    commit = await commit_tree(git, tree, parents, _SAVED + row.branch)
    await git.run("update-ref", SAVED_REFS + row.id, commit)
    return Saved(tree, parents, SAVED_REFS + row.id)


async def restore(row: WorktreeRow, saved_ref: str, environment: Environment) -> list[str]:
    """Makes saved work uncommitted again in a new worktree, on top of what its branch has gained since.

    Returns a warning for each nested repository in the work, since only its commit's id is saved.
    """
    git = Git.only_in(row.path).with_env(**_IDENTITY)._replace(inherited=environment)
    if await git.try_run("rev-parse", "--verify", saved_ref) is None:
        raise failure(f"{saved_ref} has been deleted, so there is nothing to restore.")
    head = await git.run("rev-parse", "HEAD")
    parents = (await git.run("rev-parse", f"{saved_ref}^@")).split()
    base = parents[0] if parents else head
    if await _on_no_branch(git, [base]):  # Commits on a detached HEAD are part of the work.
        base = await git.try_run("merge-base", head, base) or base
    work = await commit_tree(git, f"{saved_ref}^{{tree}}", [base], "Restored")
    try:
        await git.run(*_EVERY_FILE, "-c", "rerere.enabled=false", "cherry-pick", "--no-commit", work)
    except EyrieError:
        if names := await status.unmerged(git):
            problem = f"The work in {saved_ref} conflicts with what {row.branch} has gained since"
            raise refusal(row.path, names, problem, "Make the worktree without restoring.") from None
        raise
    await git.run("reset", "--quiet")
    if len(parents) > 1 and parents[0] == head and (await _message_of(git, parents[1])).startswith(_STAGED):
        await git.run("read-tree", parents[1])
    return [
        f"{shown_path(row.path, name)} is a repository of its own. Check out {commit} there to have it back."
        for name, commit in (await branches.changed_repositories(git, base, work)).items()
    ]


async def branch_saved_from(git: Git, saved_ref: str) -> str:
    """Returns the branch that the work was saved from, or "" if there is no such ref."""
    return (await _message_of(git, saved_ref)).removeprefix(_SAVED)


# Files


async def _git_for_saving(row: WorktreeRow, environment: Environment) -> Git | None:
    """Returns a git with a copy of the index, since a killed agent may have left the real one locked."""
    has_folder = os.path.lexists(row.path)
    git_dir = repair.require_git_dir(row) if has_folder else await repair.git_dir_left_behind(row)
    if git_dir is None:
        return None
    work_tree = row.path if has_folder else git_dir  # Git insists on one, though no file is saved from it.
    git = Git.only_in(work_tree, git_dir)._replace(inherited=environment)
    index, copy = Path(git_dir, "index"), Path(git_dir, "index.eyrie")
    Path(f"{copy}.lock").unlink(missing_ok=True)
    git = git.with_env(**_IDENTITY, GIT_INDEX_FILE=str(copy))
    if await trio.to_thread.run_sync(status.copy_index, index, copy):
        await status.refuse_broken_index(git)
    else:
        await git.try_run("read-tree", "HEAD")
    return git


async def _staged_tree(git: Git) -> str:
    """Writes the index as a tree. A file in conflict counts as it is on disk."""
    if names := await status.unmerged(git):
        await git.run("update-index", "--add", "--remove", "-z", "--stdin", stdin="\0".join(names))
    return await git.run("write-tree")


async def _tree_on_disk(git: Git, tracked: str) -> str:
    deleted = await git.run("ls-files", "--deleted", "-z")  # Not what a sparse checkout leaves out.
    # An index read afresh has no "assume unchanged" marks for an edit to hide behind.
    await git.run(*_EVERY_FILE, "read-tree", tracked)
    await git.run(*_EVERY_FILE, "update-index", "--force-remove", "-z", "--stdin", stdin=deleted)
    await git.run(*_EVERY_FILE, "add", "--ignore-removal", ".")
    return await git.run(*_EVERY_FILE, "write-tree")


async def _with_lost_work(git: Git, head: str, earlier: str, on_disk: str) -> str:
    """Adds the saved changes that the disk no longer has, as when a removal stopped after its teardown."""
    changed = (await branches.changed_files(git, head, on_disk)).keys()
    taken = layout.with_folders(changed)
    entries = [
        f"{file.mode} {file.id}\t{name}\0"
        for name, file in (await branches.changed_files(git, head, earlier)).items()
        if name not in taken and not layout.lies_in(name, changed)
    ]
    await git.run(*_EVERY_FILE, "update-index", "-z", "--index-info", stdin="".join(entries))
    return await git.run(*_EVERY_FILE, "write-tree")


# Commits


async def _commits_set_aside(git: Git, git_dir: str) -> list[str | None]:
    """Returns the commits that only this worktree may know: autostashes, past detached heads, its refs."""
    stashes = [Path(git_dir, name) for name in _REBASE_AUTOSTASHES]
    history = await git.try_run("reflog", "show", "--format=%gs", "HEAD", "--")
    return [
        *(stash.read_text().strip() for stash in stashes if stash.exists()),
        await git.try_run("rev-parse", "--verify", "MERGE_AUTOSTASH"),
        *_LEFT_DETACHED_HEAD.findall(history or ""),
        *(await git.run("for-each-ref", "--format=%(objectname)", "refs/worktree")).split(),
    ]


async def _on_no_branch(git: Git, commits: Iterable[str | None]) -> list[str]:
    tips = dict.fromkeys(filter(None, commits))
    not_held = ("--not", "--branches", "--tags", "--remotes")
    loose = await git.run("rev-list", "--ignore-missing", "--stdin", *not_held, stdin="\n".join(tips))
    return [commit for commit in loose.split() if commit in tips]


async def _message_of(git: Git, commit: str) -> str:
    return (await git.try_run("cat-file", "commit", commit) or "").partition("\n\n")[2]


async def commit_tree(git: Git, tree: str, parents: list[str], message: str) -> str:
    """Makes a commit of our own: unsigned, and whether or not the user has told git who they are."""
    options = ["--no-gpg-sign", *(word for parent in parents for word in ("-p", parent))]
    return await git.with_env(**_IDENTITY).run("commit-tree", *options, "-m", message, tree)


# Nested repositories. A commit holds only their ids, so what exists nowhere else would be lost.


async def _refuse_nested_work(git: Git) -> None:
    """Refuses unpushed work in nested repositories. It searches the disk, as git skips ignored folders."""
    checkouts, bare = await trio.to_thread.run_sync(_repositories_in, git.folder)
    await _refuse_files_in_empty_submodules(git)
    for folder in checkouts:
        if (common_dir := await _common_dir_of(folder)) is None:
            if os.path.isdir(os.path.join(folder, ".git", "objects")):
                raise failure(f"{folder} is a repository of its own that git cannot read. Move it away.")
            continue  # Some caches hold an empty `.git`, only to stop git from looking further up.
        nested = Git.only_in(folder)._replace(inherited=git.inherited)
        changes, _warnings = await status.read_status(nested, "-unormal")
        if changes:
            raise _not_pushed(folder)
        if Path(host.real_path(common_dir)).is_relative_to(git.folder):  # Otherwise they outlast it.
            await _refuse_own_commits(nested)
        await _refuse_files_in_empty_submodules(nested)
    for folder in bare:  # One that is not ignored is saved as files, and one with a remote is a tool's cache.
        nested = Git.only_in(folder, git_dir=folder)
        if await git.try_run("check-ignore", folder) and await nested.try_run("remote") == "":
            await _refuse_own_commits(nested)


def _repositories_in(top: str) -> tuple[list[str], list[str]]:
    """The checkouts beneath this folder, and the bare repositories."""
    checkouts, bare = [], []
    for folder, subfolders, files in os.walk(top):
        trio.from_thread.check_cancelled()
        if folder != top and ".git" in subfolders + files:
            checkouts.append(folder)
        elif "HEAD" in files and {"objects", "refs"} <= {*subfolders}:
            bare.append(folder)
        subfolders[:] = [name for name in subfolders if name != ".git"]
    return checkouts, bare


async def _common_dir_of(folder: str) -> str | None:
    return await Git.only_in(folder).try_run("rev-parse", "--path-format=absolute", "--git-common-dir")


async def _refuse_files_in_empty_submodules(git: Git) -> None:
    for _commit_id, name in await status.nested_repositories(git):
        folder = os.path.join(git.folder, name)
        if os.path.isdir(folder) and os.listdir(folder) and not await _common_dir_of(folder):
            problem = f"{folder} is a submodule that is not set up, so git cannot save the files in it"
            raise failure(f"{problem}. Move them away.")


async def _refuse_own_commits(git: Git) -> None:
    """Refuses commits that no remote has. A shallow clone's boundary commits count as fetched."""
    shallow = Path(git.folder, await git.run("rev-parse", "--git-path", "shallow"))
    fetched = "".join(f"^{commit}\n" for commit in shallow.read_text().split()) if shallow.exists() else ""
    own = ("--stdin", "--exclude=refs/tags/*", "--all", "--not", "--remotes")
    if await git.run("rev-list", "-1", *own, stdin=fetched):
        raise _not_pushed(git.folder)


def _not_pushed(folder: str) -> EyrieError:
    return failure(
        f"{folder} is a repository of its own, with work that is not pushed, and that cannot be "
        "saved with the worktree. Push it, or move it away."
    )
