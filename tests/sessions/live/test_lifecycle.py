import pytest
import trio

from eyrie_trio.protocol import EyrieError
from eyrie_trio.protocol.events import MessageDelta
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers.contract import ContextLostError
from eyrie_trio.sessions import manager
from eyrie_trio.testing import Ask, Crash, Fail, Hang, Say, Tool, Wait
from tests.support.invariants import check_log
from tests.support.kit import Emit, first, only, refused, rig_of, taking, types


async def status_of(kit, session):
    return (await kit.client.session.get(session["id"]))["status"]


async def test_two_turns_at_once_give_one_run_and_one_agent(eyrie_kit):
    session, outcomes = await eyrie_kit.session(), []

    async def start():
        try:
            outcomes.append(
                (await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Wait())))["status"]
            )
        except EyrieError as error:
            outcomes.append(error.code)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(start)
        nursery.start_soon(start)
    await trio.sleep(1)

    assert sorted(outcomes) == ["resource.conflict", "running"]
    assert len(rig_of(eyrie_kit).provider.agents) == 1
    assert await status_of(eyrie_kit, session) == "active"


async def test_an_agent_that_cannot_start_leaves_the_prompt_a_failed_run_and_an_idle_session(eyrie_kit):
    async def fail(_launch):
        raise EyrieError("provider.unavailable", "Install it.")

    rig_of(eyrie_kit).provider.handshake = fail
    session = await eyrie_kit.session()
    events = await eyrie_kit.turn(session)

    assert types(events) == ["message.user", "run.started", "run.completed"]
    assert events[-1]["error"] == {"code": "provider.unavailable", "message": "Install it."}
    assert await status_of(eyrie_kit, session) == "idle"


async def test_a_fault_in_one_provider_reaches_no_other_session(eyrie_kit):
    healthy, broken = await eyrie_kit.session(), await eyrie_kit.session()
    await eyrie_kit.client.turn.start(healthy["id"], eyrie_kit.script(Wait(5)))
    events = await eyrie_kit.turn(broken, Tool(seconds=-1))

    assert events[-1]["error"]["code"] == "internal"
    assert (await first(eyrie_kit, healthy, "run.completed"))["status"] == "completed"


async def test_a_failed_turn_keeps_its_agent(eyrie_kit):
    session = await eyrie_kit.session()
    events = await eyrie_kit.turn(session, Fail("provider.rateLimited"))

    assert (await eyrie_kit.client.run.get(events[0]["runId"]))["error"]["code"] == "provider.rateLimited"
    assert (await status_of(eyrie_kit, session), eyrie_kit.agents_running) == ("idle", 1)


@pytest.mark.parametrize("way_out", ["recover", "close"])
async def test_after_a_crash_a_turn_needs_recover_or_a_close(eyrie_kit, way_out):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, Crash())
    assert await status_of(eyrie_kit, session) == "error"
    with refused("resource.conflict", "recover"):
        await eyrie_kit.client.turn.start(session["id"], "again")

    if way_out == "close":
        assert (await eyrie_kit.client.session.close(session["id"]))["status"] == "closed"
    run = await eyrie_kit.client.turn.start(session["id"], "again", recover=way_out == "recover")

    assert (await first(eyrie_kit, session, "run.completed", runId=run["id"]))["status"] == "completed"
    crashed, resumed = rig_of(eyrie_kit).provider.agents
    assert (crashed.launch.resume, len(resumed.prompts)) == (None, 1)
    assert resumed.launch.resume


async def test_an_interrupt_closes_what_was_open_and_keeps_the_agent(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Say("a", complete=False), Ask()))
    await first(eyrie_kit, session, "approval.requested")
    await eyrie_kit.client.turn.interrupt(session["id"])

    events = await eyrie_kit.events(session)
    assert [(event["type"], event.get("status")) for event in events[-4:]] == [
        ("approval.resolved", "cancelled"),
        ("tool.completed", "cancelled"),
        ("message.completed", None),
        ("run.completed", "interrupted"),
    ]
    assert (await status_of(eyrie_kit, session), eyrie_kit.agents_running) == ("idle", 1)


async def test_an_agent_that_ignores_an_interrupt_is_stopped_after_five_seconds(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Hang()))
    await trio.sleep(1)
    asked_at = trio.current_time()
    await eyrie_kit.client.turn.interrupt(session["id"])

    assert trio.current_time() - asked_at == 5
    assert (await eyrie_kit.events(session))[-1]["status"] == "interrupted"
    assert (await status_of(eyrie_kit, session), eyrie_kit.agents_running) == ("idle", 0)


async def test_a_settled_interrupt_leaves_no_deadline_behind(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Wait()))
    await trio.sleep(1)
    await eyrie_kit.client.turn.interrupt(session["id"])

    assert (await eyrie_kit.turn(session, Wait(60)))[-1]["status"] == "completed"


async def test_a_turn_interrupted_while_its_agent_starts_is_never_sent(eyrie_kit):
    provider = rig_of(eyrie_kit).provider
    provider.handshake = taking(30)
    session = await eyrie_kit.session()
    await eyrie_kit.client.turn.start(session["id"], "never")
    await eyrie_kit.client.turn.interrupt(session["id"])
    assert trio.current_time() == 0

    await eyrie_kit.turn(session)
    assert [agent.prompts for agent in provider.agents] == [[["[script 1]"]]]
    check_log(await eyrie_kit.events(session))


