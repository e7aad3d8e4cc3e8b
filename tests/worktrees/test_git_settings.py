"""Worktrees under the settings, variables, filters and hook layouts that people give git."""

import shutil
from pathlib import Path

import pytest

from eyrie_trio.git.command import Git
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.testing import Say
from tests.support.board import (
    add_hook,
    add_submodule,
    assert_no_worktree,
    commit_files,
    git,
    new_repository,
    new_task,
    new_worktree,
    write_files,
)

WORK = {"edited.txt": "after\n", "far/away.txt": "edited\n", "new/[a].txt": "new\n"}


def need_program(name):
    if not shutil.which(name):
        pytest.skip(f"Install {name}.")


async def remake(kit, worktree):
    await kit.client.worktree.remove(worktree["id"])
    return await kit.client.worktree.create(worktree["taskId"], worktree["repoId"], restore=True)


async def assert_work_comes_back(kit, repository):
    worktree, folder = await new_worktree(kit, repository)
    write_files(folder, WORK)
    (folder / "kept.txt").unlink()
    worktree = await remake(kit, worktree)
    assert {name: (folder / name).read_text() for name in WORK} == WORK
    assert not (folder / "kept.txt").exists()
    saved = (await kit.client.worktree.remove(worktree["id"]))["savedRef"]
    assert git(repository, "diff-tree", "-r", "--name-status", "main", saved).split()[::2] == list("MMDA")
    assert_no_worktree(kit, repository)
    return saved


async def new_trusted_worktree(kit, repository):
    task, repo = await new_task(kit), await kit.client.repo.create(str(repository))
    await kit.client.project.update(task["projectId"], trusted=True)
    worktree = await kit.client.worktree.create(task["id"], repo["id"])
    return worktree, Path(worktree["path"])


@pytest.mark.parametrize(
    "settings",
    [
        "GIT_DEFAULT_HASH=sha256 worktree.useRelativePaths=true core.splitIndex=true",
        "GIT_DEFAULT_REF_FORMAT=reftable core.logAllRefUpdates=false core.ignoreStat=true index.version=4",
        "core.autocrlf=true core.safecrlf=true core.preferSymlinkRefs=true feature.manyFiles=true",
        "commit.gpgSign=true user.useConfigOnly=true submodule.recurse=true i18n.commitEncoding=ISO-8859-1",
        "status.showUntrackedFiles=no color.ui=always log.showSignature=true core.untrackedCache=true",
        "GIT_LITERAL_PATHSPECS=1 GIT_ICASE_PATHSPECS=1 GIT_QUARANTINE_PATH=/ GIT_TRACE=1 GIT_CONFIG=/",
        "core.splitIndex=true feature.manyFiles=true",
    ],
)
async def test_work_comes_back_under(git_kit, repository, monkeypatch, settings):
    pairs = dict(setting.split("=") for setting in settings.split())
    for name in [name for name in pairs if name.startswith("GIT_DEFAULT_")]:
        monkeypatch.setenv(name, pairs.pop(name))
    repository = new_repository(repository.with_name("configured"))
    commit_files(repository, {"far/away.txt": "far\n"})
    for name, value in pairs.items():
        if name.startswith("GIT_"):
            monkeypatch.setenv(name, value)
        else:
            git(repository, "config", "--global", name, value)
    await assert_work_comes_back(git_kit, repository)


@pytest.mark.parametrize("options", [["--cone", "--sparse-index"], ["--no-cone"]])
async def test_work_outside_a_sparse_checkout_comes_back(git_kit, repository, options):
    commit_files(repository, {"far/away.txt": "far\n", "other/left-out.txt": ""})
    git(repository, "sparse-checkout", "init", *options)
    await assert_work_comes_back(git_kit, repository)


async def test_git_crypt_files_are_clear_in_the_worktree_and_encrypted_when_saved(git_kit, repository):
    need_program("git-crypt")
    git(repository, "crypt", "init")
    commit_files(repository, {".gitattributes": "far/* filter=git-crypt\n", "far/away.txt": "secret\n"})
    saved = await assert_work_comes_back(git_kit, repository)
    assert (await Git(str(repository)).read("show", f"{saved}:far/away.txt")).startswith(b"\0GITCRYPT")
    assert (repository / ".git/git-crypt/keys/default").exists()


async def test_lfs_files_are_whole_in_the_worktree_and_pointers_when_saved(git_kit, repository):
    need_program("git-lfs")
    git(repository, "lfs", "install")
    large = {".gitattributes": "far/* filter=lfs\n", "far/away.txt": "large\n"}
    commit_files(add_submodule(repository), large)
    commit_files(repository, large)
    worktree, folder = await new_worktree(git_kit, repository)
    assert [(folder / top / "far/away.txt").read_text() for top in ("", "lib")] == ["large\n"] * 2
    assert await git_kit.client.worktree.remove(worktree["id"]) == {}
    saved = await assert_work_comes_back(git_kit, repository)
    assert "oid sha256:" in git(repository, "show", f"{saved}:far/away.txt")


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("ref_format", ["files", "reftable"])
async def test_a_renamed_branch_keeps_its_commits(git_kit, repository, monkeypatch, ref_format, is_deleted):
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", ref_format)  # A git before 2.45 ignores it.
    worktree, folder = await new_worktree(git_kit, new_repository(repository.with_name("other")))
    commit_files(folder, {"new.txt": "new"})
    git(folder, "branch", "--move", "first")
    assert (await git_kit.client.worktree.list())["items"][0]["branch"] == "first"
    git(folder, "branch", "--move", "second")
    if is_deleted:
        shutil.rmtree(folder)
    assert (await remake(git_kit, worktree))["branch"] == "second"
    assert (folder / "new.txt").exists()


