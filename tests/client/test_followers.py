from contextlib import asynccontextmanager

import pytest
import trio

from eyrie_trio.client import EyrieError, connect_over
from eyrie_trio.client.iterators import RETRY_SECONDS
from eyrie_trio.protocol.limits import CLIENT_BUFFER_BYTES_MAX, MIB
from tests.client.peer import Peer, connected


async def numbers(events, count):
    return [(await anext(events))["sessionSeq"] for _ in range(count)]


async def test_events_resume_from_the_cursor_on_a_new_connection(autojump_clock):
    async def script(peer):
        assert (await peer.accept("events.subscribe"))["afterSeq"] == 2
        await peer.page(2, 4, last=9)
        await peer.hang_up()
        params = await peer.accept("events.subscribe")
        assert (params["afterSeq"], params["view"]) == (4, "settled")
        await peer.page(4, 6)

    async with connected(script) as (eyrie, _):
        assert await numbers(eyrie.follow("s", after_seq=2), 4) == [3, 4, 5, 6]
    assert trio.current_time() == 0


async def test_once_live_a_replay_hides_nothing(autojump_clock):
    async def script(peer):
        await peer.accept("events.subscribe")
        await peer.page(0, 1)
        await peer.hang_up()
        assert (await peer.accept("events.subscribe"))["view"] == "full"
        await peer.page(1, 2)

    async with connected(script) as (eyrie, _):
        assert await numbers(eyrie.follow("s"), 2) == [1, 2]


@pytest.mark.parametrize("start", [1, 3], ids=["overlap", "gap"])
async def test_pages_that_do_not_join_are_an_error(start, autojump_clock):
    async def script(peer):
        await peer.accept("events.subscribe")
        await peer.page(0, 2)
        await peer.page(start, 5)

    async with connected(script) as (eyrie, _):
        events = eyrie.follow("s")
        assert await numbers(events, 2) == [1, 2]
        with pytest.raises(EyrieError, match=f"after {start}, not after 2"):
            await anext(events)


async def test_a_slow_consumer_holds_bounded_memory_blocks_no_reply_and_misses_nothing(autojump_clock):
    held = CLIENT_BUFFER_BYTES_MAX // MIB

    async def script(peer):
        await peer.accept("events.subscribe")
        await peer.page(0, 1)
        request = await peer.expect("ping")
        for seq in range(1, 2 * held):
            await peer.page(seq, seq + 1, text="x" * MIB)
        await peer.reply(request, "pong")
        await peer.expect("subscription.cancel")
        assert (await peer.accept("events.subscribe", "again"))["afterSeq"] == 1 + held
        await peer.page(1 + held, 2 * held, subscription_id="again")

    async with connected(script) as (eyrie, _):
        events = eyrie.follow("s")
        await anext(events)
        assert await eyrie.call("ping") == "pong"
        assert await numbers(events, 2 * held - 1) == list(range(2, 2 * held + 1))


async def test_a_timeout_around_one_step_loses_nothing(autojump_clock):
    async def script(peer):
        await trio.sleep(2)
        await peer.accept("events.subscribe")
        await peer.page(0, 1)

    async with connected(script) as (eyrie, _):
        events = eyrie.follow("s")
        with trio.move_on_after(1) as waiting:
            await anext(events)
        assert waiting.cancelled_caught
        assert await numbers(events, 1) == [1]


async def test_leaving_the_loop_unsubscribes(autojump_clock):
    async def script(peer):
        await peer.accept("events.subscribe")
        await peer.page(0, 2)
        assert (await peer.expect("subscription.cancel"))["params"] == {"subscriptionId": "sub"}

    async with connected(script) as (eyrie, _):
        async for _event in eyrie.follow("s"):
            break


async def test_a_daemon_that_stays_away_is_given_up_on(autojump_clock):
    async def script(peer):
        await peer.accept("events.subscribe")
        peer.refusal = ConnectionRefusedError("no route")
        await peer.hang_up()

    async with connected(script) as (eyrie, _):
        with pytest.raises(EyrieError, match="no route"):
            await anext(eyrie.follow("s"))
    assert trio.current_time() == pytest.approx(sum(RETRY_SECONDS))


async def test_a_shutdown_is_outlived_unless_asked_otherwise(autojump_clock):
    async def script(peer):
        for _ in range(2):
            await peer.accept("events.subscribe")
            await peer.notify("subscription.ended", reason="shutdown")
            if peer.connections == 1 and not await peer.heard_nothing():
                continue
            await peer.hang_up()
        await peer.accept("events.subscribe")
        await peer.page(0, 1)

    async with connected(script) as (eyrie, peer):
        assert [event async for event in eyrie.follow("s", until_shutdown=True)] == []
        assert await numbers(eyrie.follow("s"), 1) == [1]
    assert peer.connections == 2


async def test_a_subscription_that_the_daemon_cannot_serve_is_an_error_and_not_a_loop(autojump_clock):
    async def script(peer):
        await peer.accept("events.subscribe")
        await peer.notify("subscription.ended", reason="failed")

    async with connected(script) as (eyrie, _):
        with pytest.raises(EyrieError, match="could not go on"):
            await anext(eyrie.follow("s"))


async def test_changes_say_when_to_list(autojump_clock):
    change = {"entity": "task", "id": "t", "revision": 1}

    async def script(peer):
        await peer.accept("changes.subscribe")
        await peer.notify("changes", changes=[change])
        await peer.notify("subscription.ended", reason="overflow")
        await peer.accept("changes.subscribe")
        await peer.hang_up()
        await peer.accept("changes.subscribe")

    async with connected(script) as (eyrie, _):
        changes = eyrie.follow_changes()
        assert [await anext(changes) for _ in range(4)] == [None, change, None, None]


async def test_timeouts_shorter_than_a_reconnection_do_not_prevent_it(autojump_clock):
    peer = Peer()

    @asynccontextmanager
    async def open_slowly():
        await trio.sleep(1)
        async with peer.open_stream() as stream:
            yield stream

    async with connect_over(open_slowly) as eyrie:
        await peer.hang_up()
        events = eyrie.follow("s")
        for _ in range(10):
            with trio.move_on_after(0.3):
                await anext(events)
        assert eyrie.info["pid"] == peer.connections == 2


async def test_timeouts_do_not_use_up_the_attempts_to_reconnect(autojump_clock):
    peer = Peer()
    async with connect_over(peer.open_stream) as eyrie:
        peer.refusal = OSError("No route.")
        await peer.hang_up()
        events, errors = eyrie.follow("s"), []
        while not errors:
            try:
                with trio.move_on_after(0.07):
                    await anext(events)
            except EyrieError as error:
                errors.append(error.code)
    assert (errors, trio.current_time()) == (["daemon.crashed"], pytest.approx(sum(RETRY_SECONDS)))
