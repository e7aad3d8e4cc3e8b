import errno

import pytest

from eyrie_trio.undo import restore
from eyrie_trio.undo.snapshot import Cache
from tests.undo.support import commit, turn, undo, write


@pytest.mark.parametrize("mode", [0o600, 0o400, 0o640, 0o700])
async def test_a_tracked_file_comes_back_with_its_own_permissions(blobs, repository, mode):
    key, cache = repository / "key", Cache()
    write(repository, {"key": b"secret"})
    key.chmod(0o644 | mode & 0o100)
    commit(repository)
    await turn(blobs, repository, lambda: None, cache)
    key.chmod(mode)

    await undo(blobs, repository, await turn(blobs, repository, key.unlink, cache))

    assert key.stat().st_mode & 0o777 == mode


async def test_a_private_file_that_was_replaced_by_a_public_one_is_private_again(blobs, repository):
    key = repository / "kept.txt"
    key.chmod(0o600)

    def edit():
        key.write_text("public")
        key.chmod(0o644)

    await undo(blobs, repository, await turn(blobs, repository, edit))

    assert (key.read_text(), key.stat().st_mode & 0o777) == ("kept\n", 0o600)


@pytest.mark.parametrize("obstacle", ["full disk", "user"])
async def test_a_roll_back_that_fails_names_what_stays_rewound(blobs, repository, monkeypatch, obstacle):
    record = await turn(blobs, repository, lambda: write(repository, {"edited.txt": b"x", "kept.txt": b"x"}))
    write_file, calls = restore._write_file, iter(range(100))

    def fail(*arguments):
        if (call := next(calls)) == 1 and obstacle == "user":
            write(repository, {"edited.txt": b"mine"})
        if call == 1 or (call and obstacle == "full disk"):
            raise OSError(errno.ENOSPC, "No space left on device")
        write_file(*arguments)

    monkeypatch.setattr(restore, "_write_file", fail)
    with pytest.raises(restore.PartlyWrittenError, match=r"No space.*stay rewound.*edited\.txt") as caught:
        await undo(blobs, repository, record)

    assert caught.value.data == {"paths": [f"{repository}/edited.txt"]}
    assert (repository / "edited.txt").read_text() == ("mine" if obstacle == "user" else "before\n")
    assert (repository / "kept.txt").read_text() == "x"
