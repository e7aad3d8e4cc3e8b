"""Limits that are reached without size. Those that cost memory are in `test_pressure.py`."""

import trio

from eyrie_trio.protocol.events import ToolStarted
from eyrie_trio.protocol.limits import OPEN_ITEMS_MAX, PROBES_MAX
from tests.support.invariants import check_log
from tests.support.kit import Emit, only, rig_of, taking


async def test_an_agent_that_ends_no_call_has_its_oldest_ended(eyrie_kit):
    calls = [ToolStarted(str(number), "ls", "read", "ls") for number in range(OPEN_ITEMS_MAX + 1)]
    events = await eyrie_kit.turn(await eyrie_kit.session(), Emit(*calls[:-1]), Emit(calls[-1]))

    [notice] = only(events, "notice")
    ended = [int(event["toolCallId"]) for event in only(events[: events.index(notice)], "tool.completed")]
    assert (notice["code"], ended) == ("items.tooMany", list(range(OPEN_ITEMS_MAX // 2 + 1)))
    check_log(events)


async def test_probes_past_the_limit_wait(eyrie_kit):
    rig_of(eyrie_kit).provider.handshake = taking(1)
    began, waits = trio.current_time(), []

    async def probe():
        await eyrie_kit.client.provider.get("scripted", refresh=True)
        waits.append(trio.current_time() - began)

    async with trio.open_nursery() as nursery:
        for _ in range(PROBES_MAX + 1):
            nursery.start_soon(probe)

    assert waits == [1] * PROBES_MAX + [2]
