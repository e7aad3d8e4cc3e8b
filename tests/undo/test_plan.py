import os

import pytest

from eyrie_trio.undo import restore
from tests.undo.support import commit, files_of, remove, turn, undo, write

LINES = b"1\r\n2\r\n3\r\n4\r\n5\r\n6\r\n7\r\n"


async def test_later_edits_stay_where_the_turns_come_out_cleanly(blobs, repository):
    write(repository, {"lines": LINES})
    record = await turn(blobs, repository, lambda: write(repository, {"lines": LINES.replace(b"1", b"turn")}))
    write(repository, {"lines": LINES.replace(b"1", b"turn").replace(b"7", b"user"), "kept.txt": b"user"})
    (repository / "lines").chmod(0o700)

    await undo(blobs, repository, record)

    assert (repository / "lines").read_bytes() == LINES.replace(b"7", b"user")
    assert (repository / "lines").stat().st_mode & 0o777 == 0o700
    assert (repository / "kept.txt").read_bytes() == b"user"


def link_folder_elsewhere(top):
    (top.parent / "elsewhere").mkdir()
    (top / "old").symlink_to(top.parent / "elsewhere")


@pytest.mark.parametrize(
    ("later", "conflict"),
    [
        (lambda top: write(top, {"edited.txt": b"the user's\n"}), "edited.txt"),
        (lambda top: remove(top / "edited.txt"), "edited.txt"),
        (lambda top: write(top, {"new": b"new\nand the user's\n"}), "new"),
        (lambda top: write(top, {"binary": b"\0turn" + LINES + b"user"}), "binary"),
        (lambda top: write(top, {"old/file": b"the user's"}), "old/file"),
        (lambda top: write(top, {"old/file/ignored.log": b"the user's"}), "old/file"),
        (lambda top: write(top, {"old": b"the user's"}), "old/file"),
        (link_folder_elsewhere, "old/file"),
    ],
)
async def test_what_would_cost_later_work_is_a_conflict(blobs, repository, later, conflict):
    write(repository, {"old/file": b"old", "binary": b"\0" + LINES})

    def edit():
        write(repository, {"edited.txt": b"after\n", "new": b"new\n", "binary": b"\0turn" + LINES})
        remove(repository / "old")

    record = await turn(blobs, repository, edit)
    later(repository)

    assert (await undo(blobs, repository, record)).conflicts == {conflict}


async def test_a_turn_and_its_rewind_are_not_in_the_way_of_later_work(blobs, repository):
    record = await turn(blobs, repository, lambda: write(repository, {"edited.txt": b"after\n"}))
    rewind = await undo(blobs, repository, record)
    write(repository, {"edited.txt": b"the user's\n"})

    plan = await undo(blobs, repository, record, rewind.record)

    assert (plan.conflicts, plan.record.changes) == (set(), [])


async def test_the_users_empty_folders_and_private_files_are_as_they_were(blobs, repository):
    (repository / "empty/inner").mkdir(parents=True)
    write(repository, {"key": b"secret"})
    (repository / "key").chmod(0o600)
    first = await turn(blobs, repository, lambda: write(repository, {"empty/inner/made/a": b""}))
    second = await turn(
        blobs, repository, lambda: (repository / "key").rename(repository / "empty/inner/made/b")
    )

    await undo(blobs, repository, first, second)

    assert os.listdir(repository / "empty/inner") == []
    assert (repository / "key").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("is_tracked", [True, False])
async def test_a_private_folder_comes_back_private_also_when_the_rewind_is_undone(
    blobs, repository, is_tracked
):
    write(repository, {"keys/inner/key": b"secret"})
    (repository / "keys").chmod(0o700)
    if is_tracked:
        commit(repository)
    record = await turn(blobs, repository, lambda: (repository / "keys").rename(repository / "moved"))

    rewind = await undo(blobs, repository, record)
    assert (repository / "keys").stat().st_mode & 0o777 == 0o700
    await undo(blobs, repository, rewind.record)
    assert (repository / "moved").stat().st_mode & 0o777 == 0o700


async def test_only_the_small_files_that_a_turn_changes_reach_the_store(blobs, repository):
    write(repository, {"untouched": b"secret", "notes": b"before"})

    await turn(blobs, repository, lambda: write(repository, {"notes": b"after"}))

    stored = {blobs.read(path.parent.name + path.name) for path in blobs.objects.glob("*/*")}
    assert stored == {b"before", b"after"}


class Killed(BaseException):
    pass


@pytest.mark.parametrize("ending", [OSError, Killed])
@pytest.mark.parametrize("files_written", [0, 1])
async def test_a_failed_write_puts_all_back_and_a_kill_can_be_followed_by_another_try(
    blobs, repository, monkeypatch, ending, files_written
):
    before = files_of(repository)
    record = await turn(blobs, repository, lambda: write(repository, dict.fromkeys([*before, "new"], b"x")))
    after, write_file, calls = files_of(repository), restore._write_file, iter(range(100))

    def fail_once(*arguments):
        write_file(*arguments)
        if next(calls) == files_written:
            raise ending

    monkeypatch.setattr(restore, "_write_file", fail_once)
    with pytest.raises(ending):
        await undo(blobs, repository, record)

    if ending is OSError:
        assert files_of(repository) == after
    await undo(blobs, repository, record)
    assert files_of(repository) == before


async def test_a_file_is_not_removed_under_one_spelling_while_it_must_stay_under_another(blobs, repository):
    write(repository, {"notes": b"mine"})
    record = await turn(blobs, repository, lambda: (repository / "notes").rename(repository / "NOTES"))
    os.link(
        repository / "NOTES", repository / "notes"
    )  # One file under both, as on a disk that ignores case.

    assert (await undo(blobs, repository, record)).conflicts == {"NOTES"}
