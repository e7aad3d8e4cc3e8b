import shutil
import subprocess
from pathlib import Path

import pytest
import trio

from eyrie_trio.server.config import Config
from eyrie_trio.testing import Say, Wait
from tests.support.board import (
    add_hook,
    assert_no_worktree,
    git,
    ids,
    kit_on_disk,
    new_repository,
    new_session,
    new_worktree,
    until_reaped,
)
from tests.support.doc_examples import code_blocks
from tests.support.kit import first, refused, rig_of


def checkout_state(repository):
    """Every byte that is the user's own: their files, index, HEAD and settings."""
    own = [*repository.glob("*.txt"), *(repository / ".git" / name for name in ("index", "HEAD", "config"))]
    return {file: file.read_bytes() for file in own}, git(repository, "rev-parse", "HEAD")


def recover(saved_ref, repository):
    [commands] = code_blocks("docs/worktrees.md", "sh", under="Getting saved work back")
    assert git(repository, "for-each-ref", "--format=%(refname)", "refs/eyrie/saved") == saved_ref
    subprocess.run(["sh", "-ec", commands], cwd=repository, check=True, capture_output=True)
    return repository.parent / "recovered"


@pytest.mark.parametrize("title", ["Fix the parser", "--help; $(touch x) ../../..", "修复", "a" * 1000])
async def test_a_worktree_is_under_the_home_on_its_own_branch_whatever_the_title(tmp_path, repository, title):
    async with kit_on_disk(tmp_path, Config(roots=(str(repository),))) as kit:
        worktree, folder = await new_worktree(kit, repository, title)
        assert folder.parent == rig_of(kit).home / "worktrees"
        assert git(folder, "branch", "--show-current") == worktree["branch"] != "main"
        assert await kit.client.worktree.list() == {"items": [worktree]}
        task = await kit.client.task.update(worktree["taskId"], clear=["workingDir"])
        assert task["workingDirs"] == [{"path": str(folder), "repoId": worktree["repoId"]}]
        assert (await new_session(kit, task))["cwd"] == str(folder)
        with refused("resource.conflict", "already"):
            await kit.client.worktree.create(task["id"], worktree["repoId"])
        with refused("resource.conflict", worktree["id"]):
            await kit.client.repo.delete(worktree["repoId"])


async def test_a_branch_name_is_data_and_starts_at_its_base(git_kit, repository):
    git(repository, "commit", "--allow-empty", "-m", "Second")
    _, folder = await new_worktree(git_kit, repository, branch="$(x);'é\"&", base_ref="main~1")
    assert git(folder, "branch", "--show-current") == "$(x);'é\"&"
    assert git(folder, "log", "--format=%s") == "First"


@pytest.mark.parametrize(
    ("params", "code", "message"),
    [
        ({"branch": "--force"}, "git.failed", "not a valid branch name"),
        ({"branch": "a b"}, "git.failed", "not a valid branch name"),
        ({"branch": "a\0b"}, "git.failed", "null byte"),
        ({"branch": "@{-1}"}, "validation.failed", "stands for another"),
        ({"branch": "main"}, "git.failed", "already"),
        ({"branch": "other", "base_ref": "main"}, "git.failed", "already exists"),
        ({"base_ref": "--orphan"}, "git.failed", "not a valid object name"),
    ],
)
async def test_a_refusal_has_gits_message_and_leaves_nothing(git_kit, repository, params, code, message):
    git(repository, "switch", "--create", "other")
    git(repository, "switch", "main")
    refs = git(repository, "for-each-ref")
    with refused(code, f"(?i){message}"):
        await new_worktree(git_kit, repository, **params)
    assert_no_worktree(git_kit, repository)
    assert git(repository, "for-each-ref") == refs


async def test_a_repositorys_hooks_run_only_in_a_trusted_project(git_kit, repository):
    add_hook(repository, "post-checkout", "echo 'The hook objects.' >&2; exit 1")
    worktree, _ = await new_worktree(git_kit, repository)
    await git_kit.client.worktree.remove(worktree["id"])
    task = await git_kit.client.task.get(worktree["taskId"])
    await git_kit.client.project.update(task["projectId"], trusted=True)
    with refused("git.failed", "The hook objects"):
        await git_kit.client.worktree.create(task["id"], worktree["repoId"])
    assert_no_worktree(git_kit, repository)


