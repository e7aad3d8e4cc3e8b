"""Frames: a 4-byte big-endian length, then one MessagePack map."""

from collections.abc import Iterator
from typing import Any, Final

import msgpack

from eyrie_trio.protocol.errors import EyrieError

_HEADER_BYTES: Final = 4


class PackedList(list[bytes]):
    """A list of values that are MessagePack already, such as stored events. It is spliced in as it is."""


def encode_frame(message: dict[str, Any]) -> bytes:
    pieces = [b""]
    _pack_into(pieces, message, msgpack.Packer())
    pieces[0] = sum(map(len, pieces)).to_bytes(_HEADER_BYTES, "big")
    return b"".join(pieces)


def _pack_into(pieces: list[bytes], value: object, packer: msgpack.Packer) -> None:
    if isinstance(value, PackedList):
        pieces.append(packer.pack_array_header(len(value)))
        pieces += value
    elif isinstance(value, dict):
        pieces.append(packer.pack_map_header(len(value)))
        for key, member in value.items():
            pieces.append(packer.pack(key))
            _pack_into(pieces, member, packer)
    else:
        pieces.append(packer.pack(value))


def decode_body(body: bytes) -> dict[str, Any]:
    """The map in a frame's body.

    Text that is not UTF-8 gets through as surrogates, so that validation can name the field it is in.
    """
    try:
        message = msgpack.unpackb(body, unicode_errors="surrogateescape")
    except (ValueError, msgpack.UnpackException) as error:
        cause = str(error) or type(error).__name__
        raise EyrieError("frame.malformed", f"The frame is not one MessagePack value: {cause}") from None
    if not isinstance(message, dict):
        raise EyrieError("frame.malformed", "The frame must hold a map: {id, method, params}.")
    return message


def read_id(request: dict[str, Any]) -> int | str | None:
    """The request's id, if it has one that can be sent back."""
    match request.get("id"):
        case bool():
            return None
        case int(number):
            return number
        case float(number) if number.is_integer() and abs(number) < 2**63:
            return int(number)
        case str(text):
            return text.encode(errors="replace").decode()
    return None


class FrameSplitter:
    """Cuts a stream of bytes into frames' bodies."""

    def __init__(self, body_bytes_max: int = 2**32) -> None:
        self._body_bytes_max = body_bytes_max
        self._buffer = bytearray()

    def feed(self, chunk: bytes | bytearray) -> Iterator[bytes]:
        """The bodies that `chunk` completes. Raises `frame.tooLarge` as soon as such a length is read."""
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
