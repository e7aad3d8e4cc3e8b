"""The handlers of the `worktree.*` methods."""

from collections.abc import Awaitable, Sequence
from contextlib import suppress

import attrs

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import RefusalError
from eyrie_trio.sessions.manager import Request
from eyrie_trio.store.db import rows
from eyrie_trio.store.tables import projects, worktrees
from eyrie_trio.store.tables.agents import ProcessLedger
from eyrie_trio.worktrees import merge
from eyrie_trio.worktrees.manager import Worktrees


@attrs.define
class WorktreeRequest(Request):
    worktrees: Worktrees


def create_worktree(
    request: WorktreeRequest,
    task_id: str,
    repo_id: str,
    branch: str | None = None,
    base_ref: str | None = None,
    restore: bool | None = None,
) -> Awaitable[shapes.Worktree]:
    return request.worktrees.create(
        task_id, repo_id, branch, base_ref, request.environment, restore=bool(restore)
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
    row = await request.worktrees.own(worktree_id)
    trusted = projects.get(request.db, row.project_id)["trusted"]
    return await merge.commit(row, message, paths, request.environment, runs_hooks=trusted)


async def merge_worktree(
    request: WorktreeRequest,
    worktree_id: str,
    into: str | None = None,
    squash: bool | None = None,
    message: str | None = None,
) -> shapes.Committed:
    row = await request.worktrees.own(worktree_id)
    async with request.worktrees.merge_locks[row.repo_path]:
        environment, ledger = request.environment, ProcessLedger(request.db)
        return await merge.merge(row, into, message, environment, ledger, squash=bool(squash))


async def set_up_worktree(request: WorktreeRequest, worktree_id: str) -> shapes.Worktree:
    return await request.worktrees.set_up(worktree_id, request.environment)


async def remove_worktree(request: WorktreeRequest, worktree_id: str) -> shapes.RemovedWorktree:
    return await request.worktrees.remove(worktree_id, request.environment)
