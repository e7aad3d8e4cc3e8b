"""What a worktree is given besides its checkout, and the commands round its life."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from eyrie_trio.store.tables import worktrees
from eyrie_trio.worktrees import checkout, setup
from tests.support.board import assert_no_worktree, commit_files, git, new_worktree, write_files
from tests.support.kit import only, refused, rig_of


async def configure(kit, repository, **settings):
    return await kit.client.repo.update((await kit.client.repo.create(str(repository)))["id"], **settings)


async def settled(kit, worktree):
    while True:
        if (result := (await kit.client.worktree.get(worktree["id"]))["setup"])["status"] != "running":
            return result
        await trio.sleep(0.01)


@pytest.fixture
def gate(tmp_path):
    """A command that waits for `gate.touch()`."""
    return tmp_path / "gate", f"until [ -e '{tmp_path}/gate' ]; do sleep 0.01; done"


async def test_a_repos_settings_change_one_by_one(git_kit, repository):
    await configure(git_kit, repository, setup="a", teardown="b", copy=[".env"])
    repo = await configure(git_kit, repository, setup="c", clear=["teardown"])
    assert (repo["setup"], repo["copy"], "teardown" in repo) == ("c", [".env"], False)
    assert await configure(git_kit, repository) == repo
    with refused("validation.failed", "copy"):
        await configure(git_kit, repository, copy=["a\0"])


async def test_ignored_files_come_by_the_repos_patterns_and_worktreeinclude(git_kit, repository, monkeypatch):
    monkeypatch.setattr(checkout, "COPY_BYTES_MAX", 100)
    commit_files(repository, {".gitignore": ".env*\nkeys/\n*.log\n"})
    (repository / ".worktreeinclude").write_bytes(b"\xef\xbb\xbfkeys/\r\n# Not the logs\r\n")
    files = [".env", "app/.env", ".env.prod", "keys/é 1", "noise.log", "notes.md"]
    write_files(repository, {**dict.fromkeys(files, "secret"), "keys/big": "x" * 101, "edited.txt": "mine"})
    (repository / ".env").chmod(0o600)
    (repository / ".env.link").symlink_to(".env")
    await configure(git_kit, repository, copy=[".env*", "!.env.prod", "*.md", "edited.txt"])
    worktree, folder = await new_worktree(git_kit, repository)
    assert [name for name in files if (folder / name).exists()] == [".env", "app/.env", "keys/é 1"]
    assert ((folder / ".env").stat().st_mode & 0o777, os.readlink(folder / ".env.link")) == (0o600, ".env")
    assert git(folder, "status", "--short") == ""
    assert [warning.split()[-1] for warning in worktree["warnings"]] == ["keys/big.", "notes.md."]

    write_files(folder, {".env": "changed", "untracked/own.log": "", "untracked/new.txt": ""})
    await configure(git_kit, repository, copy=[".env*"])
    await git_kit.client.worktree.setup(worktree["id"])
    assert ((folder / ".env").read_text(), (folder / ".env.prod").exists()) == ("changed", True)
    dropped = (await git_kit.client.worktree.remove(worktree["id"]))["ignored"]
    assert {folder / name for name in (".env", "keys", "untracked/own.log")} <= set(map(Path, dropped))


async def test_a_copy_never_leaves_the_worktree_through_a_link_on_its_branch(git_kit, repository, tmp_path):
    git(repository, "switch", "--create", "linked")
    (repository / "app").symlink_to(git_kit.cwd)
    commit_files(repository, {})
    git(repository, "switch", "main")
    write_files(repository, {"app/secret.log": "secret"})
    await configure(git_kit, repository, copy=["*.log"])
    worktree, _ = await new_worktree(git_kit, repository, branch="linked")
    assert (os.listdir(git_kit.cwd), "link" in worktree["warnings"][0]) == ([], True)


async def test_setup_shows_its_status_and_the_end_of_its_output_and_runs_again(git_kit, repository, gate):
    opening, waiting = gate
    command = f'{waiting}; seq 99999; echo "$EYRIE_REPO_PATH $EYRIE_WORKTREE_PATH $(pwd)" >&2; test -e fixed'
    await configure(git_kit, repository, setup=command)
    worktree, folder = await new_worktree(git_kit, repository)
    assert worktree["setup"] == {"status": "running"}
    with refused("resource.conflict", "still running"):
        await git_kit.client.worktree.setup(worktree["id"])
    opening.touch()
    result = await settled(git_kit, worktree)
    assert (result["status"], result["exitCode"], len(result["output"])) == ("failed", 1, 16 * 1024)
    assert result["output"].endswith(f"99999\n{repository} {folder} {folder}\n")
    (folder / "fixed").touch()
    await git_kit.client.worktree.setup(worktree["id"])
    assert (await settled(git_kit, worktree))["status"] == "completed"


async def test_no_agent_is_warmed_before_setup_has_ended(git_kit, repository, gate):
    opening, waiting = gate
    await configure(git_kit, repository, setup=waiting)
    worktree, _ = await new_worktree(git_kit, repository)
    session = await git_kit.client.session.create("scripted", task_id=worktree["taskId"])
    async with trio.open_nursery() as nursery:
        nursery.start_soon(git_kit.client.session.warm, session["id"])
        await trio.sleep(0.2)
        assert git_kit.agents_running == 0
        opening.touch()
    assert git_kit.agents_running == 1


async def test_a_turn_waits_for_setup_and_is_told_if_it_failed(git_kit, repository, gate):
    client, (opening, waiting) = git_kit.client, gate
    await configure(
        git_kit, repository, setup=f"{waiting}; git branch --move renamed; echo No network; exit 7"
    )
    worktree, _ = await new_worktree(git_kit, repository)
    session = await client.session.create("scripted", task_id=worktree["taskId"])
    impatient = await client.turn.start(session["id"], "Hello")
    await client.turn.interrupt(session["id"])
    assert (await client.run.get(impatient["id"]))["status"] == "interrupted"
    run = await client.turn.start(session["id"], "Hello")
    await wait_all_tasks_blocked(0.05)
    assert rig_of(git_kit).provider.agents == []
    opening.touch()
    events = [event async for event in client.follow_run(run)]
    [notice] = only(events, "notice")
    assert (notice["code"], events[-1]["status"]) == ("worktree.setupFailed", "completed")
    assert "exit code 7" in notice["text"]
    assert notice["text"].endswith("No network")
    assert worktrees.find(rig_of(git_kit).db, worktree["id"]).branch == "renamed"


async def test_an_endless_setup_ends_at_its_deadline_a_restart_or_a_removal(git_kit, repository, monkeypatch):
    await configure(git_kit, repository, setup="sleep 600")
    with monkeypatch.context() as hurried:
        hurried.setattr(setup, "SETUP_SECONDS_MAX", 0.05)
        worktree, _ = await new_worktree(git_kit, repository)
        assert "did not finish" in (await settled(git_kit, worktree))["output"]
    await git_kit.client.worktree.setup(worktree["id"])
    await git_kit.restart()
    assert "was stopped" in (await settled(git_kit, worktree))["output"]
    await git_kit.client.worktree.setup(worktree["id"])
    await git_kit.client.task.delete(worktree["taskId"])
    assert_no_worktree(git_kit, repository)


async def test_teardown_runs_once_the_work_is_safe_and_cannot_stop_the_removal(git_kit, repository):
    await configure(git_kit, repository, teardown="cat new.txt; rm new.txt; echo dump > dump.sql; exit 3")
    worktree, folder = await new_worktree(git_kit, repository)
    write_files(folder, {"new.txt": "precious"})
    git(repository, "update-ref", "refs/eyrie/saved", "HEAD")  # A ref cannot also be a folder of refs.
    with refused("git.failed"):
        await git_kit.client.worktree.remove(worktree["id"])
    git(repository, "update-ref", "-d", "refs/eyrie/saved")
    removed = await git_kit.client.worktree.remove(worktree["id"])
    assert removed["teardown"] == {"status": "failed", "exitCode": 3, "output": "precious"}
    assert git(repository, "show", f"{removed['savedRef']}:dump.sql") == "dump"
    assert git(repository, "show", f"{removed['savedRef']}:new.txt") == "precious"
    assert_no_worktree(git_kit, repository)


def begin_work(folder):
    commit_files(folder, {"committed.txt": "committed"})
    write_files(folder, {"edited.txt": "staged"})
    git(folder, "add", ".")
    write_files(folder, {"edited.txt": "edited", "src/new.txt": "new"})
    (folder / "kept.txt").unlink()
    return files_in(folder)


def files_in(folder):
    return {path: path.read_text() for path in folder.rglob("*.txt")}


async def restore(kit, worktree):
    return await kit.client.worktree.create(worktree["taskId"], worktree["repoId"], restore=True)


@pytest.mark.parametrize(
    "teardown",
    [
        "git clean -fdx",
        "git reset --hard main && git clean -fd",
        "rm committed.txt; : > src/new.txt; rm edited.txt; mkdir edited.txt; touch edited.txt/in-the-way",
        "git add . && git -c user.name=A -c user.email=a@example.com commit -m Teardown",
        'git worktree remove --force "$PWD"',
    ],
)
async def test_the_work_comes_back_whatever_the_teardown_did_to_it(git_kit, repository, teardown):
    await configure(git_kit, repository, teardown=teardown)
    worktree, folder = await new_worktree(git_kit, repository)
    work = begin_work(folder)
    assert (await git_kit.client.worktree.remove(worktree["id"]))["teardown"]["status"] == "completed"
    await restore(git_kit, worktree)
    assert files_in(folder) == work


async def test_the_work_comes_back_after_a_removal_that_stopped_behind_its_teardown(git_kit, repository):
    await configure(git_kit, repository, teardown="git reset --hard; git clean -fd; git init in; touch in/it")
    worktree, folder = await new_worktree(git_kit, repository)
    work = begin_work(folder)
    with refused("git.failed", "not pushed"):
        await git_kit.client.worktree.remove(worktree["id"])
    shutil.rmtree(folder / "in")
    write_files(folder, {"edited.txt": "newer"})
    await configure(git_kit, repository, clear=["teardown"])
    await git_kit.client.worktree.remove(worktree["id"])
    await restore(git_kit, worktree)
    assert files_in(folder) == work | {folder / "edited.txt": "newer"}


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("redirection", ["", ">job.log 2>&1"])
async def test_a_job_that_setup_leaves_ends_with_the_worktree(git_kit, repository, redirection):
    await configure(git_kit, repository, setup=f"sleep 60 {redirection} & echo $!")
    worktree, _ = await new_worktree(git_kit, repository)
    first = (await settled(git_kit, worktree))["output"]
    await git_kit.client.worktree.setup(worktree["id"])
    second = (await settled(git_kit, worktree))["output"]
    await git_kit.restart()
    assert (is_running(first), is_running(second)) == (False, True)
    await git_kit.client.task.delete(worktree["taskId"])
    assert not is_running(second)


async def test_a_setup_that_a_restart_cut_short_runs_again_before_a_turn(git_kit, repository, gate):
    opening, waiting = gate
    await configure(git_kit, repository, setup=f"{waiting}; echo Done >> setup.log")
    worktree, folder = await new_worktree(git_kit, repository)
    await git_kit.restart()
    opening.touch()
    client = git_kit.client
    sessions = [await client.session.create("scripted", task_id=worktree["taskId"]) for _ in range(2)]
    for run in [await client.turn.start(session["id"], "Hello") for session in sessions]:
        assert only([event async for event in client.follow_run(run)], "notice") == []
        assert (folder / "setup.log").read_text() == "Done\n"


async def test_a_slow_checkout_holds_up_no_delete_and_no_other_worktree(git_kit, repository, gate, tmp_path):
    opening, waiting = gate
    commit_files(repository, {".gitattributes": "slow.txt filter=slow\n"})
    doomed, _ = await new_worktree(git_kit, repository)
    commit_files(repository, {"slow.txt": "slow"})
    git(repository, "config", "filter.slow.smudge", f"touch '{tmp_path}/begun'; {waiting}; cat")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(new_worktree, git_kit, repository)
        while not (tmp_path / "begun").exists():  # noqa: ASYNC110 (a file tells of it)
            await trio.sleep(0.01)
        await git_kit.client.task.delete(doomed["taskId"])
        await new_worktree(git_kit, repository, base_ref="main~1")
        assert not os.path.exists(doomed["path"])
        opening.touch()


async def test_a_secret_that_only_the_users_own_checkout_ignores_is_not_copied(git_kit, repository):
    write_files(repository, {".gitignore": ".env\n", ".env": "secret", ".worktreeinclude": ".env\n"})
    worktree, folder = await new_worktree(git_kit, repository)
    assert git(folder, "status", "--short") == ""
    assert worktree["warnings"][0].endswith("would be committed: .env.")
