"""A worktree's work: how it differs from its base, committing it, and merging it whole or not at all."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

from eyrie_trio.git import branches
from eyrie_trio.git import status as git_status
from eyrie_trio.git.command import Git, failure, require_success
from eyrie_trio.git.diffs import changes_between, diffs_between, name_in, refusal, shown_path
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, RefusalError, invalid
from eyrie_trio.protocol.limits import CHANGED_FILES_MAX
from eyrie_trio.protocol.scalars import without_absent
from eyrie_trio.store.tables.agents import ProcessRoster
from eyrie_trio.store.tables.worktrees import WorktreeRow
from eyrie_trio.text import repaired
from eyrie_trio.worktrees import repair, saved_work
from eyrie_trio.worktrees.fast_forward import Move, fast_forward, refuse_if_unfinished
from eyrie_trio.worktrees.manager import WorktreeRequest

IN_UTF_8: Final = ("i18n.commitEncoding=UTF-8", "i18n.logOutputEncoding=UTF-8")
_USAGE_ERROR: Final = 129
_NESTED_ADVICE: Final = (
    "To commit its files, delete its .git, and `git rm --cached` the folder if it was added. "
    "Otherwise ignore it, or make it a submodule."
)


class _Base(NamedTuple):
    name: str
    commit: str
    squashed: dict[str, str]
    """The worktree's commits that the base has as a squash, each with that squash."""
    others: list[str]
    """Commits that are no work of the task's: the base's own, and those of the base on its remotes."""


async def worktree_status(request: WorktreeRequest, worktree_id: str) -> shapes.WorktreeStatus:
    row = await request.worktrees.own(worktree_id)
    async with git_status.scratch_git(row.path, Path(repair.require_git_dir(row))) as git:
        base = await base_of(git, row)
        ahead = await git.run("rev-list", "--count", "HEAD", "--not", *base.others, *base.squashed, "--")
        behind = set((await git.run("rev-list", base.commit, "^HEAD", "--")).split())
        names = {*await git_status.uncommitted(git), *await git_status.nested_work(git)}
        is_merging = await git_status.is_merging(git)
        conflicts = {*await git_status.unmerged(git), *(await git_status.marked(git) if is_merging else ())}
        old, new = await git_status.trees_to_compare(git, await _fork_point(git, base))
        files, has_more = await changes_between(git, row.path, old, new)
    git = Git.only_in(row.path)
    upstream = await branches.upstream(git)
    found: shapes.WorktreeStatus = without_absent(
        branch=await branches.current(git),
        head=await git.run("rev-parse", "HEAD"),
        baseRef=base.name,
        ahead=int(ahead),
        behind=len(behind - set(base.squashed.values())),
        uncommitted=len(names),
        files=files,
        truncated=has_more or len(conflicts) > CHANGED_FILES_MAX or None,
        merging=is_merging or None,
        conflicts=[shown_path(row.path, name) for name in sorted(conflicts)[:CHANGED_FILES_MAX]] or None,
        upstream=upstream and repaired(upstream.split("/", 2)[-1]),
        unpushed=int(await git.run("rev-list", "--count", f"{upstream}..", "--")) if upstream else None,
    )
    return found


async def diff_worktree(
    request: WorktreeRequest, worktree_id: str, path: str | None = None
) -> list[shapes.Diff]:
    row = await request.worktrees.own(worktree_id)
    async with git_status.scratch_git(row.path, Path(repair.require_git_dir(row))) as git:
        old, new = await git_status.trees_to_compare(git, await _fork_point(git, await base_of(git, row)))
        return await diffs_between(git, row.path, old, new, path)


async def has_landed(row: WorktreeRow, task_branches: set[str]) -> bool:
    """Whether a remote, the base or a branch of the user's has all the work of the worktree's branch."""
    git = Git(row.repo_path)
    if (tip := await branches.tip(git, row.branch)) is None:
        return True
    base = await base_of(git, row, tip)
    if base.name == row.branch:
        return False
    if await branches.holders(git, tip) - {f"refs/heads/{name}" for name in task_branches - {base.name}}:
        return True
    # After a squash, a sync adds a merge commit that no other branch has, but no work.
    own = await git.run("rev-list", "--no-merges", tip, "--not", *base.others, *base.squashed, "--")
    return not own and not await branches.changed_files(git, await _fork_point(git, base, tip), tip)