async def test_a_restore_says_that_the_branch_was_gone(git_kit, repository):
    worktree, _ = await new_worktree(git_kit, repository)
    await git_kit.client.worktree.remove(worktree["id"])
    git(repository, "branch", "--move", worktree["branch"], "renamed")
    again = await git_kit.client.worktree.create(worktree["taskId"], worktree["repoId"], restore=True)
    assert "was gone" in again["warnings"][0]


@pytest.mark.parametrize("is_absolute", [False, True])
async def test_hooks_in_a_folder_of_the_users_choice_run_as_in_plain_git(git_kit, repository, is_absolute):
    add_hook(repository, "post-checkout", "echo ran > hook.log")
    hooks = (repository / ".git/hooks").rename(repository / "husky.log")  # Husky's folder is ignored too.
    git(repository, "config", "core.hooksPath", str(hooks) if is_absolute else hooks.name)
    _, folder = await new_worktree(git_kit, repository)
    assert not (folder / "hook.log").exists()
    worktree, folder = await new_trusted_worktree(git_kit, repository)
    assert (folder / "hook.log").exists()
    assert ("run no hooks" in str(worktree.get("warnings"))) != is_absolute


async def test_hooks_of_either_kind_run_only_at_a_trusted_checkout_or_commit(git_kit, repository, tmp_path):
    """An older git ignores hooks in its settings, so there only the files run."""
    client, log = git_kit.client, tmp_path / "hooks.log"
    kinds = {"file", "setting"} if await Git("/").version() >= (2, 54) else {"file"}
    git(repository, "config", "--global", "user.name", "User")
    git(repository, "config", "--global", "user.email", "user@example.com")
    add_submodule(repository)
    events = ["post-checkout", "pre-commit", "post-commit", "post-index-change", "reference-transaction"]
    for event in [*events, "post-merge"]:
        add_hook(repository, event, f"echo file:{event} >> '{log}'")
        name = f"hook.a=b {event}"
        git(repository, "config", "--global", f"{name}.event", event)
        git(repository, "config", "--global", f"{name}.command", f"echo setting:{event} >> '{log}' #")
    worktree, folder = await new_worktree(git_kit, repository)
    session = await client.session.create("scripted", task_id=worktree["taskId"])
    run = await client.turn.start(session["id"], git_kit.script(Say("Hello")))
    assert [event async for event in client.follow_run(run)][-1]["status"] == "completed"
    write_files(folder, WORK)
    worktree = await remake(git_kit, worktree)
    await client.worktree.status(worktree["id"])
    await client.worktree.commit(worktree["id"], "Not trusted")
    await client.worktree.merge(worktree["id"])
    assert not log.exists()

    worktree, folder = await new_trusted_worktree(git_kit, repository)
    write_files(folder, {"trusted.txt": ""})
    await client.worktree.commit(worktree["id"], "Trusted")
    assert set(log.read_text().split()) == {f"{kind}:{event}" for kind in kinds for event in events}
    assert log.read_text().count(":post-checkout") == len(kinds)
    log.unlink()
    await client.worktree.merge(worktree["id"])
    assert not log.exists()


async def test_an_index_that_git_has_broken_is_neither_committed_nor_saved(git_kit, repository):
    settings = {"core.splitIndex": "true", "feature.manyFiles": "true", "user.name": "U", "user.email": "u@x"}
    for name, value in settings.items():
        git(repository, "config", name, value)
    worktree, folder = await new_worktree(git_kit, repository)
    calls = git_kit.client.worktree
    write_files(folder, {"first.txt": "1\n"})
    await calls.commit(worktree["id"], "First")
    assert git(folder, "diff", "--name-status", "HEAD^", "HEAD").split() == ["A", "first.txt"]

    write_files(folder, {"second.txt": "2\n"})
    git(folder, "update-index", "--split-index")  # As an agent's git does, sooner or later.
    if await Git(str(folder)).version() >= (2, 40):  # The first that has `index.skipHash`.
        for call in (calls.status, calls.remove, lambda worktree_id: calls.commit(worktree_id, "Second")):
            with pytest.raises(EyrieError, match=r"git config core\.splitIndex false && git reset"):
                await call(worktree["id"])
        git(folder, "config", "core.splitIndex", "false")
        git(folder, "reset")
    await calls.commit(worktree["id"], "Second")
    assert git(folder, "diff", "--name-status", "HEAD^", "HEAD").split() == ["A", "second.txt"]


async def test_a_push_uploads_lfs_files_though_it_runs_no_hook(git_kit, repository, tmp_path):
    need_program("git-lfs")
    git(repository, "lfs", "install")
    git(repository, "init", "--bare", str(tmp_path / "remote.git"))
    git(repository, "remote", "add", "origin", str(tmp_path / "remote.git"))
    worktree, folder = await new_worktree(git_kit, repository)
    commit_files(folder, {".gitattributes": "*.bin filter=lfs\n", "large.bin": "large"})
    await git_kit.client.worktree.push(worktree["id"])
    assert [file.read_text() for file in tmp_path.glob("remote.git/lfs/objects/*/*/*")] == ["large"]
