"""From an agent's bytes to translated lines. Whatever it prints, nothing here raises."""

import json
import logging
import re
from collections.abc import Callable, Sequence
from typing import Any, Final

import orjson

from eyrie_trio.protocol.events import Body, Notice
from eyrie_trio.protocol.limits import AGENT_LINE_BYTES_MAX, MIB
from eyrie_trio.providers.contract import Line

Translate = Callable[[dict[str, Any]], Sequence[Body]]

_SURROGATE: Final = re.compile("[\ud800-\udfff]")

_logger = logging.getLogger(__name__)


class LineReader:
    """Splits on the byte `\\n` only, parses each line as JSON and has it translated."""

    def __init__(self, translate: Translate) -> None:
        self._translate = translate
        self._unfinished = bytearray()
        self._is_skipping = False

    def feed(self, chunk: bytes) -> list[Line]:
        *whole, rest = chunk.split(b"\n")
        lines: list[Line] = []
        if whole and (self._unfinished or self._is_skipping):
            lines += self._hold(whole[0])
            whole[0] = bytes(self._unfinished)
            self._unfinished.clear()
            self._is_skipping = False
        lines += [self._read(raw) for raw in whole if raw]
        return lines + self._hold(rest)

    def finish(self) -> list[Line]:
        """The last line, if the agent did not end it."""
        return self.feed(b"\n")

    def _hold(self, piece: bytes) -> list[Line]:
        if self._is_skipping:
            return []
        if len(self._unfinished) + len(piece) <= AGENT_LINE_BYTES_MAX:
            self._unfinished += piece
            return []
        self._unfinished.clear()
        self._is_skipping = True
        text = f"The agent printed a line of over {AGENT_LINE_BYTES_MAX // MIB} MiB, which was skipped."
        return [(None, [Notice("warning", "line.tooLong", text)])]

    def _read(self, raw: bytes) -> Line:
        try:
            message = orjson.loads(raw)
        except orjson.JSONDecodeError:
            raw, message = _repair(raw)
        if type(message) is not dict:
            return raw, ()
        try:
            return raw, self._translate(message)
        except Exception:  # A shape that no translator foresaw costs one line, not the turn.
            _logger.exception("A line could not be translated")
            return raw, ()


def _repair(raw: bytes) -> tuple[bytes, Any]:
    """A line that strict JSON refuses, with lone surrogates and bad bytes replaced; or else as a string."""
    text = raw.decode(errors="replace")
    try:
        mended = _SURROGATE.sub("\ufffd", json.dumps(json.loads(text), ensure_ascii=False)).encode()
        return mended, orjson.loads(mended)
    except (ValueError, RecursionError):
        return orjson.dumps(text), None
