"""Reading ahead, on a real pipe."""

import os
from importlib import import_module

import orjson
import pytest
import trio

from eyrie_trio.providers.common.pacing import OutputPipe
from tests.support.transcripts import DIALECT_TESTS, load

DELTA, OTHER = b'{"delta":"a \\"delta\\": b"}\n', b'{"done":true}\n'


@pytest.fixture
async def ends():
    reading, writing = os.pipe()
    async with trio.lowlevel.FdStream(reading) as stdout:
        with open(writing, "wb", buffering=0) as agent:  # noqa: ASYNC230
            yield agent, OutputPipe(stdout, b'"delta":')


@pytest.mark.parametrize(
    ("pieces", "may_wait"),
    [
        ([b"", DELTA, b"", DELTA * 3], [True] * 4),
        ([DELTA, DELTA + OTHER + DELTA], [True, False]),
        ([OTHER[:5]], [False]),
        ([DELTA[:12]], [False]),
        ([DELTA * 400, DELTA * 400], [True, False]),
    ],
    ids=["text", "a boundary", "part of a boundary", "part of a delta", "much text"],
)
async def test_only_a_little_streamed_text_may_wait_and_the_next_read_has_it_all(ends, pieces, may_wait):
    agent, pipe = ends
    verdicts = []
    for piece in pieces:
        agent.write(piece)
        verdicts.append(pipe.read_ahead())
    agent.write(OTHER)
    assert verdicts == may_wait
    assert [await pipe.read(), await pipe.read()] == [b"".join(pieces), OTHER]


async def test_the_pipes_end_does_not_wait_and_comes_after_what_was_read_ahead(ends):
    agent, pipe = ends
    agent.write(DELTA)
    agent.close()
    assert [pipe.read_ahead(), pipe.read_ahead()] == [True, False]
    assert [await pipe.read(), await pipe.read()] == [DELTA, b""]


@pytest.mark.parametrize(
    ("dialect", "is_delta"),
    [
        ("claude", lambda line: line.get("event", {}).get("type") == "content_block_delta"),
        ("codex", lambda line: line.get("method", "").lower().endswith("delta")),
        (
            "acp",
            lambda line: "_chunk" in line.get("params", {}).get("update", {}).get("sessionUpdate", ""),
        ),
    ],
)
def test_a_dialects_mark_is_once_in_each_real_delta_and_in_no_other_line(dialect, is_delta):
    mark = import_module(f"eyrie_trio.providers.{dialect}.translator").DELTA_MARK
    names = [path.stem for path in DIALECT_TESTS.glob(f"{dialect}/transcripts/*.jsonl")]
    printed = [line for name in names for direction, line in load(dialect, name) if direction == "out"]
    assert {(is_delta(line), orjson.dumps(line).count(mark)) for line in printed} == {(True, 1), (False, 0)}
