import pytest
import trio

from eyrie_trio.protocol.events import MessageCompleted, MessageDelta
from eyrie_trio.sessions.coalescer import WINDOW_SECONDS
from eyrie_trio.sessions.pacing import CROWD_SESSIONS, STREAMING_SECONDS, TICK_SECONDS_MAX, Pacer

DELTA = ([b"{}"], [MessageDelta("assistant", "a")])
COMPLETION = ([b"{}"], [MessageCompleted("assistant", "a")])
UNTRANSLATED = ([b"{}"], [])


async def pacer_with(streaming):
    """It has just heard from that many sessions, none of which is waiting."""
    pacer = Pacer(lambda session_id: 0.05 if session_id == "smooth" else WINDOW_SECONDS)
    for number in range(streaming):
        with trio.move_on_after(0):
            await pacer.after_read(f"other {number}", [DELTA])
    return pacer


async def pause(pacer, session_id="one", lines=(DELTA,)):
    began = trio.current_time()
    await pacer.after_read(session_id, lines)
    return trio.current_time() - began


async def test_the_pause_begins_with_a_crowd_and_grows_with_it_up_to_a_limit(autojump_clock):
    few, crowd, hundreds = [
        await pause(await pacer_with(n - 1)) for n in (CROWD_SESSIONS - 1, CROWD_SESSIONS, 256)
    ]
    assert 0 == few < crowd < hundreds == pytest.approx(TICK_SECONDS_MAX)


async def test_sessions_that_pause_at_different_times_go_on_together(autojump_clock):
    pacer = await pacer_with(200)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(pause, pacer, "first")
        await trio.sleep(0.1)
        assert await pause(pacer, "second") == pytest.approx(TICK_SECONDS_MAX - 0.1)


async def test_nobody_is_left_waiting_when_the_first_to_pause_is_cancelled(autojump_clock):
    pacer = await pacer_with(200)
    async with trio.open_nursery() as first:
        first.start_soon(pause, pacer, "first")
        await trio.sleep(0.01)
        first.cancel_scope.relative_deadline = 0.01
        with trio.move_on_after(1, shield=True):
            assert await pause(pacer, "second") == pytest.approx(0.01)
    assert trio.current_time() < 1


async def test_the_pause_and_the_window_together_are_one_window(autojump_clock):
    pacer = await pacer_with(200)
    assert await pause(pacer) + pacer.window_seconds("one") == pytest.approx(WINDOW_SECONDS)


async def test_a_subscriber_that_asks_for_smooth_text_gets_it_in_a_crowd(autojump_clock):
    pacer = await pacer_with(200)
    assert (await pause(pacer, "smooth"), pacer.window_seconds("smooth")) == (0, 0.05)


@pytest.mark.parametrize(
    "lines", [[DELTA, COMPLETION, UNTRANSLATED], [DELTA] * 10_000], ids=["boundary", "flood"]
)
async def test_only_a_trickle_is_held_up(autojump_clock, lines):
    assert await pause(await pacer_with(200), lines=lines) == 0


async def test_pausing_ends_when_the_crowd_falls_silent(autojump_clock):
    pacer = await pacer_with(200)
    await trio.sleep(STREAMING_SECONDS + 0.01)
    assert (await pause(pacer), pacer.window_seconds("one")) == (0, WINDOW_SECONDS)


async def test_a_pause_is_taken_out_of_the_window_even_if_the_crowd_left_during_it(autojump_clock):
    pacer = await pacer_with(200)
    await trio.sleep(STREAMING_SECONDS - 0.01)
    assert await pause(pacer) + pacer.window_seconds("one") == pytest.approx(WINDOW_SECONDS)
