"""The limit on runs, and queued prompts that wait for a place or a time."""

import pytest
import trio

from eyrie_trio.protocol.limits import QUEUE_BYTES_MAX, QUEUE_LENGTH_MAX
from eyrie_trio.store.tables import queue
from eyrie_trio.testing import Ask, Background, CallTool, Limit, Wait
from tests.support.kit import first, only, refused, rig_of

HOUR = 3600


async def limited(kit, running_max, sessions=2):
    rig = rig_of(kit)
    rig.config = rig.config._replace(running_max=running_max)
    await kit.restart()
    return [await kit.session(auto_continue=["limit"]) for _ in range(sessions)]


def after(kit, seconds):
    return rig_of(kit).now() + seconds * 1000


async def prompts_of(kit, session, seconds=1):
    await trio.sleep(seconds)
    prompts = only(await kit.events(session), "message.user")
    return ["automatic" if prompt.get("automatic") else prompt["text"] for prompt in prompts]


async def starts_of(kit, session):
    return [run["startedAt"] for run in (await kit.client.run.list(session["id"]))["items"]]


async def add(kit, session, text, **params):
    return (await kit.client.queue.add(session["id"], text, **params))["queue"]["items"][-1]["id"]


async def test_prompts_take_free_places_oldest_first_across_sessions(eyrie_kit):
    a, b, c, d = await limited(eyrie_kit, 2, sessions=4)
    began = rig_of(eyrie_kit).now()
    for session, seconds in (a, 10), (b, 15), (d, 10), (a, 10), (c, 10), (b, 10):
        await eyrie_kit.client.queue.add(session["id"], eyrie_kit.script(Wait(seconds)))
    await trio.sleep(60)

    starts = [[(at - began) // 1000 for at in await starts_of(eyrie_kit, each)] for each in (a, b, c, d)]
    assert starts == [[0, 15], [0, 25], [20], [10]]


async def test_a_started_turn_is_never_held_back_but_counts(eyrie_kit):
    a, b, c = await limited(eyrie_kit, 1, sessions=3)
    await eyrie_kit.client.turn.start(a["id"], eyrie_kit.script(Wait(5)))
    await add(eyrie_kit, c, "queued")
    await eyrie_kit.client.turn.start(b["id"], eyrie_kit.script(Ask("rm")))

    assert await prompts_of(eyrie_kit, c, seconds=60) == []
    await eyrie_kit.client.session.delete(b["id"])
    assert await prompts_of(eyrie_kit, c) == ["queued"]


async def test_background_work_takes_no_place(eyrie_kit):
    a, b = await limited(eyrie_kit, 1)
    await eyrie_kit.turn(a, Background(Wait(HOUR)))
    await eyrie_kit.client.queue.add(b["id"], "queued")

    assert await prompts_of(eyrie_kit, b) == ["queued"]


async def test_a_lead_lends_its_place_to_its_delegate_and_goes_on_at_once(eyrie_kit):
    lead, delegate = await limited(eyrie_kit, 1)
    await eyrie_kit.client.queue.add(lead["id"], eyrie_kit.script(Wait(5), CallTool("delegate")))
    await add(eyrie_kit, delegate, task := eyrie_kit.script(Wait()))
    call = await first(eyrie_kit, lead, "clientTool.requested")
    assert await prompts_of(eyrie_kit, delegate) == [task]

    await eyrie_kit.client.client_tool.respond(lead["id"], call["callId"], "Begun")
    assert (await first(eyrie_kit, lead, "run.completed"))["status"] == "completed"


async def test_an_automatic_prompt_waits_for_a_place_and_stays_ahead_of_its_queue(eyrie_kit):
    a, b = await limited(eyrie_kit, 1)
    await eyrie_kit.turn(a, Limit(resets_in=10))
    await add(eyrie_kit, a, "later", not_before=after(eyrie_kit, 5))
    await eyrie_kit.client.turn.start(b["id"], eyrie_kit.script(Wait(60)))

    assert (await prompts_of(eyrie_kit, a, seconds=59))[1:] == []
    assert (await prompts_of(eyrie_kit, a, seconds=2))[1:] == ["automatic", "later"]


@pytest.mark.parametrize("crash", [False, True])
async def test_a_restart_holds_only_the_queue_behind_a_turn_that_it_cut_short(eyrie_kit, crash):
    cut, waiting, timed, serving = await limited(eyrie_kit, 1, sessions=4)
    await eyrie_kit.turn(serving, Background(Wait(HOUR)))
    await eyrie_kit.client.turn.start(cut["id"], eyrie_kit.script(Wait()))
    for session in (cut, waiting, serving):
        await add(eyrie_kit, session, "next")
    await add(eyrie_kit, timed, "next", not_before=after(eyrie_kit, 60))
    await eyrie_kit.restart(crash=crash)

    async def have_gone_on():
        return ["next" in await prompts_of(eyrie_kit, each) for each in (cut, waiting, serving, timed)]

    assert await have_gone_on() == [False, True, True, False]
    await trio.sleep(60)
    assert await have_gone_on() == [False, True, True, True]


@pytest.mark.parametrize("method", ["turn.interrupt", "session.close", "session.archive"])
async def test_stopping_a_session_holds_a_prompt_that_waits(eyrie_kit, method):
    session = await eyrie_kit.session()
    await add(eyrie_kit, session, "later", not_before=after(eyrie_kit, 10))
    await eyrie_kit.client.call(method, {"sessionId": session["id"]})
    await eyrie_kit.client.session.restore(session["id"])

    assert await prompts_of(eyrie_kit, session, seconds=60) == []
    await eyrie_kit.client.queue.resume(session["id"])
    assert await prompts_of(eyrie_kit, session) == ["later"]


@pytest.mark.parametrize(("delay", "expected"), [(0, ["next"]), (60, ["automatic", "next"])])
async def test_resuming_replaces_an_automatic_prompt_only_with_one_that_is_due(eyrie_kit, delay, expected):
    session = await eyrie_kit.session(auto_continue=["limit"])
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Wait(1), Limit(resets_in=HOUR)))
    await add(eyrie_kit, session, "next", not_before=after(eyrie_kit, delay))
    await trio.sleep(2)
    await eyrie_kit.client.queue.resume(session["id"])

    assert (await prompts_of(eyrie_kit, session, seconds=2 * HOUR))[1:] == expected


