import pytest

from eyrie_trio.testing import Say, Wait
from tests.support.board import ids, new_session, new_subtask, new_task
from tests.support.invariants import check_log
from tests.support.kit import first, refused


@pytest.mark.parametrize("entity", ["session", "task", "project"])
async def test_archiving_parks_the_sessions_beneath_until_it_is_restored(eyrie_kit, entity):
    client, top = eyrie_kit.client, await new_task(eyrie_kit)
    session = await new_session(eyrie_kit, await new_subtask(eyrie_kit, top, working_dir=str(eyrie_kit.cwd)))
    entity_id = {"session": session["id"], "task": top["id"], "project": top["projectId"]}[entity]
    await client.turn.start(session["id"], eyrie_kit.script(Say("Half", complete=False), Wait()))
    await first(eyrie_kit, session, "message.delta")
    await client.queue.add(session["id"], "Later")

    assert "archivedAt" in await client.call(f"{entity}.archive", {f"{entity}Id": entity_id})
    assert eyrie_kit.agents_running == 0
    assert ids(await client.session.list()) == []
    [parked] = (await client.session.list(include_archived=True))["items"]
    assert (parked["lastRunStatus"], parked["queue"]["held"]) == ("interrupted", True)
    check_log(await eyrie_kit.events(session))
    with refused("resource.conflict", f"The {entity} {entity_id} is archived"):
        await client.turn.start(session["id"], "Go on")

    assert "archivedAt" not in await client.call(f"{entity}.restore", {f"{entity}Id": entity_id})
    assert ids(await client.session.list()) == [session["id"]]
    assert (await eyrie_kit.turn(session, Say("Back")))[-1]["status"] == "completed"


@pytest.mark.parametrize("child_first", [True, False])
async def test_what_was_archived_by_itself_stays_so_when_its_owner_is_restored(eyrie_kit, child_first):
    client, top = eyrie_kit.client, await new_task(eyrie_kit)
    child, sibling = await new_subtask(eyrie_kit, top), await new_subtask(eyrie_kit, top)
    await new_subtask(eyrie_kit, child)
    for task in (child, top) if child_first else (top, child):
        await client.task.archive(task["id"])
    assert ids(await client.task.list()) == []
    with refused("resource.conflict", top["id"]):
        await client.task.restore(child["id"])
    await client.task.restore(top["id"])
    assert set(ids(await client.task.list())) == {top["id"], sibling["id"]}
    await client.task.restore(child["id"])
    assert len(ids(await client.task.list())) == 4


async def test_nothing_is_added_to_an_archived_task_and_what_moves_out_comes_back(eyrie_kit):
    client, top = eyrie_kit.client, await new_task(eyrie_kit, working_dir=str(eyrie_kit.cwd))
    child = await new_subtask(eyrie_kit, top)
    await client.task.archive(top["id"])
    assert "archivedAt" not in await client.task.move(child["id"])
    with refused("resource.conflict"):
        await client.task.move(child["id"], parent_id=top["id"])
    with refused("resource.conflict"):
        await new_subtask(eyrie_kit, top)
    with refused("resource.conflict"):
        await new_session(eyrie_kit, top)
    assert "archivedAt" in await client.task.move(top["id"])
