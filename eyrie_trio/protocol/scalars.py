"""Texts and numbers with their bounds, for the parameters of methods."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Final

from eyrie_trio.protocol import limits
from eyrie_trio.protocol.validation import Between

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


# Ids: opaque to clients, safe as file names, and random from the start so that prefixes are unique.


def new_id() -> str:
    return os.urandom(10).hex()
