import shutil

import pytest

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.undo import disk
from eyrie_trio.undo.blobs import Blobs
from eyrie_trio.undo.snapshot import Cache, Snapshot
from tests.support.board import add_hook, git, new_repository
from tests.undo.support import commit, drop_all_history, files_of, stamps_of, turn, undo, write


async def changed_and_undone(blobs, top, edit):
    """The names that the edit changed. Taking it back must give the folder as it was."""
    before = files_of(top)
    record = await turn(blobs, top, edit)
    await undo(blobs, top, record)
    assert files_of(top) == before
    return [change.name for change in record.changes]


async def test_an_edit_to_the_ignore_rules_adds_and_deletes_no_other_file(blobs, repository):
    write(repository, {"mine.log": b"mine", "notes": b"notes", ".venv/.gitignore": b"*", ".venv/lib/x": b"x"})

    def edit():
        write(repository, {".gitignore": b"notes\n", "mine.log": b"mine, and more"})
        (repository / ".venv/.gitignore").unlink()

    record = await turn(blobs, repository, edit)

    assert [change.name for change in record.changes] == [".gitignore"]


async def test_the_users_own_ignore_rules_hold_but_not_for_a_tracked_file(blobs, repository, tmp_path):
    write(tmp_path, {"ignore": b"*.global\n"})
    git(repository, "config", "--global", "core.excludesFile", "~/ignore")
    write(repository, {".git/info/exclude": b"*.local\nedited.txt\n"})
    files = dict.fromkeys(["a.global", "a.local", "a.log", "edited.txt"], b"new")

    record = await turn(blobs, repository, lambda: write(repository, files))

    assert [change.name for change in record.changes] == ["edited.txt"]


async def test_no_program_of_the_repositorys_runs(blobs, repository, tmp_path):
    write(repository, {".gitattributes": b"* filter=x diff=x merge=x\n"})
    commit(repository)
    mark = f"touch {tmp_path}/ran"
    for key in ("filter.x.clean", "filter.x.smudge", "diff.x.textconv", "merge.x.driver", "core.fsmonitor"):
        git(repository, "config", key, mark)
    add_hook(repository, "post-index-change", mark)

    await changed_and_undone(blobs, repository, lambda: write(repository, {"edited.txt": b"BEFORE\n"}))

    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
async def test_a_file_that_git_was_told_not_to_look_at_is_covered(blobs, repository, flag):
    git(repository, "update-index", flag, "edited.txt")
    write(repository, {"edited.txt": b"my own settings\n"})

    edit = lambda: write(repository, {"edited.txt": b"lost?"})  # noqa: E731
    assert await changed_and_undone(blobs, repository, edit) == ["edited.txt"]


def unborn(repository):
    git(repository.parent, "init", "--object-format=sha256", "unborn")
    write(repository.parent / "unborn", {"edited.txt": b"before\n"})
    return repository.parent / "unborn"


def sha256(repository):
    commit(top := unborn(repository))
    return top


def linked(repository):
    git(repository, "worktree", "add", "--detach", "../linked")
    return repository.parent / "linked"


def sparse(repository):
    write(repository, {"far/away": b"x"})
    commit(repository)
    git(repository, "sparse-checkout", "set", "--sparse-index", "near")
    return repository


def in_a_conflict(repository):
    write(repository, {"edited.txt": b"ours\n"})
    git(repository, "stash")
    write(repository, {"edited.txt": b"theirs\n"})
    commit(repository)
    with pytest.raises(Exception, match="non-zero"):
        git(repository, "stash", "pop")
    return repository


def checked_out_with_a_setting_since_removed(repository):
    write(repository, {"edited.txt": b"one\r\ntwo\r\n"})
    git(repository, "config", "core.autocrlf", "true")
    commit(repository)
    git(repository, "config", "--unset", "core.autocrlf")
    return repository


@pytest.mark.parametrize(
    "prepare", [unborn, sha256, linked, sparse, in_a_conflict, checked_out_with_a_setting_since_removed]
)
async def test_a_repository_in_any_state(blobs, repository, prepare):
    top = prepare(repository)
    untouched = stamps_of(repository / ".git")

    names = await changed_and_undone(
        blobs, top, lambda: write(top, {"edited.txt": b"after", "new/file": b""})
    )

    assert names == ["edited.txt", "new/file"]
    assert not (top / "new").exists()
    assert stamps_of(repository / ".git") == untouched


