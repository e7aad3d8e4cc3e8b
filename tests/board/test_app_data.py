"""What an app would otherwise keep a database of its own for."""

import math

import pytest

from eyrie_trio.protocol.limits import METADATA_BYTES_MAX
from tests.support.board import ids
from tests.support.kit import refused


async def create(kit, entity, **params):
    if entity == "session":
        return await kit.client.session.create("scripted", cwd=str(kit.cwd), **params)
    if entity == "task":
        return await kit.client.task.create((await create(kit, "project"))["id"], "Task", **params)
    return await kit.client.project.create("Project", trusted=True, **params)


@pytest.mark.parametrize("entity", ["project", "task", "session"])
async def test_metadata_merges_by_key_and_is_bounded(eyrie_kit, entity):
    made = await create(eyrie_kit, entity, metadata={"a": {"x": None}, "b": 1, "c": None})
    methods = getattr(eyrie_kit.client, entity)
    assert made["metadata"] == {"a": {"x": None}, "b": 1}

    changed = await methods.update(made["id"], metadata={"a": {"y": [False]}, "b": None, 'q".$': ""})
    assert changed["metadata"] == {"a": {"y": [False]}, 'q".$': ""}
    assert changed["revision"] > made["revision"]
    with refused("limit.exceeded", "metadata"):
        await methods.update(made["id"], metadata={"b": "x" * (METADATA_BYTES_MAX - 10)})
    for bad in (math.nan, b"bytes"):
        with refused("validation.failed", "metadata"):
            await methods.update(made["id"], metadata={"b": bad})
    await eyrie_kit.restart()
    assert (await methods.get(made["id"]))["metadata"] == changed["metadata"]

    cleared = await methods.update(made["id"], clear=["metadata"])
    assert ("metadata" in cleared, cleared.get("trusted")) == (False, made.get("trusted"))


async def test_the_read_mark_only_rises_and_is_no_activity(eyrie_kit):
    older, newer, methods = await eyrie_kit.session(), await eyrie_kit.session(), eyrie_kit.client.session
    last_seq = (await eyrie_kit.turn(older))[-1]["sessionSeq"]
    await eyrie_kit.turn(newer)

    marks = [(await methods.update(older["id"], read_seq=seq))["readSeq"] for seq in (0, 2, 1, last_seq)]
    assert marks == [0, 2, 2, last_seq]
    with refused("validation.failed", "readSeq"):
        await methods.update(older["id"], read_seq=last_seq + 1)
    await methods.update(older["id"], metadata={"pinned": True})
    assert ids(await methods.list()) == [newer["id"], older["id"]]
