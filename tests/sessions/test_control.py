"""What the control side of a session must get right when things happen at once, or not at all."""

import pytest
import trio

from eyrie_trio.protocol.events import (
    BACKGROUND,
    MessageCompleted,
    MessageDelta,
    PlanUpdated,
    RunCompleted,
    SessionUpdated,
)
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.signals import BackgroundEnded, Checkpoint, Detached, Remember, Scheduled
from eyrie_trio.store.log.effects import EFFECTS
from eyrie_trio.store.tables import queue
from eyrie_trio.testing import Crash, Hang, Question, Say, Wait
from eyrie_trio.testing.agent import ScriptedAgent
from tests.support.kit import Emit, Wire, first, only, refused, rig_of, types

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


async def test_requests_behind_a_slow_close_keep_their_order(eyrie_kit):
    session, _ = await running(eyrie_kit, Hang())
    await eyrie_kit.client.queue.add(session["id"], "held")
    texts, named = [str(number) for number in range(20)], {"sessionId": session["id"]}
    async with rig_of(eyrie_kit).open_stream() as stream:
        wire = Wire(stream)
        await wire.send_together(
            ("session.close", named), *(("queue.add", {**named, "text": t}) for t in texts)
        )
        await trio.sleep(10)
        await wire.read_all()

    assert await queued_texts(eyrie_kit, session) == ["held", *texts]


async def test_a_removal_and_an_update_do_not_overtake_a_resume(eyrie_kit):
    session, _ = await running(eyrie_kit, Wait())
    [held] = (await eyrie_kit.client.queue.add(session["id"], eyrie_kit.script(Wait())))["queue"]["items"]
    await eyrie_kit.client.turn.interrupt(session["id"])
    named = {"sessionId": session["id"]}
    async with rig_of(eyrie_kit).open_stream() as stream:
        wire = Wire(stream)
        await wire.send_together(
            ("queue.resume", named),
            ("queue.remove", {**named, "queuedId": held["id"]}),
            ("session.update", {**named, "title": "Later"}),
        )
        replies = {reply["id"]: reply for reply in await wire.read_all() if "id" in reply}

    removed, updated = replies["queue.remove"], replies["session.update"]
    assert (removed["error"]["code"], updated["result"]["status"]) == ("queued.notFound", "active")


async def test_a_bug_in_one_command_fails_that_command_alone(eyrie_kit, monkeypatch):
    session, _ = await running(eyrie_kit, Wait(5), Say("Still here."))
    monkeypatch.setattr(queue, "add", lambda *_: {}["bug"])
    with refused("internal", "KeyError"):
        await eyrie_kit.client.queue.add(session["id"], "next")

    assert (await first(eyrie_kit, session, "run.completed"))["status"] == "completed"


async def test_a_bug_in_one_events_effect_costs_that_event_alone(eyrie_kit, monkeypatch):
    monkeypatch.setitem(EFFECTS, "plan.updated", lambda *_: {}["bug"])
    said = Emit(MessageCompleted("assistant", "a"), PlanUpdated([]), MessageCompleted("assistant", "b"))
    events = await eyrie_kit.turn(await eyrie_kit.session(), said)

    assert [event.get("code") or event.get("text") for event in events[-4:]] == [
        "a",
        "event.invalid",
        "b",
        None,
    ]


async def test_a_run_whose_ending_meets_a_bug_fails_rather_than_hangs(eyrie_kit, monkeypatch):
    effect = EFFECTS["run.completed"]

    def buggy(tail, event, is_background):
        effect(tail, {}["bug"] if event["status"] == "completed" else event, is_background)

    monkeypatch.setitem(EFFECTS, "run.completed", buggy)
    session = await eyrie_kit.session()
    with trio.fail_after(60):
        events = await eyrie_kit.turn(session, Say("Kept."))

    assert (events[-2]["text"], events[-1]["error"]["code"]) == ("Kept.", "internal")


@pytest.mark.parametrize("signal", [Checkpoint({"uuid": 1}), Scheduled("yes"), Remember(1, 2)])
async def test_a_signal_is_validated_like_an_event(eyrie_kit, signal):
    events = await eyrie_kit.turn(await eyrie_kit.session(), Emit(MessageCompleted("assistant", "a"), signal))

    assert types(events)[-3:] == ["message.completed", "notice", "run.completed"]
    assert f"A {type(signal).__name__} event was skipped" in events[-2]["text"]


async def test_background_work_begins_whatever_its_details(eyrie_kit):
    session, agent = await running(eyrie_kit, Emit(Detached(["odd"])))
    assert (await eyrie_kit.client.session.snapshot(session["id"]))["run"]["kind"] == "background"
    await agent.emit([((), [BackgroundEnded()])])

    assert (await eyrie_kit.events(session))[-1]["status"] == "completed"


async def test_a_background_runs_first_lines_are_in_its_own_raw_file(eyrie_kit):
    session, agent = await running(eyrie_kit)
    for text in ("one", "two"):
        said = MessageCompleted("assistant", text, run_id=BACKGROUND)
        await agent.emit([([b'"%b"' % text.encode()], [said]), ([b'"end"'], [BackgroundEnded()])])

    runs = (await eyrie_kit.client.run.list(session["id"]))["items"][1:]
    pages = [await eyrie_kit.client.debug.raw(session["id"], run["id"]) for run in runs]
    assert [[line["raw"] for line in page["items"]] for page in pages] == [["one", "end"], ["two", "end"]]


async def test_a_claim_restarts_its_agent_once_at_most(eyrie_kit, monkeypatch):
    async def never_fit(_agent, _turn):
        return False

    monkeypatch.setattr(ScriptedAgent, "configure_turn", never_fit)
    events = await eyrie_kit.turn(await eyrie_kit.session(), Say("Hi"))

    assert [notice["code"] for notice in only(events, "notice")] == ["options.late"]
    assert (events[-1]["status"], len(rig_of(eyrie_kit).provider.agents)) == ("completed", 2)