async def test_submodules_and_inner_repositories_are_covered(blobs, repository):
    library = new_repository(repository.parent / "library")
    for name in ("edited", "removed"):
        git(repository, "-c", "protocol.file.allow=always", "submodule", "add", str(library), name)
    new_repository(repository / "inner")
    git(repository, "worktree", "add", "--detach", "linked")

    def edit():
        write(repository, {"edited/kept.txt": b"x", "inner/new": b"x"})
        shutil.rmtree(repository / "removed")

    assert await changed_and_undone(blobs, repository, edit) == [
        "edited/kept.txt",
        "inner/new",
        *("removed/.gitignore", "removed/edited.txt", "removed/kept.txt"),
    ]
    assert (await turn(blobs, repository, lambda: write(repository, {"linked/new": b"x"}))).changes == []


async def test_what_a_turn_commits_is_a_change_and_staged_work_outlasts_its_gc(blobs, repository):
    write(repository, {"edited.txt": b"only staged\n"})
    git(repository, "add", ".")

    def edit():
        write(repository, {"edited.txt": b"the turn's\n"})
        git(repository, "commit", "-am", "Next")
        git(repository, "gc", "--prune=now")

    assert await changed_and_undone(blobs, repository, edit) == ["edited.txt"]


async def test_a_turn_that_destroys_the_only_copy_of_a_file_says_so(blobs, repository):
    def edit():
        write(repository, {"edited.txt": b"after\n"})
        drop_all_history(repository)

    with pytest.raises(EyrieError, match=r"no longer has what 'edited\.txt' held"):
        await turn(blobs, repository, edit)


async def test_a_checkout_with_crlf_throughout_is_not_copied(blobs, repository):
    git(repository, "config", "core.autocrlf", "true")
    write(repository, {"crlf": b"a\r\nb\r\n", "mixed": b"a\r\nb\n"})
    commit(repository)

    with blobs.lease() as lease:
        await Snapshot.take(str(repository), lease, Cache())
        assert (lease.folder / "stash").read_bytes() == b"a\r\nb\n"

    await changed_and_undone(blobs, repository, lambda: write(repository, {"crlf": b"a\nb\n", "mixed": b""}))


async def test_a_folder_that_becomes_a_link_to_itself_comes_back(blobs, repository):
    write(repository, {"folder/file": b"x"})
    commit(repository)

    def edit():
        shutil.rmtree(repository / "folder")
        (repository / "folder").symlink_to("folder")

    assert await changed_and_undone(blobs, repository, edit) == ["folder", "folder/file"]


async def test_a_home_inside_the_checkout_is_left_out(repository):
    (repository / "home").mkdir()
    write(repository, {"home/eyrie.db": b"1"})

    record = await turn(
        Blobs(repository / "home"), repository, lambda: write(repository, {"home/eyrie.db": b"2"})
    )

    assert record.changes == []
    with pytest.raises(EyrieError, match="own home"):
        await turn(Blobs(repository), repository, lambda: None)


async def test_too_much_to_copy_is_refused_before_anything_is_copied(blobs, repository, monkeypatch):
    monkeypatch.setattr(disk, "SNAPSHOT_BYTES_MAX", 2**20)
    write(repository, {"small": b"x", "large": bytes(2**20)})

    with pytest.raises(EyrieError, match="more than 1 MiB"):
        await turn(blobs, repository, lambda: None)
    assert blobs.total_bytes == 0


@pytest.mark.parametrize("rules", [".gitattributes", "a/.gitattributes", ".git/info/attributes", "../users"])
async def test_a_filter_that_keeps_the_size_is_found_wherever_it_is_asked_for(blobs, repository, rules):
    git(repository, "config", "core.attributesFile", "~/users")
    git(repository, "config", "filter.rot.clean", "tr a-z n-za-m")
    write(repository, {rules: b"secret filter=rot\n", "a/secret": b"plain\n"})
    commit(repository)

    await changed_and_undone(blobs, repository, lambda: write(repository, {"a/secret": b"other text\n"}))


async def test_a_rewind_never_deletes_the_only_copy_of_an_ignored_file_that_was_renamed(blobs, repository):
    write(repository, {"file.log": b"mine", "folder.log/data": b"mine too"})

    def edit():
        (repository / "file.log").rename(repository / "file")
        (repository / "folder.log").rename(repository / "folder")
        write(repository, {"new": b"the turn's"})

    record = await turn(blobs, repository, edit)

    assert [change.name for change in record.changes] == ["new"]
