"""What the board's tables have in common. Entity `x` has the table `xs`, and is read through `live_xs`.

Table and column names come from the code; whatever a user wrote travels as a parameter.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, Literal, NamedTuple, TypeVar

from eyrie_trio.protocol.errors import not_found
from eyrie_trio.protocol.ids import new_id
from eyrie_trio.protocol.limits import LIST_ITEMS_DEFAULT
from eyrie_trio.protocol.shapes import Listing
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.db.listing import listing, read_cursor

Entity = Literal["project", "task", "label", "repo", "worktree", "session"]

_Value = TypeVar("_Value")


class SortOrder(NamedTuple):
    columns: tuple[str, ...]
    is_descending: bool = False


OLDEST_FIRST: Final = SortOrder(("key",))


def require(db: Database, entity: Entity, entity_id: str, columns: str = "id") -> tuple[Any, ...]:
    """Columns of an entity that has not been deleted."""
    row: tuple[Any, ...] | None = db.execute(
        f"SELECT {columns} FROM live_{entity}s WHERE id = ?", (entity_id,)
    ).fetchone()
    if row is None:
        raise not_found(entity, entity_id)
    return row


def require_given(db: Database, **ids: str | None) -> None:
    """Checks optional ids, given as `task=task_id`."""
    entity: Any
    for entity, entity_id in ids.items():
        if entity_id is not None:
            require(db, entity, entity_id)


def column(db: Database, query: str, *params: object) -> list[Any]:
    return [value for (value,) in db.execute(query, params)]


def insert(db: Database, entity: Entity, entity_id: str | None = None, /, **columns: object) -> str:
    """Adds an entity, as a change that clients hear of, and returns its id."""
    entity_id = entity_id or new_id()
    db.execute(
        f"INSERT INTO {entity}s (id, {', '.join(columns)}) VALUES (?{', ?' * len(columns)})",
        (entity_id, *columns.values()),
    )
    db.touch(entity, entity_id)
    return entity_id


def change(db: Database, entity: Entity, entity_id: str, **columns: object) -> None:
    """Sets columns, as a change that clients hear of."""
    assignments = ", ".join(f"{name} = ?" for name in columns)
    db.execute(f"UPDATE {entity}s SET {assignments} WHERE id = ?", (*columns.values(), entity_id))
    db.touch(entity, entity_id)


def project_ids_of(db: Database, entity: str, entity_id: str) -> list[str]:
    """The projects that an entity belongs to, even if it has just been deleted."""
    if entity == "project":
        return [entity_id]
    if entity == "repo":
        return column(db, "SELECT project_id FROM project_repos WHERE repo_id = ?", entity_id)
    return column(db, f"SELECT project_id FROM {entity}s WHERE id = ?", entity_id)


def page(
    db: Database,
    source: str,
    load: Callable[[Database, str], _Value],
    filters: Mapping[str, object],
    limit: int | None,
    cursor: str | None,
    *,
    index: str | None = None,
    id_prefix: str | None = None,
    visibilities: Sequence[str | None] = (None,),
    order: SortOrder = OLDEST_FIRST,
) -> Listing[_Value]:
    """One page of the rows that equal `filters`, of which those that are None do not count.

    Each visibility is one range of an index, and SQLite merges them without sorting.
    """
    sort_key = ", ".join(order.columns)
    start = [2**62 if order.is_descending else -1] * len(order.columns)
    after = read_cursor(cursor, start)
    is_after = f"({sort_key}) {'<' if order.is_descending else '>'} ({', '.join('?' * len(after))})"
    ranges, bounds = [is_after], list[int | str](after)
    if id_prefix:
        index = f"sqlite_autoindex_{source}_1"  # That of `id`.
        ranges.append("id BETWEEN ? AND ?")
        bounds += [id_prefix, id_prefix + chr(sys.maxunicode)]
    if index:
        source += f" INDEXED BY {index}"
    selects, params = [], []
    for visibility in visibilities:
        wanted = {**filters, "visibility": visibility}
        given = {name: value for name, value in wanted.items() if value is not None}
        conditions = [*(f"{name} = ?" for name in given), *ranges]
        selects.append(f"SELECT id, {sort_key} FROM {source} WHERE {' AND '.join(conditions)}")
        params += [*given.values(), *bounds]
    ordering = ", ".join(f"{name} {'DESC' if order.is_descending else 'ASC'}" for name in order.columns)
    found = db.execute(
        f"{' UNION ALL '.join(selects)} ORDER BY {ordering} LIMIT ?",
        (*params, (limit or LIST_ITEMS_DEFAULT) + 1),
    ).fetchall()
    return listing(found, limit, lambda entity_id: load(db, entity_id))
