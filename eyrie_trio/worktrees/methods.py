"""The handlers of the `worktree.*` methods."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

import attrs
import trio

from eyrie_trio.git.command import Git
from eyrie_trio.git.diffs import refusal
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, RefusalError
from eyrie_trio.sessions.manager import Request
from eyrie_trio.store.db import rows
from eyrie_trio.store.tables import projects, worktrees
from eyrie_trio.store.tables.agents import ProcessRoster
from eyrie_trio.store.tables.worktrees import WorktreeRow
from eyrie_trio.worktrees import merge, repair, sync
from eyrie_trio.worktrees.manager import Worktrees


@attrs.define
class WorktreeRequest(Request):
    worktrees: Worktrees
    syncing: Callable[[str], AbstractAsyncContextManager[None]]
    """Tells undo that no agent makes the changes to a checkout during the block."""


async def create_worktree(
    request: WorktreeRequest,
    task_id: str,
    repo_id: str,
    branch: str | None = None,
    base_ref: str | None = None,
    restore: bool | None = None,
    idempotency_key: str | None = None,
) -> shapes.Worktree:
    managed, key = request.worktrees, request.key
    # A request that repeats a key waits for the first one, which may still be checking out.
    async with managed.key_locks.setdefault(key.key, trio.Lock()) if key else nullcontext():
        if key and (worktree_id := rows.made_with(request.db, key)):
            return await managed.get(worktree_id)
        return await managed.create(
            task_id, repo_id, branch, base_ref, request.environment, key, restore=bool(restore)
        )


async def list_worktrees(
    request: WorktreeRequest,
    task_id: str | None = None,
    repo_id: str | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> shapes.Listing[shapes.Worktree]:
    rows.require_given(request.db, task=task_id, repo=repo_id)
    filters = {"task_id": task_id, "repo_id": repo_id}
    for each in rows.page(request.db, "live_worktrees", worktrees.get, filters, limit, cursor)["items"]:
        with suppress(RefusalError):  # It has been removed meanwhile.
            await request.worktrees.get(each["id"])  # This follows a rename of its branch.
    return rows.page(request.db, "live_worktrees", worktrees.get, filters, limit, cursor)


async def worktree_status(request: WorktreeRequest, worktree_id: str) -> shapes.WorktreeStatus:
    return await merge.status(await request.worktrees.own(worktree_id))


async def diff_worktree(
    request: WorktreeRequest, worktree_id: str, path: str | None = None
) -> list[shapes.Diff]:
    return await merge.diff(await request.worktrees.own(worktree_id), path)


async def commit_worktree(
    request: WorktreeRequest, worktree_id: str, message: str, paths: Sequence[str] | None = None
) -> shapes.Committed:
    async with request.worktrees.changing(worktree_id) as row:
        return await merge.commit(_users_git(request, row), message, paths)


async def sync_worktree(
    request: WorktreeRequest, worktree_id: str, abort: bool | None = None
) -> shapes.WorktreeStatus:
    async with request.worktrees.changing(worktree_id) as row, request.syncing(row.path):
        await (sync.abort if abort else sync.merge_base_in)(_users_git(request, row), row)
        return await merge.status(row)


async def push_worktree(
    request: WorktreeRequest, worktree_id: str, remote: str | None = None
) -> shapes.Pushed:
    row = await request.worktrees.own(worktree_id)
    pushed = await sync.push(_users_git(request, row), remote)
    request.worktrees.announce(row)
    return pushed


def _users_git(request: WorktreeRequest, row: WorktreeRow) -> Git:
    """Returns a git that has the client's environment, and runs hooks only in a trusted project."""
    repair.require_git_dir(row)
    is_trusted = projects.get(request.db, row.project_id)["trusted"]
    return Git(row.path, runs_hooks=is_trusted, inherited=request.environment)


async def merge_worktree(
    request: WorktreeRequest,
    worktree_id: str,
    into: str | None = None,
    squash: bool | None = None,
    message: str | None = None,
) -> shapes.Committed:
    async with request.worktrees.changing(worktree_id) as row, request.worktrees.merge_locks[row.repo_path]:
        environment, roster = request.environment, ProcessRoster(request.db)
        return await merge.merge(row, into, message, environment, roster, squash=bool(squash))


async def set_up_worktree(request: WorktreeRequest, worktree_id: str) -> shapes.Worktree:
    await request.worktrees.set_up(await request.worktrees.own(worktree_id), request.environment)
    return worktrees.get(request.db, worktree_id)


async def remove_worktree(
    request: WorktreeRequest, worktree_id: str, delete_branch: bool | None = None
) -> shapes.RemovedWorktree:
    if not delete_branch:
        return await request.worktrees.remove(worktree_id, request.environment)
    row = await request.worktrees.own(worktree_id)
    task_branches = {each.branch for each in worktrees.every(request.db) if each.repo_path == row.repo_path}
    if not await merge.has_landed(row, task_branches):
        problem = f"{row.branch} has commits that are neither merged nor pushed"
        raise refusal(row.path, [], problem, "Merge or push them, or keep the branch.", "notLanded")
    removed = await request.worktrees.remove(worktree_id, request.environment)
    with suppress(EyrieError):  # The worktree is gone, so the result only says whether the branch went too.
        if await merge.has_landed(row, task_branches):  # An agent or the teardown may have committed.
            await Git(row.repo_path).run("branch", "--delete", "--force", "--", row.branch)
            removed["deletedBranch"] = row.branch
    return removed
