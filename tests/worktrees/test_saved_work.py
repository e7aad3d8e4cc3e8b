"""Work that a plain `git add --all` would miss, and that must not go with its worktree."""

import os
import shutil
import subprocess

import pytest

from eyrie_trio.testing import Say, Wait
from tests.support.board import (
    add_submodule,
    assert_no_worktree,
    git,
    new_repository,
    new_worktree,
    until_reaped,
)
from tests.support.kit import first, refused


async def remove(kit, worktree):
    return (await kit.client.worktree.remove(worktree["id"])).get("savedRef")


def edit_on_both_sides(repository, folder):
    for checkout in (repository, folder):
        (checkout / "edited.txt").write_text(f"{checkout.name}\n")
        git(checkout, "commit", "--all", "-m", "Edit")


def run_into_conflict(folder, *command):
    with pytest.raises(subprocess.CalledProcessError):
        git(folder, *command, "main")


async def test_what_was_staged_in_the_middle_of_a_merge_is_saved(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    edit_on_both_sides(repository, folder)
    run_into_conflict(folder, "merge")
    for name in ("kept.txt", "forced.log"):
        (folder / name).write_text("staged")
        git(folder, "add", "--force", name)
    (folder / "kept.txt").write_text("edited again")
    saved = await remove(git_kit, worktree)
    assert "<<<<<<<" in git(repository, "show", f"{saved}:edited.txt")
    assert git(repository, "show", f"{saved}:forced.log") == "staged"
    assert git(repository, "show", f"{saved}^2:kept.txt") == "staged"


@pytest.mark.parametrize("command", [["merge"], ["rebase"], ["rebase", "--apply"]])
async def test_edits_that_git_stashed_by_itself_are_saved(git_kit, repository, command):
    worktree, folder = await new_worktree(git_kit, repository)
    edit_on_both_sides(repository, folder)
    (folder / "kept.txt").write_text("precious")
    run_into_conflict(folder, *command, "--autostash")
    assert (folder / "kept.txt").read_text() == "kept\n"
    assert git(repository, "show", f"{await remove(git_kit, worktree)}^2:kept.txt") == "precious"


async def test_commits_left_behind_on_a_detached_head_are_saved(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    git(folder, "switch", "--detach")
    git(folder, "commit", "--allow-empty", "-m", "Left behind")
    git(folder, "switch", worktree["branch"])
    assert (
        git(repository, "log", "-1", "--format=%s", f"{await remove(git_kit, worktree)}^2") == "Left behind"
    )


async def test_amending_and_looking_at_old_commits_leave_nothing_to_save(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    git(folder, "commit", "--allow-empty", "-m", "Work")
    git(folder, "commit", "--allow-empty", "--amend", "-m", "Better work")
    git(folder, "switch", "--detach", "main")
    git(folder, "switch", worktree["branch"])
    assert await remove(git_kit, worktree) is None


async def test_commits_and_staged_files_outlive_a_folder_that_was_moved_away(git_kit, repository, tmp_path):
    worktree, folder = await new_worktree(git_kit, repository)
    git(folder, "switch", "--detach")
    git(folder, "commit", "--allow-empty", "-m", "Detached")
    (folder / "edited.txt").write_text("staged")
    git(folder, "add", ".")
    folder.rename(tmp_path / "away")
    saved = await remove(git_kit, worktree)
    assert git(repository, "log", "-1", "--format=%s", f"{saved}^") == "Detached"
    assert git(repository, "show", f"{saved}:edited.txt") == "staged"
    assert_no_worktree(git_kit, repository)


async def test_a_worktree_that_the_user_moved_with_git_is_theirs(git_kit, repository, tmp_path):
    worktree, folder = await new_worktree(git_kit, repository)
    (folder / "edited.txt").write_text("staged")
    git(folder, "add", ".")
    git(repository, "worktree", "move", str(folder), str(tmp_path / "mine"))
    assert await remove(git_kit, worktree) is None
    assert git(tmp_path / "mine", "status", "--short") == "M  edited.txt"


async def test_files_in_the_folder_of_a_submodule_that_is_not_set_up_keep_the_worktree(git_kit, repository):
    add_submodule(repository)
    git(repository, "submodule", "deinit", "lib")
    worktree, folder = await new_worktree(git_kit, repository)
    (folder / "lib/new.txt").write_text("precious")
    with refused("git.failed", "lib"):
        await remove(git_kit, worktree)
    (folder / "lib/new.txt").unlink()
    assert await remove(git_kit, worktree) is None


@pytest.mark.parametrize("moved", ["lib", ""])
async def test_a_submodules_commits_keep_the_worktree_wherever_its_files_are(
    git_kit, repository, tmp_path, moved
):
    add_submodule(repository)
    worktree, folder = await new_worktree(git_kit, repository)
    git(folder, "submodule", "update", "--init")
    git(folder / "lib", "commit", "--allow-empty", "-m", "Not pushed")
    module = git(folder / "lib", "rev-parse", "--absolute-git-dir")
    (folder / moved).rename(tmp_path / "away")
    with refused("git.failed", "not pushed"):
        await remove(git_kit, worktree)
    git(module, "--work-tree=.", "push", "origin", "HEAD:refs/heads/pushed")
    await remove(git_kit, worktree)
    assert_no_worktree(git_kit, repository)


@pytest.mark.parametrize("kind", ["commit", "edit", "stash", "bare", "unreadable", "inside a clean one"])
async def test_a_repositorys_work_inside_an_ignored_folder_keeps_the_worktree(git_kit, repository, kind):
    worktree, folder = await new_worktree(git_kit, repository)
    git(folder, "clone", str(repository), nested := folder / "deps.log/deep/library")
    match kind:
        case "commit":
            git(nested, "commit", "--allow-empty", "-m", "Not pushed")
        case "edit" | "stash":
            (nested / "kept.txt").write_text("precious")
            git(nested, "stash" if kind == "stash" else "status")
        case "bare":
            git(folder, "init", "--bare", "own.log")
            git(nested, "push", folder / "own.log", "main")
        case "unreadable":
            git(nested, "config", "core.repositoryFormatVersion", "99")
        case _:
            new_repository(nested / "inner.log")
    with refused("git.failed", "repository of its own"):
        await remove(git_kit, worktree)
    await git_kit.client.task.delete(worktree["taskId"])
    assert (nested / ".git").exists()


async def test_repositories_that_tools_fetched_into_ignored_folders_go_with_it(git_kit, repository):
    git(repository, "tag", "v1")
    worktree, folder = await new_worktree(git_kit, repository)
    for name, options in {"plain": [], "tag": ["--depth=1", "--branch=v1"], "mirror": ["--mirror"]}.items():
        git(folder, "clone", "--no-local", *options, str(repository), f"deps.log/{name}")
    git(folder, "worktree", "add", "deps.log/linked")
    (folder / "deps.log/.git").touch()
    assert await remove(git_kit, worktree) is None
    assert not folder.exists()


async def test_a_restore_names_the_nested_repository_that_it_cannot_bring_back(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    git(folder, "clone", str(repository), "library")
    await remove(git_kit, worktree)
    again = await git_kit.client.worktree.create(worktree["taskId"], worktree["repoId"], restore=True)
    [warning] = again["warnings"]
    assert warning.startswith(str(folder / "library"))
    assert git(repository, "rev-parse", "HEAD") in warning


async def test_a_sparse_worktree_saves_its_edits_and_not_what_it_leaves_out(git_kit, repository):
    (repository / "far").mkdir()
    (repository / "far/away.txt").write_text("far")
    git(repository, "add", ".")
    git(repository, "commit", "-m", "Far")
    worktree, folder = await new_worktree(git_kit, repository)
    git(folder, "sparse-checkout", "init", "--cone", "--sparse-index")
    (folder / "outside").mkdir()
    (folder / "outside/new.txt").write_text("precious")
    (folder / "kept.txt").unlink()
    changed = git(repository, "diff", "--name-status", "main", await remove(git_kit, worktree))
    assert changed.split() == ["D", "kept.txt", "A", "outside/new.txt"]


async def test_a_worktree_whose_index_was_deleted_is_saved(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    os.remove(git(folder, "rev-parse", "--path-format=absolute", "--git-path", "index"))
    (folder / "kept.txt").rename(folder / "new.txt")
    changed = git(repository, "diff", "--name-status", "main", await remove(git_kit, worktree))
    assert changed.split() == ["R100", "kept.txt", "new.txt"]


async def test_files_and_folders_that_swapped_places_are_saved(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    (folder / "src").mkdir()
    (folder / "src/old.txt").touch()
    git(folder, "add", ".")
    shutil.rmtree(folder / "src")
    (folder / "kept.txt").rename(folder / "src")
    (folder / "kept.txt").mkdir()
    (folder / "kept.txt/new.txt").touch()
    saved = git(repository, "ls-tree", "-r", "--name-only", await remove(git_kit, worktree))
    assert saved.split() == [".gitignore", "edited.txt", "kept.txt/new.txt", "src"]


async def test_any_file_name_is_saved(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    names = ["line\nbreak", ":(top)*", " ", '"\\']
    for name in names:
        (folder / name).write_text("precious")
    saved = await remove(git_kit, worktree)
    assert [git(repository, "cat-file", "blob", f"{saved}:{name}") for name in names] == ["precious"] * 4


async def test_a_moved_repo_keeps_its_worktree_until_git_has_repaired_the_link(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    (folder / "new.txt").write_text("precious")
    moved = repository.rename(repository.with_name("moved"))
    with refused("git.failed", "not a git repository"):
        await remove(git_kit, worktree)
    git(moved, "worktree", "repair")
    assert git(moved, "show", f"{await remove(git_kit, worktree)}:new.txt") == "precious"
    assert_no_worktree(git_kit, moved)


async def test_a_worktree_goes_once_it_and_its_repo_are_both_gone(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    shutil.rmtree(repository)
    await git_kit.client.task.delete(worktree["taskId"])
    assert "kept.txt" in os.listdir(folder)
    shutil.rmtree(folder)
    await git_kit.client.project.delete((await git_kit.client.project.create("Wakes the reaper"))["id"])
    await until_reaped(git_kit)
    assert await git_kit.client.task.list(include_archived=True) == {"items": []}


async def test_the_reaper_leaves_alone_an_agent_that_mends_a_worktree(git_kit, repository):
    client = git_kit.client
    worktree, folder = await new_worktree(git_kit, repository)
    new_repository(folder / "nested")
    await client.task.delete(worktree["taskId"])
    session = await client.session.create("scripted", cwd=str(folder))
    run = await client.turn.start(session["id"], git_kit.script(Say("Pushing"), Wait()))
    await first(git_kit, session, "message.completed")
    await client.project.delete((await client.project.create("Wakes the reaper"))["id"])
    await until_reaped(git_kit, backlog=2)
    assert (await client.run.get(run["id"]))["status"] == "running"