async def base_of(git: Git, row: WorktreeRow, head: str = "HEAD") -> _Base:
    name, recorded = row.base_ref, row.base_commit
    if not name:
        name, recorded = await branches.resolve_base(Git(row.repo_path), None)
    name = name or "HEAD"
    commit = await branches.commit_of(git, name) or recorded or "HEAD"
    squashed = await branches.squashes(git, head, commit)
    return _Base(name, commit, squashed, [commit, *await branches.remote_tips(git, name)])


async def _fork_point(git: Git, base: _Base, head: str = "HEAD") -> str:
    """Returns the commit or tree to compare the worktree with, so that only unmerged work shows."""
    merged = await branches.hidden_merges(git, head, base.squashed)
    head = await with_merged_parents(git, head, merged)
    points = (await git.try_run("merge-base", "--all", head, *base.others, *merged) or "").split()
    if len(points) > 1 and (both := await git.try_run("merge-tree", "--write-tree", *points[:2])):
        return both
    return points[0] if points else await git.run("mktree")


async def with_merged_parents(git: Git, commit: str, merged: list[str]) -> str:
    """A commit with the same files, and with the squashed work among its parents, as after a true merge."""
    if not merged:
        return commit
    return await saved_work.commit_tree(git, f"{commit}^{{tree}}", [commit, *merged], "Squashed")


# Committing


async def commit_worktree(
    request: WorktreeRequest, worktree_id: str, message: str, paths: Sequence[str] | None = None
) -> shapes.Committed:
    async with request.worktrees.changing(worktree_id) as row:
        return await _commit(request.users_git(row).with_settings(*IN_UTF_8), message, paths)


async def _commit(git: Git, message: str, paths: Sequence[str] | None) -> shapes.Committed:
    _require_text(message)
    chosen = [name_in(git.folder, path, "paths") for path in paths or ()]
    pathspec = [f":(literal){name}" for name in chosen]
    await git_status.refuse_broken_index(git)
    is_merging, unmerged = await git_status.is_merging(git), await git_status.unmerged(git)
    if is_merging:
        await _refuse_unresolved(git, chosen)
    elif unmerged:
        advice = "Resolve them, and `git add` each."
        raise refusal(git.folder, unmerged, "The worktree has conflicts", advice, "conflicts")
    await _refuse_nested_work(git, ["."] if paths is None else chosen)
    await git_status.unhide(git)
    problem = "There is nothing to commit" + ("" if paths is None else " at those paths")
    nothing_to_commit = refusal(git.folder, [], problem, "No commit was made.", "nothingToCommit")
    if paths == [] or not (is_merging or await git_status.uncommitted(git, *pathspec)):
        raise nothing_to_commit
    options = ["--quiet", "--cleanup=whitespace", "--file=-"]
    if await git_status.stage_submodules(git, *pathspec):
        options.append("--allow-empty")  # Git 2.34 takes a commit of only an ignored submodule for empty.
    # New files are only announced, so that a commit which a hook refuses leaves what was staged as it was.
    if new := await git_status.untracked(git, *pathspec):
        await git_status.run_on(git, new, "add", "--intent-to-add", "--sparse")
    if not is_merging and await git.is_enabled("core.sparseCheckout"):
        pathspec = pathspec or ["."]  # `--all` would leave out what lies outside the sparse checkout.
    which = ("--only", "--", *pathspec) if pathspec else ("--all",)
    try:
        if pathspec and is_merging:  # A merge is committed whole, with the chosen paths added.
            which = ("--include", "--", *pathspec, *(f":(literal){name}" for name in unmerged))
        elif pathspec:
            await _refuse_if_untracking(git, pathspec)
        code, report, problem = await git.execute(("commit", *options, *which), os.fsencode(message))
        if code == 1 and report:  # Git prints a status if what was staged has been taken back on disk.
            raise nothing_to_commit
        require_success(("commit",), code, problem)
    except RefusalError:
        if new:
            await git_status.run_on(git, new, "reset", "--quiet")
        raise
    return {"commit": await git.run("rev-parse", "HEAD")}


async def _refuse_unresolved(git: Git, chosen: list[str]) -> None:
    if names := await git_status.marked(git):
        advice = "Resolve the conflicts, and remove the markers."
        raise refusal(git.folder, names, "Conflict markers are left", advice, "conflicts")
    if names := sorted(await git_status.undecided(git) - set(chosen)):
        problem = "Both sides changed a file in which git can put no markers"
        advice = "Replace it with the right version, or name it in paths to keep the worktree's."
        raise refusal(git.folder, names, problem, advice, "conflicts")


