"""A worktree's status and diff, and committing and merging its work."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.board import add_hook, add_submodule, commit_files, git, new_worktree, write_files
from tests.support.kit import refused

MESSAGE = "--amend $(touch x) `y`\n\n# 12 is fixed"


@pytest.fixture
async def work(git_kit, repository):
    git(repository, "config", "user.name", "User")
    git(repository, "config", "user.email", "user@example.com")
    worktree, folder = await new_worktree(git_kit, repository)
    return git_kit.client.worktree, worktree["id"], folder


def git_version():
    return tuple(map(int, re.findall(r"\d+", git(".", "version"))[:2]))


def require_git(*version):
    if git_version() < version:
        pytest.skip(f"it needs git {version}")


async def changed(worktree, worktree_id, folder):
    files = (await worktree.status(worktree_id))["files"]
    return {Path(file["path"]).relative_to(folder).as_posix(): file["kind"] for file in files}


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
        "head": git(folder, "rev-parse", "HEAD"),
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


async def test_a_file_that_was_taken_out_of_git_is_not_committed_again(work):
    worktree, worktree_id, folder = work
    write_files(folder, {".gitignore": "kept.txt\n", "kept.txt": "secret\n"})
    git(folder, "rm", "--cached", "kept.txt")
    with refused("resource.conflict") as caught:
        await worktree.commit(worktree_id, "Untrack", paths=["."])
    assert caught.value.data["paths"] == [str(folder / "kept.txt")]
    await worktree.commit(worktree_id, "Untrack")
    assert "kept.txt" not in git(folder, "ls-tree", "HEAD")


async def test_a_staged_edit_that_was_taken_back_is_nothing_to_commit(work):
    worktree, worktree_id, folder = work
    write_files(folder, {"edited.txt": "after\n"})
    git(folder, "add", "edited.txt")
    write_files(folder, {"edited.txt": "before\n"})
    with refused("resource.conflict") as caught:
        await worktree.commit(worktree_id, "Nothing")
    assert caught.value.data["reason"] == "nothingToCommit"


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
        require_git(2, 38)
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
    if state == "committed":
        require_git(2, 38)
    (commit_files if state == "committed" else write_files)(repository, {theirs: "theirs\n"})
    if state == "staged":
        git(repository, "add", ".")
    git(repository, "config", "merge.autoStash", "true")
    before = what_the_user_has(repository)
    with refused("resource.conflict", theirs) as caught:
        await worktree.merge(worktree_id)
    top, reason = (folder, "conflicts") if state == "committed" else (repository, "inTheWay")
    assert caught.value.data == {"paths": [str(top / theirs)], "reason": reason}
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
    require_git(2, 38)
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


async def test_only_a_merge_of_two_changed_sides_needs_a_newer_git(work, repository):
    worktree, worktree_id, folder = work
    commit_files(folder, {"new.txt": "new\n"})
    commit_files(repository, {"theirs.txt": "theirs\n"})
    if git_version() < (2, 38):
        with refused("git.failed", "needs git 2.38 or later. This is git version 2.3") as caught:
            await worktree.merge(worktree_id)
        assert caught.value.data == {"reason": "gitTooOld"}
        git(folder, "merge", "main")
    await worktree.merge(worktree_id, squash=True)
    assert (repository / "new.txt").exists()


@pytest.mark.parametrize("meanwhile", ["nothing", "main moves", "main is rebased", "main is merged in"])
@pytest.mark.parametrize("squash_again", [True, False])
async def test_after_a_squash_only_the_follow_up_is_left_to_land(work, repository, meanwhile, squash_again):
    worktree, worktree_id, folder = work
    commit_files(folder, {"edited.txt": "first\n", "draft.txt": "draft\n"})
    done = await worktree.merge(worktree_id, squash=True)
    status = await worktree.status(worktree_id)
    assert (status["ahead"], status["behind"], status["files"]) == (0, 0, [])
    assert await worktree.merge(worktree_id, squash=squash_again) == done

    if meanwhile == "main is merged in":
        git(folder, "merge", "main")
    elif meanwhile != "nothing":
        require_git(2, 38)
        git(
            repository, "switch", "--create", "pulled", "main~1" if meanwhile == "main is rebased" else "main"
        )
        commit_files(repository, {"theirs.txt": "theirs\n"})
        git(repository, "rebase", "pulled", "main")
    (folder / "draft.txt").unlink()
    commit_files(folder, {"edited.txt": "second\n"})
    assert await changed(*work) == {"edited.txt": "update", "draft.txt": "delete"}
    await worktree.merge(worktree_id, squash=squash_again)
    assert ((repository / "edited.txt").read_text(), (repository / "draft.txt").exists()) == (
        "second\n",
        False,
    )
    assert (repository / "theirs.txt").exists() == (meanwhile in ("main moves", "main is rebased"))
    assert await changed(*work) == {}


@pytest.mark.parametrize("rewrite", ["amend", "rebase"])
async def test_a_follow_up_lands_though_the_squashed_commit_was_rewritten(work, repository, rewrite):
    worktree, worktree_id, folder = work
    commit_files(folder, {"edited.txt": "first\n", "one.txt": "1\n", "two.txt": "2\n"})
    await worktree.merge(worktree_id, squash=True)
    for name in ("one.txt", "two.txt"):
        (folder / name).unlink()
        write_files(folder, {"edited.txt": name})
        git(folder, "commit", "--all", "--amend" if rewrite == "amend" else "--fixup=HEAD", "--no-edit")
        if rewrite == "rebase":
            git(folder, "-c", "sequence.editor=:", "rebase", "--interactive", "--autosquash", "HEAD~2")
        assert await changed(*work) == {"edited.txt": "update", name: "delete"}
        await worktree.merge(worktree_id, squash=True)
        assert ((repository / "edited.txt").read_text(), (repository / name).exists()) == (name, False)
        assert await changed(*work) == {}


@pytest.mark.parametrize("way", ["reset", "rebase --onto"])
async def test_a_branch_that_starts_afresh_takes_nothing_out_of_the_target(work, repository, way):
    require_git(2, 38)
    worktree, worktree_id, folder = work
    commit_files(repository, {"theirs.txt": "theirs\n"})
    git(folder, "merge", "main")
    commit_files(folder, {"first.txt": "first\n"})
    await worktree.merge(worktree_id, squash=True)
    git(folder, *(["reset", "--hard", "HEAD~"] if way == "reset" else [*way.split(), "HEAD~2", "HEAD~"]))
    commit_files(folder, {"second.txt": "second\n"})
    await worktree.merge(worktree_id, squash=True)
    assert all((repository / name).exists() for name in ("theirs.txt", "first.txt", "second.txt"))


@pytest.mark.parametrize("squash_again", [True, False])
async def test_a_merge_is_refused_if_a_soft_reset_dropped_squashed_work(work, repository, squash_again):
    require_git(2, 38)
    worktree, worktree_id, folder = work
    commit_files(folder, {"new.txt": "kept\n", "draft.txt": "draft\n"})
    landed = await worktree.merge(worktree_id, squash=True)
    git(folder, "reset", "--soft", "HEAD~")
    git(folder, "rm", "--force", "draft.txt")
    git(folder, "commit", "--message", "Without the draft")
    with refused("resource.conflict", "reset after a squash.*draft.txt"):
        await worktree.merge(worktree_id, squash=squash_again)
    assert git(repository, "rev-parse", "HEAD") == landed["commit"]

    await worktree.sync(worktree_id)
    (folder / "draft.txt").unlink()
    await worktree.commit(worktree_id, "Drop the draft")
    await worktree.merge(worktree_id, squash=squash_again)
    assert ((repository / "new.txt").exists(), (repository / "draft.txt").exists()) == (True, False)


async def test_a_soft_reset_that_dropped_nothing_merges_after_the_target_moved_on(work, repository):
    require_git(2, 38)
    worktree, worktree_id, folder = work
    commit_files(repository, {"shared.txt": "1\n2\n3\n4\n5\n"})
    await worktree.sync(worktree_id)
    commit_files(folder, {"shared.txt": "one\n2\n3\n4\n5\n"})
    await worktree.merge(worktree_id, squash=True)
    commit_files(repository, {"shared.txt": "one\n2\n3\n4\nfive\n"})
    git(folder, "reset", "--soft", "HEAD~")
    commit_files(folder, {"more.txt": "more\n"})
    await worktree.merge(worktree_id, squash=True)
    assert (repository / "shared.txt").read_text() == "one\n2\n3\n4\nfive\n"
    assert (repository / "more.txt").exists()


async def test_a_squash_that_was_dropped_from_the_target_lands_again(work, repository):
    worktree, worktree_id, folder = work
    commit_files(folder, {"new.txt": "new\n"})
    await worktree.merge(worktree_id, squash=True)
    git(repository, "reset", "--hard", "HEAD~")
    assert await changed(*work) == {"new.txt": "add"}
    await worktree.merge(worktree_id, squash=True)
    assert (repository / "new.txt").exists()


@pytest.mark.parametrize("has_own_commit", [False, True])
async def test_what_a_rebase_brought_from_the_remote_is_not_the_tasks(
    work, repository, tmp_path, has_own_commit
):
    worktree, worktree_id, folder = work
    git(tmp_path, "clone", str(repository), "remote")
    commit_files(tmp_path / "remote", {"colleague.txt": "theirs\n"})
    git(repository, "remote", "add", "--fetch", "origin", str(tmp_path / "remote"))
    commit_files(folder, {"new.txt": "new\n"})
    git(folder, "rebase", "origin/main")
    if has_own_commit:
        require_git(2, 38)
        commit_files(repository, {"local.txt": "local\n"})
    assert await changed(*work) == {"new.txt": "add"}
    assert (await worktree.status(worktree_id))["ahead"] == 1
    await worktree.merge(worktree_id, squash=True)
    assert git(repository, "show", "--format=", "--name-only") == "new.txt"
    assert git(repository, "rev-list", "main..origin/main") == ""


@pytest.mark.parametrize("state", ["no commit", "a commit", "added by the agent"])
async def test_a_folder_with_its_own_repository_is_shown_and_not_landed_empty(work, repository, state):
    worktree, worktree_id, folder = work
    write_files(
        folder, {"app/index.js": "code\n", "app/debug.log": "ignored", "app/inner/x": "x", "other": ""}
    )
    git(folder / "app", "init")
    if state != "no commit":
        commit_files(folder / "app", {})
    git(folder / "app/inner", "init")
    if state == "added by the agent":
        commit_files(folder, {})
    assert await changed(*work) == {"app/index.js": "add", "app/inner/x": "add", "other": "add"} | (
        {"app/debug.log": "add"} if state == "added by the agent" else {}
    )
    for request in (lambda: worktree.commit(worktree_id, "All"), lambda: worktree.merge(worktree_id)):
        with refused("resource.conflict", "repository of its own.*app") as caught:
            await request()
        assert caught.value.data == {"paths": [str(folder / "app")], "reason": "nestedRepository"}

    for name in ("app/.git", "app/inner/.git"):
        shutil.rmtree(folder / name)
    git(folder, "rm", "--cached", "--ignore-unmatch", "app")
    await worktree.commit(worktree_id, "All")
    await worktree.merge(worktree_id)
    assert (repository / "app/index.js").read_text() == "code\n"


@pytest.mark.parametrize("ignore", ["none", "all"])
async def test_work_in_a_submodule_is_shown_and_lands_once_it_is_pushed(git_kit, repository, ignore):
    git(repository, "config", "user.name", "User")
    git(repository, "config", "user.email", "user@example.com")
    add_submodule(repository)
    git(repository, "config", "--file=.gitmodules", "submodule.lib.ignore", ignore)
    git(repository, "config", "diff.ignoreSubmodules", ignore)
    commit_files(repository, {})
    made, folder = await new_worktree(git_kit, repository)
    worktree, worktree_id = git_kit.client.worktree, made["id"]
    write_files(folder, {"lib/edited.txt": "after\n", "lib/new.txt": "new\n"})
    assert await changed(worktree, worktree_id, folder) == {"lib/edited.txt": "update", "lib/new.txt": "add"}
    assert (await worktree.status(worktree_id))["uncommitted"] == 1
    assert "-before\n+after\n" in (await worktree.diff(worktree_id))[0]["unified"]
    with refused("resource.conflict", "submodule has uncommitted work: lib"):
        await worktree.commit(worktree_id, "All")

    commit_files(folder / "lib", {})
    assert await changed(worktree, worktree_id, folder) == {"lib": "update"}
    await worktree.commit(worktree_id, "All")
    with refused("resource.conflict", "only this worktree has: lib") as caught:
        await worktree.merge(worktree_id)
    assert caught.value.data["reason"] == "submoduleWork"
    git(folder / "lib", "push", "origin", "HEAD:refs/heads/work")
    await worktree.merge(worktree_id)
    assert git(repository, "rev-parse", "main:lib") == git(folder / "lib", "rev-parse", "HEAD")


@pytest.mark.parametrize("paths", [None, ["new", "out"]])
@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
async def test_files_outside_a_sparse_checkout_are_shown_and_committed(work, repository, paths, index):
    worktree, worktree_id, folder = work
    commit_files(repository, {"in/a": "a", "out/b": "b", "out/c": "c", "far/d": "d"})
    git(folder, "merge", "main")
    for checkout in (folder, repository):
        git(checkout, "sparse-checkout", "init", "--cone", index)
        git(checkout, "sparse-checkout", "set", "in")
    write_files(folder, {"new/file": "new", "out/b": "edited"})
    assert await changed(*work) == {"new/file": "add", "out/b": "update"}
    await worktree.commit(worktree_id, "Work", paths=paths)
    await worktree.merge(worktree_id)
    assert git(repository, "show", "--format=", "--name-status").split() == ["A", "new/file", "M", "out/b"]
    assert (git(repository, "status", "--short"), (repository / "out").exists()) == ("", False)


SETTINGS = {
    "merges": {
        "merge.ff": "false",
        "merge.autoStash": "true",
        "merge.log": "true",
        "merge.stat": "true",
        "merge.conflictStyle": "diff3",
        "merge.renormalize": "true",
        "branch.main.mergeOptions": "--no-ff --no-commit --squash --strategy=ours",
        "pull.twohead": "ours",
        "rerere.enabled": "true",
        "rerere.autoUpdate": "true",
        "submodule.recurse": "true",
        "alias.eyrie-merge": "!true",
    },
    "looks": {
        "color.ui": "always",
        "diff.noprefix": "true",
        "diff.external": "false",
        "diff.renames": "copies",
        "diff.relative": "true",
        "status.showUntrackedFiles": "no",
        "status.branch": "true",
        "status.short": "true",
        "status.showStash": "true",
        "log.showSignature": "true",
        "format.pretty": "oneline",
        "commit.cleanup": "strip",
        "commit.verbose": "true",
        "commit.template": "/absent",
        "i18n.commitEncoding": "ISO-8859-1",
        "i18n.logOutputEncoding": "UTF-16",
    },
    "files": {
        "core.fileMode": "false",
        "core.autocrlf": "true",
        "core.ignoreStat": "true",
        "core.splitIndex": "true",
        "core.untrackedCache": "true",
        "core.logAllRefUpdates": "false",
        "core.abbrev": "4",
        "index.version": "4",
        "add.ignoreErrors": "true",
        "safe.bareRepository": "explicit",
    },
    "variables": {
        "GIT_LITERAL_PATHSPECS": "1",
        "GIT_ICASE_PATHSPECS": "1",
        "GIT_DIFF_OPTS": "-u0",
        "GIT_EXTERNAL_DIFF": "false",
        "GIT_EDITOR": "false",
        "GIT_MERGE_AUTOEDIT": "yes",
        "GIT_QUARANTINE_PATH": "/absent",
        "GIT_INDEX_FILE": "/absent/index",
        "GIT_TRACE": "1",
    },
}


@pytest.mark.parametrize("kind", SETTINGS)
async def test_the_users_settings_do_not_change_what_lands(git_kit, repository, monkeypatch, kind):
    git(repository, "config", "user.name", "User")
    git(repository, "config", "user.email", "user@example.com")
    with monkeypatch.context() as patch:
        for name, value in SETTINGS[kind].items():
            patch.setenv(name, value) if kind == "variables" else git(repository, "config", name, value)
        made, folder = await new_worktree(git_kit, repository)
        worktree, worktree_id = git_kit.client.worktree, made["id"]
        for number, squash in enumerate([False, True, True]):
            write_files(folder, {"edited.txt": f"edit {number}\n", f"{number}/é": "new\n"})
            assert await changed(worktree, worktree_id, folder) == {
                "edited.txt": "update",
                f"{number}/é": "add",
            }
            assert f"+edit {number}\n" in (await worktree.diff(worktree_id, path="edited.txt"))[0]["unified"]
            await worktree.commit(worktree_id, "# é", paths=["edited.txt", str(number)] if number else None)
            done = await worktree.merge(worktree_id, squash=squash)
            assert (repository / "edited.txt").read_text() == f"edit {number}\n"
    assert git(repository, "rev-parse", "main") == done["commit"]
    assert git(repository, "rev-list", "--count", "main") == "4"
    assert git(repository, "rev-list", "-1", "--encoding=UTF-8", "--format=%b", "main").endswith("\n* # é")
    assert git(repository, "status", "--porcelain") == ""
