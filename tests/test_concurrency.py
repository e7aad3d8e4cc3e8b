"""The last read of a pipe that never ends."""

import math

import pytest
import trio

from eyrie_trio.concurrency import LastRead


async def read_last(waiting, after_each, *, seconds=1):
    """What is read of an open pipe that holds `waiting`, and how long that takes."""
    last_read, read, began = LastRead(shield=False), [], trio.current_time()
    sending, pipe = trio.open_memory_channel(math.inf)
    for chunk in waiting:
        sending.send_nowait(chunk)

    async def reader():
        with last_read.reading():
            async for chunk in pipe:
                read.append(chunk)
                await after_each(last_read, sending)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(reader)
        await last_read.allow(seconds)
    return read, trio.current_time() - began


async def test_a_pipe_that_is_held_open_is_given_up_in_time(autojump_clock):
    assert await read_last([], None) == ([], pytest.approx(1))


async def test_a_pipe_that_ends_is_not_waited_for(autojump_clock):
    assert await read_last("ab", lambda _last_read, sending: sending.aclose()) == (["a", "b"], 0)


async def test_stalls_of_the_whole_process_lose_nothing(autojump_clock):
    async def stall(_last_read, _sending):
        autojump_clock.jump(60)

    assert (await read_last("abcd", stall))[0] == list("abcd")


async def test_slow_passing_on_loses_nothing_but_an_endless_writer_is_given_up(autojump_clock):
    async def pass_on(last_read, sending):
        sending.send_nowait("more")
        with last_read.paused():
            await trio.sleep(60)

    read, _seconds = await read_last("abcd", pass_on)

    assert read[:5] == [*"abcd", "more"]
    assert len(read) < 50
