"""Homes that were moved or copied."""

import shutil
from pathlib import Path

import pytest

from eyrie_trio.server.config import Config
from tests.support.board import add_submodule, git, kit_on_disk, new_worktree, until_reaped, write_files
from tests.support.kit import refused


@pytest.fixture
async def original(tmp_path, repository):
    """A stopped home with work in a worktree."""
    add_submodule(repository)
    async with kit_on_disk(tmp_path / "first", Config()) as kit:
        worktree, folder = await new_worktree(kit, repository)
        write_files(folder, {"src/new.txt": "precious"})
        session = await kit.client.session.create("scripted", cwd=str(folder / "src"))
        removed, _ = await new_worktree(kit, repository)
        await kit.client.worktree.remove(removed["id"])
    return worktree, session, removed


async def test_a_moved_home_takes_its_worktrees_along(original, tmp_path, repository):
    worktree, session, removed = original
    (tmp_path / "deeper").mkdir()
    moved = (tmp_path / "first").rename(tmp_path / "deeper/é second").resolve()
    folder = moved / "home/worktrees" / Path(worktree["path"]).name
    async with kit_on_disk(moved, Config()) as kit:
        now = await kit.client.worktree.get(worktree["id"])
        assert (now["path"], now["revision"] > worktree["revision"]) == (str(folder), True)
        assert (await kit.client.task.get(worktree["taskId"]))["workingDirs"][0]["path"] == str(folder)
        assert (await kit.client.session.get(session["id"]))["cwd"] == str(folder / "src")
        assert (await kit.turn(session))[-1]["status"] == "completed"
        git(repository, "worktree", "prune")
        assert git(folder / "lib", "rev-parse", "--show-toplevel") == str(folder / "lib")
        saved_ref = (await kit.client.worktree.remove(worktree["id"]))["savedRef"]
        assert git(repository, "show", f"{saved_ref}:src/new.txt") == "precious"
        assert (folder.exists(), git(repository, "worktree", "list").count("\n")) == (False, 0)
        again = await kit.client.worktree.create(removed["taskId"], removed["repoId"])
        assert Path(again["path"]) == folder.with_name(Path(removed["path"]).name)
    assert not (tmp_path / "first").exists()


@pytest.mark.parametrize("left_out", [(), ("worktrees",)])
async def test_a_copy_touches_nothing_of_the_originals_and_says_so(original, tmp_path, repository, left_out):
    worktree, session, _removed = original
    shutil.copytree(tmp_path / "first", tmp_path / "copy", ignore=shutil.ignore_patterns(*left_out))

    def originals():
        found = [*repository.rglob("*"), *(tmp_path / "first").rglob("*")]
        return {path: path.read_bytes() for path in found if path.is_file()}

    before = originals()
    async with kit_on_disk(tmp_path / "copy", Config()) as kit:
        await kit.client.repo.update(worktree["repoId"], teardown='touch "$EYRIE_REPO_PATH/torn"')
        for method in ("remove", "setup", "status", "diff", "merge", "commit"):
            params = {"message": "Work"} if method == "commit" else {}
            with refused("resource.conflict", "is a copy"):
                await kit.client.call(f"worktree.{method}", {"worktreeId": worktree["id"], **params})
        assert "is a copy" in (await kit.turn(session))[-1]["error"]["message"]
        await kit.client.task.delete(worktree["taskId"])
        await until_reaped(kit)
    assert originals() == before


async def test_a_copy_takes_over_once_the_original_is_gone(original, tmp_path, repository):
    worktree, _session, _removed = original
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    async with kit_on_disk(tmp_path / "copy", Config()) as kit:
        shutil.rmtree(tmp_path / "first")
        saved_ref = (await kit.client.worktree.remove(worktree["id"]))["savedRef"]
    assert git(repository, "show", f"{saved_ref}:src/new.txt") == "precious"
