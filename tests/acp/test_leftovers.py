"""A session that an editor opens and nobody uses does not stay."""

import os
import sys

import pytest
import trio

from eyrie_trio.acp import leftovers
from eyrie_trio.testing import Say
from tests.acp.editor import open_editor


async def hang_up(editor):
    await editor.stream.send_eof()
    await trio.sleep(10)


async def ids(lister, **filters):
    return [item["id"] for item in (await lister(**filters))["items"]]


async def move_under_another_task(client, session):
    parent = await client.task.create(session["projectId"], title="Mine")
    await client.task.move(session["taskId"], parent_id=parent["id"])


@pytest.mark.parametrize("leave", [hang_up, lambda editor: editor.call("session/close")])
async def test_it_leaves_the_lists_with_its_editor_and_can_still_be_resumed(eyrie_kit, editor, leave):
    client = eyrie_kit.client
    await leave(editor)
    assert (await ids(client.session.list), await ids(client.task.list)) == ([], [])
    assert eyrie_kit.agents_running == 0

    async with open_editor(eyrie_kit) as later:
        await later.reopen("session/resume", editor.session_id)
        assert await later.turn(Say("Hi")) == "end_turn"
        await hang_up(later)
    assert await ids(client.session.list) == [editor.session_id]


@pytest.mark.parametrize(
    "use",
    [
        lambda client, session: client.session.update(session["id"], title="Mine"),
        lambda client, session: client.turn.start(session["id"], "hello"),
        lambda client, session: client.task.update(session["taskId"], description="Notes"),
        lambda client, session: client.task.update(session["taskId"], title="Mine"),
        lambda client, session: client.task.update(session["taskId"], status="review"),
        lambda client, session: client.task.update(session["taskId"], priority=2),
        lambda client, session: client.session.update(session["id"], metadata={"pinned": True}),
        lambda client, session: client.session.update(session["id"], instructions="Be brief."),
        move_under_another_task,
        lambda client, session: client.session.create("scripted", task_id=session["taskId"]),
    ],
)
async def test_it_stays_if_another_client_has_used_it_or_its_task(eyrie_kit, editor, use):
    await use(eyrie_kit.client, await eyrie_kit.client.session.get(editor.session_id))
    await hang_up(editor)

    assert editor.session_id in await ids(eyrie_kit.client.session.list)
    async with open_editor(eyrie_kit) as later:
        assert editor.session_id in [it["sessionId"] for it in (await later.call("session/list"))["sessions"]]


async def test_it_stays_while_a_second_editor_has_it_open(eyrie_kit, editor, monkeypatch):
    async with open_editor(eyrie_kit) as second:
        with monkeypatch.context() as patch:
            patch.setattr(os, "getpid", os.getppid)
            await second.reopen("session/resume", editor.session_id)
        await hang_up(editor)

        assert await second.turn(Say("Hi")) == "end_turn"


@pytest.mark.parametrize(
    "steps", ["session.archive", "task.archive", "leave task.restore", "leave task.restore task.archive"]
)
async def test_what_the_user_archived_or_restored_stays_so(eyrie_kit, editor, monkeypatch, steps):
    client = eyrie_kit.client
    session = await client.session.get(editor.session_id)
    for step in steps.split():
        await trio.sleep(1)
        if step == "leave":
            await editor.call("session/close")
        else:
            noun, verb = step.split(".")
            await getattr(getattr(client, noun), verb)(session["taskId" if noun == "task" else "id"])
    monkeypatch.setattr(leftovers, "KEPT_SECONDS", -1e12)
    await editor.new()
    await trio.sleep(10)

    assert ("archivedAt" in await client.session.get(session["id"])) == steps.endswith("archive")


async def test_deleting_it_leaves_no_task(eyrie_kit, editor):
    await editor.call("session/delete")

    assert await ids(eyrie_kit.client.task.list, include_archived=True) == []


async def test_the_next_editor_sweeps_up_after_one_that_was_killed(eyrie_kit, editor, monkeypatch):
    client, cwd = eyrie_kit.client, str(eyrie_kit.cwd)
    ended = await trio.run_process(
        [sys.executable, "-Sc", "import os; print(os.getpid())"], capture_stdout=True
    )
    orphan = await client.session.create("scripted", cwd=cwd, metadata={"eyrie.acpPids": [int(ended.stdout)]})
    kept = {editor.session_id, (await client.session.create("scripted", cwd=cwd))["id"]}
    assert orphan["id"] not in [it["sessionId"] for it in (await editor.call("session/list"))["sessions"]]

    kept.add((await editor.new())["sessionId"])
    await trio.sleep(10)
    assert set(await ids(client.session.list)) == kept
    assert set(await ids(client.session.list, include_archived=True)) == kept | {orphan["id"]}

    monkeypatch.setattr(leftovers, "KEPT_SECONDS", -1e12)
    kept.add((await editor.new())["sessionId"])
    await trio.sleep(10)
    assert set(await ids(client.session.list, include_archived=True)) == kept
    assert orphan["taskId"] not in await ids(client.task.list, include_archived=True)
