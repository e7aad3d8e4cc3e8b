"""Tasks: their tree, their order among siblings, their working directories and their labels."""

import os
from typing import Final

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import conflict, invalid, over_limit
from eyrie_trio.protocol.limits import TASK_DEPTH_MAX, TASK_DIRS_MAX
from eyrie_trio.protocol.scalars import without_absent
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.tables import visibility

_POSITION_GAP: Final = 1024  # Room between siblings, so that a move seldom changes another task.

_SIBLINGS: Final = "FROM live_tasks WHERE project_id = ? AND parent_id IS ?"


def get(db: Database, task_id: str) -> shapes.Task:
    label_ids = rows.column(db, "SELECT label_id FROM task_labels WHERE task_id = ? ORDER BY rowid", task_id)
    bound = working_dirs(db, task_id)
    return rows.load(db, "task", task_id, shapes.Task, labelIds=label_ids, workingDirs=bound)


def list_tasks(
    db: Database,
    project_id: str | None = None,
    parent_id: str | None = None,
    status: shapes.TaskStatus | None = None,
    include_archived: bool | None = None,
    limit: int | None = None,
    cursor: str | None = None,
    id_prefix: str | None = None,
) -> shapes.Listing[shapes.Task]:
    rows.require_given(db, project=project_id, task=parent_id)
    return rows.page(
        db,
        "tasks",
        get,
        {"project_id": project_id, "parent_id": parent_id, "status": status},
        limit,
        cursor,
        index="tasks_by_parent" if parent_id else None,
        id_prefix=id_prefix,
        visibilities=visibility.listed(include_archived),
        order=rows.SortOrder(("position", "key")),
    )


def insert(db: Database, project_id: str, title: str, parent_id: str | None = None, **columns: object) -> str:
    _require_place(db, project_id, parent_id)
    _require_depth(len(_ancestry(db, parent_id)) + 1)
    return rows.insert(
        db,
        "task",
        project_id=project_id,
        parent_id=parent_id,
        title=title,
        position=_last_position(db, project_id, parent_id) + _POSITION_GAP,
        created_at=db.now(),
        updated_at=db.now(),
        **columns,
    )


def change(db: Database, task_id: str, **columns: object) -> None:
    rows.require(db, "task", task_id)
    rows.change(db, "task", task_id, updated_at=db.now(), **columns)


def note_title_source(db: Database, task_id: str) -> None:
    """Notes the session whose title the task repeats, if any.

    Such a title may quote a prompt, so it is replaced when that session is deleted.
    """
    db.execute(
        """UPDATE tasks SET titled_after = (
               SELECT id FROM live_sessions WHERE task_id = tasks.id
               AND tasks.title IN (title, suggested_title) ORDER BY key
           ) WHERE id = ?""",
        (task_id,),
    )


def give_back_title(db: Database, session_id: str) -> None:
    """If a deleted session's task was titled after it, names the task after its folder."""
    query = """SELECT task_id, cwd FROM sessions JOIN live_tasks ON live_tasks.id = task_id
               WHERE sessions.id = ?1 AND titled_after = ?1"""
    for task_id, cwd in db.execute(query, (session_id,)).fetchall():
        note_title_source(db, task_id)  # A fork may have that title too.
        if rows.require(db, "task", task_id, "titled_after") == (None,):
            change(db, task_id, title=title_of_folder(cwd))


def title_of_folder(directory: str) -> str:
    return os.path.basename(directory) or directory


# The tree


def move(
    db: Database, task_id: str, parent_id: str | None = None, before_task_id: str | None = None
) -> shapes.Task:
    (project_id,) = rows.require(db, "task", task_id, "project_id")
    rows.require_given(db, task=before_task_id)
    _require_place(db, project_id, parent_id)
    ancestry = _ancestry(db, parent_id)
    if task_id in ancestry:
        raise conflict("A task cannot be moved beneath itself. Choose a parent outside it.")
    _require_depth(len(ancestry) + _height(db, task_id))
    if before_task_id:
        position = _make_room_before(db, before_task_id, project_id, parent_id)
    else:
        position = _last_position(db, project_id, parent_id) + _POSITION_GAP
    change(db, task_id, parent_id=parent_id, position=position)
    visibility.follow_new_parent(db, task_id)
    return get(db, task_id)


def _require_place(db: Database, project_id: str, parent_id: str | None) -> None:
    visibility.require_shown(db, "project", project_id)
    if parent_id:
        if rows.require(db, "task", parent_id, "project_id") != (project_id,):
            raise invalid("parentId", "is a task of another project")
        visibility.require_shown(db, "task", parent_id)


def _require_depth(depth: int) -> None:
    if depth > TASK_DEPTH_MAX:
        raise over_limit(f"Tasks nest at most {TASK_DEPTH_MAX} deep. Choose a higher parent.")


def _ancestry(db: Database, task_id: str | None) -> list[str]:
    """Returns the ids of the task and of all tasks above it."""
    query = """WITH RECURSIVE line (id) AS (
                   VALUES (?) UNION ALL SELECT parent_id FROM line JOIN tasks USING (id))
               SELECT id FROM line WHERE id NOT NULL"""
    return rows.column(db, query, task_id)


