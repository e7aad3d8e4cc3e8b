"""Managed worktrees: one per task and repo, under the home, and never removed before their work is saved."""

import logging
import os
import re
import shlex
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Final
from weakref import WeakValueDictionary

import trio

from eyrie_trio import host
from eyrie_trio.git import branches
from eyrie_trio.git.command import Git, failure
from eyrie_trio.git.diffs import refusal, some_of
from eyrie_trio.processes.run import Environment
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, RefusalError, StorageError, conflict, not_found
from eyrie_trio.protocol.events import Body, Notice, RunCompleted
from eyrie_trio.protocol.limits import IGNORED_NAMED_MAX
from eyrie_trio.protocol.scalars import new_id, without_absent
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database, storage_error
from eyrie_trio.store.db.rows import IdempotencyKey
from eyrie_trio.store.log.tail import OpenItems
from eyrie_trio.store.tables import projects, sessions, tasks, worktrees
from eyrie_trio.store.tables.agents import WorktreeRoster
from eyrie_trio.store.tables.worktrees import Predecessor, WorktreeRow
from eyrie_trio.worktrees import checkout, repair, saved_work
from eyrie_trio.worktrees.setup import Setups

_SLUG_CHARS: Final = 40
_NOTICE_OUTPUT_CHARS: Final = 1000

_logger = logging.getLogger(__name__)


