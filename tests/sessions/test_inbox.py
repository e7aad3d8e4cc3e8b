import trio

from eyrie_trio.protocol.limits import PAGE_BYTES_MAX
from eyrie_trio.testing import Ask, Background, CallTool, Fail, Question, Say, Wait
from tests.support.board import ids, new_session, new_task
from tests.support.kit import refused

TOOL = {"name": "look", "description": "Looks.", "inputSchema": {"type": "object"}}


async def start(kit, session, *steps):
    await kit.client.turn.start(session["id"], kit.script(*steps))
    await trio.sleep(1)
    return await kit.client.session.get(session["id"])


async def test_the_inbox_lists_what_waits_for_a_person_oldest_first(eyrie_kit):
    kit, client = eyrie_kit, eyrie_kit.client
    last, first, calling = (
        await kit.session(ephemeral=True),
        await kit.session(),
        await kit.session(tools=[TOOL]),
    )
    assert (await start(kit, first, Question("Which?")))["waitingFor"] == ["input"]
    assert (await start(kit, calling, CallTool("look")))["waitingFor"] == ["clientTool"]
    assert (await start(kit, last, Ask("rm x")))["waitingFor"] == ["approval"]
    question, approval = (await client.request.list())["items"]
    assert [question] == (await client.session.snapshot(first["id"]))["inputs"]
    assert [approval] == (await client.session.snapshot(last["id"]))["approvals"]

    page = await client.request.list(limit=1)
    await client.input.respond(first["id"], question["inputId"], {})
    assert await client.request.list(cursor=page["nextCursor"]) == {"items": [approval]}
    assert "waitingFor" not in await client.session.get(first["id"])
    await kit.restart(crash=True)
    assert await client.request.list() == {"items": []}


async def test_the_inbox_is_filtered_by_project_and_drops_deleted_sessions(eyrie_kit, tmp_path):
    kit, client = eyrie_kit, eyrie_kit.client
    other = await start(kit, await kit.session(), Ask("a"))
    task = await new_task(kit, working_dir=str(tmp_path))
    await start(kit, await new_session(kit, task), Ask("b"))
    assert [each["title"] for each in (await client.request.list(project_id=task["projectId"]))["items"]] == [
        "b"
    ]
    await client.session.delete(other["id"])
    assert [each["title"] for each in (await client.request.list())["items"]] == ["b"]
    with refused("project.notFound"):
        await client.request.list(project_id="none")


async def test_large_requests_fill_a_page_early(eyrie_kit):
    for _ in range(3):
        await start(eyrie_kit, await eyrie_kit.session(), Question("?" * (PAGE_BYTES_MAX // 2)))
    page = await eyrie_kit.client.request.list()
    rest = await eyrie_kit.client.request.list(cursor=page["nextCursor"])
    assert (len(page["items"]), len(rest["items"]), "nextCursor" in rest) == (2, 1, False)


async def test_a_session_shows_its_last_error_until_its_next_turn(eyrie_kit):
    session = await start(eyrie_kit, await eyrie_kit.session(), Background(Wait(60)), Fail(message="No."))
    assert (session["lastRunStatus"], session["lastError"]["message"]) == ("running", "No.")
    assert "lastError" not in await start(eyrie_kit, session, Say("Yes."))


async def test_sessions_are_listed_by_status(eyrie_kit):
    idle = await eyrie_kit.session()
    active = await start(eyrie_kit, await eyrie_kit.session(), Wait())
    for status, wanted in {"idle": [idle["id"]], "active": [active["id"]], "error": []}.items():
        assert ids(await eyrie_kit.client.session.list(status=status)) == wanted
