"""The coalescer alone. `test_coalescing.py` has it in a session."""

import pytest
import trio

from eyrie_trio.protocol.events import MessageDelta, Notice, ToolDelta
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.sessions.live.coalescer import FLUSH_BYTES, Command, coalesce

NOTICE, COMMAND = Notice("info", "code", "Hello"), Command(print)


def text(chunk):
    return MessageDelta("assistant", chunk, "m")


async def coalesced(*batches, every=0.0, window=1.0):
    """What leaves it, by when."""
    (inbox, inbox_end), (out, out_end) = trio.open_memory_channel(0), trio.open_memory_channel(0)

    async def feed():
        with inbox:
            for batch in batches:
                await inbox.send(batch)
                await trio.sleep(every)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(feed)
        nursery.start_soon(coalesce, inbox_end, out, lambda: window)
        return [(trio.current_time(), batch) async for batch in out_end]


async def test_a_window_opens_at_its_first_chunk_and_the_end_flushes(autojump_clock):
    left = await coalesced(*([text(chunk)] for chunk in "abc"), every=0.75)
    assert left == [(1, [text("ab")]), (2.25, [text("c")])]


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        ([[text("a")], COMMAND, [text("b")]], [[text("a")], COMMAND, [text("b")]]),
        ([[NOTICE, text("a"), NOTICE, text("b")]], [[NOTICE, text("a"), NOTICE], [text("b")]]),
        ([[text("a"), NoRaw(), ToolDelta("t", ""), text("b")]], [[text("ab")]]),
        ([[text("a"), text(7), ToolDelta("t", 7)]], [[text("a"), text(7), ToolDelta("t", 7)]]),
        (
            [[NOTICE, ToolDelta("t", "a"), ToolDelta("t", "b"), ToolDelta("u", "c")]],
            [[NOTICE, ToolDelta("t", "ab")], [ToolDelta("u", "c")]],
        ),
    ],
    ids=["a command", "another event", "nothing between", "not text", "tools"],
)
async def test_only_neighbouring_text_of_one_item_is_joined(autojump_clock, batches, expected):
    assert [batch for _time, batch in await coalesced(*batches)] == expected


@pytest.mark.parametrize(("character", "size"), [("a", 1), ("é", 2), ("\ud800", 1)])
async def test_each_group_is_full_at_16_kib(autojump_clock, character, size):
    nearly = character * (FLUSH_BYTES // size - 1)
    [(_time, left)] = await coalesced([NOTICE, *[text(nearly), text(character)] * 2, text(nearly), NOTICE])

    assert left == [NOTICE, *[text(nearly + character)] * 2, text(nearly), NOTICE]


async def test_with_no_window_left_text_leaves_with_its_batch(autojump_clock):
    left = await coalesced([NOTICE, text("a"), text("b")], [text("c")], every=1, window=0)
    assert left == [(0, [NOTICE, text("ab")]), (1, [text("c")])]
