"""Managed worktrees."""

from collections.abc import Awaitable, Sequence
from contextlib import suppress

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import RefusalError
from eyrie_trio.protocol.methods.worktrees import WorktreeMethods
from eyrie_trio.server.handlers.table import handles
from eyrie_trio.server.request import Request
from eyrie_trio.store.db import rows
from eyrie_trio.store.tables import projects, worktrees
from eyrie_trio.store.tables.agents import ProcessLedger
from eyrie_trio.worktrees import merge

handles(WorktreeMethods.get).by(lambda request: request.workspace.worktrees.get)
handles(WorktreeMethods.setup)(
    lambda request, worktree_id: request.workspace.worktrees.set_up(worktree_id, request.caller.environment)
)
handles(WorktreeMethods.remove)(
    lambda request, worktree_id: request.workspace.worktrees.remove(worktree_id, request.caller.environment)
)


@handles(WorktreeMethods.create)
def _create(
    request: Request,
    task_id: str,
    repo_id: str,
    branch: str | None = None,
    base_ref: str | None = None,
    restore: bool | None = None,
) -> Awaitable[shapes.Worktree]:
    return request.workspace.worktrees.create(
        task_id, repo_id, branch, base_ref, request.caller.environment, restore=bool(restore)
    )


@handles(WorktreeMethods.list)
async def _list(
    request: Request,
    task_id: str | None = None,
    repo_id: str | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> shapes.Listing[shapes.Worktree]:
    rows.require_given(request.db, task=task_id, repo=repo_id)
    filters = {"task_id": task_id, "repo_id": repo_id}
    for each in rows.page(request.db, "live_worktrees", worktrees.get, filters, limit, cursor)["items"]:
        with suppress(RefusalError):  # It has been removed meanwhile.
            await request.workspace.worktrees.get(each["id"])  # This follows a rename of its branch.
    return rows.page(request.db, "live_worktrees", worktrees.get, filters, limit, cursor)


@handles(WorktreeMethods.status)
async def _status(request: Request, worktree_id: str) -> shapes.WorktreeStatus:
    return await merge.status(await request.workspace.worktrees.own(worktree_id))


@handles(WorktreeMethods.diff)
async def _diff(request: Request, worktree_id: str, path: str | None = None) -> list[shapes.Diff]:
    return await merge.diff(await request.workspace.worktrees.own(worktree_id), path)


@handles(WorktreeMethods.commit)
async def _commit(
    request: Request, worktree_id: str, message: str, paths: Sequence[str] | None = None
) -> shapes.Committed:
    row = await request.workspace.worktrees.own(worktree_id)
    trusted = projects.get(request.db, row.project_id)["trusted"]
    return await merge.commit(row, message, paths, request.caller.environment, runs_hooks=trusted)


@handles(WorktreeMethods.merge)
async def _merge(
    request: Request,
    worktree_id: str,
    into: str | None = None,
    squash: bool | None = None,
    message: str | None = None,
) -> shapes.Committed:
    row = await request.workspace.worktrees.own(worktree_id)
    async with request.workspace.worktrees.merge_locks[row.repo_path]:
        environment, ledger = request.caller.environment, ProcessLedger(request.db)
        return await merge.merge(row, into, message, environment, ledger, squash=bool(squash))
