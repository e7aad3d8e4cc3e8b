"""A worktree's work: how it differs from its base, committing it, and merging it whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Final

import trio

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import RefusalError, conflict, invalid
from eyrie_trio.store.db.listing import without_absent
from eyrie_trio.store.entities.worktrees import WorktreeRow
from eyrie_trio.workspace import branches, checkouts, saving
from eyrie_trio.workspace.git import Git, failure
from eyrie_trio.workspace.refusals import refusal
from eyrie_trio.workspace.subprocesses import Environment
from eyrie_trio.workspace.tree_diffs import changes_between, diffs_between, name_in

_FROM_STDIN: Final = ("--pathspec-from-file=-", "--pathspec-file-nul")


async def status(row: WorktreeRow) -> shapes.WorktreeStatus:
    async with _files_as_tree(row) as (git, tree):
        base_ref, base, fork_point = await _base(git, row)
        files, has_more = await changes_between(git, row.path, fork_point, tree)
        behind, ahead = (await git.run("rev-list", "--left-right", "--count", f"{base}...HEAD", "--")).split()
    found: shapes.WorktreeStatus = without_absent(
        branch=await branches.current(Git.only_in(row.path)),
        baseRef=base_ref,
        ahead=int(ahead),
        behind=int(behind),
        uncommitted=len(await _uncommitted(Git.only_in(row.path))),
        files=files,
        truncated=has_more or None,
    )
    return found


async def diff(row: WorktreeRow, path: str | None) -> list[shapes.Diff]:
    async with _files_as_tree(row) as (git, tree):
        _base_ref, _base_commit, fork_point = await _base(git, row)
        return await diffs_between(git, row.path, fork_point, tree, path)


@asynccontextmanager
async def _files_as_tree(row: WorktreeRow) -> AsyncIterator[tuple[Git, str]]:
    """With an index and objects that are thrown away, so that looking writes nothing to the repository."""
    git_dir = Path(saving.git_dir_of_folder(row))
    with tempfile.TemporaryDirectory(prefix="eyrie-") as scratch:
        index, objects = Path(scratch, "index"), Path(scratch, "objects")
        (objects / "info").mkdir(parents=True)
        (objects / "info/alternates").write_bytes(os.fsencode(git_dir.parent.parent / "objects"))
        with suppress(FileNotFoundError):
            await trio.to_thread.run_sync(shutil.copy2, git_dir / "index", index)
        git = Git.only_in(row.path)
        git = git._replace(
            env={**git.env, "GIT_INDEX_FILE": str(index), "GIT_OBJECT_DIRECTORY": str(objects)}
        )
        settings = ("-c", "core.splitIndex=false", "-c", "core.safecrlf=false")
        await git.ask(*settings, "add", "--all", "--ignore-errors")  # As for a repository with no commit.
        yield git, await git.run(*settings, "write-tree")


async def _base(git: Git, row: WorktreeRow) -> tuple[str, str, str]:
    """The base's name, its commit now, and the commit at which the worktree left it."""
    row = row if row.base_ref else await branches.with_base(row, None)
    commit = await branches.commit_of(git, row.base_ref or "HEAD") or row.base_commit or "HEAD"
    fork_point = await git.ask("merge-base", commit, "HEAD")
    return row.base_ref or "HEAD", commit, fork_point or await git.run("mktree")


async def _uncommitted(git: Git, *pathspec: str) -> list[str]:
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")
    entries = await git.names("--no-optional-locks", "status", *options, "--", *pathspec)
    return list(dict.fromkeys(entry[3:].rstrip("/") for entry in entries))


# Committing


