"""Sessions as a sidebar lists them."""

from eyrie_trio.protocol import shapes
from eyrie_trio.store import rows, sessions, visibility
from eyrie_trio.store.database import Database


def list_sessions(
    db: Database,
    task_id: str | None = None,
    project_id: str | None = None,
    cwd: str | None = None,
    include_archived: bool = False,
    limit: int | None = None,
    cursor: str | None = None,
) -> shapes.Listing[shapes.Session]:
    rows.require_given(db, task=task_id, project=project_id)
    return rows.page(
        db,
        "sessions INDEXED BY sessions_by_task" if task_id else "sessions",
        sessions.get,
        {"task_id": task_id, "project_id": project_id, "cwd": cwd},
        limit,
        cursor,
        visibilities=visibility.listed(include_archived),
        order=rows.Order(("updated_at", "key"), is_descending=True),
    )
