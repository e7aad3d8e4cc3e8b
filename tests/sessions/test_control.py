"""What the control side of a session must get right when things happen at once, or not at all."""

import pytest
import trio

from eyrie_trio.protocol.events import MessageDelta, RunCompleted, SessionUpdated
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.testing import Crash, Question, Say, Wait
from tests.support.kit import Emit, Wire, first, only, rig_of, types

each_order_of_tasks = pytest.mark.parametrize("attempt", range(8))  # Trio orders tasks at random.


async def running(kit, *steps):
    """A session in the middle of these steps, and its agent."""
    session = await kit.session()
    await kit.client.turn.start(session["id"], kit.script(*steps))
    await trio.sleep(0.1)
    return session, rig_of(kit).provider.agents[-1]


async def queued_texts(kit, session):
    return [item["text"] for item in (await kit.client.session.get(session["id"]))["queue"]["items"]]


async def test_raw_capture_stops_at_a_secret_answer(eyrie_kit):
    session, _ = await running(eyrie_kit, Say("before"), Question("Key?", secret=True), Say("2retnuh"))
    asked = await first(eyrie_kit, session, "input.requested")
    await eyrie_kit.client.input.respond(session["id"], asked["inputId"], {"answer": ["hunter2"]})
    await first(eyrie_kit, session, "run.completed")

    raw = str(await eyrie_kit.client.debug.raw(session["id"], asked["runId"]))
    assert ("before" in raw, "2retnuh" in raw) == (True, False)


async def test_a_mode_that_the_agent_changed_is_set_back_when_the_user_says_so(eyrie_kit):
    session, agent = await running(eyrie_kit, Emit(SessionUpdated(mode="full")))
    agent.settings = AgentOptions(session_config={"mode": "full"})
    await eyrie_kit.client.session.update(session["id"], session_config={"mode": "ask"})
    await trio.sleep(1)

    assert agent.settings.mode == "ask"


async def test_buffered_text_is_stored_before_a_later_command(eyrie_kit):
    session, _ = await running(eyrie_kit, Say("so far", complete=False), Wait())
    await eyrie_kit.client.turn.steer(session["id"], "and this")

    assert types(await eyrie_kit.events(session))[-2:] == ["message.delta", "message.user"]


async def test_a_leftover_is_not_joined_to_the_next_turns_text(eyrie_kit):
    session = await eyrie_kit.session()
    ended = (await eyrie_kit.turn(session))[0]["runId"]
    new, late = MessageDelta("assistant", "new", "m"), MessageDelta("assistant", "late", "m", run_id=ended)
    events = await eyrie_kit.turn(session, Emit(new, late, new))

    assert [delta["text"] for delta in only(events, "message.delta")] == ["new", "new"]


async def test_a_run_that_fails_of_its_interrupt_is_interrupted(eyrie_kit):
    session, agent = await running(eyrie_kit, Wait())

    async def fail(run_id):
        error = {"code": "provider.failed", "message": "Aborted."}
        await agent.emit([((), [RunCompleted("failed", error=error, run_id=run_id)])])

    agent.interrupt = fail
    await eyrie_kit.client.turn.interrupt(session["id"])

    ending = (await eyrie_kit.events(session))[-1]
    assert (ending["status"], ending.get("error")) == ("interrupted", None)


async def test_an_agent_that_does_not_take_an_order_in_two_minutes_is_stopped(eyrie_kit):
    session, agent = await running(eyrie_kit, Wait())

    async def never(*_):
        await trio.sleep_forever()

    agent.steer = never
    await eyrie_kit.client.turn.steer(session["id"], "hello?")
    await trio.sleep(119)
    assert agent.is_running
    await trio.sleep(2)

    assert "did not answer in 120 s" in (await eyrie_kit.events(session))[-1]["error"]["message"]
    assert not agent.is_running


@each_order_of_tasks
async def test_an_agents_last_words_can_end_its_run_and_so_begin_a_queued_one(eyrie_kit, attempt):
    session, agent = await running(eyrie_kit, Wait())
    run_id = (await eyrie_kit.client.queue.add(session["id"], "next"))["lastRunId"]
    failures = [True, True]  # The writer is then still at it when the agent has gone.
    rig_of(eyrie_kit).db.connection.set_commit_hook(lambda: bool(failures and failures.pop()))
    agent.nursery.start_soon(agent.emit, [((), [RunCompleted("completed", run_id=run_id)])])
    await agent.begin("another", [Wait(0.01), Crash()])
    await trio.sleep(10)

    endings = only(await eyrie_kit.events(session), "run.completed")
    assert [ending["status"] for ending in endings] == ["completed", "completed"]


async def test_a_run_that_ends_during_a_close_starts_no_queued_prompt(eyrie_kit):
    session, _ = await running(eyrie_kit, Wait(1))
    await eyrie_kit.client.queue.add(session["id"], "next")
    failures = [True]  # The ending waits for the disk while the close arrives.
    rig_of(eyrie_kit).db.connection.set_commit_hook(lambda: bool(failures and failures.pop()))
    await trio.sleep(0.92)
    await eyrie_kit.client.session.close(session["id"])

    assert [event["status"] for event in only(await eyrie_kit.events(session), "run.completed")] == [
        "completed"
    ]
    assert await queued_texts(eyrie_kit, session) == ["next"]


async def test_requests_that_arrive_in_one_read_are_carried_out_in_order(eyrie_kit):
    session, _ = await running(eyrie_kit, Wait())
    texts = [str(number) for number in range(20)]
    async with rig_of(eyrie_kit).open_stream() as stream:
        wire = Wire(stream)
        await wire.send_together(
            *(("queue.add", {"sessionId": session["id"], "text": text}) for text in texts)
        )
        await wire.read_all()

    assert await queued_texts(eyrie_kit, session) == texts
