"""Claude Code's stream-json, rendered beforehand so that every consumer reads the same bytes."""

import json
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple
from uuid import UUID

import orjson

Line = dict[str, Any]

RESULT_CHARS = 1024

_WORDS = " ".join(topics.values()).split()  # Python's manual: real English, with code and some non-ASCII.
_SESSION_ID = str(UUID(int=1))
_USAGE = {"input_tokens": 100, "output_tokens": 30}


class Stream(NamedTuple):
    path: Path
    lines: int
    text_bytes: int  # Of finished messages and tool results: what a consumer must end up with.
    messages_min: int | None = None  # What an SDK must yield, if it leaves out some of the lines.

    def prompt(self, lines_per_second: int = 0) -> str:
        """What makes the fake agent print it. At 0 it prints as fast as it is read."""
        return json.dumps([str(self.path), lines_per_second])


def prose(chance: random.Random, words: int) -> str:
    start = chance.randrange(len(_WORDS) - words)
    return " ".join(_WORDS[start : start + words]) + " "


def messages(path: Path, count: int, deltas_each: int) -> Stream:
    """Each finished message starts with `@NOW@`, where an agent that keeps a pace puts the time."""
    chance = random.Random(0)
    said = [[f"{word} " for word in prose(chance, deltas_each).split()] for _ in range(count)]
    texts = ["@NOW@ " + "".join(chunks) for chunks in said]
    lines = (line for n in range(count) for line in _message(f"msg_{n:024}", said[n], texts[n]))
    return _render(path, lines, texts)


def tool_calls(path: Path, count: int) -> Stream:
    chance = random.Random(0)
    outputs = [prose(chance, RESULT_CHARS // 2)[:RESULT_CHARS] for _ in range(count)]
    lines = (line for number, output in enumerate(outputs) for line in _tool_call(number, output))
    return _render(path, lines, outputs)


def asking(path: Path) -> Stream:
    """An approval and an ending, each straight after streamed text and with a `@NOW@`."""
    *streaming, finished, _block_stop, _stop = _message("msg", ["word "] * 20, "@NOW@ ")
    request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "@NOW@ "}}
    ask = {"type": "control_request", "request_id": "ask", "request": request | {"tool_use_id": "call"}}
    return _render(path, [*streaming[:12], ask, *streaming[12:], finished], [])


def _message(message_id: str, chunks: list[str], text: str) -> Iterator[Line]:
    yield _event("message_start", message=_envelope(message_id, []))
    yield _event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    for chunk in chunks:
        yield _event("content_block_delta", index=0, delta={"type": "text_delta", "text": chunk})
    yield _whole("assistant", _envelope(message_id, [{"type": "text", "text": text}]))
    yield _event("content_block_stop", index=0)
    yield _event("message_stop")


def _tool_call(number: int, output: str) -> Iterator[Line]:
    call_id = f"toolu_{number:024}"
    arguments = {"command": f"cat docs/page-{number}.txt", "description": "Read a page"}
    call = {"type": "tool_use", "id": call_id, "name": "Bash", "input": arguments}
    yield _whole("assistant", _envelope(f"msg_{number:024}", [call]))
    result = {"type": "tool_result", "tool_use_id": call_id, "content": output, "is_error": False}
    details = {"stdout": output, "stderr": "", "interrupted": False}
    yield _whole("user", {"role": "user", "content": [result]}) | {"tool_use_result": details}


def _event(kind: str, **fields: Any) -> Line:
    return {"type": "stream_event", "event": {"type": kind, **fields}, "parent_tool_use_id": None}


def _whole(kind: str, message: Line) -> Line:
    return {"type": kind, "message": message, "parent_tool_use_id": None, "timestamp": "2026-01-01T00:00:00Z"}


def _envelope(message_id: str, content: list[Line]) -> Line:
    return {"id": message_id, "role": "assistant", "model": "fake", "content": content, "usage": _USAGE}


def _render(path: Path, body: Iterable[Line], texts: list[str]) -> Stream:
    init = {"type": "system", "subtype": "init", "model": "fake", "claude_code_version": "2.1.358"}
    result = {"type": "result", "subtype": "success", "is_error": False, "num_turns": 1, "usage": _USAGE}
    lines = [init, *body, result | {"duration_ms": 1, "duration_api_ms": 1}]
    with path.open("wb") as file:
        for number, line in enumerate(lines):
            ids = {"session_id": _SESSION_ID, "uuid": str(UUID(int=number))}
            file.write(orjson.dumps(line | ids, option=orjson.OPT_APPEND_NEWLINE))
    return Stream(path, len(lines), sum(len(text.encode()) for text in texts))
