"""Methods about the board: projects, repos, tasks and labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.limits import DESCRIPTION_CHARS_MAX
from eyrie_trio.protocol.methods.table import Namespace
from eyrie_trio.protocol.scalars import Id, ListLimit, LongText, Metadata, Name, PathText
from eyrie_trio.protocol.shapes import Deleted, Label, Listing, Project, Repo, Task
from eyrie_trio.protocol.validation import Between

Description = Annotated[str, Between(0, DESCRIPTION_CHARS_MAX)]
Priority = Annotated[int, Between(0, 4)]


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
