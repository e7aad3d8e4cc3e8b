"""A project's labels, and the tasks that carry them."""

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import conflict, invalid
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.tables import tasks, visibility


def get(db: Database, label_id: str) -> shapes.Label:
    return rows.load(db, "label", label_id, shapes.Label)


def list_labels(
    db: Database, project_id: str | None = None, limit: int | None = None, cursor: str | None = None
) -> shapes.Listing[shapes.Label]:
    rows.require_given(db, project=project_id)
    return rows.page(db, "live_labels", get, {"project_id": project_id}, limit, cursor)


def require_free_name(db: Database, project_id: str, name: str) -> None:
    query = "SELECT id FROM live_labels WHERE project_id = ? AND name = ?"
    if label_id := db.execute(query, (project_id, name)).get:
        raise conflict(f"The project has a label {name!r} already ({label_id}). Choose another name.")


def attach(db: Database, task_id: str, label_id: str) -> None:
    (project_id,) = rows.require(db, "task", task_id, "project_id")
    if get(db, label_id)["projectId"] != project_id:
        raise invalid("labelId", "is a label of another project")
    db.execute("INSERT OR IGNORE INTO task_labels VALUES (?, ?)", (task_id, label_id))
    tasks.change(db, task_id)


def detach(db: Database, task_id: str, label_id: str) -> None:
    tasks.change(db, task_id)
    rows.require(db, "label", label_id)
    db.execute("DELETE FROM task_labels WHERE task_id = ? AND label_id = ?", (task_id, label_id))


def delete(db: Database, label_id: str) -> None:
    carriers = "SELECT id FROM task_labels JOIN live_tasks ON id = task_id WHERE label_id = ?"
    db.touch_all("task", rows.column(db, carriers, label_id), updated_at=db.now())
    db.execute("DELETE FROM task_labels WHERE label_id = ?", (label_id,))
    visibility.tombstone(db, "label", label_id)
