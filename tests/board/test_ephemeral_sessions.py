import pytest

from eyrie_trio.testing import Say
from tests.support.board import changes_in, ids, leftovers, subscribed
from tests.support.kit import refused, rig_of


async def throwaway(kit, **params):
    session = await kit.client.session.create("scripted", cwd=str(kit.cwd), ephemeral=True, **params)
    await kit.turn(session, Say("A title"))
    return session


@pytest.mark.parametrize("ending", ["close", "restart", "crash"])
async def test_it_is_in_no_list_or_search_and_leaves_nothing(eyrie_kit, ending):
    client, session = eyrie_kit.client, await throwaway(eyrie_kit)
    fork = await client.session.fork(session["id"])
    for listing in (client.session.list, client.task.list, client.project.list):
        assert ids(await listing(include_archived=True)) == []
    assert (await client.search.query("title"))["items"] == []

    if ending == "close":
        assert [(await client.session.close(each["id"]))["status"] for each in (session, fork)] == [
            "closed"
        ] * 2
    else:
        await eyrie_kit.restart(crash=ending == "crash")
    with refused("session.notFound"):
        await client.session.get(session["id"])
    assert await leftovers(eyrie_kit) == set()
    assert list(rig_of(eyrie_kit).home.glob("*/*")) == []


@pytest.mark.parametrize("in_task", [False, True])
async def test_it_is_in_no_change_and_goes_with_the_project_that_it_visits(eyrie_kit, in_task):
    client, host = eyrie_kit.client, await eyrie_kit.session()
    async with subscribed(eyrie_kit) as wire:
        session = await throwaway(eyrie_kit, task_id=host["taskId"] if in_task else None)
        await client.session.archive(session["id"])
        await client.session.restore(session["id"])
        await client.session.update(host["id"], title="Last")
        assert [change["id"] for change in changes_in(await wire.read_all())] == [host["id"]]
    assert (session["projectId"], session["taskId"]) == (host["projectId"], host["taskId"] if in_task else "")
    assert ids(await client.session.list(task_id=host["taskId"])) == [host["id"]]

    await client.project.delete(host["projectId"])
    assert await leftovers(eyrie_kit) == set()
