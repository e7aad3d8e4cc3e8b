"""Methods about the board: projects, repos, tasks, labels and worktrees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.limits import DESCRIPTION_CHARS_MAX
from eyrie_trio.protocol.methods.table import Namespace
from eyrie_trio.protocol.scalars import Id, ListLimit, LongText, Metadata, Name, PathText
from eyrie_trio.protocol.shapes import Deleted, Label, Listing, Project, Repo, Task, Worktree
from eyrie_trio.protocol.validation import Between

Description = Annotated[str, Between(0, DESCRIPTION_CHARS_MAX)]
Priority = Annotated[int, Between(0, 4)]

Diffs = list[shapes.Diff]


class ProjectMethods(Namespace, prefix="project."):
    async def create(
        self, name: Name, *, trusted: bool | None = None, metadata: Metadata | None = None
    ) -> Project:
        """Makes a project. A repository's own hooks and MCP servers run only if the project is `trusted`."""

    async def get(self, project_id: Id) -> Project:
        """Returns the project."""

    async def list(
        self,
        *,
        include_archived: bool | None = None,
        limit: ListLimit | None = None,
        cursor: Id | None = None,
    ) -> Listing[Project]:
        """Lists projects, oldest first."""

    async def update(
        self,
        project_id: Id,
        *,
        name: Name | None = None,
        trusted: bool | None = None,
        metadata: Metadata | None = None,
        clear: Sequence[Literal["trusted", "metadata"]] | None = None,
    ) -> Project:
        """Changes a project. Trust applies from each session's next turn."""

    async def archive(self, project_id: Id) -> Project:
        """Stops the project's agents, and hides the project and everything in it from lists."""

    async def restore(self, project_id: Id) -> Project:
        """Brings back an archived project."""

    async def delete(self, project_id: Id) -> Deleted:
        """Permanently deletes the project and everything in it."""

    async def add_repo(self, project_id: Id, repo_id: Id) -> Project:
        """Links a repo to the project."""

    async def remove_repo(self, project_id: Id, repo_id: Id) -> Project:
        """Unlinks a repo from the project."""


class RepoMethods(Namespace, prefix="repo."):
    async def create(self, path: PathText) -> Repo:
        """Registers a git repository."""

    async def get(self, repo_id: Id) -> Repo:
        """Returns the repo."""

    async def list(
        self, *, project_id: Id | None = None, limit: ListLimit | None = None, cursor: Id | None = None
    ) -> Listing[Repo]:
        """Lists repos, oldest first."""

    async def update(
        self,
        repo_id: Id,
        *,
        setup: LongText | None = None,
        teardown: LongText | None = None,
        copy: Sequence[LongText] | None = None,
        clear: Sequence[Literal["setup", "teardown", "copy"]] | None = None,
    ) -> Repo:
        """Sets the shell commands that run in each worktree after it is made and before it is removed.

        `copy` has patterns, as in `.gitignore`, for the ignored files that are copied into a new worktree.
        """

    async def delete(self, repo_id: Id) -> Deleted:
        """Forgets a repo that no project uses. Its files are not touched."""


class TaskMethods(Namespace, prefix="task."):
    async def create(
        self,
        project_id: Id,
        title: Name,
        *,
        parent_id: Id | None = None,
        description: Description | None = None,
        status: shapes.TaskStatus | None = None,
        priority: Priority | None = None,
        working_dir: PathText | None = None,
        metadata: Metadata | None = None,
        idempotency_key: Id | None = None,
    ) -> Task:
        """Makes a task, last among its siblings."""

    async def get(self, task_id: Id) -> Task:
        """Returns the task."""

    async def list(
        self,
        *,
        project_id: Id | None = None,
        parent_id: Id | None = None,
        status: shapes.TaskStatus | None = None,
        include_archived: bool | None = None,
        limit: ListLimit | None = None,
        cursor: Id | None = None,
        id_prefix: Id | None = None,
    ) -> Listing[Task]:
        """Lists tasks, by `position`. `idPrefix` keeps those whose id starts with it."""

    async def update(
        self,
        task_id: Id,
        *,
        title: Name | None = None,
        description: Description | None = None,
        status: shapes.TaskStatus | None = None,
        priority: Priority | None = None,
        working_dir: PathText | None = None,
        metadata: Metadata | None = None,
        clear: Sequence[Literal["description", "workingDir", "metadata"]] | None = None,
    ) -> Task:
        """Changes a task. `workingDir` replaces the directories that are not its worktrees."""

    async def move(
        self, task_id: Id, *, parent_id: Id | None = None, before_task_id: Id | None = None
    ) -> Task:
        """Moves a task under `parentId` (or to the top), before a sibling (or last)."""

    async def bind(self, task_id: Id, working_dir: PathText, *, repo_id: Id | None = None) -> Task:
        """Adds a working directory to the task."""

    async def unbind(self, task_id: Id, working_dir: PathText, *, repo_id: Id | None = None) -> Task:
        """Removes a working directory from the task."""

    async def add_label(self, task_id: Id, label_id: Id) -> Task:
        """Puts one of its project's labels on the task."""

    async def remove_label(self, task_id: Id, label_id: Id) -> Task:
        """Takes a label off the task."""

    async def archive(self, task_id: Id) -> Task:
        """Stops the task's agents, and hides the task and everything beneath it from lists."""

    async def restore(self, task_id: Id) -> Task:
        """Brings back an archived task."""

    async def delete(self, task_id: Id) -> shapes.DeletedTasks:
        """Permanently deletes the task and everything beneath it.

        Its worktrees' unsaved work is kept in git.
        """