async def test_an_interrupt_needs_the_open_run_or_none(eyrie_kit):
    session = await eyrie_kit.session()
    assert await eyrie_kit.client.turn.interrupt(session["id"]) == {}
    ended = (await eyrie_kit.turn(session))[0]["runId"]
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Wait()))

    with refused("resource.conflict"):
        await eyrie_kit.client.turn.interrupt(session["id"], run_id=ended)
    with refused("session.notFound"):
        await eyrie_kit.client.turn.interrupt("unknown")
    assert await status_of(eyrie_kit, session) == "active"


async def test_a_late_event_meets_the_seal_and_never_enters_the_next_turn(eyrie_kit):
    session = await eyrie_kit.session()
    ended = (await eyrie_kit.turn(session))[0]["runId"]
    events = await eyrie_kit.turn(session, Emit(MessageDelta("assistant", "late", run_id=ended)))

    assert types(events) == ["message.user", "run.started", "run.completed"]
    assert rig_of(eyrie_kit).db.counters.late_events_dropped == 1
    check_log(await eyrie_kit.events(session))


async def test_a_quiet_session_loses_its_agent_after_thirty_minutes_and_resumes(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, Wait(3600))
    await trio.sleep(30 * 60 - 1)
    assert (await status_of(eyrie_kit, session), eyrie_kit.agents_running) == ("idle", 1)
    await trio.sleep(2)
    assert (await status_of(eyrie_kit, session), eyrie_kit.agents_running) == ("suspended", 0)

    await eyrie_kit.turn(session)
    resumed = rig_of(eyrie_kit).provider.agents[-1].launch.resume
    assert (
        resumed.provider_session_id
        == (await eyrie_kit.client.session.get(session["id"]))["providerSessionId"]
    )


async def test_a_lost_conversation_gives_a_notice_and_a_working_turn(eyrie_kit):
    async def forget(launch):
        if launch.resume:
            raise ContextLostError

    session = await eyrie_kit.session()
    await eyrie_kit.turn(session)
    await eyrie_kit.client.session.close(session["id"])
    rig_of(eyrie_kit).provider.handshake = forget
    events = await eyrie_kit.turn(session, Say("fresh"))

    assert [notice["code"] for notice in only(events, "notice")] == ["context.lost", "context.transcript"]
    assert events[-1]["status"] == "completed"


async def test_a_restart_fails_the_open_run_and_sends_no_prompt_twice(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Say("a", complete=False), Ask()))
    await first(eyrie_kit, session, "approval.requested")
    await eyrie_kit.restart(crash=True)

    events = await eyrie_kit.events(session)
    assert events[-1]["error"]["code"] == "daemon.crashed"
    check_log(events)
    assert await status_of(eyrie_kit, session) == "suspended"
    assert len(rig_of(eyrie_kit).provider.agents) == 1


async def test_a_new_mode_reaches_the_running_agent_and_new_servers_take_a_new_one(eyrie_kit):
    session, agents = await eyrie_kit.session(), rig_of(eyrie_kit).provider.agents
    await eyrie_kit.turn(session)
    await eyrie_kit.client.session.update(session["id"], model="big", session_config={"mode": "plan"})
    await trio.sleep(1)
    assert [agent.settings for agent in agents] == [AgentOptions("big", {"mode": "plan"})]

    server = {"name": "db", "command": "db-server", "env": {"TOKEN": "t"}}
    updated = await eyrie_kit.client.session.update(session["id"], mcp_servers=[server])
    assert (await eyrie_kit.turn(session))[-1]["status"] == "completed"
    assert updated["mcpServers"] == [{"name": "db", "command": "db-server"}]
    assert agents[1].settings == AgentOptions("big", {"mode": "plan"}, [server])


async def test_a_control_command_is_a_run_of_its_own(eyrie_kit):
    session = await eyrie_kit.session()
    with refused("provider.unsupported", "compact"):
        await eyrie_kit.client.control.run(session["id"], "dance")
    run = await eyrie_kit.client.control.run(session["id"], "compact")

    events = [event async for event in eyrie_kit.client.follow_run(run)]
    assert types(events)[-3:] == ["context.compacted", "control.completed", "run.completed"]
    check_log(events)


async def test_a_session_past_the_limit_is_refused_until_one_closes(eyrie_kit, monkeypatch):
    monkeypatch.setattr(manager, "LIVE_SESSIONS_MAX", 1)
    running, waiting = await eyrie_kit.session(), await eyrie_kit.session()
    await eyrie_kit.client.turn.start(running["id"], eyrie_kit.script(Wait()))
    with refused("limit.exceeded"):
        await eyrie_kit.turn(waiting)

    await eyrie_kit.client.session.close(running["id"])
    assert (await eyrie_kit.turn(waiting))[-1]["status"] == "completed"


async def test_a_notice_that_finds_no_run_open_waits_for_the_next_however_long(eyrie_kit):
    async def forget_slowly(launch):
        await trio.sleep(1)
        if launch.resume:
            raise ContextLostError

    session = await eyrie_kit.session()
    await eyrie_kit.turn(session)
    await eyrie_kit.client.session.close(session["id"])
    rig_of(eyrie_kit).provider.handshake = forget_slowly
    await eyrie_kit.client.turn.start(session["id"], "withdrawn")
    await eyrie_kit.client.turn.interrupt(session["id"])
    await trio.sleep(3600)
    await eyrie_kit.restart()

    assert only(await eyrie_kit.turn(session), "notice")[0]["code"] == "context.lost"


@pytest.mark.parametrize("attempt", range(8))  # Trio orders tasks at random.
async def test_a_slow_close_does_not_interrupt_a_turn_sent_after_it(eyrie_kit, attempt):
    session = await eyrie_kit.session()
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Hang()))
    await trio.sleep(1)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(eyrie_kit.client.session.close, session["id"])
        await trio.sleep(1)

        assert (await eyrie_kit.turn(session, Wait(1)))[-1]["status"] == "completed"
