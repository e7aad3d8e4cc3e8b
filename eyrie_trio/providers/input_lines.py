"""From a message to the bytes of its line. Images are encoded as the agent reads, to save memory."""

import base64
from collections.abc import Iterator, Mapping
from typing import Any, Final

import attrs
import orjson

from eyrie_trio.protocol.limits import KIB
from eyrie_trio.protocol.scalars import new_id

_ENCODED_AT_ONCE: Final = 3 * 64 * KIB  # A multiple of three leaves no padding between pieces.
_GAP: Final = new_id()  # Nobody learns it, so no text has it.


@attrs.frozen
class Base64:
    """In a message, it stands for the string that is `prefix` and then `data` in base64."""

    data: bytes = attrs.field(repr=False)
    prefix: str = ""


def check_repeatable(request: object) -> None:
    """Raises if a reply could not quote it: more levels of nesting can be read than written."""
    orjson.dumps([[[[request]]]])


class InputLine:
    def __init__(self, message: Mapping[str, Any]) -> None:
        self._data: list[bytes] = []
        self._json = orjson.dumps(message, default=self._leave_gap, option=orjson.OPT_APPEND_NEWLINE)
        self.size = len(self._json) + sum(map(len, self._data)) * 4 // 3

    def _leave_gap(self, value: object) -> str:
        if not isinstance(value, Base64):
            raise TypeError
        self._data.append(value.data)
        return value.prefix + _GAP

    def pieces(self) -> Iterator[bytes]:
        *before_gaps, rest = self._json.split(_GAP.encode())
        for text, data in zip(before_gaps, self._data, strict=True):
            yield text
            for start in range(0, len(data), _ENCODED_AT_ONCE):
                yield base64.b64encode(data[start : start + _ENCODED_AT_ONCE])
        yield rest
