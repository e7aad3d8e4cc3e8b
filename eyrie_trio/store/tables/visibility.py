"""Archiving, deleting and metadata: what projects, tasks and sessions have in common.

Archiving and deleting mark an entity and all beneath it, so no query has to look upwards. A deleted row is
missing from its `live_` view. An archived one is left out of lists, and takes no new work.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import Final, Literal, get_args

import orjson

from eyrie_trio.protocol.errors import EyrieError, conflict, invalid
from eyrie_trio.protocol.limits import KIB, METADATA_BYTES_MAX
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database, from_json, to_json
from eyrie_trio.store.db.rows import Entity

Owner = Literal["project", "task", "session"]

_CHILDREN: Final[dict[Entity, dict[Entity, str]]] = {
    "project": {
        "task": "project_id = owner AND parent_id IS NULL",
        "label": "project_id = owner",
        "session": "project_id = owner AND task_id IS NULL",
    },
    "task": {"task": "parent_id = owner", "session": "task_id = owner", "worktree": "task_id = owner"},
}


def listed(include_archived: bool | None) -> tuple[str, ...]:
    """Returns the values of `visibility` that a list shows."""
    return ("shown", "archived") if include_archived else ("shown",)


def require_shown(db: Database, entity: Owner, entity_id: str) -> None:
    """Refuses new work for what is archived, and names what has to be restored."""
    if rows.require(db, entity, entity_id, "visibility") == ("shown",):
        return
    while (owner := _owner(db, entity, entity_id)) and _archived_at(db, *owner) is not None:
        entity, entity_id = owner
    raise conflict(f"The {entity} {entity_id} is archived. Restore it first, with {entity}.restore.")


def archive(db: Database, entity: Owner, entity_id: str) -> list[str]:
    """Archives an entity and all beneath it. Returns the ids of the sessions that this archived."""
    archived_at = _archived_at(db, entity, entity_id)
    db.execute(f"UPDATE {entity}s SET is_archived_itself = 1 WHERE id = ?", (entity_id,))
    return _spread(db, entity, entity_id, db.now() if archived_at is None else archived_at)


def restore(db: Database, entity: Owner, entity_id: str) -> None:
    """Restores an entity and all beneath it, except what had been archived separately."""
    if owner := _owner(db, entity, entity_id):
        require_shown(db, *owner)
    db.execute(f"UPDATE {entity}s SET is_archived_itself = 0 WHERE id = ?", (entity_id,))
    _spread(db, entity, entity_id, None)


def follow_new_parent(db: Database, task_id: str) -> None:
    """Restores a moved task that was archived only because its old parent was."""
    _spread(db, "task", task_id, None)


def tombstone(db: Database, entity: Entity, entity_id: str) -> dict[Entity, list[str]]:
    """Marks an entity and all beneath it as deleted. Returns their ids, owners first."""
    rows.require(db, entity, entity_id)
    deleted = _family(db, entity, entity_id, get_args(Entity))
    for member, member_ids in deleted.items():
        db.touch_all(member, member_ids, purge_requested_at=db.now())
    return deleted


def _spread(db: Database, entity: Owner, entity_id: str, archived_at: int | None) -> list[str]:
    """Sets `archived_at` from here down, and returns the sessions that it changed."""
    follows = "archived_at IS NOT :stamp AND NOT (is_archived_itself AND archived_at NOT NULL)"
    params = {"id": entity_id, "stamp": archived_at}
    if not db.execute(f"SELECT {follows} FROM {entity}s WHERE id = :id", params).get:
        return []
    family = _family(db, entity, entity_id, get_args(Owner), follows, stamp=archived_at)
    for member, member_ids in family.items():
        db.touch_all(member, member_ids, archived_at=archived_at)
    return family["session"]


def _family(
    db: Database,
    entity: Entity,
    entity_id: str,
    kinds: Container[str],
    condition: str = "1",
    **params: object,
) -> dict[Entity, list[str]]:
    """Collects an entity and all beneath it, owners first, stopping at rows that fail `condition`."""
    family: dict[Entity, list[str]] = defaultdict(list)
    generations = [(entity, [entity_id])]
    for member, member_ids in generations:
        family[member] += member_ids
        bindings = {**params, "owners": to_json(member_ids)}
        for child, is_beneath in _CHILDREN.get(member, {}).items():
            query = f"""SELECT id FROM (SELECT value AS owner FROM json_each(:owners)) CROSS JOIN {child}s
                        WHERE {is_beneath} AND purge_requested_at IS NULL AND {condition}"""
            if child in kinds and (found := db.execute(query, bindings).fetchall()):
                generations.append((child, [child_id for (child_id,) in found]))
    return family


def _owner(db: Database, entity: Owner, entity_id: str) -> tuple[Owner, str] | None:
    if entity == "project":
        rows.require(db, entity, entity_id)
        return None
    columns = "task_id, project_id" if entity == "session" else "parent_id, project_id"
    task_id, project_id = rows.require(db, entity, entity_id, columns)
    if task_id:
        return "task", task_id
    return ("project", project_id) if project_id else None


def _archived_at(db: Database, entity: Owner, entity_id: str) -> int | None:
    archived_at: int | None = rows.require(db, entity, entity_id, "archived_at")[0]
    return archived_at


def merge_metadata(
    db: Database,
    entity: Owner,
    entity_id: str,
    given: Mapping[str, object] | None,
    clear: Sequence[str] | None = None,
) -> None:
    """Merges keys into an app's own map on an entity. None removes a key. Call this in a transaction."""
    is_cleared = "metadata" in (clear or ())
    if not given and not is_cleared:
        return
    (stored,) = rows.require(db, entity, entity_id, "metadata")
    both = {**({} if is_cleared else from_json(stored) or {}), **(given or {})}
    rows.change(db, entity, entity_id, metadata=metadata_to_json(both))


def metadata_to_json(metadata: Mapping[str, object]) -> str | None:
    """Checks and encodes an entity's metadata, without the keys whose value is None."""
    merged = {key: value for key, value in metadata.items() if value is not None}
    encoded = orjson.dumps(merged)
    if len(encoded) > METADATA_BYTES_MAX:
        message = f"metadata holds at most {METADATA_BYTES_MAX // KIB} KiB. Remove a key, by giving it nil."
        raise EyrieError("limit.exceeded", message, {"field": "metadata"})
    if orjson.loads(encoded) != merged:
        raise invalid("metadata", "must hold only finite numbers")
    return encoded.decode() if merged else None