async def _refuse_if_untracking(git: Git, pathspec: list[str]) -> None:
    """Refuses to commit a `git rm --cached` by path: `commit --only` would add the file again from disk."""
    removals = ("diff-index", "--cached", "--diff-filter=D", "--name-only", "-z", "HEAD", "--")
    removed = await git.names(*removals, *pathspec)
    if names := [name for name in removed if os.path.isfile(os.path.join(git.folder, name))]:
        problem = "Git cannot stop tracking a file in a commit of chosen paths, or in a sparse checkout"
        raise refusal(git.folder, names, problem, "Run `git commit` in the worktree.")


async def _refuse_nested_work(git: Git, chosen: list[str]) -> None:
    """Refuses if a chosen path has work in a nested repository, of which a commit would take no file."""

    def is_chosen(name: str) -> bool:
        return any(it == "." or f"{it}/".startswith(f"{name}/") or name.startswith(f"{it}/") for it in chosen)

    if not (names := list(filter(is_chosen, await git_status.nested_work(git)))):
        return
    if others := sorted(set(names) - await git_status.submodules_in(git)):
        raise _nested_repository(git, others)
    advice = "Commit and push it in the submodule first, or commit only other paths."
    raise refusal(git.folder, names, "A submodule has uncommitted work", advice, "submoduleWork")


def _nested_repository(git: Git, names: list[str]) -> EyrieError:
    problem = "A folder is a repository of its own, so git would take none of its files"
    return refusal(git.folder, names, problem, _NESTED_ADVICE, "nestedRepository")


def _require_text(message: str) -> None:
    if not message.strip() or "\0" in message:
        raise invalid("message", "must have some text, and no NUL")


# Merging


async def merge_worktree(
    request: WorktreeRequest,
    worktree_id: str,
    into: str | None = None,
    squash: bool | None = None,
    message: str | None = None,
) -> shapes.Committed:
    """Makes the merge's commit without touching any checkout, and then fast-forwards the target to it."""
    async with request.worktrees.changing(worktree_id) as row, request.worktrees.merge_locks[row.repo_path]:
        git = request.users_git(row)._replace(runs_hooks=False, settings=IN_UTF_8)
        if message is not None:
            _require_text(message)
        await refuse_if_unfinished(git)
        into, old = await _target(git, row, into)
        head = await git.run("rev-parse", "HEAD")
        new = await (_squashed if squash else _merged)(git, into, old, head, message)
        await _refuse_if_partly_redone(git, Move(into, old, new), head)
        if new == old:
            await _refuse_nested_work(git, ["."])
            if names := await git_status.uncommitted(git):
                problem = "The worktree has only uncommitted work"
                raise refusal(row.path, names, problem, "Commit it first.", "uncommitted")
            if squash and not await branches.is_ancestor(git, head, old):  # The target has the work already.
                await git.run("update-ref", branches.squash_ref(head, old), old)
            return {"commit": old}
        await _refuse_unreachable_submodules(git, old, new)
        if squash:  # Written first, so that no kill loses it. It counts only where a branch has the squash.
            await git.run("update-ref", branches.squash_ref(head, new), new)
        try:
            await fast_forward(git, row, Move(into, old, new), ProcessRoster(request.db))
        except EyrieError:
            if squash:
                await git.try_run("update-ref", "-d", branches.squash_ref(head, new))
            raise
        return {"commit": new}


async def _refuse_if_partly_redone(git: Git, move: Move, head: str) -> None:
    """Refuses if the branch was reset after a squash, and has committed only part of that work again.

    Git does not record whether a reset was soft, so the rest may or may not be meant to leave the target.
    """
    for work in await branches.abandoned_squashes(git, head, move.old):
        fork_point = await git.try_run("merge-base", work, head, move.old) or await git.run("mktree")
        landed = (await branches.changed_files(git, fork_point, work)).keys()
        is_redone = landed & await branches.changed_files(git, fork_point, head)
        dropped = landed & await branches.changed_files(git, work, head)
        if is_redone and (names := dropped & (await branches.changed_files(git, head, move.new)).keys()):
            problem = f"The branch was reset after a squash, and {move.branch} would keep changes it dropped"
            advice = f"Merge {move.branch} into the worktree, as a sync does, and then drop them again."
            raise refusal(git.folder, sorted(names), problem, advice, "conflicts")


