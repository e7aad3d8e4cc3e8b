"""Reads and writes an agent's lines of JSON. Reading never raises, whatever the agent prints."""

import base64
import json
import logging
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, Final

import attrs
import orjson

from eyrie_trio.protocol.events import Body, MessageDelta, Notice
from eyrie_trio.protocol.limits import AGENT_LINE_BYTES_MAX, AGENT_LINE_VALUES_MAX, KIB, MIB
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.providers.common.notices import ToldOnce
from eyrie_trio.providers.contract import Line, MoreText

Translate = Callable[[dict[str, Any]], Sequence[Body] | MoreText]

_JOINED_CHARS_MAX: Final = 1024  # Far below the size at which the coalescer flushes.
_NOT_UNDERSTOOD: Final = (
    "The agent printed a line that was not understood, and was skipped. "
    "The daemon's log has the details, and any further such lines."
)
_SURROGATE: Final = re.compile("[\ud800-\udfff]")

_logger = logging.getLogger(__name__)

_ENCODED_AT_ONCE: Final = 3 * 64 * KIB  # A multiple of three leaves no padding between pieces.
_GAP: Final = new_id()  # Marks where an image goes. It is random, so no text contains it.


class LineReader:
    """Splits on the byte `\\n` only, parses each line as JSON and has it translated."""

    def __init__(self, translate: Translate) -> None:
        self._translate = translate
        self._unfinished = bytearray()
        self._is_skipping = False
        self._told = ToldOnce()
        self._latest_delta: MessageDelta

    def feed(self, chunk: bytes) -> list[Line]:
        *whole, rest = chunk.split(b"\n")
        lines: list[Line] = []
        if whole and (self._unfinished or self._is_skipping):
            lines += self._hold(whole[0])
            whole[0] = bytes(self._unfinished)
            self._unfinished.clear()
            self._is_skipping = False
        return lines + self._read(whole) + self._hold(rest)

    def finish(self) -> list[Line]:
        """Returns the last line, if the agent left out its newline."""
        return self.feed(b"\n")

    def _hold(self, piece: bytes) -> list[Line]:
        if self._is_skipping:
            return []
        if len(self._unfinished) + len(piece) <= AGENT_LINE_BYTES_MAX:
            self._unfinished += piece
            return []
        self._unfinished.clear()
        self._is_skipping = True
        return [_skipped(f"{AGENT_LINE_BYTES_MAX // MIB} MiB")]

    def _read(self, whole: list[bytes]) -> list[Line]:
        lines: list[Line] = []
        end = 0
        while end < len(whole):
            start, end = end, end + 1
            if not (raw := whole[start]):
                continue
            if len(raw) > AGENT_LINE_VALUES_MAX and has_more_json_values(raw, AGENT_LINE_VALUES_MAX):
                lines.append(_skipped(f"{AGENT_LINE_VALUES_MAX:,} values"))
                continue
            try:
                message = orjson.loads(raw)
            except orjson.JSONDecodeError:
                raw, message = _repair(raw)
            try:
                meaning = self._translate(message) if type(message) is dict else ()
            except Exception:  # A shape that no translator foresaw costs one line, not the turn.
                _logger.exception("A line could not be translated")
                meaning = ()
                if notices := self._told.tell(Notice("warning", "event.invalid", _NOT_UNDERSTOOD)):
                    lines.append(Line((), notices))
            if isinstance(meaning, MoreText):
                texts = [meaning.text]
                with suppress(ValueError):  # The list keeps the texts that came before the error.
                    texts.extend(meaning.following(whole[end:]))
                whole[start], end = raw, start + len(texts)
                lines += self._joined(whole[start:end], texts)
            else:
                lines.append(Line((raw,), meaning))
                if meaning and type(meaning[-1]) is MessageDelta:
                    self._latest_delta = meaning[-1]
        return lines

    def _joined(self, raws: list[bytes], texts: list[str]) -> Iterator[Line]:
        offsets, end = list(accumulate(map(len, texts), initial=0)), 0
        while end < len(texts):
            start, end = end, bisect_left(offsets, offsets[end] + _JOINED_CHARS_MAX)
            yield Line(raws[start:end], (attrs.evolve(self._latest_delta, text="".join(texts[start:end])),))


def _skipped(limit: str) -> Line:
    text = f"The agent printed a line of over {limit}, which was skipped."
    return Line((), [Notice("warning", "line.tooLong", text)])


def has_more_json_values(raw: bytes, values_max: int) -> bool:
    """Counts without parsing, since small values take many times their size once parsed."""
    unescaped = raw.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * values_max:  # A value and its key have four at most.
        return True
    outside_strings = b"".join(unescaped.split(b'"')[::2])
    return sum(map(outside_strings.count, (b",", b"[", b"{"))) > values_max


def _repair(raw: bytes) -> tuple[bytes, Any]:
    """Replaces lone surrogates and bad bytes in a line. What is still not JSON is kept as a string."""
    text = raw.decode(errors="replace")
    try:
        mended = _SURROGATE.sub("\ufffd", json.dumps(json.loads(text), ensure_ascii=False)).encode()
        return mended, orjson.loads(mended)
    except (ValueError, RecursionError):
        return orjson.dumps(text), None


@attrs.frozen
class Base64:
    """Stands in a message for a string: `prefix`, followed by `data` in base64."""

    data: bytes = attrs.field(repr=False)
    prefix: str = ""


def check_repeatable(request: object) -> None:
    """Raises if a reply could not quote the request. orjson reads deeper nesting than it writes."""
    orjson.dumps([[[[request]]]])


class InputLine:
    """A line for the agent's stdin. Its images are encoded only as the agent reads, to save memory."""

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