class LabelMethods(Namespace, prefix="label."):
    async def create(self, project_id: Id, name: Name, *, color: Name | None = None) -> Label:
        """Makes a label."""

    async def list(
        self, *, project_id: Id | None = None, limit: ListLimit | None = None, cursor: Id | None = None
    ) -> Listing[Label]:
        """Lists labels, oldest first."""

    async def update(
        self,
        label_id: Id,
        *,
        name: Name | None = None,
        color: Name | None = None,
        clear: Sequence[Literal["color"]] | None = None,
    ) -> Label:
        """Changes a label."""

    async def delete(self, label_id: Id) -> Deleted:
        """Deletes a label, and takes it off every task."""


class ChangesMethods(Namespace, prefix="changes."):
    async def subscribe(self, *, project_id: Id | None = None) -> shapes.Subscribed:
        """Sends changes to the board and its sessions.

        Subscribe, then list, and keep the highest `revision`.
        """


class WorktreeMethods(Namespace, prefix="worktree."):
    async def create(
        self,
        task_id: Id,
        repo_id: Id,
        *,
        branch: Name | None = None,
        base_ref: Name | None = None,
        restore: bool | None = None,
        idempotency_key: Id | None = None,
    ) -> Worktree:
        """Makes a git worktree under the home, on its own branch, binds the task to it and starts its set-up.

        A task that had a worktree before gets the same path again. `restore` brings back the work that was
        saved.
        """

    async def get(self, worktree_id: Id) -> Worktree:
        """Returns the worktree."""

    async def list(
        self,
        *,
        task_id: Id | None = None,
        repo_id: Id | None = None,
        limit: ListLimit | None = None,
        cursor: Id | None = None,
    ) -> Listing[Worktree]:
        """Lists worktrees, oldest first."""

    async def setup(self, worktree_id: Id) -> Worktree:
        """Copies the ignored files that the worktree lacks, and starts the repo's `setup` again."""

    async def status(self, worktree_id: Id) -> shapes.WorktreeStatus:
        """Compares the worktree, including its uncommitted work, with the commit where it left `baseRef`."""

    async def diff(self, worktree_id: Id, *, path: PathText | None = None) -> Diffs:
        """Returns the diffs of the files that `worktree.status` lists, or of those at or under `path`."""

    async def commit(
        self, worktree_id: Id, message: LongText, *, paths: Sequence[PathText] | None = None
    ) -> shapes.Committed:
        """Commits all uncommitted changes, including new files, or only those in `paths`.

        It concludes a merge whose conflict markers are gone, and is refused while any are left.
        """

    async def sync(self, worktree_id: Id, *, abort: bool | None = None) -> shapes.WorktreeStatus:
        """Merges the base into the worktree. After a conflict, resolve it and commit, or pass `abort`."""

    async def push(self, worktree_id: Id, *, remote: Name | None = None) -> shapes.Pushed:
        """Pushes the worktree's branch to a remote. It never forces, and never asks for a password."""

    async def merge(
        self,
        worktree_id: Id,
        *,
        into: Name | None = None,
        squash: bool | None = None,
        message: LongText | None = None,
    ) -> shapes.Committed:
        """Merges the worktree's commits into a branch, by default its base, whole or not at all.

        A refusal is `resource.conflict` with `data.paths` and `data.reason`.
        """

    async def remove(self, worktree_id: Id, *, delete_branch: bool | None = None) -> shapes.RemovedWorktree:
        """Removes a worktree. Uncommitted work is kept under `savedRef`.

        The branch stays, unless `deleteBranch` is set. That is refused until its work is merged or pushed.
        """
