"""Which project a folder belongs to, and pointing a session at another folder."""

import shutil

import pytest

from eyrie_trio.store.tables import projects
from eyrie_trio.testing import Say, Wait
from tests.support.board import add_submodule, git, new_repository, new_worktree
from tests.support.kit import refused, rig_of


async def session_in(kit, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return await kit.client.session.create("scripted", cwd=str(folder))


async def project_of(kit, folder):
    return await kit.client.project.get((await session_in(kit, folder))["projectId"])


async def directories(kit, session):
    return [bound["path"] for bound in (await kit.client.task.get(session["taskId"]))["workingDirs"]]


async def test_subfolders_and_worktrees_share_a_project_and_nested_repositories_do_not(
    git_kit, repository, tmp_path
):
    git(repository, "worktree", "add", str(tmp_path / "mine"))
    project = await project_of(git_kit, tmp_path / "mine/src")
    assert project["name"] == "repository"
    for folder in (repository, repository / "src/deep", tmp_path / "mine"):
        assert await project_of(git_kit, folder) == project
    impostor = shutil.copytree(tmp_path / "mine", tmp_path / "unpacked")
    nested = new_repository(repository / "nested")
    for folder in (add_submodule(repository), nested / "src", impostor):
        assert await project_of(git_kit, folder) != project


async def test_a_managed_worktree_belongs_to_its_tasks_project(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    task = await git_kit.client.task.get(worktree["taskId"])
    assert (await project_of(git_kit, folder / "src"))["id"] == task["projectId"]


async def test_a_repository_of_dotfiles_does_not_make_the_home_one_project(git_kit, tmp_path):
    git(tmp_path, "init")
    assert await project_of(git_kit, tmp_path / "one") != await project_of(git_kit, tmp_path / "two")


@pytest.mark.parametrize("trusted", ["subfolder", "top"])
async def test_an_older_project_of_a_subfolder_keeps_its_trust_to_itself(git_kit, repository, trusted):
    db = rig_of(git_kit).db
    with db.transaction():
        for name, folder in {"subfolder": repository / "src", "top": repository}.items():
            projects.insert(db, name, trusted=name == trusted, directory=str(folder))
    assert (await project_of(git_kit, repository / "src"))["name"] == trusted
    assert (await project_of(git_kit, repository / "docs"))["name"] == "top"


async def test_after_a_rename_a_session_takes_its_task_project_and_repo_along(git_kit, repository):
    client = git_kit.client
    one, two = await session_in(git_kit, repository / "src"), await session_in(git_kit, repository)
    worktree, folder = await new_worktree(git_kit, repository)
    await client.project.update(one["projectId"], trusted=True)
    await git_kit.turn(one)
    renamed = repository.rename(repository.with_name("renamed"))
    for session, cwd in [(one, renamed / "src"), (two, renamed)]:
        moved = await client.session.update(session["id"], cwd=str(cwd))
        assert (moved["cwd"], moved["taskId"]) == (str(cwd), session["taskId"])
        assert await directories(git_kit, moved) == [str(cwd)]
    assert (await git_kit.turn(one))[-1]["status"] == "completed"
    assert (await project_of(git_kit, renamed / "docs"))["id"] == one["projectId"]
    assert (await client.repo.get(worktree["repoId"]))["path"] == str(renamed)
    assert git(folder, "status", "--short") == ""


async def test_trust_does_not_follow_a_session_into_another_repository(git_kit, repository, tmp_path):
    client, session = git_kit.client, await session_in(git_kit, repository)
    await client.project.update(session["projectId"], trusted=True)
    other = new_repository(tmp_path.resolve() / "other")
    moved = await client.session.update(session["id"], cwd=str(other))
    assert not (await client.project.get(moved["projectId"]))["trusted"]
    assert (await directories(git_kit, session), await directories(git_kit, moved)) == (
        [str(repository)],
        [str(other)],
    )


async def test_a_move_is_refused_whole_during_a_turn_or_to_no_folder(eyrie_kit, tmp_path):
    client, session = eyrie_kit.client, await eyrie_kit.session()
    with refused("workingDir.missing"):
        await client.session.update(session["id"], title="New", cwd=str(tmp_path / "absent"))
    assert await client.session.get(session["id"]) == session
    await client.turn.start(session["id"], eyrie_kit.script(Say("Hi"), Wait()))
    with refused("resource.conflict", "during a turn"):
        await client.session.update(session["id"], cwd=str(tmp_path))
