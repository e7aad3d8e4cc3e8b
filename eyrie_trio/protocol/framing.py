"""Frames: a 4-byte big-endian length, then one MessagePack map."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Final, NamedTuple

import msgpack

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.text import repaired

_HEADER_BYTES: Final = 4
_ARRAY_LEADS: Final = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_MAP_LEADS: Final = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_REQUEST_KEYS: Final = 3


class Packed(NamedTuple):
    """A value that is MessagePack already, such as a list of stored events. It is spliced in as it is."""

    data: bytes


def encode_frame(message: dict[str, Any], convert: Callable[[Any], Any] | None = None) -> bytes:
    """Encodes a frame. `convert` is called for each value that MessagePack has no type for."""
    pieces = [b""]
    _pack_into(pieces, message, msgpack.Packer(default=convert))
    pieces[0] = sum(map(len, pieces)).to_bytes(_HEADER_BYTES, "big")
    return b"".join(pieces)


def _pack_into(pieces: list[bytes], value: dict[str, Any], packer: msgpack.Packer) -> None:
    pieces.append(packer.pack_map_header(len(value)))
    for key, member in value.items():
        pieces.append(packer.pack(key))
        if isinstance(member, dict):
            _pack_into(pieces, member, packer)
        else:
            pieces.append(member.data if isinstance(member, Packed) else packer.pack(member))


def decode_body(body: bytes) -> dict[str, Any]:
    """Returns the map in a frame's body.

    Text that is not UTF-8, and keys that are not text, get through so that validation can name them.
    """
    try:
        message = msgpack.unpackb(body, unicode_errors="surrogateescape", strict_map_key=False)
    except (TypeError, ValueError, msgpack.UnpackException) as error:
        cause = str(error) or type(error).__name__
        raise EyrieError("frame.malformed", f"The frame is not one MessagePack value: {cause}") from None
    if not isinstance(message, dict):
        raise EyrieError("frame.malformed", "The frame must hold a map: {id, method, params}.")
    return message


def has_more_values(body: bytes, values_max: int) -> bool:
    """Counts values without decoding them, as decoding can turn one byte into an object of sixty."""
    unpacker, seen, promised = _walker(body), 0, 1
    with suppress(IndexError, ValueError, msgpack.UnpackException):  # Decoding will say what is wrong.
        while seen < promised <= values_max:
            lead = body[unpacker.tell()]
            if lead in _ARRAY_LEADS:
                promised += unpacker.read_array_header()
            elif lead in _MAP_LEADS:
                promised += 2 * unpacker.read_map_header()
            else:
                unpacker.skip()
            seen += 1
    return promised > values_max


def peek_id(body: bytes) -> int | str | None:
    """Finds a request's id without decoding the rest of it."""
    unpacker = _walker(body)
    with suppress(ValueError, msgpack.UnpackException):
        for _ in range(min(unpacker.read_map_header(), _REQUEST_KEYS)):
            if unpacker.unpack() == "id":
                return read_id({"id": unpacker.unpack()})
            unpacker.skip()
    return None


def _walker(body: bytes) -> msgpack.Unpacker:
    """Makes an unpacker that can skip lists and maps, but refuses to build one."""
    unpacker = msgpack.Unpacker(max_buffer_size=len(body) + 1, max_array_len=0, max_map_len=0)
    unpacker.feed(body)
    return unpacker


def read_id(request: dict[str, Any]) -> int | str | None:
    """Returns the request's id, if it has one that can be sent back."""
    match request.get("id"):
        case int(number) if not isinstance(number, bool):
            return number
        case float(number) if number.is_integer() and abs(number) < 2**63:
            return int(number)
        case str(text):
            return repaired(text)
    return None


class FrameSplitter:
    """Cuts a stream of bytes into frames' bodies."""

    def __init__(self, body_bytes_max: int = 2**32) -> None:
        self._body_bytes_max = body_bytes_max
        self._buffer = bytearray()

    def hold(self, chunk: bytes | bytearray) -> int:
        """Buffers bytes for the current or next `feed`, and returns how many are buffered."""
        self._buffer += chunk
        return len(self._buffer)

    def feed(self, chunk: bytes | bytearray) -> Iterator[bytes]:
        """Yields the bodies that `chunk` completes. Raises `frame.tooLarge` on reading such a length."""
        self._buffer += chunk
        while len(self._buffer) >= _HEADER_BYTES:
            size = int.from_bytes(self._buffer[:_HEADER_BYTES], "big")
            if size > self._body_bytes_max:
                raise EyrieError(
                    "frame.tooLarge",
                    f"The frame claims {size} bytes and the limit is {self._body_bytes_max}. "
                    "A frame is a 4-byte big-endian length, then MessagePack.",
                )
            end = _HEADER_BYTES + size
            if len(self._buffer) < end:
                return
            body = bytes(memoryview(self._buffer)[_HEADER_BYTES:end])
            del self._buffer[:end]
            yield body
