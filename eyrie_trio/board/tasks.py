"""Changing tasks, and the projects, repos and labels that organise them.

The table of methods runs each of these handlers in one transaction, except `create_repo`.
"""

from collections.abc import Sequence

from eyrie_trio.board.places import BoardRequest, host_path
from eyrie_trio.git import command
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import invalid
from eyrie_trio.protocol.scalars import Metadata, without_absent
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database, setting_to_json
from eyrie_trio.store.tables import projects, tasks
from eyrie_trio.store.tables.visibility import merge_metadata

# Projects


def create_project(
    db: Database, name: str, trusted: bool | None = None, metadata: Metadata | None = None
) -> shapes.Project:
    project_id = projects.insert(db, name, trusted=bool(trusted))
    merge_metadata(db, "project", project_id, metadata)
    return projects.get(db, project_id)


def update_project(
    db: Database,
    project_id: str,
    name: str | None = None,
    trusted: bool | None = None,
    metadata: Metadata | None = None,
    clear: Sequence[str] | None = None,
) -> shapes.Project:
    cleared = {"trusted": False} if "trusted" in (clear or ()) else {}
    projects.change(db, project_id, **cleared | without_absent(name=name, trusted=trusted))
    merge_metadata(db, "project", project_id, metadata, clear)
    return projects.get(db, project_id)


# Repos


async def create_repo(request: BoardRequest, path: str) -> shapes.Repo:
    top = await command.top_of_repository(request.places.check("path", path))
    top = request.places.check_stored("path", top)
    with request.db.transaction():
        return projects.get_repo(request.db, projects.register_repo(request.db, top))


def update_repo(
    db: Database,
    repo_id: str,
    setup: str | None = None,
    teardown: str | None = None,
    copy: Sequence[str] | None = None,
    clear: Sequence[str] | None = None,
) -> shapes.Repo:
    rows.require(db, "repo", repo_id)
    columns: dict[str, str | None] = dict.fromkeys(clear or ())
    for name, value in without_absent(setup=setup, teardown=teardown, copy=copy).items():
        if "\0" in "".join(value):
            raise invalid(name, "must have no NUL")
        columns[name] = (setting_to_json(name, value) if name == "copy" else value) if value else None
    if columns:
        rows.change(db, "repo", repo_id, **columns)
    return projects.get_repo(db, repo_id)


# Tasks


def create_task(
    request: BoardRequest,
    project_id: str,
    title: str,
    parent_id: str | None = None,
    description: str | None = None,
    status: shapes.TaskStatus | None = None,
    priority: int | None = None,
    working_dir: str | None = None,
    metadata: Metadata | None = None,
    idempotency_key: str | None = None,
) -> shapes.Task:
    def insert() -> str:
        columns = without_absent(description=description, status=status, priority=priority)
        task_id = tasks.insert(request.db, project_id, title, parent_id, **columns)
        merge_metadata(request.db, "task", task_id, metadata)
        return _bind_if_given(request, task_id, working_dir)["id"]

    return tasks.get(request.db, rows.once(request.db, request.key, insert))


def update_task(
    request: BoardRequest,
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
    return _bind_if_given(request, task_id, working_dir)


def bind_task(
    request: BoardRequest, task_id: str, working_dir: str, repo_id: str | None = None
) -> shapes.Task:
    rows.require_given(request.db, task=task_id, repo=repo_id)
    return _bind_if_given(request, task_id, working_dir, repo_id)


def unbind_task(db: Database, task_id: str, working_dir: str, repo_id: str | None = None) -> shapes.Task:
    """Unbinds a directory, which need not exist. With `repo_id`, only a binding to that repo is removed."""
    rows.require_given(db, task=task_id, repo=repo_id)
    spellings = (working_dir, host_path("workingDir", working_dir))  # It may have become a link.
    for bound in tasks.working_dirs(db, task_id):
        if bound["path"] in spellings and repo_id in (None, bound.get("repoId")):
            tasks.unbind(db, task_id, bound["path"])
    return tasks.get(db, task_id)


def _bind_if_given(
    request: BoardRequest, task_id: str, working_dir: str | None, repo_id: str | None = None
) -> shapes.Task:
    if working_dir:
        tasks.bind(request.db, task_id, request.places.check("workingDir", working_dir), repo_id)
    return tasks.get(request.db, task_id)


# Labels


def create_label(db: Database, project_id: str, name: str, color: str | None = None) -> shapes.Label:
    rows.require(db, "project", project_id)
    tasks.require_free_label_name(db, project_id, name)
    return tasks.get_label(db, rows.insert(db, "label", project_id=project_id, name=name, color=color))


def update_label(
    db: Database,
    label_id: str,
    name: str | None = None,
    color: str | None = None,
    clear: Sequence[str] | None = None,
) -> shapes.Label:
    label = tasks.get_label(db, label_id)
    if name and name != label["name"]:
        tasks.require_free_label_name(db, label["projectId"], name)
    kept_color = None if clear else label.get("color")
    rows.change(db, "label", label_id, name=name or label["name"], color=color or kept_color)
    return tasks.get_label(db, label_id)