class Worktrees:
    def __init__(
        self, manager: SessionManager, root: Path, setups: Setups, wake_reaper: Callable[[], None]
    ) -> None:
        self._manager = manager
        self._db = manager.services.db
        self.root = host.real_path(root)
        self._setups = setups
        self._wake_reaper = wake_reaper
        self._folder_locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        # Two gits that change one repo's list of worktrees trip over each other's half-written files.
        self._repo_locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self.merge_locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self._being_made: dict[str, trio.CancelScope] = {}
        self._being_changed: dict[str, trio.Event] = {}  # By path. The event is set when the change ends.
        self.key_locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()

    # Using

    async def get(self, worktree_id: str) -> shapes.Worktree:
        await self._current(worktree_id)
        return worktrees.get(self._db, worktree_id)

    async def own(self, worktree_id: str) -> WorktreeRow:
        """Returns a worktree's row. Raises if this home is a copy, and the worktree is the original's."""
        await repair.require_own(worktrees.require(self._db, worktree_id))
        return await self._current(worktree_id)

    async def set_up(self, row: WorktreeRow, environment: Environment) -> None:
        async with self._folder_locks[row.path]:
            row = worktrees.require(self._db, row.id)
            if row.id in self._setups.running:
                raise conflict("The worktree's set-up is still running. Wait for it to end.")
            repair.require_git_dir(row)
            warnings = await self._add_submodules_and_copies(row)
            with self._db.transaction():
                rows.require(self._db, "worktree", row.id)
                worktrees.set_warnings(self._db, row.id, warnings)
                self._setups.start(row, environment)

    @asynccontextmanager
    async def changing(self, worktree_id: str) -> AsyncIterator[WorktreeRow]:
        """Gives a worktree to one commit, sync or merge. No turn starts or resumes until the block ends."""
        async with self._folder_locks[worktrees.require(self._db, worktree_id).path]:
            row = await self.own(worktree_id)
            for session in self._sessions_at_work(row):
                async with self._manager.in_order(session.id):  # An answer may be on its way to the agent.
                    pass
            for session in self._sessions_at_work(row):
                if not any(item.kind == "clientTool" for item in OpenItems(self._db, session.key).values()):
                    problem = f"Session {session.id[:8]} has a turn at work in the worktree"
                    raise refusal(row.path, [], problem, "Wait for it, or interrupt it.", "runOpen")
            self._being_changed[row.path] = trio.Event()
            try:
                yield row
            finally:
                self._being_changed.pop(row.path).set()
        self.announce(row)

    def announce(self, row: WorktreeRow) -> None:
        """Tells subscribers that the worktree's status has changed."""
        with suppress(StorageError), self._db.transaction():  # Git's work is done, even on a full disk.
            self._db.touch("worktree", row.id)

    def _sessions_at_work(self, row: WorktreeRow) -> list[sessions.SessionRow]:
        found = (sessions.find(self._db, each) for each in worktrees.sessions_in_turns(self._db))
        return [session for session in found if session and _works_in(session, row.path)]

    async def wait_for_changes(self, session_id: str) -> None:
        """Waits until no commit, sync or merge is under way in a worktree that the session works in."""
        while self._being_changed and (session := sessions.find(self._db, session_id)):
            if not (ends := [end for path, end in self._being_changed.items() if _works_in(session, path)]):
                return
            await ends[0].wait()

    async def _current(self, worktree_id: str) -> WorktreeRow:
        """Returns a worktree's row with the branch that it is on now, and stores that branch."""
        branch = await checkout.branch_of(worktrees.require(self._db, worktree_id))
        row = worktrees.require(self._db, worktree_id)
        if branch and branch != row.branch:
            with self._db.transaction():
                rows.change(self._db, "worktree", row.id, branch=branch)
        return row._replace(branch=branch or row.branch)

    # Hooks around a run

    async def wait_for_setup(self, session_id: str, _run_id: str) -> list[Body]:
        """Holds a run back until its worktree is ready for it, and warns if the set-up has failed."""
        await self.wait_for_changes(session_id)
        try:
            if (row := self._worktree_of(session_id)) is None:
                if session := sessions.find(self._db, session_id):
                    _require_not_removed(self._db, session.cwd)
                return []
            await repair.require_own(row)
        except RefusalError as error:
            return [RunCompleted("failed", error=error.to_wire())]
        if row.id in self._being_made:
            async with self._folder_locks[row.path]:  # Its maker holds the lock until it is done.
                pass
        live = self._manager.find(session_id)
        await self._repeat_cut_off_setup(row, live.memory.environment if live else None)
        await self._setups.wait(row.id)
        setup = worktrees.setup_of(self._db, row.id)
        if setup is None or setup["status"] != "failed":
            return []
        code = f" with exit code {setup['exitCode']}" if "exitCode" in setup else ""
        text = f"The worktree's set-up failed{code}. To run it again: `eyrie worktree setup {row.id[:8]}`."
        output = setup.get("output", "")[-_NOTICE_OUTPUT_CHARS:]
        return [Notice("warning", "worktree.setupFailed", f"{text}\n{output}".strip())]

    async def announce_branch(self, session_id: str, _run_id: str) -> list[Body]:
        if row := self._worktree_of(session_id):
            with suppress(RefusalError):  # It is being deleted.
                await self.get(row.id)
        return []

    def _worktree_of(self, session_id: str) -> WorktreeRow | None:
        session = sessions.find(self._db, session_id)
        is_inside = session and session.cwd.startswith(self.root)
        return worktrees.holding(self._db, session.cwd) if session and is_inside else None

    async def _repeat_cut_off_setup(self, row: WorktreeRow, environment: Environment) -> None:
        """Starts the set-up again if a restart, or a removal that was then refused, stopped it half way."""
        if self._setups.was_cut_off(row.id):
            async with self._folder_locks[row.path]:
                if self._setups.was_cut_off(row.id):  # Whoever held the lock may have started it.
                    with self._db.transaction():
                        self._setups.start(row, environment)

    # Making

    async def create(
        self,
        task_id: str,
        repo_id: str,
        branch: str | None,
        base_ref: str | None,
        environment: Environment,
        key: IdempotencyKey | None,
        *,
        restore: bool,
    ) -> shapes.Worktree:
        row, before = await self._reserve(task_id, repo_id, branch)
        making = self._being_made[row.id] = trio.CancelScope()
        made_branches: list[WorktreeRow] = []
        try:
            async with self._folder_locks[row.path]:
                try:
                    with making:
                        async with self._repo_locks[row.repo_path]:
                            row = await self._register(row, base_ref, before, made_branches)
                        warnings = _branch_was_gone(row, before) if restore and made_branches else []
                        await self._fill(row, before, environment, warnings, key, restore=restore)
                        return worktrees.get(self._db, row.id)
                    raise not_found("task", row.task_id)
                except (EyrieError, OSError) as error:
                    await self._setups.stop(row.id)
                    await self._discard(row)
                    for each in made_branches:
                        with suppress(EyrieError):
                            await Git(each.repo_path).try_run(
                                "branch", "--delete", "--force", "--", each.branch
                            )
                    raise (storage_error(error) if isinstance(error, OSError) else error) from None
        finally:
            del self._being_made[row.id]

    def abandon(self, worktree_ids: Sequence[str]) -> None:
        """Stops making deleted worktrees, all at once, since each may hold a lock that another needs."""
        for worktree_id in worktree_ids:
            if making := self._being_made.get(worktree_id):
                making.cancel()

    async def _reserve(
        self, task_id: str, repo_id: str, branch: str | None
    ) -> tuple[WorktreeRow, Predecessor | None]:
        db, worktree_id = self._db, new_id()
        task, repo = tasks.get(db, task_id), projects.get_repo(db, repo_id)
        if not os.path.isdir(repo["path"]):
            raise failure(f"{repo['path']} is gone. If the repository was moved, give its new place.")
        before = await _predecessor(db, self.root, task, repo)
        branch = branch or (before.branch if before else await _default_branch(Git(repo["path"]), task))
        path = before.path if before else os.path.join(self.root, f"{_slug(task['title'])}-{worktree_id}")
        if (leftover := worktrees.holding(db, path)) and leftover.purge_requested_at is not None:
            with suppress(OSError):
                await self.purge(leftover.id)
        worktrees.require_vacancy(db, task_id, repo_id)
        if os.path.lexists(path) or worktrees.holding(db, path):
            raise conflict(f"The task's worktree belongs at {path}, which is taken. Move that away.")
        row = WorktreeRow(worktree_id, task_id, task["projectId"], repo_id, repo["path"], path, branch)
        with db.transaction():
            rows.require(db, "repo", repo_id)
            worktrees.reserve(db, row)
        return row, before

    async def _register(
        self, row: WorktreeRow, base_ref: str | None, before: Predecessor | None, made: list[WorktreeRow]
    ) -> WorktreeRow:
        has_branch = await branches.exists(Git(row.repo_path), row.branch)
        row = await _with_base(row, base_ref, before)
        if not has_branch:
            made.append(row)
        if not has_branch or (base_ref and not _repeats(row, before)):
            await branches.make(Git(row.repo_path), row.branch, row.base_commit, is_base_given=bool(base_ref))
        rows.require(self._db, "task", row.task_id)
        with suppress(FileExistsError):
            os.mkdir(self.root, 0o700)
        await checkout.register(row)
        return row

    async def _fill(
        self,
        row: WorktreeRow,
        before: Predecessor | None,
        environment: Environment,
        warnings: list[str],
        key: IdempotencyKey | None,
        *,
        restore: bool,
    ) -> None:
        is_trusted = projects.get(self._db, row.project_id)["trusted"]
        await checkout.check_out(row, environment, runs_hooks=is_trusted)
        saved_ref = before.saved_ref if before and restore else None
        if saved_ref:
            warnings += await saved_work.restore(row, saved_ref, environment)
        warnings += await self._add_submodules_and_copies(row)
        if restore and not saved_ref:
            warnings.append("There was no saved work to restore.")
        if is_trusted:
            await checkout.run_checkout_hooks(row, environment)
            if not projects.repo_command(self._db, row.repo_id, "setup"):
                warnings += await checkout.missing_hooks(row)
        with self._db.transaction():
            rows.once(self._db, key, lambda: row.id)
            worktrees.put_to_use(self._db, row, warnings, is_restored=restore)
            self._setups.start(row, environment)

    async def _add_submodules_and_copies(self, row: WorktreeRow) -> list[str]:
        """Returns warnings about the submodules and the ignored files that could not be added."""
        patterns = projects.get_repo(self._db, row.repo_id).get("copy", ())
        return await checkout.fill_submodules(row) + await checkout.copy_ignored(row, patterns)

    # Removing

    async def remove(self, worktree_id: str, environment: Environment) -> shapes.RemovedWorktree:
        async with self._folder_locks[worktrees.require(self._db, worktree_id).path]:
            row = await self.own(worktree_id)
            if os.path.islink(row.path):
                raise conflict(f"{row.path} is now a link to a folder of yours. Delete the link first.")
            await self._stop_agents_in(row)
            removed = await self._save(row, environment)
            await self._discard(row, removed.get("savedRef"))
        return removed

    async def purge(self, worktree_id: str, *, stops_agents: bool = False) -> None:
        """Saves and removes a worktree that was deleted or left half made. After an error, it stays."""
        if row := worktrees.find(self._db, worktree_id):
            async with self._folder_locks[row.path]:
                if row := worktrees.find(self._db, worktree_id):  # Whoever held the lock may have done it.
                    if stops_agents:
                        await self._stop_agents_in(row)
                    self._require_no_agent(row)
                    if row.is_in_use and await self._is_ours(row):
                        removed = await self._save(row, None)
                        if dropped := removed.get("ignored"):
                            _logger.warning("Ignored files go with a deleted worktree: %s", some_of(dropped))
                    self._retire(row)
                    await self._erase(row)

    def is_unwanted(self, worktree_id: str) -> bool:
        """Whether the reaper should purge a worktree now. One that is being made must be left alone."""
        row = worktrees.find(self._db, worktree_id)
        if row is None or row.id in self._being_made:
            return False
        return row.purge_requested_at is not None or not row.is_in_use

    async def _stop_agents_in(self, row: WorktreeRow) -> None:
        await self._manager.stop_many(worktrees.sessions_inside(self._db, row.path))

    def _require_no_agent(self, row: WorktreeRow) -> None:
        """Refuses while an agent runs in the worktree, since what it wrote after the save would be lost."""
        if any(map(self._manager.find, worktrees.sessions_inside(self._db, row.path))):
            raise conflict("An agent is at work in the worktree, so it stays. Remove it again.")

    async def _save(self, row: WorktreeRow, environment: Environment) -> shapes.RemovedWorktree:
        """Saves, tears down and saves again. A worktree whose work cannot be saved is not torn down."""
        await self._setups.stop(row.id)
        try:
            saved = await saved_work.save(row, environment)
            self._require_no_agent(row)
            teardown = await self._setups.tear_down(row, environment)
            if await self._setups.stop_jobs(row.id) or teardown:
                saved = await saved_work.save_again(row, environment, saved)
        except OSError as error:
            raise storage_error(error) from None
        ignored = await checkout.ignored(row)
        self._require_no_agent(row)
        removed: shapes.RemovedWorktree = without_absent(
            savedRef=saved and saved.ref,
            ignored=ignored[:IGNORED_NAMED_MAX] or None,
            truncated=len(ignored) > IGNORED_NAMED_MAX or None,
            teardown=teardown,
        )
        return removed

    def _retire(self, row: WorktreeRow, saved_ref: str | None = None) -> None:
        with self._db.transaction():
            worktrees.retire(self._db, row.id, saved_ref)

    async def _erase(self, row: WorktreeRow) -> None:
        if await self._is_ours(row):
            git = await checkout.delete_files(row)
            async with self._repo_locks[row.repo_path]:
                await checkout.unregister(git, row)
        elif os.path.lexists(row.path):
            _logger.warning("%s is a link, or a copy of another home's worktree, so it stays.", row.path)
        WorktreeRoster(self._db, row.id).clear()  # In a copy of a home, these jobs are the original's.
        with self._db.transaction():
            worktrees.forget(self._db, row.id)

    async def _discard(self, row: WorktreeRow, saved_ref: str | None = None) -> None:
        """Hides a worktree from clients and deletes it. If the folder stays, the reaper tries again."""
        self._retire(row, saved_ref)
        try:
            await self._erase(row)
        except (OSError, EyrieError):
            self._wake_reaper()

    async def _is_ours(self, row: WorktreeRow) -> bool:
        """Whether the folder may be deleted: not if it is now a link, or if this home is only a copy."""
        if not self._db.is_in_place():  # Its folder would pass for one that was deleted by hand.
            raise conflict("The home has been moved. Remove the worktree in its new place.")
        if os.path.dirname(row.path) != self.root or os.path.islink(row.path):
            return False
        await repair.relink(row)
        return await repair.original_of(row) is None


