import math
from functools import partial
from types import SimpleNamespace

import pytest
import trio

from eyrie_trio.protocol.events import MessageDelta
from eyrie_trio.providers.common.pacing import (
    CROWD_SESSIONS,
    HOLD_SECONDS,
    STREAMING_SECONDS,
    TICK_SECONDS,
    WINDOW_SECONDS,
    Pacer,
)
from eyrie_trio.sessions.live.coalescer import coalesce

DELTA = MessageDelta("assistant", "a")


def pipe(read_ahead=pytest.fail, *, is_mid_stream=True):
    """No thread can wait for it, as on Windows. test_output_pipe.py has real pipes."""
    return SimpleNamespace(
        is_flooding=False, is_mid_stream=is_mid_stream, wait_for_more=None, read_ahead=read_ahead
    )


@pytest.fixture
def pacer_with(nursery):
    async def make(streaming):
        """It has just heard from that many sessions, none of which is held."""
        pacer = Pacer(lambda session_id: 0.05 if session_id == "smooth" else WINDOW_SECONDS)
        nursery.start_soon(pacer.run)
        for number in range(streaming):
            with trio.move_on_after(0):
                await pacer.after_read(f"other {number}", pipe())
        return pacer

    return make


async def hold(pacer, session_id="one", news_after=math.inf, **last_read):
    began = trio.current_time()
    await pacer.after_read(session_id, pipe(lambda: trio.current_time() - began < news_after, **last_read))
    return trio.current_time() - began


async def test_text_is_held_on_a_tick_only_in_a_crowd_and_for_less_than_a_window(autojump_clock, pacer_with):
    assert await hold(await pacer_with(CROWD_SESSIONS - 2)) == 0
    assert HOLD_SECONDS <= await hold(await pacer_with(CROWD_SESSIONS - 1)) < WINDOW_SECONDS


@pytest.mark.parametrize("news_after", [0, 0.001, 0.1])
async def test_anything_but_text_ends_a_hold_within_a_tick(autojump_clock, pacer_with, news_after):
    assert news_after <= await hold(await pacer_with(200), news_after=news_after) <= news_after + TICK_SECONDS


async def test_one_sessions_news_or_end_leaves_the_others_held(autojump_clock, pacer_with):
    pacer = await pacer_with(200)

    async def leave():
        await hold(pacer, "asks", news_after=0.02)
        with trio.move_on_after(0.02):
            await hold(pacer, "is closed")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(leave)
        assert await hold(pacer) >= HOLD_SECONDS


async def test_text_that_was_held_waits_for_no_second_window(autojump_clock, pacer_with):
    pacer = await pacer_with(200)
    assert pacer.window_seconds("one") == WINDOW_SECONDS
    await hold(pacer)
    assert pacer.window_seconds("one") == 0


async def test_text_that_waits_in_the_coalescer_leaves_when_a_hold_has_used_up_the_window(
    autojump_clock, nursery
):
    (inbox, inbox_end), (batches, batches_end) = (trio.open_memory_channel(2) for _ in range(2))
    nursery.start_soon(coalesce, inbox_end, batches, iter([WINDOW_SECONDS, 0]).__next__)
    began = trio.current_time()
    await inbox.send([DELTA])
    await inbox.send([DELTA])

    assert [delta.text for delta in await batches_end.receive()] == ["aa"]
    assert trio.current_time() == began


async def test_text_is_still_merged_where_no_hold_lasts(autojump_clock, pacer_with, nursery):
    """So it is on Windows, where reading ahead cannot tell that it is only text."""
    pacer = await pacer_with(200)
    (inbox, inbox_end), (batches, batches_end) = (trio.open_memory_channel(100) for _ in range(2))
    nursery.start_soon(coalesce, inbox_end, batches, partial(pacer.window_seconds, "one"))
    with inbox:
        for _ in range(40):
            await inbox.send([DELTA])
            assert await hold(pacer, news_after=0) > 0

    texts = [delta.text async for batch in batches_end for delta in batch]
    assert "".join(texts) == "a" * 40
    assert len(texts) == 3


async def test_a_subscriber_that_asks_for_smooth_text_gets_it_in_a_crowd(autojump_clock, pacer_with):
    pacer = await pacer_with(200)
    assert (await hold(pacer, "smooth"), pacer.window_seconds("smooth")) == (0, 0.05)


async def test_only_a_trickle_is_held(autojump_clock, pacer_with):
    assert await hold(await pacer_with(200), is_mid_stream=False) == 0


async def test_holding_ends_when_the_crowd_falls_silent(autojump_clock, pacer_with):
    pacer = await pacer_with(200)
    await hold(pacer)
    await trio.sleep(STREAMING_SECONDS)
    assert (await hold(pacer), pacer.window_seconds("one")) == (0, WINDOW_SECONDS)


async def test_nothing_ticks_while_nobody_is_held(autojump_clock, pacer_with):
    await hold(await pacer_with(200))
    await trio.sleep(2 * TICK_SECONDS)
    assert trio.lowlevel.current_statistics().seconds_to_next_deadline == math.inf
