"""A worktree's status and diff, and committing and merging its work."""

import subprocess

import pytest

from tests.support.kit import refused
from tests.workspace.helpers import add_hook, commit_files, git, new_worktree, write_files

MESSAGE = "--amend $(touch x) `y`\n\n# 12 is fixed"


@pytest.fixture
async def work(git_kit, repository):
    git(repository, "config", "user.name", "User")
    git(repository, "config", "user.email", "user@example.com")
    worktree, folder = await new_worktree(git_kit, repository)
    return git_kit.client.worktree, worktree["id"], folder


def every_byte(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def what_the_user_has(repository):
    files = {path: data for path, data in every_byte(repository).items() if ".git" not in path.parts}
    return files, git(repository, "for-each-ref"), git(repository, "ls-files", "--stage")


async def test_status_and_diff_count_from_where_it_left_its_base_and_write_nothing(work, repository):
    worktree, worktree_id, folder = work
    commit_files(repository, {"theirs.txt": "not the worktree's\n"})
    commit_files(folder, {"edited.txt": "after\n"})
    write_files(folder, {"new/é *.txt": "one\ntwo\n", "noise.log": "ignored"})
    (folder / "kept.txt").unlink()
    git(folder, "branch", "--move", "renamed")
    before = every_byte(repository)
    assert await worktree.status(worktree_id) == {
        "branch": "renamed",
        "baseRef": "main",
        "ahead": 1,
        "behind": 1,
        "uncommitted": 2,
        "files": [
            {"path": str(folder / "edited.txt"), "kind": "update", "added": 1, "removed": 1},
            {"path": str(folder / "kept.txt"), "kind": "delete", "added": 0, "removed": 1},
            {"path": str(folder / "new/é *.txt"), "kind": "add", "added": 2, "removed": 0},
        ],
    }
    assert len(await worktree.diff(worktree_id)) == 3
    [diff] = await worktree.diff(worktree_id, path=str(folder / "edited.txt"))
    assert diff["unified"].endswith("-before\n+after\n")
    assert every_byte(repository) == before
    assert [each["branch"] for each in (await worktree.list())["items"]] == ["renamed"]


async def test_status_outlives_the_base_branch_and_a_detached_head(work, repository):
    worktree, worktree_id, folder = work
    git(repository, "branch", "--move", "trunk")
    git(folder, "switch", "--detach")
    commit_files(folder, {"new.txt": "new\n"})
    status = await worktree.status(worktree_id)
    assert (status["ahead"], len(status["files"]), "branch" in status) == (1, 1, False)
    with refused("validation.failed", "into"):
        await worktree.merge(worktree_id)
    await worktree.merge(worktree_id, into="trunk")
    assert (repository / "new.txt").exists()


async def test_a_commit_takes_the_paths_and_the_message_as_text(work):
    worktree, worktree_id, folder = work
    write_files(folder, {"*": "star", "other.txt": "other", "edited.txt": "staged"})
    git(folder, "add", "edited.txt")
    (folder / "kept.txt").unlink()
    done = await worktree.commit(worktree_id, MESSAGE, paths=["*", str(folder / "kept.txt")])
    assert git(folder, "log", "-1", "--format=%H %an %B") == f"{done['commit']} User {MESSAGE}"
    assert git(folder, "status", "--short").splitlines() == ["M  edited.txt", "?? other.txt"]
    with refused("validation.failed", "must lie in"):
        await worktree.commit(worktree_id, "Outside", paths=["../x"])
    with refused("validation.failed", "message"):
        await worktree.commit(worktree_id, " \n")
    with refused("resource.conflict", "nothing to commit"):
        await worktree.commit(worktree_id, "None", paths=[])
    await worktree.commit(worktree_id, "The rest", paths=["."])
    with refused("resource.conflict", "nothing to commit"):
        await worktree.commit(worktree_id, "Again")


async def test_a_commit_runs_hooks_only_if_trusted_and_a_refused_one_stages_nothing(
    work, git_kit, repository
):
    worktree, worktree_id, folder = work
    add_hook(repository, "pre-commit", "echo 'The hook objects.'; exit 1")
    write_files(folder, {"one.txt": "1"})
    await worktree.commit(worktree_id, "Not trusted")
    [project] = (await git_kit.client.project.list())["items"]
    await git_kit.client.project.update(project["id"], trusted=True)
    write_files(folder, {"two.txt": "2"})
    with refused("git.failed", "The hook objects"):
        await worktree.commit(worktree_id, "Trusted")
    assert git(folder, "status", "--short") == "?? two.txt"


@pytest.mark.parametrize(
    ("has_moved", "params", "parents"),
    [(False, {}, 1), (True, {}, 2), (False, {"message": MESSAGE}, 2), (True, {"squash": True}, 1)],
)
async def test_a_merge_brings_the_checkout_along_round_its_uncommitted_work(
    work, repository, has_moved, params, parents
):
    worktree, worktree_id, folder = work
    commit_files(folder, {"src/new.txt": "new\n"})
    commit_files(folder, {"edited.txt": "after\n"})
    if has_moved:
        commit_files(repository, {"theirs.txt": "theirs\n"})
    write_files(repository, {"kept.txt": "staged\n", "src/mine.txt": "untracked"})
    git(repository, "add", "kept.txt")
    done = await worktree.merge(worktree_id, **params)
    assert git(repository, "rev-parse", "main") == done["commit"]
    assert len(git(repository, "rev-parse", "main^@").split()) == parents
    assert params.get("message", "") in git(repository, "log", "-1", "--format=%B")
    assert (repository / "edited.txt").read_text() == "after\n"
    assert git(repository, "status", "--short").splitlines() == ["M  kept.txt", "?? src/mine.txt"]
    assert await worktree.merge(worktree_id, **params) == done


@pytest.mark.parametrize(
    ("theirs", "state"),
    [
        ("edited.txt", "committed"),
        ("edited.txt", "edited"),
        ("edited.txt", "staged"),
        ("src/new é.txt", "edited"),
        ("src", "edited"),
        ("forced.log", "edited"),
        ("file/inside.txt", "edited"),
    ],
)
async def test_a_merge_that_would_cost_work_is_refused_with_the_paths(work, repository, theirs, state):
    worktree, worktree_id, folder = work
    commit_files(folder, dict.fromkeys(["edited.txt", "src/new é.txt", "forced.log", "file"], "ours\n"))
    (commit_files if state == "committed" else write_files)(repository, {theirs: "theirs\n"})
    if state == "staged":
        git(repository, "add", ".")
    git(repository, "config", "merge.autoStash", "true")
    before = what_the_user_has(repository)
    with refused("resource.conflict", theirs) as caught:
        await worktree.merge(worktree_id)
    assert caught.value.data == {"paths": [str((folder if state == "committed" else repository) / theirs)]}
    assert what_the_user_has(repository) == before
    assert git(folder, "status", "--short") == ""


async def test_a_merge_finds_its_branch_in_any_checkout_or_in_none(work, repository, tmp_path):
    worktree, worktree_id, folder = work
    git(repository, "branch", "idle")
    git(repository, "worktree", "add", str(tmp_path / "mine"))
    write_files(folder, {"new.txt": "new\n"})
    with refused("resource.conflict", "Commit it first"):
        await worktree.merge(worktree_id)
    done = await worktree.commit(worktree_id, "Work")
    for into in ("idle", "mine"):
        assert await worktree.merge(worktree_id, into=into) == done
        assert git(repository, "rev-parse", into) == done["commit"]
    assert ((tmp_path / "mine/new.txt").exists(), (repository / "new.txt").exists()) == (True, False)
    for into in ("--force", "main~0", "a\0b", git(folder, "branch", "--show-current")):
        with refused("validation.failed", "into"):
            await worktree.merge(worktree_id, into=into)


@pytest.mark.parametrize("command", ["merge", "rebase"])
async def test_a_branch_in_the_middle_of_a_merge_or_rebase_is_left_alone(work, repository, command):
    worktree, worktree_id, folder = work
    commit_files(folder, {"new.txt": "new\n"})
    git(repository, "switch", "--create", "other")
    commit_files(repository, {"edited.txt": "other\n"})
    git(repository, "switch", "main")
    commit_files(repository, {"edited.txt": "main\n"})
    with pytest.raises(subprocess.CalledProcessError):
        git(repository, command, "other")
    before = what_the_user_has(repository)
    with refused("resource.conflict", "in the middle of"):
        await worktree.merge(worktree_id)
    assert what_the_user_has(repository) == before


async def test_half_of_a_rebase_is_not_merged(work, repository):
    worktree, worktree_id, folder = work
    commit_files(folder, {"new.txt": "new\n"})
    for checkout in (folder, repository):
        commit_files(checkout, {"edited.txt": checkout.name})
    with pytest.raises(subprocess.CalledProcessError):
        git(folder, "rebase", "main")
    with refused("resource.conflict", "in the middle of.*edited.txt"):
        await worktree.merge(worktree_id)


async def test_a_merge_that_git_gives_up_half_way_is_taken_back(work, repository):
    worktree, worktree_id, folder = work
    (folder / "kept.txt").unlink()
    commit_files(folder, {".gitattributes": "z filter=large\n", "a/new": "", "edited.txt": "after", "z": "z"})
    for name, value in {"clean": "cat", "smudge": "false", "required": "true"}.items():
        git(repository, "config", f"filter.large.{name}", value)
    write_files(repository, {"a/mine": "mine"})
    before = what_the_user_has(repository)
    with refused("git.failed", "filter"):
        await worktree.merge(worktree_id)
    assert what_the_user_has(repository) == before


@pytest.mark.parametrize("flag", ["--skip-worktree", "--assume-unchanged"])
async def test_an_edit_that_git_was_told_not_to_look_at_stops_a_merge(work, repository, flag):
    worktree, worktree_id, folder = work
    commit_files(folder, {"edited.txt": "after\n"})
    git(repository, "update-index", flag, "edited.txt")
    write_files(repository, {"edited.txt": "my own settings\n"})
    before = what_the_user_has(repository)
    with refused("git.failed", "edited.txt"):
        await worktree.merge(worktree_id)
    assert what_the_user_has(repository) == before
