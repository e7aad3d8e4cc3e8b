"""The small values of the wire: bounded texts and numbers, ids, and maps with optional fields."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Final

from eyrie_trio.protocol import limits
from eyrie_trio.protocol.validation import Between

Fields = dict[str, Any]
"""A JSON object whose shape has not been checked."""

Id = Annotated[str, Between(1, limits.NAME_CHARS_MAX)]
Name = Annotated[str, Between(1, limits.NAME_CHARS_MAX)]
LongText = Annotated[str, Between(0, limits.SETUP_CHARS_MAX)]
Seq = Annotated[int, Between(0, 2**53)]
ListLimit = Annotated[int, Between(1, limits.LIST_ITEMS_MAX)]
PageLimit = Annotated[int, Between(1, limits.PAGE_EVENTS_MAX)]
Metadata = Mapping[str, object]

ID_PATTERN: Final = "[0-9a-f]{20}"
if TYPE_CHECKING:  # The Python client takes a `Path` too, while a handler always gets text.
    PathText = Any
else:
    PathText = Annotated[str, Between(1, limits.PATH_CHARS_MAX)]


def new_id() -> str:
    """Makes an id. It is safe as a file name, and random from its start so that short prefixes are unique."""
    return os.urandom(10).hex()


def without_absent(**fields: Any) -> Any:
    """Makes a map for the wire, leaving out each field whose value is None."""
    return {name: value for name, value in fields.items() if value is not None}
