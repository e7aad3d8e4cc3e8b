from eyrie_trio.protocol.events import Notice
from eyrie_trio.protocol.limits import KIB
from eyrie_trio.testing import Say
from tests.support.kit import Emit, Wire, rig_of, types


async def test_the_reply_comes_first_and_an_empty_log_still_sends_a_page(eyrie_kit):
    session = await eyrie_kit.session()
    async with rig_of(eyrie_kit).open_stream() as stream:
        await (wire := Wire(stream)).send("events.subscribe", sessionId=session["id"])
        reply, notification = await wire.read_all()
        page = {"events": [], "afterSeq": 0, "throughSeq": 0, "lastSeq": 0}
        assert notification["params"] == {**reply["result"], "sessionId": session["id"], **page}

        await wire.send("subscription.cancel", **reply["result"])
        await eyrie_kit.turn(session)
        assert await wire.read_all() == [{"id": "subscription.cancel", "result": {}}]


async def test_a_stalled_reader_holds_up_nobody_and_catches_up_with_every_live_event(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, Say("replayed"))
    async with rig_of(eyrie_kit).open_stream() as stream:
        await (wire := Wire(stream)).send("events.subscribe", sessionId=session["id"])
        flood = [Emit(Notice("info", "big", "x" * 100 * KIB))] * 50
        live = await eyrie_kit.turn(session, *flood, Say("live"))
        pages = [message["params"] for message in (await wire.read_all())[1:]]

    assert [page["afterSeq"] for page in pages] == [0, *(page["throughSeq"] for page in pages[:-1])]
    assert len(pages) < 20, "what it had not read was left in the log, not queued"
    received = [event for page in pages for event in page["events"]]
    assert received[-len(live) :] == live
    assert "message.delta" not in types(received[: -len(live)])
