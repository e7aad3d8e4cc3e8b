"""What the board's tables have in common. Entity `x` has the table `xs`, and is read through `live_xs`.

Table and column names come from the code; whatever a user wrote travels as a parameter.
"""

import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any, Final, Literal, NamedTuple, Self, TypeVar

import orjson

from eyrie_trio.protocol.errors import EyrieError, conflict, not_found
from eyrie_trio.protocol.limits import LIST_ITEMS_DEFAULT
from eyrie_trio.protocol.scalars import new_id, without_absent
from eyrie_trio.protocol.shapes import Listing
from eyrie_trio.store.db.database import Database, from_json

Entity = Literal["project", "task", "label", "repo", "worktree", "session"]

KEPT_MS: Final = 7 * 24 * 60 * 60 * 1000

_DECODERS: Final[dict[str, dict[str, Callable[[Any], Any]]]] = {
    "project": {"metadata": from_json, "trusted": bool},
    "task": {"metadata": from_json},
    "repo": {"copy": from_json},
    "worktree": {"setup": from_json, "warnings": from_json},
    "session": {"metadata": from_json, "usage": lambda text: from_json(text) or None},
    "run": {"error": from_json, "usage": from_json, "output": from_json},
}

_Value = TypeVar("_Value")


def require(db: Database, entity: Entity, entity_id: str, columns: str = "id") -> tuple[Any, ...]:
    """Returns columns of an entity, or raises `<entity>.notFound` if it is missing or deleted."""
    row: tuple[Any, ...] | None = db.execute(
        f"SELECT {columns} FROM live_{entity}s WHERE id = ?", (entity_id,)
    ).fetchone()
    if row is None:
        raise not_found(entity, entity_id)
    return row


def load(db: Database, entity: Entity, entity_id: str, shape: type[_Value], **given: object) -> _Value:
    """Reads an entity as its shape on the wire. Each field that is not `given` is read from its column."""
    names = tuple(name for name in shape.__annotations__ if name not in given)
    row = require(db, entity, entity_id, columns_for(names))
    loaded: _Value = without_absent(**decoded(entity, names, row), **given)
    return loaded


@cache
def columns_for(fields: tuple[str, ...]) -> str:
    """Lists the columns that store these fields: `createdAt` is stored in `created_at`."""
    return re.sub("[A-Z]", r"_\g<0>", ", ".join(fields)).lower()


def decoded(entity: str, fields: Sequence[str], row: Sequence[Any]) -> dict[str, Any]:
    """Names a row's values, and decodes those that SQLite has no type for."""
    values = dict(zip(fields, row, strict=True))
    for name, decode in _DECODERS.get(entity, {}).items():
        values[name] = decode(values[name])
    return values


def require_given(db: Database, **ids: str | None) -> None:
    """Checks that each id that is given, as in `task=task_id`, names an entity."""
    entity: Any
    for entity, entity_id in ids.items():
        if entity_id is not None:
            require(db, entity, entity_id)


def column(db: Database, query: str, *params: object) -> list[Any]:
    return [each for (each,) in db.execute(query, params)]


def value(db: Database, query: str, *params: object) -> _Value | None:
    """Returns the query's only value or row, or None if it finds nothing."""
    found: _Value | None = db.execute(query, params).get
    return found


def commit(db: Database, statement: str, *params: object) -> None:
    """Runs one statement in a transaction of its own."""
    with db.transaction():
        db.execute(statement, params)


def insert(db: Database, entity: Entity, entity_id: str | None = None, /, **columns: object) -> str:
    """Adds an entity, announces it to clients, and returns its id."""
    entity_id = entity_id or new_id()
    db.execute(
        f"INSERT INTO {entity}s (id, {', '.join(columns)}) VALUES (?{', ?' * len(columns)})",
        (entity_id, *columns.values()),
    )
    db.touch(entity, entity_id)
    return entity_id


def change(db: Database, entity: Entity, entity_id: str, **columns: object) -> None:
    """Sets columns of an entity, and announces the change to clients."""
    assignments = ", ".join(f"{name} = ?" for name in columns)
    db.execute(f"UPDATE {entity}s SET {assignments} WHERE id = ?", (*columns.values(), entity_id))
    db.touch(entity, entity_id)


def project_ids_of(db: Database, entity: str, entity_id: str) -> list[str]:
    """Returns the projects that an entity belongs to, even if it has just been deleted."""
    if entity == "project":
        return [entity_id]
    if entity == "repo":
        return column(db, "SELECT project_id FROM project_repos WHERE repo_id = ?", entity_id)
    return column(db, f"SELECT project_id FROM {entity}s WHERE id = ?", entity_id)


