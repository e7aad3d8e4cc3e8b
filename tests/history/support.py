"""What the history tests share."""

import trio

from eyrie_trio.protocol.fold import Timeline
from eyrie_trio.providers.contract import Resource
from tests.support.invariants import check_log
from tests.support.kit import rig_of

PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489"
    "0000000d4944415478da63fccfc0500f000485018084a98c210000000049454e44ae426082"
)


async def say(kit, session, text=None, **params):
    """The events of one turn with this prompt."""
    run = await kit.client.turn.start(session["id"], text, **params)
    return [event async for event in kit.client.follow_run(run)]


async def show_image(kit, session):
    upload = await kit.client.upload.create(session["id"], PNG, "image/png")
    await say(kit, session, parts=[{"type": "image", "uploadId": upload["id"]}])


async def timeline(kit, session):
    """Its timeline without ids, which a copy does not share, and with each image's bytes."""
    events = await kit.events(session)
    check_log(events)
    assert {event["sessionId"] for event in events} <= {session["id"]}
    items = Timeline(events).items
    for item in items:
        del item["runId"]
        for part in item.get("parts", ()):
            if "uploadId" in part:
                part["data"] = (await kit.client.upload.get(session["id"], part.pop("uploadId")))["data"]
    return items


def last_agent(kit):
    return rig_of(kit).provider.agents[-1]


def transcript_given(kit):
    """The transcript in the latest prompt that any agent got, if it had one."""
    return next((part.text for part in last_agent(kit).prompts[-1] if isinstance(part, Resource)), None)


async def settle():
    """Lets the reaper and the indexer finish."""
    await trio.sleep(10)


def count(kit, table):
    return rig_of(kit).db.execute(f"SELECT count(*) FROM {table}").get
