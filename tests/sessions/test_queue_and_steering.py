import pytest
import trio

from eyrie_trio.protocol.limits import QUEUE_BYTES_MAX, QUEUE_LENGTH_MAX
from eyrie_trio.testing import Crash, Fail, Say, Wait
from tests.support.invariants import check_log
from tests.support.kit import manager_of, only, refused, rig_of, taking


async def prompts_of(kit, session):
    await trio.sleep(10)
    return [event["text"] for event in only(await kit.events(session), "message.user")]


async def test_queued_prompts_start_in_order_unless_taken_back(eyrie_kit):
    session, queue = await eyrie_kit.session(), eyrie_kit.client.queue
    slow = eyrie_kit.script(Wait(1))
    for text in (slow, "one", "two", "three"):
        waiting = (await queue.add(session["id"], text))["queue"]["items"]
    await queue.remove(session["id"], waiting[1]["id"])

    assert await prompts_of(eyrie_kit, session) == [slow, "one", "three"]
    with refused("queued.notFound"):
        await queue.remove(session["id"], waiting[0]["id"])


@pytest.mark.parametrize("cause", ["interrupt", "failure", "crash", "close", "restart", "kill"])
async def test_a_run_that_does_not_complete_holds_the_queue_until_it_is_resumed(eyrie_kit, cause):
    session, client = await eyrie_kit.session(), eyrie_kit.client
    ending = {"failure": Fail(), "crash": Crash()}.get(cause, Wait())
    await client.turn.start(session["id"], prompt := eyrie_kit.script(Wait(1), ending))
    await client.queue.add(session["id"], "next")
    await trio.sleep(2)
    if cause in ("interrupt", "close"):
        await (client.turn.interrupt if cause == "interrupt" else client.session.close)(session["id"])
    elif cause in ("restart", "kill"):
        await eyrie_kit.restart(crash=cause == "kill")

    assert await prompts_of(eyrie_kit, session) == [prompt]
    assert (await client.session.get(session["id"]))["queue"]["held"]
    assert (await client.queue.resume(session["id"]))["queue"] == {"held": False, "items": []}
    assert await prompts_of(eyrie_kit, session) == [prompt, "next"]


async def test_an_empty_queue_is_never_held(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, Fail())
    await eyrie_kit.client.queue.add(session["id"], "next")

    assert (await prompts_of(eyrie_kit, session))[-1] == "next"


async def test_a_full_queue_refuses_more(eyrie_kit):
    session = await eyrie_kit.session()
    for _ in range(1 + QUEUE_LENGTH_MAX):
        await eyrie_kit.client.queue.add(session["id"], eyrie_kit.script(Wait()))
    with refused("limit.exceeded"):
        await eyrie_kit.client.queue.add(session["id"], "more")


async def test_a_steer_joins_the_open_turn_once_even_before_its_agent_is_up(eyrie_kit):
    rig_of(eyrie_kit).provider.handshake = taking(1)
    session, steer = await eyrie_kit.session(), eyrie_kit.script(Say("steered"))
    run = await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Wait(1)))
    for _ in range(2):
        assert (await eyrie_kit.client.turn.steer(session["id"], steer, idempotency_key="k"))["id"] == run[
            "id"
        ]

    events = [event async for event in eyrie_kit.client.follow_run(run)]
    assert len(only(events, "message.user")) == 2
    assert [event["text"] for event in only(events, "message.completed")] == ["steered"]
    check_log(events)
    with refused("resource.conflict"):
        await eyrie_kit.client.turn.steer(session["id"], "too late")


async def test_a_repeated_key_gives_the_same_run_even_after_a_restart(eyrie_kit):
    session, start = await eyrie_kit.session(), eyrie_kit.client.turn.start
    run = await start(session["id"], "once", idempotency_key="k")
    assert (await start(session["id"], "once", idempotency_key="k"))["id"] == run["id"]
    await trio.sleep(24 * 3600)
    await eyrie_kit.restart()

    assert (await start(session["id"], "once", idempotency_key="k"))["id"] == run["id"]
    with refused("resource.conflict"):
        await start(session["id"], "other", idempotency_key="k")
    assert await prompts_of(eyrie_kit, session) == ["once"]


async def test_resources_count_towards_the_size_of_a_queue(eyrie_kit):
    session, queue = await eyrie_kit.session(), eyrie_kit.client.queue
    await queue.add(session["id"], eyrie_kit.script(Wait()))
    parts = [{"type": "resource", "uri": "file:///a", "text": "é" * (QUEUE_BYTES_MAX // 3)}]
    await queue.add(session["id"], parts=parts)
    with refused("limit.exceeded"):
        await queue.add(session["id"], parts=parts)


async def test_a_removed_prompts_environment_leaves_the_daemons_memory(eyrie_kit):
    session, queue = await eyrie_kit.session(), eyrie_kit.client.queue
    await queue.add(session["id"], eyrie_kit.script(Wait()))
    [connection] = rig_of(eyrie_kit).daemon._connections
    connection.environment = {"TOKEN": "s3cret"}
    [queued] = (await queue.add(session["id"], "Later"))["queue"]["items"]
    await eyrie_kit.client.session.close(session["id"])
    assert "s3cret" in repr(manager_of(eyrie_kit)._memories)

    await queue.remove(session["id"], queued["id"])
    assert manager_of(eyrie_kit)._memories == {}