# Paged lists. A cursor holds the last item's sort key, so every page costs the same.


def read_cursor(cursor: str | None, start: Sequence[int]) -> Sequence[int]:
    """Returns the sort key after which a page begins: the cursor's, or `start` without a cursor."""
    if cursor is None:
        return start
    numbers = cursor.split(":")
    if len(numbers) != len(start) or not all(number.isdecimal() and len(number) < 19 for number in numbers):
        raise EyrieError("cursor.invalid", "This is not a nextCursor of this list. List again without it.")
    return [int(number) for number in numbers]


def listing(
    rows: Iterable[Sequence[Any]], limit: int | None, load: Callable[[Any], _Value]
) -> Listing[_Value]:
    """Makes one page from sorted rows. Each row holds the argument of `load`, and then its sort key."""
    limit = limit or LIST_ITEMS_DEFAULT
    taken = list(islice(rows, limit + 1))
    page: Listing[_Value] = {"items": [load(row[0]) for row in taken[:limit]]}
    if len(taken) > limit:
        page["nextCursor"] = ":".join(map(str, taken[limit - 1][1:]))
    return page


class SortOrder(NamedTuple):
    columns: tuple[str, ...]
    is_descending: bool = False


OLDEST_FIRST: Final = SortOrder(("key",))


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
    among: str | None = None,
    visibilities: Sequence[str | None] = (None,),
    order: SortOrder = OLDEST_FIRST,
) -> Listing[_Value]:
    """Returns one page of the rows that equal `filters`. A filter whose value is None is ignored.

    Each visibility is one range of an index, and SQLite merges them without sorting.
    """
    sort_key = ", ".join(order.columns)
    start = [2**62 if order.is_descending else -1] * len(order.columns)
    after = read_cursor(cursor, start)
    is_after = f"({sort_key}) {'<' if order.is_descending else '>'} ({', '.join('?' * len(after))})"
    ranges, bounds = [is_after], list[int | str](after)
    if id_prefix or among:
        index = f"sqlite_autoindex_{source}_1"  # SQLite's own index on `id`.
    if among:  # This is a query that selects ids.
        ranges.append(f"id IN ({among})")
    if id_prefix:
        ranges.append("id BETWEEN ? AND ?")
        bounds += [id_prefix, id_prefix + chr(sys.maxunicode)]
    if index:
        source += f" INDEXED BY {index}"
    selects, params = [], []
    for visibility in visibilities:
        given = without_absent(**filters, visibility=visibility)
        conditions = [*(f"{name} = ?" for name in given), *ranges]
        selects.append(f"SELECT id, {sort_key} FROM {source} WHERE {' AND '.join(conditions)}")
        params += [*given.values(), *bounds]
    ordering = ", ".join(f"{name} {'DESC' if order.is_descending else 'ASC'}" for name in order.columns)
    found = db.execute(
        f"{' UNION ALL '.join(selects)} ORDER BY {ordering} LIMIT ?",
        (*params, (limit or LIST_ITEMS_DEFAULT) + 1),
    ).fetchall()
    return listing(found, limit, lambda entity_id: load(db, entity_id))


# Idempotency keys, committed in the same transaction as the effect that they guard.


class IdempotencyKey(NamedTuple):
    """A client's key, with a digest of the request that carried it."""

    key: str
    digest: bytes

    @classmethod
    def of_request(cls, key: str, method: str, params: dict[str, Any]) -> Self:
        return cls(key, hashlib.sha256(orjson.dumps([method, params], option=orjson.OPT_SORT_KEYS)).digest())


def once(db: Database, key: IdempotencyKey | None, create: Callable[[], str]) -> str:
    """Calls `create` once for each key, and returns the id that it made. Call this in a transaction."""
    if key is None:
        return create()
    db.execute("DELETE FROM idempotency_keys WHERE created_at < ?", (db.now() - KEPT_MS,))
    if (entity_id := made_with(db, key)) is None:
        entity_id = create()
        db.execute("INSERT INTO idempotency_keys VALUES (?, ?, ?, ?)", (*key, entity_id, db.now()))
    return entity_id


def made_with(db: Database, key: IdempotencyKey) -> str | None:
    """Returns the id of what an earlier request with this key made."""
    query = "SELECT digest, entity_id FROM idempotency_keys WHERE key = ? AND created_at >= ?"
    match db.execute(query, (key.key, db.now() - KEPT_MS)).fetchone():
        case (key.digest, str(entity_id)):
            return entity_id
        case None:
            return None
    raise conflict(f"The idempotency key {key.key!r} was used for a different request. Use a new one.")
