"""Each state that a repository can be in gives a worktree, or a message that says what to do."""

import shutil

import pytest

from eyrie_trio.git.command import Git
from tests.support.board import (
    add_hook,
    add_submodule,
    assert_no_worktree,
    commit_files,
    git,
    new_task,
    new_worktree,
)
from tests.support.kit import refused


def clone(repository, *options):
    git(repository.parent, "clone", *options, str(repository), "clone")
    return repository.with_name("clone")


async def test_a_branch_that_only_a_remote_has_is_tracked(git_kit, repository):
    git(repository, "switch", "--create", "review-me")
    commit_files(repository, {"theirs.txt": "theirs"})
    git(repository, "branch", "twice")
    git(repository, "switch", "main")
    local = clone(repository)
    worktree, folder = await new_worktree(git_kit, local, base_ref="review-me")
    assert (worktree["baseRef"], (folder / "theirs.txt").exists()) == ("origin/review-me", True)
    with refused("validation.failed", "give 'review-me'"):
        await new_worktree(git_kit, local, branch="origin/review-me")
    worktree, folder = await new_worktree(git_kit, local, branch="review-me")
    assert git(folder, "rev-parse", "--abbrev-ref", "@{upstream}") == "origin/review-me"
    assert (await git_kit.client.worktree.status(worktree["id"]))["ahead"] == 1
    git(local, "remote", "add", "--fetch", "fork", str(repository))
    with refused("git.failed", "fork/twice, origin/twice"):
        await new_worktree(git_kit, local, branch="twice")


async def test_work_that_began_at_a_remotes_branch_is_merged_into_the_local_one(git_kit, repository):
    local = clone(repository)
    worktree, folder = await new_worktree(git_kit, local, base_ref="origin/main")
    commit_files(folder, {"new.txt": "new"})
    await git_kit.client.worktree.merge(worktree["id"])
    assert (local / "new.txt").exists()


@pytest.mark.parametrize(
    "state", ["bare", "shallow", "detached", "separate", "linked", "submodule", "eyrie", "tagged", "sparse"]
)
async def test_it_is_made_merged_and_removed(git_kit, repository, tmp_path, state):
    commit_files(repository, {"far/away.txt": "far"})
    match state:
        case "bare":
            repository = clone(repository, "--bare")
        case "shallow":
            repository = clone(repository, "--no-local", "--depth=1")
        case "separate":
            repository = clone(repository, "--separate-git-dir", str(tmp_path / "elsewhere"))
        case "detached":
            git(repository, "switch", "--detach")
        case "linked":
            git(repository, "switch", "--create", "other")
            git(repository, "worktree", "add", str(repository := tmp_path / "linked"), "main")
        case "submodule":
            repository = add_submodule(repository)
        case "eyrie":
            git(repository, "branch", "eyrie")
        case "tagged":
            git(repository, "tag", "main", "HEAD^")
        case "sparse":
            git(repository, "sparse-checkout", "init", "--cone")
            git(repository, "sparse-checkout", "set", "near")
    worktree, folder = await new_worktree(git_kit, repository)
    is_sparse = state == "sparse" and await Git(str(folder)).version() >= (2, 36)  # As with plain git.
    assert (folder / "far").exists() == (not is_sparse and state != "submodule")
    commit_files(folder, {"new.txt": "new"})
    status = await git_kit.client.worktree.status(worktree["id"])
    assert ([file["path"] for file in status["files"]], status["ahead"]) == ([str(folder / "new.txt")], 1)
    await git_kit.client.worktree.merge(worktree["id"], into="main")
    assert git(repository, "show", "refs/heads/main:new.txt") == "new"
    assert (repository / "new.txt").exists() == (state not in ("bare", "detached"))
    assert await git_kit.client.worktree.remove(worktree["id"]) == {}
    assert str(folder) not in git(repository, "worktree", "list")


async def test_a_repository_that_cannot_have_one_says_what_to_do(git_kit, repository, tmp_path):
    git(tmp_path, "init", "empty")
    with refused("git.failed", "has no commit.* Make one"):
        await new_worktree(git_kit, tmp_path / "empty")
    git(repository, "worktree", "add", str(tmp_path / "mine"))
    with refused("git.failed", "switch away"):
        await new_worktree(git_kit, repository, branch="mine")
    shutil.rmtree(tmp_path / "mine")
    with refused("git.failed", "git worktree prune"):
        await new_worktree(git_kit, repository, branch="mine")
    repo = await git_kit.client.repo.create(str(repository))
    shutil.rmtree(repository)
    with refused("git.failed", "is gone"):
        await git_kit.client.worktree.create((await new_task(git_kit))["id"], repo["id"])


async def test_submodules_come_from_the_users_own_clones_or_are_named(git_kit, repository):
    library = add_submodule(repository)
    git(library, "switch", "--detach")
    commit_files(library, {"unpushed.txt": "only here"})
    add_submodule(library, "inner")
    commit_files(repository, {})
    git(repository, "config", "--global", "--unset", "protocol.file.allow")
    settings = (repository / ".git/config").read_bytes()
    worktree, folder = await new_worktree(git_kit, repository)
    assert ((folder / "lib/unpushed.txt").exists(), (folder / "lib/inner/kept.txt").exists()) == (True, True)
    assert (git(folder, "status", "--short"), "warnings" in worktree) == ("", False)
    assert await git_kit.client.worktree.remove(worktree["id"]) == {}
    assert (repository / ".git/config").read_bytes() == settings
    assert_no_worktree(git_kit, repository)

    git(repository, "submodule", "deinit", "--force", "lib")
    worktree, folder = await new_worktree(git_kit, repository)
    assert f"The submodule {folder / 'lib'} is empty" in worktree["warnings"][0]


async def test_the_checkout_hook_can_tell_that_the_worktree_is_new(git_kit, repository):
    add_hook(repository, "post-checkout", 'echo "$@" > hook.log')
    project = await git_kit.client.project.create("Project", trusted=True)
    task = await git_kit.client.task.create(project["id"], "Task")
    repo = await git_kit.client.repo.create(str(repository))
    await git_kit.client.worktree.create(task["id"], repo["id"])
    [log] = repository.parent.glob("home/worktrees/*/hook.log")
    assert log.read_text().split() == ["0" * 40, git(repository, "rev-parse", "HEAD"), "1"]
