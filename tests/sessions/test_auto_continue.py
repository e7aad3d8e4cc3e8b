from unittest import mock

import pytest
import trio

from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.sessions.scheduler import LOOK_SECONDS
from eyrie_trio.testing import Background, Crash, Hang, Limit, Say, Wait, open_kit
from tests.support.board import new_repository, new_worktree
from tests.support.invariants import check_log
from tests.support.kit import only, rig_of, taking


async def prompts(kit, session):
    events = await kit.events(session)
    check_log(events, is_finished=False)
    return [
        "automatic" if event.get("automatic") else event["text"] for event in only(events, "message.user")
    ]


async def queue_of(kit, session):
    return (await kit.client.session.get(session["id"]))["queue"]


async def at_its_limit(kit):
    session = await kit.session(auto_continue=["limit"])
    await kit.turn(session, Limit(resets_in=7200))
    return session


async def test_it_goes_on_when_the_limit_resets_ahead_of_the_queue_even_after_a_restart(eyrie_kit):
    session = await eyrie_kit.session(auto_continue=["limit"])
    run = await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Wait(1), Limit(resets_in=7200)))
    await eyrie_kit.client.queue.add(session["id"], "queued")
    await trio.sleep(2)
    resets_at = (await eyrie_kit.client.run.get(run["id"]))["error"]["data"]["resetsAt"]
    assert (await eyrie_kit.client.provider.list())["items"][0]["limits"][0]["resetsAt"] == resets_at
    await eyrie_kit.restart(crash=True)

    assert (await queue_of(eyrie_kit, session))["resumesAt"] == resets_at
    await trio.sleep(7190)
    assert await prompts(eyrie_kit, session) == ["[script 1]"]
    await trio.sleep(10)
    assert await prompts(eyrie_kit, session) == ["[script 1]", "automatic", "queued"]
    assert await queue_of(eyrie_kit, session) == {"held": False, "items": []}


async def test_a_queue_that_the_user_had_held_stays_held(eyrie_kit):
    client, session = eyrie_kit.client, await eyrie_kit.session(auto_continue=["limit"])
    await client.turn.start(session["id"], eyrie_kit.script(Wait()))
    await client.queue.add(session["id"], "queued")
    await client.turn.interrupt(session["id"])
    await eyrie_kit.turn(session, Limit(resets_in=10))
    await trio.sleep(60)

    assert (await prompts(eyrie_kit, session))[-1] == "automatic"
    assert (await queue_of(eyrie_kit, session))["held"]


async def test_the_due_time_follows_the_wall_clock_over_a_laptops_sleep(eyrie_kit):
    session, rig = await at_its_limit(eyrie_kit), rig_of(eyrie_kit)
    rig._began -= 7200
    await trio.sleep(LOOK_SECONDS + 1)

    assert (await prompts(eyrie_kit, session))[-1] == "automatic"


async def archive_and_restore(client, session_id):
    await client.session.archive(session_id)
    await client.session.restore(session_id)


@pytest.mark.parametrize(
    "act",
    [
        lambda client, session_id: client.turn.start(session_id, "mine"),
        lambda client, session_id: client.queue.add(session_id, "mine"),
        lambda client, session_id: client.turn.interrupt(session_id),
        lambda client, session_id: client.session.close(session_id),
        archive_and_restore,
        lambda client, session_id: client.session.update(session_id, clear=["autoContinue"]),
    ],
)
async def test_the_user_cancels_it(eyrie_kit, act):
    session = await at_its_limit(eyrie_kit)
    await trio.sleep(3600)
    await act(eyrie_kit.client, session["id"])

    assert "resumesAt" not in await queue_of(eyrie_kit, session)
    await trio.sleep(7200)
    assert "automatic" not in await prompts(eyrie_kit, session)


async def test_a_crash_straight_after_archiving_leaves_nothing_to_start_on_restoring(eyrie_kit):
    client, session = eyrie_kit.client, await eyrie_kit.session(auto_continue=["restart"])
    await client.turn.start(session["id"], eyrie_kit.script(Wait()))
    await client.queue.add(session["id"], "queued")
    with mock.patch.object(SessionManager, "stop_many"):  # The daemon dies before it has stopped the agent.
        await client.task.archive(session["taskId"])
    await eyrie_kit.restart(crash=True)
    await eyrie_kit.client.task.restore(session["taskId"])
    await trio.sleep(60)

    assert await prompts(eyrie_kit, session) == ["[script 1]"]


async def test_a_crash_straight_after_deleting_its_worktrees_task_cancels_it(tmp_path):
    async with open_kit(tmp_path) as kit:
        worktree, folder = await new_worktree(kit, new_repository(tmp_path / "repository"))
        guest = await kit.client.session.create("scripted", cwd=str(folder), auto_continue=["limit"])
        await kit.turn(guest, Limit(resets_in=7200))
        assert "resumesAt" in (await kit.client.session.get(guest["id"]))["queue"]
        with mock.patch.object(SessionManager, "stop_many"):  # The daemon dies before this step.
            await kit.client.task.delete(worktree["taskId"])
        await kit.restart(crash=True)

        assert "resumesAt" not in (await kit.client.session.get(guest["id"]))["queue"]


async def test_three_in_a_row_at_most_until_the_user_speaks(eyrie_kit):
    rig_of(eyrie_kit).provider.script_for = lambda _prompt: [Limit(resets_in=60)]
    session = await eyrie_kit.session(auto_continue=["limit"])
    for text in ("one", "two"):
        await eyrie_kit.client.turn.start(session["id"], text)
        await trio.sleep(3600)

    assert await prompts(eyrie_kit, session) == ["one", *["automatic"] * 3, "two", *["automatic"] * 3]
    events = await eyrie_kit.events(session)
    assert [notice["code"] for notice in only(events, "notice")] == ["autoContinue.stopped"] * 2
    assert events[-2]["type"] == "notice"  # It is said at once, and not when the user is back.


