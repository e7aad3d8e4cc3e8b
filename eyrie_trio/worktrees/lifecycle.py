"""Making, listing, setting up and removing worktrees.

A task's new worktree takes the path, branch and base of its last one, so that its sessions can go on.
"""

import os
import re
from contextlib import nullcontext, suppress
from typing import Final

import trio

from eyrie_trio.git import branches
from eyrie_trio.git.command import Git, failure
from eyrie_trio.git.diffs import refusal
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, RefusalError, conflict, not_found
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database, storage_error
from eyrie_trio.store.tables import projects, tasks, worktrees
from eyrie_trio.store.tables.worktrees import Predecessor, WorktreeRow
from eyrie_trio.worktrees import checkout, merge, repair, saved_work
from eyrie_trio.worktrees.manager import WorktreeRequest

_SLUG_CHARS: Final = 40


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
        row, before = await _reserve(request, task_id, repo_id, branch)
        git, is_new_branch = Git(row.repo_path), False
        async with managed.making(row) as until_deleted:
            try:
                with until_deleted:
                    async with managed.repo_locks[row.repo_path]:
                        is_new_branch = not await branches.exists(git, row.branch)
                        row = await _on_branch(row, base_ref, before, is_new=is_new_branch)
                        rows.require(request.db, "task", task_id)
                        await checkout.register(row)
                    await _fill(request, row, before, restore=bool(restore), is_new_branch=is_new_branch)
                    return worktrees.get(request.db, row.id)
                raise not_found("task", task_id)
            except (EyrieError, OSError) as error:
                await managed.setups.stop(row.id)
                await managed.discard(row)
                if is_new_branch:
                    with suppress(EyrieError):
                        await branches.delete(git, row.branch)
                raise (storage_error(error) if isinstance(error, OSError) else error) from None


async def _reserve(
    request: WorktreeRequest, task_id: str, repo_id: str, branch: str | None
) -> tuple[WorktreeRow, Predecessor | None]:
    """Chooses the new worktree's path and branch, and stores its row. Also returns the task's last one."""
    db, root, worktree_id = request.db, request.worktrees.root, new_id()
    task, repo = tasks.get(db, task_id), projects.get_repo(db, repo_id)
    if not os.path.isdir(repo["path"]):
        raise failure(f"{repo['path']} is gone. If the repository was moved, give its new place.")
    before = await _predecessor(db, root, task, repo)
    branch = branch or (before.branch if before else await _default_branch(Git(repo["path"]), task))
    path = before.path if before else os.path.join(root, f"{_slug(task['title'])}-{worktree_id}")
    if (leftover := worktrees.holding(db, path)) and leftover.purge_requested_at is not None:
        with suppress(OSError):
            await request.worktrees.purge(leftover.id)
    worktrees.require_vacancy(db, task_id, repo_id)
    if os.path.lexists(path) or worktrees.holding(db, path):
        raise conflict(f"The task's worktree belongs at {path}, which is taken. Move that away.")
    row = WorktreeRow(worktree_id, task_id, task["projectId"], repo_id, repo["path"], path, branch)
    with db.transaction():
        rows.require(db, "repo", repo_id)
        worktrees.reserve(db, row)
    return row, before


async def _predecessor(db: Database, root: str, task: shapes.Task, repo: shapes.Repo) -> Predecessor | None:
    """Finds the task's last worktree. Version 0.1 recorded none, but its sessions' paths end with its id."""
    if recorded := worktrees.predecessor(db, task["id"], repo["path"]):
        return recorded
    git = Git(repo["path"])
    is_only_repo = set(projects.get(db, task["projectId"])["repoIds"]) <= {repo["id"]}
    for path in worktrees.unrecorded_folders(db, task["id"]):
        if os.path.dirname(path) == root and not os.path.lexists(path):
            saved_ref = saved_work.SAVED_REFS + path.rpartition("-")[2]
            if branch := await saved_work.branch_saved_from(git, saved_ref):
                return Predecessor(path, branch, None, saved_ref)
            if is_only_repo:
                return Predecessor(path, await _default_branch(git, task), None, None)
    return None


async def _default_branch(git: Git, task: shapes.Task) -> str:
    """Names a task's branch. If a branch is called `eyrie`, git cannot have a folder of that name too."""
    separator = "-" if await branches.tip(git, "eyrie") else "/"
    return f"eyrie{separator}{_slug(task['title'])}-{task['id'][:8]}"


def _slug(title: str) -> str:
    """A title's plain letters and digits, which are safe in a folder's name and a branch's."""
    return "-".join(re.findall("[a-z0-9]+", title.lower()))[:_SLUG_CHARS].rstrip("-") or "task"


async def _on_branch(
    row: WorktreeRow, base_ref: str | None, before: Predecessor | None, *, is_new: bool
) -> WorktreeRow:
    """Makes the worktree's branch if it is new, and returns the row with its base.

    Git refuses a base for an existing branch. An app that repeats its last request is spared that refusal.
    """
    git, last = Git(row.repo_path), before if before and before.branch == row.branch else None
    kept = last.base_ref if last and last.base_ref and await branches.commit_of(git, last.base_ref) else None
    name, commit = await branches.resolve_base(git, base_ref or kept)
    is_repeated = last and last.base_ref in (None, name)
    if is_new or (base_ref and not is_repeated):
        await branches.make(git, row.branch, commit, is_base_given=bool(base_ref))
    return row._replace(base_ref=name, base_commit=commit)


async def _fill(
    request: WorktreeRequest,
    row: WorktreeRow,
    before: Predecessor | None,
    *,
    restore: bool,
    is_new_branch: bool,
) -> None:
    """Writes the worktree's files, shows it to clients, and starts its set-up."""
    db, environment, warnings = request.db, request.environment, []
    is_trusted = projects.get(db, row.project_id)["trusted"]
    await checkout.check_out(row, environment, runs_hooks=is_trusted)
    if restore and is_new_branch and before and before.branch == row.branch:
        news = f"{row.branch} was gone, so it was made anew."
        warnings.append(f"{news} If it was renamed, its commits are not here.")
    if restore and before and before.saved_ref:
        warnings += await saved_work.restore(row, before.saved_ref, environment)
    elif restore:
        warnings.append("There was no saved work to restore.")
    warnings += await checkout.add_extras(row, projects.get_repo(db, row.repo_id))
    if is_trusted:
        await checkout.run_checkout_hooks(row, environment)
        if not projects.repo_command(db, row.repo_id, "setup"):
            warnings += await checkout.missing_hooks(row)
    with db.transaction():
        rows.once(db, request.key, lambda: row.id)
        worktrees.put_to_use(db, row, warnings, is_restored=restore)
        request.worktrees.setups.start(row, environment)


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


async def set_up_worktree(request: WorktreeRequest, worktree_id: str) -> shapes.Worktree:
    db, managed = request.db, request.worktrees
    async with managed.locked(worktree_id) as row:
        if row.id in managed.setups.running:
            raise conflict("The worktree's set-up is still running. Wait for it to end.")
        repair.require_git_dir(row)
        warnings = await checkout.add_extras(row, projects.get_repo(db, row.repo_id))
        with db.transaction():
            rows.require(db, "worktree", row.id)
            worktrees.set_warnings(db, row.id, warnings)
            managed.setups.start(row, request.environment)
    return worktrees.get(db, worktree_id)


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
            await branches.delete(Git(row.repo_path), row.branch)
            removed["deletedBranch"] = row.branch
    return removed
