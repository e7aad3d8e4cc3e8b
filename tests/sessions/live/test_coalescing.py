import pytest
import trio

from eyrie_trio.protocol.events import MessageDelta, Notice, ToolDelta, ToolStarted
from eyrie_trio.testing import Crash, Say, Wait
from tests.support.invariants import check_log
from tests.support.kit import Emit, first, only, types


def deltas(events):
    return [event["text"] for event in events if event["type"].endswith(".delta")]


async def test_a_steady_stream_flushes_250_ms_after_each_first_chunk(eyrie_kit):
    events = await eyrie_kit.turn(await eyrie_kit.session(), Say(*"abcdefg", every=0.1))

    began = events[0]["createdAt"]
    flushes = [(event["text"], event["createdAt"] - began) for event in only(events, "message.delta")]
    assert flushes == [("abc", 250), ("def", 550), ("g", 700)]


async def test_a_subscriber_shortens_the_window_only_while_subscribed(eyrie_kit):
    session = await eyrie_kit.session()
    subscription = await eyrie_kit.client.events.subscribe(session["id"], window_ms=50)
    smooth = await eyrie_kit.turn(session, Say(*"abc", every=0.06))
    await eyrie_kit.client.subscription.cancel(subscription["subscriptionId"])
    usual = await eyrie_kit.turn(session, Say(*"abc", every=0.06))

    assert (deltas(smooth), deltas(usual)) == (["a", "b", "c"], ["abc"])


async def test_a_group_flushes_at_16_kib_of_utf_8(eyrie_kit):
    kibibyte = "é" * 512
    events = await eyrie_kit.turn(await eyrie_kit.session(), Say(*[kibibyte] * 33))

    assert deltas(events) == [kibibyte * 16, kibibyte * 16, kibibyte]
    assert events[-1]["createdAt"] == events[0]["createdAt"]


@pytest.mark.parametrize(
    "other",
    [
        MessageDelta("reasoning", "x", "a"),
        MessageDelta("assistant", "x", "b"),
        MessageDelta("assistant", "x"),
        MessageDelta("assistant", "x", " "),
        MessageDelta("assistant", "x", "a", parent_tool_call_id="a"),
        ToolDelta("a", "x"),
    ],
)
async def test_interleaved_items_keep_their_arrival_order_and_identity(eyrie_kit, other):
    ours = MessageDelta("assistant", "1", "a")
    script = Emit(ToolStarted("a", "sh", "execute", "ls"), ours, ours, other, ours)
    events = await eyrie_kit.turn(await eyrie_kit.session(), script)

    assert deltas(events) == ["11", "x", "1"]
    before, between, after = (event["openedSeq"] for event in events if event["type"].endswith(".delta"))
    assert before == after != between
    check_log(events)


async def test_any_other_event_flushes_first(eyrie_kit):
    delta = MessageDelta("assistant", "a")
    events = await eyrie_kit.turn(await eyrie_kit.session(), Emit(delta, Notice("info", "c", "t"), delta))

    assert types(events)[3:6] == ["message.delta", "notice", "message.delta"]


async def test_a_merged_row_has_the_provider_time_of_its_first_chunk(eyrie_kit):
    script = Emit(*(MessageDelta("assistant", "a", occurred_at=time) for time in (7, 8)))
    [row] = only(await eyrie_kit.turn(await eyrie_kit.session(), script), "message.delta")

    assert (row["text"], row["occurredAt"]) == ("aa", 7)


@pytest.mark.parametrize("stop", ["turn.interrupt", "session.close", "session.archive", "daemon.shutdown"])
async def test_buffered_text_is_kept_when_the_run_is_stopped(eyrie_kit, stop):
    session = await eyrie_kit.session()
    await eyrie_kit.client.turn.start(
        session["id"], eyrie_kit.script(Say("so ", "far", complete=False), Wait())
    )
    await trio.sleep(0.1)
    assert deltas(await eyrie_kit.events(session)) == []

    await eyrie_kit.client.call(stop, {} if stop == "daemon.shutdown" else {"sessionId": session["id"]})

    assert (await first(eyrie_kit, session, "run.completed"))["status"] == "interrupted"
    await eyrie_kit.restart()
    events = await eyrie_kit.events(session, "settled")
    assert deltas(events) == ["so far"]
    check_log(events)


async def test_buffered_text_is_kept_when_the_agent_crashes(eyrie_kit):
    events = await eyrie_kit.turn(await eyrie_kit.session(), Say("so ", "far", complete=False), Crash())

    assert deltas(events) == ["so far"]
    assert events[-1]["error"]["code"] == "provider.crashed"
    check_log(events)
