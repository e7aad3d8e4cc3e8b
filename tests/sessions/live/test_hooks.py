import pytest
import trio

from eyrie_trio.protocol import EyrieError
from eyrie_trio.protocol.events import ControlRequested, Notice, RunCompleted
from eyrie_trio.sessions.live.context import Hook
from eyrie_trio.testing import Crash, Hang, Say, Wait
from tests.support.invariants import check_log
from tests.support.kit import first, manager_of, only, refused, rig_of, taking


def add_hook(kit, stage, seconds=0, *bodies, fault=None):
    async def act(_session_id, _run_id):
        await trio.sleep(seconds)
        if fault:
            raise fault
        return [*bodies] or [Notice("info", stage, "Done.")]

    getattr(manager_of(kit).services.hooks, stage).append(Hook("do it", 20, act))


def story(events):
    """Each event that matters here, with its time in seconds."""
    began = events[0]["createdAt"]
    told = [event for event in events if event["type"] in ("notice", "message.completed", "run.completed")]
    names = [event.get("code") or event.get("status") or event["text"] for event in told]
    return [(name, (event["createdAt"] - began) / 1000) for name, event in zip(names, told, strict=True)]


async def test_hooks_come_before_the_start_beside_it_and_before_the_ending(eyrie_kit):
    rig_of(eyrie_kit).provider.handshake = taking(3)
    for stage, seconds in [("before_start", 1), ("before_prompt", 2), ("before_ending", 4)]:
        add_hook(eyrie_kit, stage, seconds)

    events = await eyrie_kit.turn(await eyrie_kit.session(), Say("Hi"))
    expected = [("before_start", 1), ("before_prompt", 3), ("Hi", 4), ("before_ending", 8), ("completed", 8)]
    assert story(events) == expected


@pytest.mark.parametrize(
    "hook", [{"seconds": 99}, {"fault": KeyError()}, {"fault": EyrieError("git.failed", "No.")}]
)
async def test_a_hook_that_fails_or_is_late_costs_only_a_notice(eyrie_kit, hook):
    add_hook(eyrie_kit, "before_prompt", **hook)
    events = await eyrie_kit.turn(await eyrie_kit.session(), Say("Hi"))

    assert [name for name, _seconds in story(events)] == ["step.failed", "Hi", "completed"]


async def test_a_hook_can_fail_the_run_before_any_agent_starts(eyrie_kit):
    add_hook(
        eyrie_kit, "before_start", 0, RunCompleted("failed", error={"code": "git.failed", "message": "No."})
    )

    assert story(await eyrie_kit.turn(await eyrie_kit.session())) == [("failed", 0)]
    assert rig_of(eyrie_kit).provider.agents == []


async def test_an_interrupt_cuts_the_preparation_short(eyrie_kit):
    add_hook(eyrie_kit, "before_start", 10)
    session = await eyrie_kit.session()
    await eyrie_kit.client.turn.start(session["id"], "never")
    await eyrie_kit.client.turn.interrupt(session["id"])
    await trio.sleep(60)

    assert story(await eyrie_kit.events(session)) == [("interrupted", 0)]


@pytest.mark.parametrize(
    ("step", "status"), [(Wait(), "interrupted"), (Hang(), "interrupted"), (Crash(), "failed")]
)
async def test_the_last_hooks_run_however_the_turn_ends(eyrie_kit, step, status):
    add_hook(eyrie_kit, "before_ending", 10)
    session = await eyrie_kit.session()
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(step))
    await trio.sleep(11)
    await eyrie_kit.client.turn.interrupt(session["id"])

    assert [name for name, _seconds in story(await eyrie_kit.events(session))] == ["before_ending", status]
    assert eyrie_kit.agents_running == isinstance(step, Wait)


async def test_a_queued_prompt_waits_for_the_hooks_and_a_steer_is_too_late(eyrie_kit):
    add_hook(eyrie_kit, "before_ending", 10)
    session = await eyrie_kit.session()
    await eyrie_kit.client.turn.start(session["id"], "first")
    await eyrie_kit.client.queue.add(session["id"], "second")
    await trio.sleep(5)
    with refused("resource.conflict", "No turn is open"):
        await eyrie_kit.client.turn.steer(session["id"], "wait")

    second = await first(eyrie_kit, session, "message.user", text="second")
    assert second["createdAt"] - (await eyrie_kit.events(session))[0]["createdAt"] == 10_000


@pytest.mark.parametrize(("fault", "status"), [(None, "completed"), (KeyError(), "failed")])
async def test_the_daemons_own_run_starts_no_agent_and_is_finished_before_a_close(eyrie_kit, fault, status):
    async def job(_run_id):
        await trio.sleep(10)
        if fault:
            raise fault

    session = await eyrie_kit.session()
    async with manager_of(eyrie_kit).get_or_start(session["id"]) as live:
        await live.begin_job(ControlRequested("tidy"), lambda: None, job)
    await eyrie_kit.client.session.close(session["id"])

    events = await eyrie_kit.events(session)
    check_log(events)
    assert (story(events), rig_of(eyrie_kit).provider.agents) == ([(status, 10)], [])
    assert len(only(events, "control.completed")) == 1
