import random

import msgpack
import pytest
import trio

from eyrie_trio.protocol import Timeline, events
from eyrie_trio.protocol.limits import KIB
from eyrie_trio.testing import Ask, Say, Wait
from tests.support.invariants import check_log
from tests.support.kit import Emit, first, refused, rig_of, types


def random_step(rng):
    role, item_id = rng.choice(["assistant", "reasoning"]), rng.choice([None, " ", "a", "b"])
    call_id, text = rng.choice("tu"), rng.choice(["", "x", "yz", "存储"])
    bodies = [
        *[events.MessageDelta(role, text, item_id, parent_tool_call_id=rng.choice([None, None, "t"]))] * 4,
        events.MessageCompleted(role, rng.choice([None, text]), item_id),
        events.MessageRetracted(role, item_id),
        events.ToolStarted(call_id, "sh", "execute", text),
        events.ToolUpdated(call_id, title=text),
        *[events.ToolDelta(call_id, text)] * 2,
        events.ToolCompleted(call_id, "completed", rng.choice([None, text]), rng.choice([None, True])),
        events.PlanUpdated([{"text": text, "status": "pending"}]),
    ]
    return Wait(rng.random() / 2) if rng.random() < 0.3 else Emit(rng.choice(bodies))


async def read_in_fits(kit, session, rng, timeline, has_ended):
    """A client that keeps reconnecting, each time to subscribe or to page, in either view."""
    cursor = 0
    while not has_ended.is_set() or cursor < (await kit.client.session.get(session["id"]))["lastSeq"]:
        view = rng.choice(["full", "settled"])
        async with kit.connect() as client:
            if rng.random() < 0.5:
                page = await client.events.list(
                    session["id"], after_seq=cursor, limit=rng.randint(1, 5), view=view
                )
                assert page["afterSeq"] == cursor
                timeline.add(page["events"])
                cursor = page["throughSeq"]
            else:
                with trio.move_on_after(rng.random()):
                    async for event in client.follow(session["id"], after_seq=cursor, view=view):
                        timeline.add([event])
                        cursor = event["sessionSeq"]
        await trio.sleep(rng.random())


async def read_backwards(kit, session, rng):
    snapshot = await kit.client.session.snapshot(session["id"], limit=rng.randint(1, 5))
    page, timeline = snapshot["page"], Timeline(snapshot["open"] + snapshot["page"]["events"])
    while before := page["afterSeq"]:
        page = await kit.client.events.list(session["id"], before_seq=before + 1, limit=rng.randint(1, 9))
        assert page["throughSeq"] == before
        timeline.add(page["events"])
    return timeline


@pytest.mark.parametrize("seed", range(40))
async def test_live_full_settled_and_any_mix_fold_to_the_same_timeline(eyrie_kit, seed):
    rng, session = random.Random(seed), await eyrie_kit.session()
    turns = [[random_step(rng) for _ in range(rng.randint(0, 50))] for _ in range(3)]
    live, mixed, has_ended = [], Timeline(), trio.Event()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(read_in_fits, eyrie_kit, session, rng, mixed, has_ended)
        for steps in turns:
            live += await eyrie_kit.turn(session, *steps)
        has_ended.set()

    check_log(live)
    assert await eyrie_kit.events(session) == live
    expected = Timeline(live).items
    assert Timeline(await eyrie_kit.events(session, "settled")).items == expected
    assert mixed.items == expected
    assert (await read_backwards(eyrie_kit, session, rng)).items == expected


async def test_a_page_holds_about_a_mebibyte_but_always_one_event(eyrie_kit):
    session = await eyrie_kit.session()
    sizes = [2048, 600, 600, 600]
    await eyrie_kit.turn(session, Emit(*(events.Notice("info", "big", "x" * size * KIB) for size in sizes)))

    pages = [await eyrie_kit.client.events.list(session["id"], after_seq=after) for after in (3, 4)]
    assert [(page["throughSeq"], len(page["events"])) for page in pages] == [(4, 1), (6, 2)]


async def test_a_cursor_past_the_end_is_refused(eyrie_kit):
    session, log = await eyrie_kit.session(), eyrie_kit.client.events
    assert await log.list(session["id"]) == {"events": [], "afterSeq": 0, "throughSeq": 0, "lastSeq": 0}
    for read in (log.list, log.subscribe):
        with refused("cursor.invalid"):
            await read(session["id"], after_seq=1)
    with refused("validation.failed"):
        await log.list(session["id"], after_seq=0, before_seq=1)


async def test_a_snapshot_has_what_is_unfinished_however_short_its_page(eyrie_kit):
    session = await eyrie_kit.session()
    state = Emit(events.PlanUpdated([]), events.ContextUpdated(1), events.ContextUpdated(2))
    script = eyrie_kit.script(state, Say("open", complete=False), Say("done"), Ask())
    run = await eyrie_kit.client.turn.start(session["id"], script)
    approval = await first(eyrie_kit, session, "approval.requested")
    snapshot = await eyrie_kit.client.session.snapshot(session["id"], limit=1)

    assert (snapshot["run"], snapshot["approvals"], snapshot["page"]["events"]) == (
        run,
        [approval],
        [approval],
    )
    assert types(snapshot["open"]) == ["plan.updated", "context.updated", "message.delta", "tool.started"]
    assert snapshot["open"][1]["usedTokens"] == 2


@pytest.mark.parametrize("damage", [b"", b"\x01", b"\xc1", b"\x82\xa1a", b"\x81\xa1a\x01\x01", "text"])
async def test_unknown_rows_are_served_as_they_are_and_damaged_ones_keep_their_number(eyrie_kit, damage):
    session = await eyrie_kit.session()
    written = await eyrie_kit.turn(session, Say("a"))
    unknown = {**written[2], "type": "from.theFuture"}
    execute = rig_of(eyrie_kit).db.execute
    execute("UPDATE events SET type = ?, body = ? WHERE seq = 3", (unknown["type"], msgpack.packb(unknown)))
    execute("UPDATE events SET body = ? WHERE seq = 5", (damage,))
    await eyrie_kit.restart()

    served = await eyrie_kit.events(session)
    assert [event["sessionSeq"] for event in served] == [1, 2, 3, 4, 5, 6]
    assert (served[2], served[4]["code"], served[5]) == (unknown, "event.damaged", written[5])


async def test_a_snapshot_brings_only_the_newest_output_of_a_long_command(eyrie_kit):
    session = await eyrie_kit.session()
    output = [events.ToolDelta("t", letter * 1024 * KIB) for letter in "abcdefgh"]
    script = eyrie_kit.script(Emit(events.ToolStarted("t", "sh", "execute", "serve"), *output), Wait())
    await eyrie_kit.client.turn.start(session["id"], script)
    await trio.sleep(1)

    started, *deltas = (await eyrie_kit.client.session.snapshot(session["id"]))["open"]
    assert (started["title"], [delta["text"][0] for delta in deltas]) == ("serve", list("defg"))
