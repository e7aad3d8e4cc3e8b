"""Keeping a worktree's branch in step with others: merging its base in, taking that back, and pushing it."""

from typing import Final

from eyrie_trio.git import branches, status
from eyrie_trio.git.command import Git, require_success
from eyrie_trio.git.diffs import refusal
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import invalid
from eyrie_trio.store.tables.worktrees import WorktreeRow
from eyrie_trio.text import repaired
from eyrie_trio.worktrees import merge, saved_work
from eyrie_trio.worktrees.fast_forward import MERGE_SETTINGS, refuse_if_in_the_way, refuse_if_unfinished
from eyrie_trio.worktrees.manager import WorktreeRequest

_ABORTED_REFS: Final = "refs/eyrie/aborted/"
# These override the settings with which a merge would stop short, squash, or move uncommitted work.
_PLAIN_MERGE: Final = ("--ff", "--commit", "--no-squash", "--no-autostash", "--no-rerere-autoupdate")
# Git and ssh would run these programs to ask for a password, and wait for the answer.
_NO_ASKING: Final = {"GIT_ASKPASS": "", "SSH_ASKPASS": ""}


async def sync_worktree(
    request: WorktreeRequest, worktree_id: str, abort: bool | None = None
) -> shapes.WorktreeStatus:
    async with request.worktrees.changing(worktree_id) as row, request.syncing(row.path):
        await (_abort if abort else _merge_base_in)(request.users_git(row), row)
        return await merge.worktree_status(request, worktree_id)


async def _merge_base_in(git: Git, row: WorktreeRow) -> None:
    """Merges the base into the worktree. A conflict leaves the merge open, and any other failure ends it."""
    await status.refuse_broken_index(git)
    await refuse_if_unfinished(git)
    base = await merge.base_of(git, row)
    if await branches.is_ancestor(git, base.commit, "HEAD"):
        return
    # Without its squashed commits as parents, the base would conflict with the worktree's own earlier work.
    landed = [work for work in base.squashed if await branches.is_ancestor(git, work, "HEAD")]
    theirs = await merge.with_merged_parents(git, base.commit, landed)
    fork_point = await git.try_run("merge-base", "HEAD", theirs) or "HEAD"
    await refuse_if_in_the_way(git, await branches.changed_files(git, fork_point, theirs))
    if names := await status.staged(git):
        problem = "Git cannot merge while changes are staged"
        raise refusal(row.path, names, problem, "Commit them first.", "inTheWay")
    message = f"Merge {base.name} into {row.branch}"
    command = ("merge", "--quiet", "--no-edit", *_PLAIN_MERGE, "-m", message, theirs)
    code, _output, problem = await git.with_settings(*MERGE_SETTINGS, *merge.IN_UTF_8).execute(command)
    if code and not await status.unmerged(git):
        await git.try_run("merge", "--abort")  # A hook or the signing has refused the commit.
        require_success(command, code, problem)


async def _abort(git: Git, row: WorktreeRow) -> None:
    """Takes an open merge back. Uncommitted work in the files that the merge did not touch stays."""
    if not await status.is_merging(git):
        raise refusal(row.path, [], "The worktree has no merge to abort", "Nothing changed.", "notMerging")
    await saved_work.save_files(row, git.inherited, _ABORTED_REFS + row.id)
    touched = {*await status.merged_files(git), *await status.unmerged(git)}
    # Git's abort discards all that is staged, and fails if a merged file has an edit that is not staged.
    if others := set(await status.staged(git)) - touched:
        await status.run_on(git, others, "reset", "--quiet")
    edited = touched.intersection(await git.names("diff-files", "--name-only", "-z"))
    await git.run("update-index", "--add", "--remove", "-z", "--stdin", stdin="\0".join(edited))
    await git.with_settings(*MERGE_SETTINGS).run("merge", "--abort")


async def push_worktree(
    request: WorktreeRequest, worktree_id: str, remote: str | None = None
) -> shapes.Pushed:
    """Pushes the branch under its own name. Since the refs are spelled out, no setting can force the push."""
    row = await request.worktrees.own(worktree_id)
    git = request.users_git(row)
    if (branch := await branches.current(git)) is None:
        raise refusal(git.folder, [], "The worktree is on no branch", "Switch to one first.", "detached")
    remotes = (await git.run("remote")).splitlines()
    remote = remote or await _default_remote(git, branch, remotes)
    if remote is None or remote not in remotes:
        raise invalid("remote", f"must name one of the repository's remotes: {', '.join(remotes) or 'none'}")
    git = git.with_env(**_NO_ASKING).with_settings("credential.interactive=false")
    ref, commit = f"refs/heads/{branch}", await git.run("rev-parse", "HEAD")
    if not git.runs_hooks and await git.try_run("ls-files", ":(attr:filter=lfs)"):
        await git.run("lfs", "push", "--", remote, ref)  # Otherwise a hook uploads these files.
    tracking = [] if await git.try_run("config", f"branch.{branch}.merge") else ["--set-upstream"]
    await git.run("push", "--quiet", "--no-follow-tags", *tracking, "--", remote, f"{ref}:{ref}")
    if not await git.try_run("rev-parse", "--verify", "@{upstream}"):
        # A shallow or single-branch clone keeps no record of the push, so the work would seem unpushed.
        await git.run("update-ref", f"refs/remotes/{remote}/{branch}", commit)
    request.worktrees.announce(row)
    return {"remote": remote, "branch": repaired(branch), "commit": commit}


async def _default_remote(git: Git, branch: str, remotes: list[str]) -> str | None:
    for setting in (f"branch.{branch}.pushRemote", "remote.pushDefault", f"branch.{branch}.remote"):
        if (name := await git.try_run("config", setting)) not in (None, "."):
            return name
    return remotes[0] if len(remotes) == 1 else "origin"
