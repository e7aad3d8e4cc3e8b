import random

import pytest

from eyrie_trio.protocol.limits import TASK_DIRS_MAX
from eyrie_trio.store.tables import tasks
from tests.support.board import ids, new_subtask, new_task
from tests.support.kit import refused


async def test_a_project_is_untrusted_until_told_and_after_clearing(eyrie_kit):
    projects = eyrie_kit.client.project
    made = await projects.create("'); DROP TABLE projects; --")
    trusted = await projects.update(made["id"], trusted=True)
    cleared = await projects.update(made["id"], name="Eyrie", clear=["trusted"])
    assert [project["trusted"] for project in (made, trusted, cleared)] == [False, True, False]
    assert (trusted["name"], cleared["name"]) == (made["name"], "Eyrie")
    assert made["revision"] < trusted["revision"] < cleared["revision"]
    assert await projects.list() == {"items": [cleared]}


async def test_a_task_keeps_what_an_update_does_not_name(eyrie_kit, tmp_path):
    client = eyrie_kit.client
    task = await new_task(eyrie_kit, description="Why", priority=3, working_dir=str(eyrie_kit.cwd))
    updated = await client.task.update(task["id"], status="review", priority=0)
    assert updated == {**task, "status": "review", "priority": 0, "revision": updated["revision"]}
    moved = await client.task.update(task["id"], working_dir=str(tmp_path))
    assert moved["workingDirs"] == [{"path": str(tmp_path.resolve())}]
    cleared = await client.task.update(task["id"], clear=["description", "workingDir"])
    assert ("description" in cleared, cleared["workingDirs"]) == (False, [])


async def test_a_refused_task_leaves_nothing(eyrie_kit, tmp_path):
    task, stranger = await new_task(eyrie_kit), await new_task(eyrie_kit)
    with refused("workingDir.missing"):
        await new_subtask(eyrie_kit, task, working_dir=str(tmp_path / "nowhere"))
    with refused("validation.failed", "parentId is a task of another project"):
        await eyrie_kit.client.task.create(task["projectId"], "Stray", parent_id=stranger["id"])
    assert ids(await eyrie_kit.client.task.list()) == [task["id"], stranger["id"]]


async def test_a_task_cannot_move_into_a_cycle_or_before_a_stranger(eyrie_kit):
    top = await new_task(eyrie_kit)
    middle = await new_subtask(eyrie_kit, top)
    bottom = await new_subtask(eyrie_kit, middle)
    for parent in (top, middle, bottom):
        with refused("resource.conflict", "beneath itself"):
            await eyrie_kit.client.task.move(top["id"], parent_id=parent["id"])
    with refused("validation.failed", "beforeTaskId"):
        await eyrie_kit.client.task.move(bottom["id"], before_task_id=middle["id"])
    assert "parentId" not in await eyrie_kit.client.task.move(bottom["id"], before_task_id=top["id"])


async def test_siblings_keep_the_order_they_are_moved_into(eyrie_kit):
    parent, chance = await new_task(eyrie_kit), random.Random(4)
    order = [(await new_subtask(eyrie_kit, parent))["id"] for _ in range(6)]
    for _ in range(120):  # Mostly to the front, where the room between positions runs out.
        moved = order.pop(chance.randrange(len(order)))
        place = chance.choice([0, 0, 0, 0, 1, 1, len(order)])
        before = order[place] if place < len(order) else None
        order.insert(place, moved)
        await eyrie_kit.client.task.move(moved, parent_id=parent["id"], before_task_id=before)
        listed = await eyrie_kit.client.task.list(parent_id=parent["id"])
        assert ids(listed) == order
        assert len({task["position"] for task in listed["items"]}) == len(order)


async def test_a_tree_has_a_greatest_depth(eyrie_kit, monkeypatch):
    monkeypatch.setattr(tasks, "TASK_DEPTH_MAX", 2)
    top = await new_task(eyrie_kit)
    child = await new_subtask(eyrie_kit, top)
    other = await eyrie_kit.client.task.create(top["projectId"], "Other")
    with refused("limit.exceeded"):
        await new_subtask(eyrie_kit, child)
    with refused("limit.exceeded"):
        await eyrie_kit.client.task.move(top["id"], parent_id=other["id"])
    await eyrie_kit.client.task.move(other["id"], parent_id=top["id"])


async def test_a_directory_is_bound_once_and_can_be_unbound_after_it_is_gone(eyrie_kit):
    task, folder = await new_task(eyrie_kit), eyrie_kit.cwd
    await eyrie_kit.client.task.bind(task["id"], str(folder))
    bound = await eyrie_kit.client.task.bind(task["id"], f" {folder}/. ")
    assert bound["workingDirs"] == [{"path": str(folder)}]
    folder.rmdir()
    assert (await eyrie_kit.client.task.unbind(task["id"], str(folder)))["workingDirs"] == []


async def test_a_task_has_only_so_many_directories(eyrie_kit):
    task = await new_task(eyrie_kit)
    for number in range(TASK_DIRS_MAX):
        (eyrie_kit.cwd / str(number)).mkdir()
        await eyrie_kit.client.task.bind(task["id"], str(eyrie_kit.cwd / str(number)))
    with refused("limit.exceeded"):
        await eyrie_kit.client.task.bind(task["id"], str(eyrie_kit.cwd))


async def test_labels_belong_to_one_project_and_leave_their_tasks_when_deleted(eyrie_kit):
    client = eyrie_kit.client
    task, stranger = await new_task(eyrie_kit), await new_task(eyrie_kit)
    bug = await client.label.create(task["projectId"], "bug", color="red")
    idea = await client.label.create(task["projectId"], "idea")
    with refused("resource.conflict"):
        await client.label.update(idea["id"], name="bug")
    with refused("validation.failed", "another project"):
        await client.task.add_label(stranger["id"], bug["id"])
    assert (await client.label.update(bug["id"], name="fault"))["color"] == "red"
    assert "color" not in await client.label.update(bug["id"], clear=["color"])
    for label in (bug, idea, bug):
        await client.task.add_label(task["id"], label["id"])
    assert (await client.task.get(task["id"]))["labelIds"] == [bug["id"], idea["id"]]
    await client.label.delete(bug["id"])
    assert ids(await client.label.list(project_id=task["projectId"])) == [idea["id"]]
    assert (await client.task.remove_label(task["id"], idea["id"]))["labelIds"] == []


async def test_a_repo_is_its_top_folder_and_is_registered_once(git_kit, repository):
    (repository / "src").mkdir()
    repo = await git_kit.client.repo.create(str(repository / "src"))
    assert repo["path"] == str(repository)
    assert await git_kit.client.repo.create(str(repository)) == repo
    with refused("git.failed", "not a git repository"):
        await git_kit.client.repo.create(str(git_kit.cwd))


@pytest.mark.parametrize("release", ["project.removeRepo", "project.delete"])
async def test_a_repo_in_use_cannot_be_deleted(git_kit, repository, release):
    client = git_kit.client
    project, repo = await client.project.create("P"), await client.repo.create(str(repository))
    assert (await client.project.add_repo(project["id"], repo["id"]))["repoIds"] == [repo["id"]]
    assert ids(await client.repo.list(project_id=project["id"])) == [repo["id"]]
    with refused("resource.conflict", project["id"]):
        await client.repo.delete(repo["id"])
    repo_param = {"repoId": repo["id"]} if release == "project.removeRepo" else {}
    await client.call(release, {"projectId": project["id"], **repo_param})
    await client.repo.delete(repo["id"])
    assert await client.repo.list() == {"items": []}
    assert (repository / "kept.txt").exists()
