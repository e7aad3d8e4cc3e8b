import pytest

from eyrie_trio.server.config import Config
from tests.support.board import ids, kit_on_disk, leftovers, new_session, new_task
from tests.support.kit import refused
from tests.support.system import IS_WINDOWS


async def test_the_gates_come_in_order_each_with_its_code(eyrie_kit, tmp_path):
    client, task, gone = eyrie_kit.client, await new_task(eyrie_kit), tmp_path / "gone"
    params = {"providerId": "nobody", "taskId": "nothing", "sessionConfig": {"mode": "wild"}}

    async def expect(code, **mended):
        params.update(mended)
        with refused(code):
            await client.call("session.create", params)

    await expect("provider.notFound")
    await expect("task.notFound", providerId="scripted")
    await expect("task.noWorkingDir", taskId=task["id"])
    gone.mkdir()
    await client.task.bind(task["id"], str(gone))
    gone.rmdir()
    await expect("workingDir.missing")
    await client.task.bind(task["id"], str(eyrie_kit.cwd))
    await expect("task.ambiguousWorkingDir")
    await expect("validation.failed", cwd=str(eyrie_kit.cwd))
    assert await client.session.list() == {"items": []}

    session = await client.call("session.create", {**params, "sessionConfig": {"mode": "plan"}})
    assert (session["projectId"], session["cwd"]) == (task["projectId"], str(eyrie_kit.cwd))


async def test_cwd_must_be_one_of_the_tasks_directories(eyrie_kit, tmp_path):
    task = await new_task(eyrie_kit, working_dir=str(eyrie_kit.cwd))
    with refused("validation.failed", "one of the task's working directories"):
        await new_session(eyrie_kit, task, cwd=str(tmp_path))


async def test_cwd_alone_shares_the_directorys_project_and_adds_a_task(eyrie_kit, tmp_path):
    client = eyrie_kit.client
    (tmp_path / "link").symlink_to(eyrie_kit.cwd)
    one = await eyrie_kit.session()
    two = await client.session.create("scripted", cwd=str(tmp_path / "link"), title="Fix it")
    assert ids(await client.project.list()) == [one["projectId"]] == [two["projectId"]]
    listed = (await client.task.list())["items"]
    assert [task["title"] for task in listed] == ["work", "Fix it"]
    assert listed[1]["workingDirs"] == [{"path": str(eyrie_kit.cwd)}]


@pytest.mark.parametrize("method", ["project.archive", "project.delete"])
async def test_a_directory_whose_project_is_put_away_gets_a_new_one(eyrie_kit, method):
    old = await eyrie_kit.session()
    await eyrie_kit.client.call(method, {"projectId": old["projectId"]})
    new = await eyrie_kit.session()
    assert ids(await eyrie_kit.client.session.list()) == [new["id"]]
    assert new["projectId"] != old["projectId"]


async def test_cwd_alone_finds_the_project_that_has_it_as_a_repo(git_kit, repository):
    client = git_kit.client
    project = await client.project.create("Mine")
    await client.project.add_repo(project["id"], (await client.repo.create(str(repository)))["id"])
    assert (await client.session.create("scripted", cwd=str(repository)))["projectId"] == project["id"]


@pytest.mark.parametrize(
    "cwd", [None, ".", "work", "~nobody", "/work" if IS_WINDOWS else "C:\\work", "/a\0b"]
)
async def test_a_directory_that_is_not_absolute_here_is_refused_and_nothing_is_made(eyrie_kit, cwd):
    with refused("validation.failed", "cwd"):
        await eyrie_kit.client.session.create("scripted", cwd=cwd)
    assert await leftovers(eyrie_kit) == set()


async def test_roots_hold_against_links_and_similar_names(tmp_path, autojump_clock):
    async with kit_on_disk(tmp_path, Config(roots=(str(tmp_path / "work"),))) as kit:
        (tmp_path / "workshop").mkdir()
        (kit.cwd / "out").symlink_to(tmp_path / "workshop")
        await kit.session()
        for outside in (tmp_path / "workshop", kit.cwd / "out", kit.cwd / ".."):
            with refused("validation.failed", "outside the roots"):
                await kit.client.session.create("scripted", cwd=str(outside))


async def test_an_idempotency_key_gives_the_same_session_until_it_is_deleted(eyrie_kit):
    async def create():
        return await eyrie_kit.client.session.create("scripted", cwd=str(eyrie_kit.cwd), idempotency_key="k")

    session = await create()
    assert await create() == session
    assert ids(await eyrie_kit.client.task.list()) == [session["taskId"]]
    await eyrie_kit.client.session.delete(session["id"])
    with refused("session.notFound"):
        await create()
