import random
from contextlib import suppress

import pytest
import trio

from eyrie_trio.board import changes
from eyrie_trio.protocol import EyrieError
from eyrie_trio.testing import Say, Wait
from tests.support.board import changes_in, new_session, new_subtask, new_task, subscribed
from tests.support.kit import first

ENTITIES = ("project", "task", "label", "session")


async def listed_board(kit):
    board = {}
    for entity in ENTITIES:
        params = {} if entity == "label" else {"includeArchived": True}
        page = await kit.client.call(f"{entity}.list", {**params, "limit": 1000})
        board |= {(entity, item["id"]): item for item in page["items"]}
    return board


async def do_something(kit, chance):
    board = await listed_board(kit)
    project, task, other, label, session = (
        chance.choice([entity_id for kind, entity_id in board if kind == entity] or ["none"])
        for entity in ("project", "task", "task", "label", "session")
    )
    cwd = str(kit.cwd)
    requests = [
        *[("session.create", {"providerId": "scripted", "cwd": cwd})] * 3,
        *[("task.create", {"projectId": project, "title": "T", "parentId": task, "workingDir": cwd})] * 3,
        ("session.create", {"providerId": "scripted", "taskId": task}),
        ("task.move", {"taskId": task, "parentId": other}),
        ("task.move", {"taskId": task, "beforeTaskId": other}),
        ("label.create", {"projectId": project, "name": str(chance.random())}),
        ("task.addLabel", {"taskId": task, "labelId": label}),
        ("label.delete", {"labelId": label}),
        ("turn.start", {"sessionId": session, "text": "Hello"}),
        *((f"task.{verb}", {"taskId": task}) for verb in ("archive", "restore", "delete")),
        *((f"session.{verb}", {"sessionId": session}) for verb in ("archive", "restore", "delete", "close")),
        (f"project.{chance.choice(['archive', 'restore', 'restore', 'delete'])}", {"projectId": project}),
    ]
    with suppress(EyrieError):
        await kit.client.call(*chance.choice(requests))


@pytest.mark.parametrize("seed", range(3))
async def test_a_board_kept_from_changes_alone_equals_the_lists(eyrie_kit, seed):
    chance, board, revision = random.Random(seed), {}, 0
    async with subscribed(eyrie_kit) as wire:
        for _ in range(15):
            for _ in range(6):
                await do_something(eyrie_kit, chance)
            for change in changes_in(await wire.read_all()):
                assert change["revision"] > revision
                revision = change["revision"]
                board[change["entity"], change["id"]] = change.get("value")
            assert {key: value for key, value in board.items() if value} == await listed_board(eyrie_kit)
    assert None in board.values()


async def test_streaming_text_is_no_change(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Say(*"a" * 50, every=1), Wait()))
    await first(eyrie_kit, session, "message.delta")
    async with subscribed(eyrie_kit) as wire:
        await trio.sleep(10)
        assert await wire.read_all() == []


async def test_one_projects_subscriber_hears_of_its_whole_deletion_and_of_nothing_else(eyrie_kit):
    top = await new_task(eyrie_kit)
    child = await new_subtask(eyrie_kit, top, working_dir=str(eyrie_kit.cwd))
    session = await new_session(eyrie_kit, child)
    label = await eyrie_kit.client.label.create(top["projectId"], "bug")
    async with subscribed(eyrie_kit, projectId=top["projectId"]) as wire:
        await new_task(eyrie_kit)
        await eyrie_kit.client.project.delete(top["projectId"])
        messages = await wire.read_all()
    heard = {change["id"]: change.get("value") for change in changes_in(messages)}
    assert heard == dict.fromkeys([top["projectId"], top["id"], child["id"], session["id"], label["id"]])
    assert messages[-1]["params"]["reason"] == "deleted"


async def test_a_subscriber_that_stops_reading_is_told_to_list_again(eyrie_kit, monkeypatch):
    monkeypatch.setattr(changes, "UNSENT_CHANGES_MAX", 5)
    async with subscribed(eyrie_kit) as wire:
        for _ in range(10):
            await new_task(eyrie_kit, description="x" * 100_000)
        messages = await wire.read_all()
    assert 0 < len(changes_in(messages)) < 20
    assert messages[-1]["params"]["reason"] == "overflow"


async def test_shutdown_sends_the_last_changes_and_then_ends_the_subscription(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Wait()))
    async with subscribed(eyrie_kit) as wire:
        await wire.send("daemon.shutdown")
        messages = await wire.read_all()
    assert changes_in(messages)[-1]["value"]["lastRunStatus"] == "interrupted"
    assert messages[-1]["params"]["reason"] == "shutdown"
