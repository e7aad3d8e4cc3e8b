import trio

from eyrie_trio.protocol.events import ToolStarted
from eyrie_trio.protocol.signals import Detached
from eyrie_trio.testing import Ask, Background, Crash, Hang, Say, Tool, Wait
from tests.support.invariants import check_log
from tests.support.kit import Emit, first, only, rig_of


async def runs_of(kit, session):
    return [(run["kind"], run["status"]) for run in (await kit.client.run.list(session["id"]))["items"]]


async def test_work_that_outlives_its_turn_gets_a_run_and_leaves_the_session_idle(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, Background(Tool("serve", "up", seconds=60)), Wait(1))
    assert await runs_of(eyrie_kit, session) == [("turn", "completed"), ("background", "running")]
    assert (await eyrie_kit.client.session.get(session["id"]))["status"] == "idle"

    await trio.sleep(60)
    events = await eyrie_kit.events(session)
    [started], [completed] = only(events, "tool.started"), only(events, "tool.completed")
    assert (completed["status"], completed["openedSeq"]) == ("completed", started["sessionSeq"])
    assert completed["runId"] != started["runId"]
    assert await runs_of(eyrie_kit, session) == [("turn", "completed"), ("background", "completed")]
    check_log(events)


async def test_a_turn_takes_over_and_a_background_request_stays_answerable(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, Background(Wait(1), Ask("deploy")))
    approval = await first(eyrie_kit, session, "approval.requested")
    reply = await eyrie_kit.turn(session, Say("mine"))
    await eyrie_kit.client.approval.respond(session["id"], approval["approvalId"], "allow")
    await trio.sleep(1)

    assert [event["text"] for event in only(reply, "message.completed")] == ["mine"]
    assert await runs_of(eyrie_kit, session) == [("turn", "completed"), ("background", "completed")] * 2
    events = await eyrie_kit.events(session)
    assert only(events, "tool.completed")[0]["status"] == "completed"
    check_log(events)


async def test_background_work_can_be_interrupted(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, Background(Ask()), Wait(1))
    await eyrie_kit.client.turn.interrupt(session["id"])

    assert await runs_of(eyrie_kit, session) == [("turn", "completed"), ("background", "interrupted")]
    check_log(await eyrie_kit.events(session))


async def test_background_work_holds_off_eviction(eyrie_kit):
    await eyrie_kit.turn(await eyrie_kit.session(), Background(Wait(3600)))
    await trio.sleep(3600 + 30 * 60 - 1)
    assert eyrie_kit.agents_running == 1
    await trio.sleep(2)
    assert eyrie_kit.agents_running == 0


async def test_a_crash_closes_background_work_too(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, Background(Ask()), Wait(1), Crash())

    assert await runs_of(eyrie_kit, session) == [("turn", "failed")]
    check_log(await eyrie_kit.events(session))


async def test_only_a_detached_call_and_what_is_beneath_it_outlive_the_turn(eyrie_kit):
    script = Emit(
        ToolStarted("agent", "Agent", "agent", "Explore"),
        ToolStarted("child", "sh", "execute", "ls", parent_tool_call_id="agent"),
        ToolStarted("other", "sh", "execute", "ls"),
        Detached("agent"),
    )
    events = await eyrie_kit.turn(await eyrie_kit.session(), script)

    assert [event["toolCallId"] for event in only(events, "tool.completed")] == ["other"]


async def test_a_turn_waits_out_deaf_background_work_and_gets_a_new_agent(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, Background(Hang()))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(eyrie_kit.client.turn.interrupt, session["id"])
        await trio.sleep(1)
        events = await eyrie_kit.turn(session, Say("mine"))

    assert events[-1]["status"] == "completed"
    assert [agent.is_running for agent in rig_of(eyrie_kit).provider.agents] == [False, True]
    assert await runs_of(eyrie_kit, session) == [
        ("turn", "completed"),
        ("background", "interrupted"),
        ("turn", "completed"),
    ]


async def test_cancelling_a_background_approval_leaves_the_open_turn_alone(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, Background(Ask()), Wait(1))
    approval = await first(eyrie_kit, session, "approval.requested")
    run = await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Wait(10)))
    await eyrie_kit.client.approval.respond(session["id"], approval["approvalId"], "cancel")

    assert (await first(eyrie_kit, session, "run.completed", runId=run["id"]))["status"] == "completed"
