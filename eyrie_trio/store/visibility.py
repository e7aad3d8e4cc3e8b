"""Archiving and deleting. Each stamps an entity and all beneath it, so no query has to look upwards.

A deleted row is missing from its `live_` view. An archived one is left out of lists, and takes no new work.
"""

from collections.abc import Iterator
from typing import Final, Literal

from eyrie_trio.protocol.errors import conflict
from eyrie_trio.store import rows
from eyrie_trio.store.database import Database
from eyrie_trio.store.rows import Entity

Owner = Literal["project", "task", "session"]

_CHILDREN: Final[dict[Entity, dict[Entity, str]]] = {
    "project": {"task": "project_id = ? AND parent_id IS NULL", "label": "project_id = ?"},
    "task": {"task": "parent_id = ?", "session": "task_id = ?", "worktree": "task_id = ?"},
}
_ARCHIVABLE: Final = ("project", "task", "session")


def listed(include_archived: bool) -> tuple[str, ...]:
    """The values of `visibility` that a list shows."""
    return ("shown", "archived") if include_archived else ("shown",)


def require_shown(db: Database, entity: Owner, entity_id: str) -> None:
    """Refuses new work for what is archived, and names what has to be restored."""
    if rows.require(db, entity, entity_id, "visibility") == ("shown",):
        return
    while (owner := _owner(db, entity, entity_id)) and _archived_at(db, *owner) is not None:
        entity, entity_id = owner
    raise conflict(f"The {entity} {entity_id} is archived. Restore it first, with {entity}.restore.")


def archive(db: Database, entity: Owner, entity_id: str) -> list[str]:
    """Returns the sessions that it parks."""
    archived_at = _archived_at(db, entity, entity_id)
    db.execute(f"UPDATE {entity}s SET is_archived_itself = 1 WHERE id = ?", (entity_id,))
    return _spread(db, entity, entity_id, db.now() if archived_at is None else archived_at)


def restore(db: Database, entity: Owner, entity_id: str) -> None:
    """What was archived by itself, beneath it, stays archived."""
    if owner := _owner(db, entity, entity_id):
        require_shown(db, *owner)
    db.execute(f"UPDATE {entity}s SET is_archived_itself = 0 WHERE id = ?", (entity_id,))
    _spread(db, entity, entity_id, None)


def follow_new_parent(db: Database, task_id: str) -> None:
    """A task that was archived only by its old parent comes back when it moves."""
    _spread(db, "task", task_id, None)


def tombstone(db: Database, entity: Entity, entity_id: str) -> dict[Entity, list[str]]:
    """Returns the ids of all that it deletes, owners first."""
    rows.require(db, entity, entity_id)
    deleted: dict[Entity, list[str]] = {"task": [], "session": [], "worktree": []}
    family = [(entity, entity_id)]
    for member, member_id in family:
        family += _children(db, member, member_id)
        rows.change(db, member, member_id, purge_requested_at=db.now())
        deleted.setdefault(member, []).append(member_id)
    return deleted


def _spread(db: Database, entity: Entity, entity_id: str, archived_at: int | None) -> list[str]:
    """Sets `archived_at` from here down, and returns the sessions that it changed."""
    session_ids = []
    family = [(entity, entity_id)]
    for member, member_id in family:
        present, is_archived_itself = rows.require(db, member, member_id, "archived_at, is_archived_itself")
        if present == archived_at or (is_archived_itself and present is not None):
            continue
        rows.change(db, member, member_id, archived_at=archived_at)
        family += [child for child in _children(db, member, member_id) if child[0] in _ARCHIVABLE]
        if member == "session":
            session_ids.append(member_id)
    return session_ids


def _children(db: Database, entity: Entity, entity_id: str) -> Iterator[tuple[Entity, str]]:
    for child, is_beneath in _CHILDREN.get(entity, {}).items():
        query = f"SELECT id FROM {child}s WHERE {is_beneath} AND purge_requested_at IS NULL"
        for child_id in rows.column(db, query, entity_id):
            yield child, child_id


def _owner(db: Database, entity: Owner, entity_id: str) -> tuple[Owner, str] | None:
    if entity == "project":
        rows.require(db, entity, entity_id)
        return None
    columns = "task_id, project_id" if entity == "session" else "parent_id, project_id"
    task_id, project_id = rows.require(db, entity, entity_id, columns)
    return ("task", task_id) if task_id else ("project", project_id)


def _archived_at(db: Database, entity: Owner, entity_id: str) -> int | None:
    archived_at: int | None = rows.require(db, entity, entity_id, "archived_at")[0]
    return archived_at
