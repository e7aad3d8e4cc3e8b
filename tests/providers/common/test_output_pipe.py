"""Reading ahead, on a real pipe."""

import os
import re
from importlib import import_module

import orjson
import pytest
import trio

from eyrie_trio.providers.common.pacing import OutputPipe, Pacer
from tests.support.transcripts import DIALECT_TESTS, load

DELTA, OTHER = b'{"delta":"a \\"delta\\": b"}\n', b'{"done":true}\n'


@pytest.fixture
async def ends():
    reading, writing = os.pipe()
    async with trio.lowlevel.FdStream(reading) as stdout:
        with open(writing, "wb", buffering=0) as agent:  # noqa: ASYNC230
            yield agent, OutputPipe(stdout, re.compile(b'"delta":'))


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
    ("printed", "is_mid_stream", "is_flooding"),
    [(OTHER + DELTA, True, False), (DELTA + OTHER, False, False), (DELTA * 1500, False, True)],
    ids=["text", "a boundary", "a flood"],
)
async def test_only_a_small_read_that_ends_with_text_is_mid_stream(ends, printed, is_mid_stream, is_flooding):
    agent, pipe = ends
    agent.write(printed)
    await pipe.read()
    assert (pipe.is_mid_stream, pipe.is_flooding) == (is_mid_stream, is_flooding)


@pytest.mark.parametrize(("line", "read_kib"), [(DELTA, 512), (OTHER, 256)], ids=["text", "other lines"])
async def test_a_flood_is_read_in_larger_pieces_and_text_in_the_largest(tmp_path, line, read_kib):
    (tmp_path / "flood").write_bytes(line * 50_000)
    async with trio.lowlevel.FdStream(os.open(tmp_path / "flood", os.O_RDONLY)) as stdout:
        pipe = OutputPipe(stdout, re.compile(b'"delta":'))
        assert [len(await pipe.read()) / 1024 for _ in range(2)] == [64, read_kib]


@pytest.mark.parametrize("news", [OTHER, b""], ids=["a boundary", "the end"])
async def test_one_agents_text_is_held_until_there_is_news(ends, news):
    agent, pipe = ends
    pacer = Pacer(lambda _session_id: 3600)
    agent.write(DELTA)
    await pipe.read()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(pacer.after_read, "one", pipe)
        for _ in range(3):
            agent.write(DELTA)
            await trio.sleep(0.005)
        assert nursery.child_tasks
        nursery.cancel_scope.cancel()  # Even then, the thread must be done with the pipe first.
        agent.write(news) if news else agent.close()

    assert await pipe.read() == DELTA * 3 + news


@pytest.mark.parametrize("more", [DELTA, b""], ids=["text", "silence"])
async def test_a_hold_ends_with_the_window_and_its_text_waits_for_no_other(ends, more):
    agent, pipe = ends
    pacer = Pacer(lambda _session_id: 0.01)
    agent.write(DELTA)
    await pipe.read()
    agent.write(more)

    for _ in range(2):  # The first hold ends the coalescer's window, and the second has its own.
        await pacer.after_read("one", pipe)
        assert pacer.window_seconds("one") == 0
    agent.close()
    assert await pipe.read() == more


async def test_a_reader_that_only_ever_finds_held_text_can_be_cancelled(ends):
    agent, pipe = ends
    agent.write(DELTA)
    await pipe.read()
    with trio.move_on_after(0) as scope:
        await Pacer(lambda _session_id: 0.01).after_read("one", pipe)
    assert scope.cancelled_caught


def is_claudes_delta(line):
    return (
        line.get("event", {}).get("type") == "content_block_delta" or line.get("subtype") == "thinking_tokens"
    )


def is_acp_delta(line):
    match line.get("params", {}).get("update", {}):
        case {"sessionUpdate": "agent_message_chunk" | "agent_thought_chunk"}:
            return True
        case {"sessionUpdate": "tool_call_update", "status": "in_progress", "content": [{"content": _}]}:
            return True
    return False


@pytest.mark.parametrize(
    ("dialect", "is_delta"),
    [
        ("claude", is_claudes_delta),
        ("codex", lambda line: line.get("method", "").lower().endswith(("delta", "progress"))),
        ("acp", is_acp_delta),
    ],
)
def test_a_dialects_mark_is_once_in_each_real_delta_and_in_no_other_line(dialect, is_delta):
    mark = import_module(f"eyrie_trio.providers.{dialect}.translator").DELTA_MARK
    names = [path.stem for path in DIALECT_TESTS.glob(f"{dialect}/transcripts/*.jsonl")]
    transcripts = [load("benchmark", dialect), *(load(dialect, name) for name in names)]
    printed = [line for transcript in transcripts for direction, line in transcript if direction == "out"]
    assert {(is_delta(line), len(mark.findall(orjson.dumps(line)))) for line in printed} == {
        (True, 1),
        (False, 0),
    }


OUTPUT = [{"type": "content", "content": {"type": "text", "text": "one"}}]


@pytest.mark.parametrize(
    "update",
    [
        {"sessionUpdate": "tool_call_update", "status": "in_progress", "content": [], "rawInput": {"a": 1}},
        {"sessionUpdate": "tool_call_update", "status": "in_progress", "content": [{"type": "diff"}]},
        {"sessionUpdate": "tool_call_update", "rawInput": {"command": "mv a b"}, "content": OUTPUT},
        {"status": "completed", "sessionUpdate": "tool_call_update", "content": OUTPUT},
    ],
    ids=["its start", "its diff", "its input", "its end"],
)
def test_no_update_of_an_acp_call_is_held_but_its_output(update):
    assert not import_module("eyrie_trio.providers.acp.translator").DELTA_MARK.search(orjson.dumps(update))