async def commit(
    row: WorktreeRow, message: str, paths: Sequence[str] | None, environment: Environment, *, runs_hooks: bool
) -> shapes.Committed:
    _require_text(message)
    saving.git_dir_of_folder(row)
    git = Git(row.path, runs_hooks=runs_hooks, inherited=environment)
    pathspec = [":(literal)" + name_in(row.path, path, "paths") for path in paths or ()]
    if names := await saving.unmerged(git):
        raise refusal(row.path, names, "The worktree has conflicts", "Resolve them, and `git add` each.")
    is_merging = await git.ask("rev-parse", "--verify", "--quiet", "MERGE_HEAD")
    if paths == [] or not (is_merging or await _uncommitted(git, *pathspec)):
        raise conflict("There is nothing to commit" + ("." if paths is None else " at those paths."))
    # New files are only announced, so that a commit which a hook refuses leaves what was staged as it was.
    new = await git.run("ls-files", "-z", "--others", "--exclude-standard", "--", *pathspec)
    if new:
        await git.run("--literal-pathspecs", "add", "--intent-to-add", *_FROM_STDIN, stdin=new)
    which = ("--only", "--", *pathspec) if pathspec else ("--all",)
    try:
        await git.run("commit", "--quiet", "--cleanup=whitespace", "--file=-", *which, stdin=message)
    except RefusalError:
        if new:
            await git.run("--literal-pathspecs", "reset", "--quiet", *_FROM_STDIN, stdin=new)
        raise
    return {"commit": await git.run("rev-parse", "HEAD")}


def _require_text(message: str) -> None:
    if not message.strip() or "\0" in message:
        raise invalid("message", "must have some text, and no NUL")


# Merging


async def merge(
    row: WorktreeRow, into: str | None, message: str | None, environment: Environment, *, squash: bool
) -> shapes.Committed:
    """The result is worked out apart from every checkout. The target then only has to fast-forward to it."""
    saving.git_dir_of_folder(row)
    git = Git(row.path, inherited=environment)
    if message is not None:
        _require_text(message)
    await _refuse_if_unfinished(git)
    into, old = await _target(git, row, into)
    head = await git.run("rev-parse", "HEAD")
    new = await _merged(git, row, into, old, head, message, squash=squash)
    if new == old:
        if names := await _uncommitted(git):
            raise refusal(row.path, names, "The worktree has only uncommitted work", "Commit it first.")
        return {"commit": old}
    repo = Git(row.repo_path if os.path.isdir(row.repo_path) else row.path)
    if (checkout := await checkouts.holding(repo, into)) and os.path.isdir(checkout):
        await _bring_along(git._replace(folder=checkout), into, old, new)
    else:
        await _move_branch(git, into, old, new)
    return {"commit": new}


async def _target(git: Git, row: WorktreeRow, into: str | None) -> tuple[str, str]:
    names = [into] if into else [(await _base(git, row))[0]]
    if not into and await git.ask("show-ref", "--verify", f"refs/remotes/{names[0]}"):
        names.append(names[0].partition("/")[2])
    for name in names:
        if name == await branches.current(git):
            raise invalid("into", f"must be another branch than the worktree's own, {name}")
        if "\0" not in name and (commit := await branches.tip(git, name)):
            return name, commit
    raise invalid("into", f"must name a local branch to merge into, and {names[0]!r} is none")


async def _merged(
    git: Git, row: WorktreeRow, into: str, old: str, head: str, message: str | None, *, squash: bool
) -> str:
    """The commit that the target is to be at."""
    fork_point = await git.ask("merge-base", old, head)
    if fork_point == head:
        return old
    if fork_point == old and not squash and message is None:
        return head
    code, output, problem = await git.execute(("merge-tree", "--write-tree", "--name-only", "-z", old, head))
    tree, *names = os.fsdecode(output).partition("\0\0")[0].removesuffix("\0").split("\0")
    if code == 1 and tree:
        advice = f"Merge {into} into the worktree, and resolve them there."
        raise refusal(row.path, names, f"The work conflicts with {into}", advice)
    if code:
        raise failure(problem if "--write-tree" not in problem else "Merging needs git 2.38 or later.")
    if squash and tree == await git.run("rev-parse", f"{old}^{{tree}}"):
        return old
    source = await branches.current(git) or head
    if message is None and squash:
        log = (
            "rev-list",
            "--reverse",
            "--no-merges",
            "--no-commit-header",
            "--format=* %s",
            f"{old}..{head}",
        )
        message = f"Squash {source}\n\n{await git.run(*log, '--')}"
    is_signed = await git.ask("config", "--type=bool", "commit.gpgSign") == "true"
    options = ["-p", old, *([] if squash else ["-p", head]), *(["--gpg-sign"] if is_signed else [])]
    text = await git.run("stripspace", stdin=message or f"Merge {source} into {into}")
    return await git.run("commit-tree", *options, tree, stdin=text + "\n")


