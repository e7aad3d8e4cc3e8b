"""Paged lists. A cursor holds the sort key of the last item, so a page costs the same wherever it starts."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, TypeVar

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import LIST_ITEMS_DEFAULT
from eyrie_trio.protocol.shapes import Listing

_Entity = TypeVar("_Entity")


def read_cursor(cursor: str | None, start: Sequence[int]) -> Sequence[int]:
    """The sort key to go on after: the cursor's, or `start` if there is none."""
    if cursor is None:
        return start
    numbers = cursor.split(":")
    if len(numbers) != len(start) or not all(number.isdecimal() and len(number) < 19 for number in numbers):
        raise EyrieError("cursor.invalid", "This is not a nextCursor of this list. List again without it.")
    return [int(number) for number in numbers]


def listing(
    rows: Iterable[Sequence[Any]], limit: int | None, load: Callable[[Any], _Entity]
) -> Listing[_Entity]:
    """One page from rows in list order, each of them what `load` takes and then the sort key."""
    limit = limit or LIST_ITEMS_DEFAULT
    taken = list(islice(rows, limit + 1))
    page: Listing[_Entity] = {"items": [load(row[0]) for row in taken[:limit]]}
    if len(taken) > limit:
        page["nextCursor"] = ":".join(map(str, taken[limit - 1][1:]))
    return page


def without_absent(**fields: Any) -> Any:
    """An entity for the wire, where an absent field is left out."""
    return {name: value for name, value in fields.items() if value is not None}