def _works_in(session: sessions.SessionRow, path: str) -> bool:
    folders = (session.cwd, *session.agent_options.additional_dirs)
    return any(Path(folder).is_relative_to(path) for folder in folders)


# A task's new worktree takes the path, branch and base of its last one, so that its sessions can go on.


async def _default_branch(git: Git, task: shapes.Task) -> str:
    """Names a task's branch. If a branch is called `eyrie`, git cannot have a folder of that name too."""
    separator = "-" if await branches.tip(git, "eyrie") else "/"
    return f"eyrie{separator}{_slug(task['title'])}-{task['id'][:8]}"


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


async def _with_base(row: WorktreeRow, base_ref: str | None, before: Predecessor | None) -> WorktreeRow:
    kept = before.base_ref if before and before.branch == row.branch else None
    if not base_ref and kept and await branches.commit_of(Git(row.repo_path), kept):
        base_ref = kept
    name, commit = await branches.resolve_base(Git(row.repo_path), base_ref)
    return row._replace(base_ref=name, base_commit=commit)


def _repeats(row: WorktreeRow, before: Predecessor | None) -> bool:
    """Whether a worktree has the last one's branch and base, as when an app repeats its request."""
    return before is not None and before.branch == row.branch and before.base_ref in (None, row.base_ref)


def _slug(title: str) -> str:
    """A title's plain letters and digits, which are safe in a folder's name and a branch's."""
    return "-".join(re.findall("[a-z0-9]+", title.lower()))[:_SLUG_CHARS].rstrip("-") or "task"


def _branch_was_gone(row: WorktreeRow, before: Predecessor | None) -> list[str]:
    """Returns a warning if the branch that a restore had to make is the last worktree's."""
    if before is None or before.branch != row.branch:
        return []
    return [f"{row.branch} was gone, so it was made anew. If it was renamed, its commits are not here."]


def _require_not_removed(db: Database, cwd: str) -> None:
    if not os.path.exists(cwd) and (removed := worktrees.removed_at(db, cwd)):
        task_id, repo_path = removed
        command = shlex.join(["eyrie", "worktree", "create", task_id[:8], "--repo", repo_path, "--restore"])
        raise EyrieError(
            "workingDir.missing", f"The session's worktree was removed. Make it again: `{command}`."
        )