async def _target(git: Git, row: WorktreeRow, into: str | None) -> tuple[str, str]:
    names = [into] if into else [(await base_of(git, row)).name]
    if not into and await git.try_run("show-ref", "--verify", f"refs/remotes/{names[0]}"):
        names.append(names[0].partition("/")[2])
    for name in names:
        if name == await branches.current(git):
            raise invalid("into", f"must be another branch than the worktree's own, {name}")
        if "\0" not in name and (commit := await branches.tip(git, name)):
            return name, commit
    raise invalid("into", f"must name a local branch to merge into, and {names[0]!r} is none")


async def _merged(git: Git, into: str, old: str, head: str, message: str | None) -> str:
    """Returns the commit that merges `head` into the target, which is at `old`."""
    fork_point, squashed = await git.try_run("merge-base", old, head), await branches.squashes(git, head, old)
    if fork_point == head or head in squashed:
        return old
    if fork_point == old and message is None:
        return head
    tree = await _merged_tree(git, into, old, head, squashed)
    message = message or f"Merge {await branches.current(git) or head} into {into}"
    return await _commit_tree(git, tree, [old, head], message)


async def _squashed(git: Git, into: str, old: str, head: str, message: str | None) -> str:
    """Returns the commit that squashes `head` onto `old`. Commits from the target's remote stay whole."""
    remote_tips = await branches.remote_tips(git, into)
    if remote_tips and (theirs := await git.try_run("merge-base", head, *remote_tips)):
        has_both = await git.try_run("merge-base", old, theirs) in (old, theirs)
        old = await _merged(git, into, old, theirs, None if has_both else f"Merge the remote's {into}")
    squashed = await branches.squashes(git, head, old)
    tree = await _merged_tree(git, into, old, head, squashed)
    if tree == await git.run("rev-parse", f"{old}^{{tree}}"):
        return old
    if message is None:
        log = ("rev-list", "--reverse", "--no-merges", "--no-commit-header", "--format=* %s")
        subjects = await git.run(*log, head, "--not", old, *squashed, "--")
        message = f"Squash {await branches.current(git) or head}\n\n{subjects}"
    return await _commit_tree(git, tree, [old], message)


async def _merged_tree(git: Git, into: str, old: str, head: str, squashed: dict[str, str]) -> str:
    merged = await branches.hidden_merges(git, head, squashed)
    old, head = await with_merged_parents(git, old, merged), await with_merged_parents(git, head, merged)
    fork_points = (await git.try_run("merge-base", "--all", head, old) or "").split()
    trees = await git.run("rev-parse", *(f"{commit}^{{tree}}" for commit in (old, head, *fork_points)))
    ours, theirs, *bases = trees.split()
    if bases in ([ours], [theirs]):  # Only one side has changed, so even git 2.34 can do it.
        return theirs if bases == [ours] else ours
    code, output, problem = await git.execute(("merge-tree", "--write-tree", "--name-only", "-z", old, head))
    tree, *names = os.fsdecode(output).partition("\0\0")[0].removesuffix("\0").split("\0")
    if code == 1 and tree:
        advice = f"Merge {into} into the worktree, as a sync does for its base, and resolve them there."
        raise refusal(git.folder, names, f"The work conflicts with {into}", advice, "conflicts")
    if code == _USAGE_ERROR:
        problem = (
            f"{into} has moved on, and merging the two needs git 2.38 or later. This is "
            f"{await git.run('version')}. Upgrade it, or first merge {into} into the worktree."
        )
        raise EyrieError("git.failed", problem, {"reason": "gitTooOld"})
    if code:
        raise failure(problem)
    return tree


async def _commit_tree(git: Git, tree: str, parents: list[str], message: str) -> str:
    options = [part for parent in parents for part in ("-p", parent)]
    if await git.is_enabled("commit.gpgSign"):
        options.append("--gpg-sign")
    text = await git.run("stripspace", stdin=message)
    return await git.run("commit-tree", *options, tree, stdin=text + "\n")


async def _refuse_unreachable_submodules(git: Git, old: str, new: str) -> None:
    """Refuses a nested repository's commit that others cannot fetch, since a merge carries only its id."""
    nested = await branches.changed_repositories(git, old, new)
    submodules, unpushed = await git_status.submodules_in(git, new) if nested else set(), []
    for name, commit in nested.items():
        if name not in submodules:
            raise _nested_repository(git, [name])
        inner = Git.only_in(os.path.join(git.folder, name))
        if await inner.try_run("rev-list", "-1", commit, "--not", "--remotes", "--"):
            unpushed.append(name)
    if unpushed:
        problem = "A submodule is at a commit that only this worktree has"
        raise refusal(git.folder, unpushed, problem, "Push it from the submodule first.", "submoduleWork")