def _height(db: Database, task_id: str) -> int:
    """Counts the levels of the tree that begins at this task."""
    query = """WITH RECURSIVE tree (id, level) AS (
                   VALUES (?, 1) UNION ALL
                   SELECT live_tasks.id, level + 1 FROM tree JOIN live_tasks ON parent_id = tree.id)
               SELECT max(level) FROM tree"""
    return int(db.execute(query, (task_id,)).get)


def _last_position(db: Database, project_id: str, parent_id: str | None, below: int = 2**62) -> int:
    query = f"SELECT position {_SIBLINGS} AND position < ? ORDER BY position DESC LIMIT 1"
    return db.execute(query, (project_id, parent_id, below)).get or 0


def _make_room_before(db: Database, sibling_id: str, project_id: str, parent_id: str | None) -> int:
    """Returns a free position just before the sibling, moving it and its next neighbours on if need be."""
    sibling = get(db, sibling_id)
    position = sibling["position"]
    if (sibling["projectId"], sibling.get("parentId")) != (project_id, parent_id):
        raise invalid("beforeTaskId", "must be a child of parentId, or a top task if there is no parentId")
    previous = _last_position(db, project_id, parent_id, below=position)
    if position - previous > 1:
        return (previous + position) // 2
    crowded: list[str] = []
    sibling_at = f"SELECT id {_SIBLINGS} AND position = ?"
    while neighbour_id := db.execute(sibling_at, (project_id, parent_id, position + len(crowded))).get:
        crowded.append(neighbour_id)
    for new_position, neighbour_id in enumerate(crowded, position + 1):
        rows.change(db, "task", neighbour_id, position=new_position)
    return position


# Working directories


def working_dirs(db: Database, task_id: str) -> list[shapes.WorkingDir]:
    found = db.execute("SELECT path, repo_id FROM working_dirs WHERE task_id = ? ORDER BY rowid", (task_id,))
    return [without_absent(path=path, repoId=repo_id) for path, repo_id in found]


def bind(db: Database, task_id: str, path: str, repo_id: str | None = None) -> None:
    change(db, task_id)
    db.execute(
        """INSERT INTO working_dirs VALUES (?, ?, ?)
           ON CONFLICT DO UPDATE SET repo_id = coalesce(excluded.repo_id, repo_id)""",
        (task_id, path, repo_id),
    )
    if len(working_dirs(db, task_id)) > TASK_DIRS_MAX:
        raise over_limit(f"A task has at most {TASK_DIRS_MAX} working directories. Unbind one.")


def unbind(db: Database, task_id: str, path: str) -> None:
    change(db, task_id)
    db.execute("DELETE FROM working_dirs WHERE task_id = ? AND path = ?", (task_id, path))


def unbind_all_but_worktrees(db: Database, task_id: str) -> None:
    db.execute(
        """DELETE FROM working_dirs
           WHERE task_id = ?1 AND path NOT IN (SELECT path FROM live_worktrees WHERE task_id = ?1)""",
        (task_id,),
    )


# A project's labels, and the tasks that carry them


def get_label(db: Database, label_id: str) -> shapes.Label:
    return rows.load(db, "label", label_id, shapes.Label)


def list_labels(
    db: Database, project_id: str | None = None, limit: int | None = None, cursor: str | None = None
) -> shapes.Listing[shapes.Label]:
    rows.require_given(db, project=project_id)
    return rows.page(db, "live_labels", get_label, {"project_id": project_id}, limit, cursor)


def require_free_label_name(db: Database, project_id: str, name: str) -> None:
    query = "SELECT id FROM live_labels WHERE project_id = ? AND name = ?"
    if label_id := db.execute(query, (project_id, name)).get:
        raise conflict(f"The project has a label {name!r} already ({label_id}). Choose another name.")


def add_label(db: Database, task_id: str, label_id: str) -> shapes.Task:
    (project_id,) = rows.require(db, "task", task_id, "project_id")
    if get_label(db, label_id)["projectId"] != project_id:
        raise invalid("labelId", "is a label of another project")
    db.execute("INSERT OR IGNORE INTO task_labels VALUES (?, ?)", (task_id, label_id))
    change(db, task_id)
    return get(db, task_id)


def remove_label(db: Database, task_id: str, label_id: str) -> shapes.Task:
    change(db, task_id)
    rows.require(db, "label", label_id)
    db.execute("DELETE FROM task_labels WHERE task_id = ? AND label_id = ?", (task_id, label_id))
    return get(db, task_id)


def delete_label(db: Database, label_id: str) -> None:
    carriers = "SELECT id FROM task_labels JOIN live_tasks ON id = task_id WHERE label_id = ?"
    db.touch_all("task", rows.column(db, carriers, label_id), updated_at=db.now())
    db.execute("DELETE FROM task_labels WHERE label_id = ?", (label_id,))
    visibility.tombstone(db, "label", label_id)
