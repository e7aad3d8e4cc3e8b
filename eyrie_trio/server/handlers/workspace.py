"""The board: projects, repos, tasks and labels. Each change is one transaction."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from eyrie_trio.board.places import host_path
from eyrie_trio.git import command
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import invalid
from eyrie_trio.protocol.methods.board import (
    ChangesMethods,
    LabelMethods,
    ProjectMethods,
    RepoMethods,
    TaskMethods,
)
from eyrie_trio.protocol.scalars import Metadata
from eyrie_trio.server.handlers.table import handles
from eyrie_trio.server.request import Request
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import setting_to_json
from eyrie_trio.store.db.rows import without_absent
from eyrie_trio.store.tables import labels, projects, repos, tasks
from eyrie_trio.store.tables.visibility import merge_metadata

_Params = ParamSpec("_Params")
_Result = TypeVar("_Result")


def _in_transaction(
    handler: Callable[Concatenate[Request, _Params], _Result],
) -> Callable[Concatenate[Request, _Params], _Result]:
    @wraps(handler)
    def transact(request: Request, /, *args: _Params.args, **params: _Params.kwargs) -> _Result:
        with request.db.transaction():
            return handler(request, *args, **params)

    return transact


@handles(ChangesMethods.subscribe)
def _subscribe(request: Request, project_id: str | None = None) -> shapes.Subscribed:
    return request.caller.subscribe(request.workspace.changes.subscribe(project_id))


# Projects

handles(ProjectMethods.get).from_store(projects.get)
handles(ProjectMethods.list).from_store(projects.list_projects)
handles(ProjectMethods.delete).by(lambda request: request.workspace.deleting.project)
handles(ProjectMethods.archive)(
    lambda request, project_id: request.workspace.archiving.archive("project", project_id, projects.get)
)
handles(ProjectMethods.restore)(
    lambda request, project_id: request.workspace.archiving.restore("project", project_id, projects.get)
)


@handles(ProjectMethods.create)
@_in_transaction
def _create_project(
    request: Request, name: str, trusted: bool | None = None, metadata: Metadata | None = None
) -> shapes.Project:
    project_id = projects.insert(request.db, name, trusted=bool(trusted))
    merge_metadata(request.db, "project", project_id, metadata)
    return projects.get(request.db, project_id)


@handles(ProjectMethods.update)
@_in_transaction
def _update_project(
    request: Request,
    project_id: str,
    name: str | None = None,
    trusted: bool | None = None,
    metadata: Metadata | None = None,
    clear: Sequence[str] | None = None,
) -> shapes.Project:
    cleared = {"trusted": False} if "trusted" in (clear or ()) else {}
    projects.change(request.db, project_id, **cleared | without_absent(name=name, trusted=trusted))
    merge_metadata(request.db, "project", project_id, metadata, clear)
    return projects.get(request.db, project_id)


@handles(ProjectMethods.add_repo)
@_in_transaction
def _add_repo(request: Request, project_id: str, repo_id: str) -> shapes.Project:
    projects.link_repo(request.db, project_id, repo_id)
    return projects.get(request.db, project_id)


@handles(ProjectMethods.remove_repo)
@_in_transaction
def _remove_repo(request: Request, project_id: str, repo_id: str) -> shapes.Project:
    projects.unlink_repo(request.db, project_id, repo_id)
    return projects.get(request.db, project_id)


# Repos

handles(RepoMethods.get).from_store(repos.get)
handles(RepoMethods.list).from_store(repos.list_repos)


@handles(RepoMethods.create)
async def _create_repo(request: Request, path: str) -> shapes.Repo:
    working_dirs = request.workspace.working_dirs
    top = working_dirs.check_stored("path", await command.top_of_repository(working_dirs.check("path", path)))
    with request.db.transaction():
        return repos.get(request.db, repos.register(request.db, top))


@handles(RepoMethods.update)
@_in_transaction
def _update_repo(
    request: Request,
    repo_id: str,
    setup: str | None = None,
    teardown: str | None = None,
    copy: Sequence[str] | None = None,
    clear: Sequence[str] | None = None,
) -> shapes.Repo:
    rows.require(request.db, "repo", repo_id)
    columns: dict[str, str | None] = dict.fromkeys(clear or ())
    for name, value in without_absent(setup=setup, teardown=teardown, copy=copy).items():
        if "\0" in "".join(value):
            raise invalid(name, "must have no NUL")
        columns[name] = (setting_to_json(name, value) if name == "copy" else value) if value else None
    if columns:
        rows.change(request.db, "repo", repo_id, **columns)
    return repos.get(request.db, repo_id)


@handles(RepoMethods.delete)
@_in_transaction
def _delete_repo(request: Request, repo_id: str) -> shapes.Deleted:
    repos.delete(request.db, repo_id)
    return {"id": repo_id}


# Tasks

handles(TaskMethods.get).from_store(tasks.get)
handles(TaskMethods.list).from_store(tasks.list_tasks)
handles(TaskMethods.delete).by(lambda request: request.workspace.deleting.task)
handles(TaskMethods.archive)(
    lambda request, task_id: request.workspace.archiving.archive("task", task_id, tasks.get)
)
handles(TaskMethods.restore)(
    lambda request, task_id: request.workspace.archiving.restore("task", task_id, tasks.get)
)


@handles(TaskMethods.create)
@_in_transaction
def _create_task(
    request: Request,
    project_id: str,
    title: str,
    parent_id: str | None = None,
    description: str | None = None,
    status: shapes.TaskStatus | None = None,
    priority: int | None = None,
    working_dir: str | None = None,
    metadata: Metadata | None = None,
) -> shapes.Task:
    columns = without_absent(description=description, status=status, priority=priority)
    task_id = tasks.insert(request.db, project_id, title, parent_id, **columns)
    merge_metadata(request.db, "task", task_id, metadata)
    return _bound(request, task_id, working_dir)


@handles(TaskMethods.update)
@_in_transaction
def _update_task(
    request: Request,
    task_id: str,
    title: str | None = None,
    description: str | None = None,
    status: shapes.TaskStatus | None = None,
    priority: int | None = None,
    working_dir: str | None = None,
    metadata: Metadata | None = None,
    clear: Sequence[str] | None = None,
) -> shapes.Task:
    cleared = {"description": None} if "description" in (clear or ()) else {}
    given = without_absent(title=title, description=description, status=status, priority=priority)
    is_renamed = title and rows.require(request.db, "task", task_id, "title") != (title,)
    tasks.change(request.db, task_id, **cleared | given)
    merge_metadata(request.db, "task", task_id, metadata, clear)
    if is_renamed:
        tasks.note_title_source(request.db, task_id)
    if working_dir or "workingDir" in (clear or ()):
        tasks.unbind_all_but_worktrees(request.db, task_id)
    return _bound(request, task_id, working_dir)


@handles(TaskMethods.move)
@_in_transaction
def _move_task(
    request: Request, task_id: str, parent_id: str | None = None, before_task_id: str | None = None
) -> shapes.Task:
    tasks.move(request.db, task_id, parent_id, before_task_id)
    return tasks.get(request.db, task_id)


@handles(TaskMethods.bind)
@_in_transaction
def _bind(request: Request, task_id: str, working_dir: str, repo_id: str | None = None) -> shapes.Task:
    rows.require_given(request.db, task=task_id, repo=repo_id)
    return _bound(request, task_id, working_dir, repo_id)


@handles(TaskMethods.unbind)
@_in_transaction
def _unbind(request: Request, task_id: str, working_dir: str, repo_id: str | None = None) -> shapes.Task:
    """The directory need not exist any more. With `repo_id`, only a binding to that repo goes."""
    rows.require_given(request.db, task=task_id, repo=repo_id)
    spellings = (working_dir, host_path("workingDir", working_dir))  # It may have become a link.
    for bound in tasks.working_dirs(request.db, task_id):
        if bound["path"] in spellings and repo_id in (None, bound.get("repoId")):
            tasks.unbind(request.db, task_id, bound["path"])
    return tasks.get(request.db, task_id)


@handles(TaskMethods.add_label)
@_in_transaction
def _add_label(request: Request, task_id: str, label_id: str) -> shapes.Task:
    labels.attach(request.db, task_id, label_id)
    return tasks.get(request.db, task_id)


@handles(TaskMethods.remove_label)
@_in_transaction
def _remove_label(request: Request, task_id: str, label_id: str) -> shapes.Task:
    labels.detach(request.db, task_id, label_id)
    return tasks.get(request.db, task_id)


def _bound(
    request: Request, task_id: str, working_dir: str | None, repo_id: str | None = None
) -> shapes.Task:
    if working_dir:
        tasks.bind(
            request.db, task_id, request.workspace.working_dirs.check("workingDir", working_dir), repo_id
        )
    return tasks.get(request.db, task_id)


# Labels

handles(LabelMethods.list).from_store(labels.list_labels)
handles(LabelMethods.delete).by(lambda request: request.workspace.deleting.label)


@handles(LabelMethods.create)
@_in_transaction
def _create_label(request: Request, project_id: str, name: str, color: str | None = None) -> shapes.Label:
    db = request.db
    rows.require(db, "project", project_id)
    labels.require_free_name(db, project_id, name)
    return labels.get(db, rows.insert(db, "label", project_id=project_id, name=name, color=color))


@handles(LabelMethods.update)
@_in_transaction
def _update_label(
    request: Request,
    label_id: str,
    name: str | None = None,
    color: str | None = None,
    clear: Sequence[str] | None = None,
) -> shapes.Label:
    label = labels.get(request.db, label_id)
    if name and name != label["name"]:
        labels.require_free_name(request.db, label["projectId"], name)
    kept_color = None if clear else label.get("color")
    rows.change(request.db, "label", label_id, name=name or label["name"], color=color or kept_color)
    return labels.get(request.db, label_id)