async def _move_branch(git: Git, into: str, old: str, new: str) -> None:
    """Unlike `update-ref`, `branch` knows of a checkout that has left the branch only for a while."""
    if await branches.tip(git, into) != old:
        raise conflict(f"{into} has moved meanwhile. Merge again.")
    code, _output, problem = await git.execute(("branch", "--force", "--no-track", "--", into, new))
    if code:
        raise conflict(
            f"{into} cannot be moved. A checkout may be in the middle of a rebase of it. {problem}"
        )


async def _bring_along(git: Git, into: str, old: str, new: str) -> None:
    await _refuse_if_unfinished(git)
    changes = ("diff-tree", "-r", "-z", "--name-only", "--no-renames", old, new)
    touched, added = set(await git.names(*changes)), set(await git.names(*changes, "--diff-filter=A"))
    if names := await _in_the_way(git, touched, added):
        problem = f"The merge would touch uncommitted work in {git.folder}"
        raise refusal(git.folder, names, problem, "Commit it, or put it aside.")
    if (await branches.current(git), await branches.tip(git, into)) != (into, old):
        raise conflict(f"{into} has moved meanwhile. Merge again.")
    careful = ("--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore")
    with trio.CancelScope(shield=True):  # Cut off, it would leave the user's checkout half way.
        before = await trio.to_thread.run_sync(_stamps, git.folder, touched)
        try:
            await git.run("-c", "submodule.recurse=false", "merge", "--quiet", *careful, new)
        except RefusalError:
            if await branches.tip(git, into) == old:
                after = await trio.to_thread.run_sync(_stamps, git.folder, touched)
                written = {name for name in touched if after.get(name) != before.get(name)}
                await _take_back(git, written & added, written - added, old)
            raise


def _stamps(top: str, names: set[str]) -> dict[str, tuple[int, int]]:
    stamps = {}
    for name in names:
        with suppress(OSError):
            found = os.lstat(os.path.join(top, name))
            stamps[name] = found.st_ino, found.st_ctime_ns
    return stamps


async def _take_back(git: Git, added: set[str], replaced: set[str], old: str) -> None:
    """Git stops where a filter such as LFS fails, or a file cannot be written, and leaves the rest merged."""
    for name in added:
        with suppress(OSError):
            os.unlink(os.path.join(git.folder, name))
    if replaced:
        restore = (
            "--literal-pathspecs",
            "restore",
            f"--source={old}",
            "--staged",
            "--worktree",
            *_FROM_STDIN,
        )
        await git.execute(restore, os.fsencode("\0".join(replaced)))


async def _refuse_if_unfinished(git: Git) -> None:
    git_dir = Path(await git.run("rev-parse", "--absolute-git-dir"))
    unmerged = await saving.unmerged(git)
    if unmerged or any((git_dir / name).exists() for name in ("MERGE_HEAD", "rebase-merge", "rebase-apply")):
        problem = f"{git.folder} is in the middle of a merge or a rebase"
        raise refusal(git.folder, unmerged, problem, "Finish that first.")


async def _in_the_way(git: Git, touched: set[str], added: set[str]) -> list[str]:
    """What is uncommitted or ignored at, above or beneath a path that the merge changes."""
    places = touched | {str(folder) for name in touched for folder in PurePosixPath(name).parents}
    present = "".join(f"./{name}\0" for name in added if os.path.lexists(os.path.join(git.folder, name)))
    _code, ignored, _problem = await git.execute(("check-ignore", "-z", "--stdin"), os.fsencode(present))
    own = {*await _uncommitted(git), *(name[2:] for name in os.fsdecode(ignored).split("\0")[:-1])}
    return sorted(
        name
        for name in own
        if name in places or not touched.isdisjoint(map(str, PurePosixPath(name).parents))
    )