async def test_a_clean_worktree_saves_nothing_and_can_be_made_again_on_its_branch(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    git(folder, "commit", "--allow-empty", "-m", "Work")
    assert await git_kit.client.worktree.remove(worktree["id"]) == {}
    assert_no_worktree(git_kit, repository)
    assert (await git_kit.client.task.get(worktree["taskId"]))["workingDirs"] == []
    again = await git_kit.client.worktree.create(worktree["taskId"], worktree["repoId"])
    assert git(again["path"], "log", "-1", "--format=%s") == "Work"


@pytest.mark.parametrize("method", ["worktree.remove", "task.delete"])
async def test_edited_and_untracked_files_come_back_as_the_docs_say(git_kit, repository, monkeypatch, method):
    (repository / "edited.txt").write_text("The user's own edit\n")
    before = checkout_state(repository)
    with monkeypatch.context() as inherited:  # As if a git hook had started the daemon.
        worktree, folder = await new_worktree(git_kit, repository)
        git(folder, "update-index", "--assume-unchanged", "edited.txt")
        (folder / "edited.txt").write_text("after\n")
        (folder / "kept.txt").unlink()
        (folder / "-new é.bin").write_bytes(b"\0\xff")
        Path(git(folder, "rev-parse", "--absolute-git-dir"), "index.lock").touch()
        inherited.setenv("GIT_INDEX_FILE", str(repository / ".git/index"))
        entity = method.split(".")[0]
        await git_kit.client.call(
            method, {f"{entity}Id": worktree["id" if entity == "worktree" else "taskId"]}
        )

    assert_no_worktree(git_kit, repository)
    recovered = recover(f"refs/eyrie/saved/{worktree['id']}", repository)
    assert (recovered / "edited.txt").read_text() == "after\n"
    assert (recovered / "-new é.bin").read_bytes() == b"\0\xff"
    assert not (recovered / "kept.txt").exists()
    assert git(repository, "rev-parse", worktree["branch"]) == before[1]
    assert checkout_state(repository) == before


async def test_what_was_only_staged_or_on_no_branch_is_saved_too(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    git(folder, "switch", "--detach")
    git(folder, "commit", "--allow-empty", "-m", "Detached")
    (folder / "edited.txt").write_text("staged\n")
    git(folder, "add", ".")
    (folder / "edited.txt").write_text("before\n")
    saved_ref = (await git_kit.client.worktree.remove(worktree["id"]))["savedRef"]
    assert git(repository, "log", "-1", "--format=%s", f"{saved_ref}^") == "Detached"
    assert git(repository, "show", f"{saved_ref}^2:edited.txt") == "staged"


async def test_if_saving_fails_the_worktree_stays_even_when_its_task_is_deleted(git_kit, repository):
    client = git_kit.client
    worktree, folder = await new_worktree(git_kit, repository)
    (folder / "new.txt").write_text("precious")
    git(repository, "update-ref", "refs/eyrie/saved", "HEAD")  # A ref cannot also be a folder of refs.
    with refused("git.failed", "refs/eyrie/saved"):
        await client.worktree.remove(worktree["id"])
    assert ids(await client.worktree.list()) == [worktree["id"]]

    await client.task.delete(worktree["taskId"])
    await client.repo.delete(worktree["repoId"])
    assert (await client.debug.storage())["backlog"] == 2
    assert (folder / "new.txt").read_text() == "precious"

    git(repository, "update-ref", "-d", "refs/eyrie/saved")
    await client.project.delete((await client.project.create("Wakes the reaper"))["id"])
    await until_reaped(git_kit)
    assert_no_worktree(git_kit, repository)
    assert git(repository, "show", f"refs/eyrie/saved/{worktree['id']}:new.txt") == "precious"


async def test_a_nested_repository_with_work_of_its_own_keeps_the_worktree(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    new_repository(folder / "nested")
    with refused("git.failed", "nested is a repository of its own"):
        await git_kit.client.worktree.remove(worktree["id"])
    shutil.rmtree(folder / "nested")
    git(folder, "clone", str(repository), "nested")
    await git_kit.client.worktree.remove(worktree["id"])
    assert_no_worktree(git_kit, repository)


async def test_a_folder_deleted_by_hand_is_forgotten(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    shutil.rmtree(folder)
    assert await git_kit.client.worktree.remove(worktree["id"]) == {}
    assert_no_worktree(git_kit, repository)


async def test_a_directory_that_the_daemon_did_not_make_is_never_touched(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    await git_kit.client.task.bind(worktree["taskId"], str(repository))
    shutil.rmtree(folder)
    folder.symlink_to(repository)
    before = checkout_state(repository)
    await git_kit.client.task.delete(worktree["taskId"])
    await until_reaped(git_kit)
    assert checkout_state(repository) == before


async def test_removing_a_worktree_stops_the_agents_in_it(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    (folder / "src").mkdir()
    session = await git_kit.client.session.create("scripted", cwd=str(folder / "src"))
    run = await git_kit.client.turn.start(session["id"], git_kit.script(Say("Hi"), Wait()))
    await first(git_kit, session, "message.completed")
    await git_kit.client.worktree.remove(worktree["id"])
    assert (git_kit.agents_running, (await git_kit.client.run.get(run["id"]))["status"]) == (0, "interrupted")


async def test_many_worktrees_of_one_repo_can_be_made_at_once(git_kit, repository):
    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(new_worktree, git_kit, repository)
    assert len({worktree["branch"] for worktree in (await git_kit.client.worktree.list())["items"]}) == 5