async def test_a_prompt_starts_at_its_time_and_others_pass_it_until_then(eyrie_kit):
    session, due = await eyrie_kit.session(), after(eyrie_kit, HOUR)
    queued_id = await add(eyrie_kit, session, "tonight", not_before=due, client_message_id="mine")
    waiting = (await eyrie_kit.client.queue.add(session["id"], "now"))["queue"]["items"]
    assert waiting == [{"id": queued_id, "text": "tonight", "clientMessageId": "mine", "notBefore": due}]

    assert await prompts_of(eyrie_kit, session, seconds=2 * HOUR) == ["now", "tonight"]
    assert (await starts_of(eyrie_kit, session))[-1] == due


async def test_a_clock_that_goes_back_does_not_delay_a_prompt_that_waits_for_a_place(eyrie_kit):
    a, b = await limited(eyrie_kit, 1)
    await eyrie_kit.client.turn.start(a["id"], eyrie_kit.script(Wait(5)))
    await add(eyrie_kit, b, "queued")
    rig_of(eyrie_kit)._began += HOUR

    assert await prompts_of(eyrie_kit, b, seconds=6) == ["queued"]


async def test_a_queued_prompt_is_edited_moved_and_retimed(eyrie_kit):
    session, update = await eyrie_kit.session(), eyrie_kit.client.queue.update
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Wait(5)))
    a, b, c = [await add(eyrie_kit, session, text, client_message_id=text) for text in "abc"]
    await update(session["id"], c, parts=[{"type": "text", "text": "C"}], position=0)
    await update(session["id"], a, position=QUEUE_LENGTH_MAX)
    await add(eyrie_kit, session, "d")
    changed = await update(session["id"], b, "B", not_before=after(eyrie_kit, HOUR))
    assert [queued["text"] for queued in changed["queue"]["items"]] == ["C", "B", "a", "d"]

    assert (await prompts_of(eyrie_kit, session, seconds=10))[1:] == ["C", "a", "d"]
    await update(session["id"], b, not_before=0)
    assert await first(eyrie_kit, session, "message.user", text="B", clientMessageId="b")
    assert rig_of(eyrie_kit).now() < changed["queue"]["items"][1]["notBefore"]
    with refused("queued.notFound"):
        await update(session["id"], b, "Too late")


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"text": " "}, "text"),
        ({"position": -1}, "position"),
        ({"notBefore": -1}, "notBefore"),
        ({"notBefore": 2**53}, "notBefore"),
    ],
)
async def test_a_bad_change_names_its_field(eyrie_kit, change, field):
    session = await eyrie_kit.session()
    queued_id = await add(eyrie_kit, session, "later", not_before=after(eyrie_kit, HOUR))
    with refused("validation.failed") as caught:
        await eyrie_kit.client.call(
            "queue.update", {"sessionId": session["id"], "queuedId": queued_id, **change}
        )
    assert caught.value.data["field"] == field


async def test_an_edit_keeps_to_its_own_session_and_to_the_size_of_a_queue(eyrie_kit):
    session, other, update = (
        await eyrie_kit.session(),
        await eyrie_kit.session(),
        eyrie_kit.client.queue.update,
    )
    half, later = "x" * (QUEUE_BYTES_MAX // 2), after(eyrie_kit, HOUR)
    queued_id, _ = [await add(eyrie_kit, session, half, not_before=later) for _ in range(2)]
    await update(session["id"], queued_id, half.upper())
    with refused("limit.exceeded"):
        await update(session["id"], queued_id, half + "x")
    with refused("queued.notFound"):
        await update(other["id"], queued_id, "Mine now")


@pytest.mark.parametrize("is_held", [False, True])
async def test_the_daemon_stays_for_a_timed_prompt_unless_its_queue_is_held(eyrie_kit, is_held):
    session, daemon = await eyrie_kit.session(), rig_of(eyrie_kit).daemon
    await add(eyrie_kit, session, "later", not_before=after(eyrie_kit, HOUR))
    if is_held:
        await eyrie_kit.client.turn.interrupt(session["id"])
    connections, daemon._connections = daemon._connections, {}
    await daemon.stop_when_unneeded(3)
    daemon._connections = connections

    assert trio.current_time() == pytest.approx(0 if is_held else HOUR + 3)


async def test_finding_the_next_prompt_costs_the_same_among_many_sessions(eyrie_kit):
    db = rig_of(eyrie_kit).db

    async def steps_after_adding(count):
        for number in range(count):
            session = await eyrie_kit.session()
            await eyrie_kit.turn(session)
            await add(eyrie_kit, session, "later", not_before=after(eyrie_kit, HOUR))
            if number % 2 == 0:
                await eyrie_kit.client.turn.interrupt(session["id"])
        steps = []
        queue.has_its_turn(db, queue.first_in_line(db)[0], 1)  # Compiling a statement takes steps too.
        db.connection.set_progress_handler(lambda: bool(steps.append(1)), 1)
        assert queue.has_its_turn(db, queue.first_in_line(db)[0], 1)
        db.connection.set_progress_handler(None)
        return len(steps)

    assert await steps_after_adding(2) == await steps_after_adding(20) > 0
