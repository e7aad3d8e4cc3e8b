"""A worktree that is removed and made again."""

import pytest

from tests.support.board import assert_no_worktree, commit_files, git, new_worktree, write_files
from tests.support.kit import refused, rig_of


async def again(kit, worktree, **params):
    return await kit.client.worktree.create(worktree["taskId"], worktree["repoId"], **params)


async def test_it_has_the_same_path_and_branch_and_its_sessions_go_on_with_the_work(git_kit, repository):
    client = git_kit.client
    worktree, folder = await new_worktree(git_kit, repository, branch="old", base_ref="main")
    session = await client.session.create("scripted", task_id=worktree["taskId"])
    git(folder, "branch", "--move", "renamed")
    write_files(folder, {"edited.txt": "staged\n"})
    git(folder, "add", ".")
    write_files(folder, {"edited.txt": "edited again\n", "new/é.txt": "new"})
    (folder / "kept.txt").unlink()
    state = git(folder, "status", "--short", "--branch"), git(folder, "diff")
    await client.worktree.remove(worktree["id"])
    assert "eyrie worktree create" in (await git_kit.turn(session))[-1]["error"]["message"]
    await client.task.update(worktree["taskId"], title="Another title")

    plain = await again(git_kit, worktree, branch="renamed", base_ref="main")
    assert git(folder, "status", "--short") == ""
    await client.worktree.remove(plain["id"])
    restored = await again(git_kit, worktree, restore=True)
    assert (restored["path"], restored["baseRef"]) == (str(folder), "main")
    assert (git(folder, "status", "--short", "--branch"), git(folder, "diff")) == state
    assert (await git_kit.turn(session))[-1]["status"] == "completed"

    commit_files(folder, {})
    await client.worktree.remove(restored["id"])
    assert "no saved work" in (await again(git_kit, worktree, restore=True))["warnings"][0]


@pytest.mark.parametrize("gained", ["other.txt", "edited.txt"])
async def test_work_goes_on_top_of_what_the_branch_has_gained_or_not_at_all(git_kit, repository, gained):
    worktree, folder = await new_worktree(git_kit, repository)
    git(folder, "switch", "--detach")
    commit_files(folder, {"detached.txt": "detached"})
    write_files(folder, {"edited.txt": "saved\n"})
    saved_ref = (await git_kit.client.worktree.remove(worktree["id"]))["savedRef"]
    commit_files(repository, {gained: "gained\n"})
    git(repository, "branch", "--force", worktree["branch"], "main")
    if gained == "edited.txt":
        with refused("resource.conflict", saved_ref) as caught:
            await again(git_kit, worktree, restore=True)
        assert caught.value.data == {"paths": [str(folder / gained)]}
        assert_no_worktree(git_kit, repository)
    else:
        await again(git_kit, worktree, restore=True)
        assert git(folder, "status", "--short").splitlines() == ["M edited.txt", "?? detached.txt"]
    assert git(repository, "show", f"{saved_ref}:edited.txt") == "saved"


async def test_one_that_the_first_format_removed_is_found_by_its_sessions(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository, branch="mine")
    await git_kit.client.session.create("scripted", task_id=worktree["taskId"])
    write_files(folder, {"new.txt": "precious"})
    await git_kit.client.worktree.remove(worktree["id"])
    rig_of(git_kit).db.execute("DELETE FROM removed_worktrees")
    assert (await again(git_kit, worktree, restore=True))["branch"] == "mine"
    assert (folder / "new.txt").read_text() == "precious"


async def test_what_the_user_has_put_in_its_place_is_left_alone(git_kit, repository):
    worktree, folder = await new_worktree(git_kit, repository)
    await git_kit.client.worktree.remove(worktree["id"])
    write_files(folder, {"mine.txt": "mine"})
    with refused("resource.conflict", "is taken"):
        await again(git_kit, worktree)
    assert (folder / "mine.txt").exists()