@pytest.mark.parametrize(("crash", "by"), [(False, "shutdown"), (True, None)])
async def test_it_goes_on_after_the_daemons_end_and_the_prompt_is_not_sent_twice(eyrie_kit, crash, by):
    session = await eyrie_kit.session(auto_continue=["restart"])
    run = await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Say("Half"), Wait()))
    await trio.sleep(1)
    await eyrie_kit.restart(crash=crash)
    await trio.sleep(1)

    assert (await eyrie_kit.client.run.get(run["id"])).get("interruptedBy") == by
    assert await prompts(eyrie_kit, session) == ["[script 1]", "automatic"]
    [[carry_on]] = rig_of(eyrie_kit).provider.agents[-1].prompts
    assert "Carry on" in carry_on


async def test_nothing_goes_on_unasked_after_a_stop_or_after_the_agents_own_crash(eyrie_kit):
    plain, limit_only = await eyrie_kit.session(), await eyrie_kit.session(auto_continue=["limit"])
    stopped, crashed = [await eyrie_kit.session(auto_continue=["limit", "restart"]) for _ in range(2)]
    await eyrie_kit.turn(plain, Limit(resets_in=1))
    await eyrie_kit.turn(crashed, Crash())
    for session in (limit_only, stopped):
        await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Wait()))
    await trio.sleep(1)
    await eyrie_kit.client.turn.interrupt(stopped["id"])
    await eyrie_kit.restart()
    await trio.sleep(60)

    assert (await eyrie_kit.events(stopped))[-1]["interruptedBy"] == "user"
    for session in (plain, limit_only, stopped, crashed):
        assert "automatic" not in await prompts(eyrie_kit, session)


async def test_a_shared_daemon_stays_for_it(eyrie_kit):
    await at_its_limit(eyrie_kit)
    daemon = rig_of(eyrie_kit).daemon
    connections, daemon._connections = daemon._connections, {}
    await daemon.stop_when_unneeded(3)
    daemon._connections = connections

    assert trio.current_time() == pytest.approx(7203)


@pytest.mark.parametrize("is_first_turn", [False, True])
@pytest.mark.parametrize("crash", [False, True])
async def test_an_agent_that_never_got_the_prompt_is_told_what_to_carry_on_with(
    eyrie_kit, crash, is_first_turn
):
    provider, session = rig_of(eyrie_kit).provider, await eyrie_kit.session(auto_continue=["restart"])
    if not is_first_turn:
        await eyrie_kit.turn(session, Say("Hello"))
        await eyrie_kit.client.session.close(session["id"])
    provider.handshake = taking(10)
    await eyrie_kit.client.turn.start(session["id"], "Fix the parser")
    await eyrie_kit.restart(crash=crash)
    await trio.sleep(20)

    [[transcript, _carry_on]] = provider.agents[-1].prompts
    assert "Fix the parser" in transcript.text


async def test_the_automatic_turn_has_the_output_schema_of_the_one_that_it_carries_on(eyrie_kit):
    session, schema = await eyrie_kit.session(auto_continue=["limit"]), {"type": "object"}
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Limit()), output_schema=schema)
    await trio.sleep(3601)

    assert (await prompts(eyrie_kit, session))[-1] == "automatic"
    assert rig_of(eyrie_kit).provider.agents[-1].launch.turn.output_schema == schema


async def test_an_interrupt_that_names_the_background_run_cancels_it(eyrie_kit):
    session = await eyrie_kit.session(auto_continue=["limit"])
    await eyrie_kit.turn(session, Background(Wait()), Limit())
    run = (await eyrie_kit.client.session.snapshot(session["id"]))["run"]
    await eyrie_kit.client.turn.interrupt(session["id"], run_id=run["id"])

    assert "resumesAt" not in await queue_of(eyrie_kit, session)


async def test_an_interrupt_that_arrives_just_behind_the_limit_cancels_it(eyrie_kit):
    session = await eyrie_kit.session(auto_continue=["limit"])
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Wait(1), Limit()))
    await trio.sleep(0.5)
    failures = [True]  # The ending waits for the disk while the interrupt arrives.
    rig_of(eyrie_kit).db.connection.set_commit_hook(lambda: bool(failures and failures.pop()))
    await trio.sleep(0.52)
    await eyrie_kit.client.turn.interrupt(session["id"])

    assert (await eyrie_kit.events(session))[-1]["error"]["code"] == "provider.rateLimited"
    assert "resumesAt" not in await queue_of(eyrie_kit, session)


async def test_a_turn_that_the_user_was_stopping_does_not_go_on_after_a_crash(eyrie_kit):
    session = await eyrie_kit.session(auto_continue=["restart"])
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Hang()))
    await trio.sleep(1)
    with trio.move_on_after(1):
        await eyrie_kit.client.turn.interrupt(session["id"])
    await eyrie_kit.restart(crash=True)
    await trio.sleep(60)

    assert await prompts(eyrie_kit, session) == ["[script 1]"]


async def test_it_goes_on_in_the_clients_environment_however_its_background_work_ended(eyrie_kit):
    session = await eyrie_kit.session(auto_continue=["limit"])
    [connection] = rig_of(eyrie_kit).daemon._connections
    connection.environment = {"ACCOUNT": "work"}
    await eyrie_kit.turn(session, Background(Wait(1)), Limit(resets_in=7200))
    await trio.sleep(7201)

    assert [agent.launch.environment for agent in rig_of(eyrie_kit).provider.agents] == [
        {"ACCOUNT": "work"}
    ] * 2
