import msgpack
import pytest
import trio

from eyrie_trio.client import EyrieError, connect_over
from eyrie_trio.protocol.limits import FRAME_BYTES_MAX
from tests.client.peer import Peer, connected


async def test_a_typed_call_uses_wire_names_and_takes_no_time(autojump_clock):
    async def script(peer):
        request = await peer.expect("session.create")
        assert request["params"] == {"providerId": "demo", "taskId": "t"}
        await peer.reply(request, {"id": "s"})

    async with connected(script) as (eyrie, _):
        assert await eyrie.session.create("demo", task_id="t") == {"id": "s"}
    assert trio.current_time() == 0


async def test_each_passes_over_an_empty_page_and_a_timeout_loses_no_item(autojump_clock):
    async def script(peer):
        await peer.reply(await peer.expect("run.list"), {"items": [1, 2], "nextCursor": "a"})
        await peer.expect("run.list")
        for cursor, page in [("a", {"items": [], "nextCursor": "b"}), ("b", {"items": [3]})]:
            request = await peer.expect("run.list")
            assert request["params"] == {"sessionId": "s", "limit": 2, "cursor": cursor}
            await peer.reply(request, page)

    async with connected(script) as (eyrie, _):
        runs = eyrie.each(eyrie.run.list, "s", limit=2)
        assert [await anext(runs), await anext(runs)] == [1, 2]
        with trio.move_on_after(1):
            await anext(runs)
        assert [run async for run in runs] == [3]


async def test_replies_in_any_order_reach_their_own_callers(autojump_clock):
    async def script(peer):
        requests = [await peer.expect("echo") for _ in range(3)]
        await peer.notify("from.the.future")
        for request in reversed(requests):
            await peer.reply(request, request["params"]["n"])

    results = {}

    async def echo(eyrie, n):
        results[n] = await eyrie.call("echo", {"n": n})

    async with connected(script) as (eyrie, _), trio.open_nursery() as nursery:
        for n in range(3):
            nursery.start_soon(echo, eyrie, n)
    assert results == {0: 0, 1: 1, 2: 2}


async def test_an_error_reply_is_raised_with_its_code_and_data(autojump_clock):
    async def script(peer):
        request = await peer.expect("session.get")
        await peer.send({"id": request["id"], "error": {"code": "c", "message": "m", "data": {"field": "f"}}})

    async with connected(script) as (eyrie, _):
        with pytest.raises(EyrieError) as raised:
            await eyrie.session.get("s")
    assert (raised.value.code, raised.value.message, raised.value.data) == ("c", "m", {"field": "f"})


async def test_an_exception_leaves_the_block_unwrapped(autojump_clock):
    with pytest.raises(KeyError):
        async with connect_over(Peer().open_stream):
            raise KeyError


async def test_a_client_is_closed_after_its_block(autojump_clock):
    async with connect_over(Peer().open_stream) as eyrie:
        pass
    with pytest.raises(trio.ClosedResourceError):
        await eyrie.session.list()


async def test_a_request_in_flight_fails_with_the_daemon_and_is_not_sent_again(autojump_clock):
    async def script(peer):
        await peer.expect("turn.start")
        await peer.hang_up()
        await peer.reply(await peer.expect("session.get"), {"id": "s"})

    async with connected(script) as (eyrie, peer):
        with pytest.raises(EyrieError) as raised:
            await eyrie.turn.start("s", "hello")
        assert raised.value.code == "daemon.crashed"
        assert await eyrie.session.get("s") == {"id": "s"}
        assert eyrie.info["pid"] == 2
        assert await peer.heard_nothing()


async def test_an_error_with_no_id_explains_why_the_connection_closed(autojump_clock):
    async def script(peer):
        await peer.expect("session.list")
        await peer.send({"id": None, "error": {"code": "home.busy", "message": "Process 7 has it."}})
        await peer.hang_up()

    async with connected(script) as (eyrie, _):
        with pytest.raises(EyrieError, match="Process 7") as raised:
            await eyrie.session.list()
    assert raised.value.code == "home.busy"


async def test_a_late_reply_to_a_cancelled_call_is_dropped(autojump_clock):
    async def script(peer):
        first, second = await peer.expect("first"), await peer.expect("second")
        await peer.reply(first, 1)
        await peer.reply(second, 2)

    async with connected(script) as (eyrie, _):
        with trio.move_on_after(1):
            await eyrie.call("first")
        assert await eyrie.call("second") == 2


@pytest.mark.parametrize(
    ("value", "code"),
    [(object(), "validation.failed"), ("\ud800", "validation.failed"), (FRAME_BYTES_MAX, "frame.tooLarge")],
    ids=["object", "surrogate", "huge"],
)
async def test_what_cannot_be_sent_is_refused_and_the_connection_goes_on(value, code, autojump_clock):
    async def script(peer):
        await peer.reply(await peer.expect("next"), "fine")

    async with connected(script) as (eyrie, peer):
        with pytest.raises(EyrieError) as raised:
            await eyrie.call("bad", {"value": bytes(value) if isinstance(value, int) else value})
        assert raised.value.code == code
        assert await eyrie.call("next") == "fine"
    assert peer.connections == 1


async def test_damaged_text_is_replaced(autojump_clock):
    async def script(peer):
        request = await peer.expect("read")
        body = msgpack.packb({"id": request["id"], "result": "a?b"}).replace(b"?", b"\xff")
        await peer.stream.send_all(len(body).to_bytes(4, "big") + body)

    async with connected(script) as (eyrie, _):
        assert await eyrie.call("read") == "a\ufffdb"
