"""Which copies stay in the store, what they cost, and diffs over several runs."""

import errno
import os
import random
import shutil
import tracemalloc

import pytest
import trio

from eyrie_trio.protocol.limits import MIB, SNAPSHOT_FREE_BYTES_MIN
from eyrie_trio.testing import open_kit
from eyrie_trio.testing.steps import Hang, Say
from eyrie_trio.undo import plan, record_store, restore
from eyrie_trio.undo.blobs import Blobs
from eyrie_trio.undo.record_store import diffs_in
from tests.support.board import git, until_reaped
from tests.support.kit import first, only, refused, rig_of
from tests.undo.support import Edit, commit, files_of, session_in, turn, undo, write


@pytest.fixture
async def kit(tmp_path, repository):
    async with open_kit(tmp_path) as kit:
        await kit.client.debug.storage()  # It answers after the first sweep.
        yield kit


def stored(kit):
    blobs = Blobs(rig_of(kit).home)
    return sorted(blobs.read(path.parent.name + path.name) for path in blobs.objects.glob("*/*"))


def stashed(kit):
    return b"".join(path.read_bytes() for path in Blobs(rig_of(kit).home).root.glob("scratch/*/stash"))


async def test_a_copy_of_a_file_that_no_turn_changed_goes_when_the_last_open_turn_ends(kit, repository):
    write(repository, {".env": b"secret", "large": bytes(100_000)})
    one, other = await session_in(kit, repository), await session_in(kit, repository)
    await kit.client.turn.start(other["id"], kit.script(Say("Hm"), Hang()))
    await first(kit, other, "message.completed")

    await kit.turn(one, Edit(repository, {"new": b"1"}))
    assert b"secret" in stashed(kit)
    assert stored(kit) == [bytes(100_000), b"1"]
    await kit.client.turn.interrupt(other["id"])
    await first(kit, other, "run.completed")
    assert (stored(kit), stashed(kit)) == ([b"1"], b"")


async def test_more_copies_than_one_batch_go_in_the_background(kit, repository, monkeypatch):
    monkeypatch.setattr(record_store, "_BATCH_BLOBS", 2)
    write(repository, {f"{number}": b"%d" % number * 100_000 for number in range(7)})

    await kit.turn(await session_in(kit, repository), Say("Hello."))

    with trio.fail_after(60):
        while (await kit.client.debug.storage())["snapshotBytes"]:
            await trio.testing.wait_all_tasks_blocked(0.01)
    assert stored(kit) == []


async def test_deleting_a_session_looks_only_at_its_own_copies(kit, repository, monkeypatch):
    stays, goes = await session_in(kit, repository), await session_in(kit, repository)
    await kit.turn(stays, Edit(repository, {"a": b"both", "b": b"stays"}))
    await kit.turn(goes, Edit(repository, {"a": b"goes"}))
    looked_at, needed = [], record_store.runs.needed
    monkeypatch.delattr(Blobs, "measure")
    monkeypatch.setattr(
        record_store.runs, "needed", lambda db, blobs: looked_at.extend(blobs) or needed(db, blobs)
    )

    await kit.client.session.delete(goes["id"])
    await until_reaped(kit)

    assert (stored(kit), len(looked_at)) == ([b"both", b"stays"], 2)


async def test_a_store_whose_needs_are_not_listed_loses_only_its_needless_copies(kit, repository):
    session, before = await session_in(kit, repository), files_of(repository)
    run_id = (await kit.turn(session, Edit(repository, {"edited.txt": b"after\n"})))[0]["runId"]
    with Blobs(rig_of(kit).home).lease() as lease:
        lease.put(b"secret")
    rig_of(kit).db.execute("DELETE FROM run_blobs")

    await kit.restart()
    await kit.client.debug.storage()

    assert stored(kit) == [b"after\n", b"before\n"]
    await kit.client.session.rewind(session["id"], run_id)
    assert files_of(repository) == before


@pytest.mark.parametrize("size", [10_000, 100_000])
async def test_a_snapshot_that_would_fill_the_disk_gives_its_room_back_at_once(
    kit, repository, monkeypatch, size
):
    def disk_usage(_path):
        used = sum(map(len, stored(kit))) + len(stashed(kit))
        return type("Usage", (), {"free": SNAPSHOT_FREE_BYTES_MIN + 2.5 * size - used})

    write(repository, {f"photo{number}": random.randbytes(size) for number in range(3)})
    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    session = await session_in(kit, repository)

    await kit.client.turn.start(session["id"], kit.script(Say("Hm"), Hang()))
    await first(kit, session, "message.completed")

    assert "32 MiB free" in only(await kit.events(session), "notice")[0]["text"]
    assert (stored(kit), stashed(kit)) == ([], b"")


async def test_a_rewind_that_stays_half_done_says_so_and_can_be_asked_for_again(kit, repository, monkeypatch):
    session, before = await session_in(kit, repository), files_of(repository)
    run_id = (await kit.turn(session, Edit(repository, {"edited.txt": b"x", "new": b"x"})))[0]["runId"]

    def fail(*_arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, refused("storage.failed", "stay rewound") as caught:
        patch.setattr(restore, "_write_file", fail)
        await kit.client.session.rewind(session["id"], run_id)

    failed = (await kit.client.run.list(session["id"]))["items"][-1]
    paths = [diff["path"] for diff in await kit.client.run.diff(failed["id"])]
    assert caught.value.data["paths"] == paths == [f"{repository}/new"]
    await kit.client.session.rewind(session["id"], run_id)
    assert files_of(repository) == before


async def test_a_large_file_is_not_merged_with_later_work(blobs, repository, monkeypatch):
    monkeypatch.setattr(plan, "DIFF_FILE_BYTES_MAX", 10)
    write(repository, {"large": b"a\n1\n2\n3\n4\nb\n"})
    record = await turn(blobs, repository, lambda: write(repository, {"large": b"A\n1\n2\n3\n4\nb\n"}))
    write(repository, {"large": b"A\n1\n2\n3\n4\nB\n"})

    assert (await undo(blobs, repository, record)).conflicts == {"large"}


@pytest.mark.parametrize("kind", ["untracked", "tracked", "crlf"])
async def test_memory_does_not_grow_with_a_files_size(blobs, repository, kind):
    data = b"0123456789abcd\r\n" * (MIB + 1)
    git(repository, "config", "core.autocrlf", str(kind == "crlf"))
    write(repository, {"large": data})
    if kind != "untracked":
        commit(repository)

    tracemalloc.start()
    try:
        record = await turn(blobs, repository, lambda: os.truncate(repository / "large", len(data) - 1))
        with blobs.lease() as lease:
            (diff,) = await diffs_in(record, lease, None)
        await undo(blobs, repository, record)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < len(data) / 2
    assert diff["truncated"]
    assert (repository / "large").read_bytes() == data


async def test_a_diff_since_a_run_is_the_net_change(kit, repository):
    session = await session_in(kit, repository)
    edits = [{"edited.txt": b"one\n", "kept.txt": b"one\n"}, {"kept.txt": b"kept\n"}, {"edited.txt": b"3\n"}]
    ids = [(await kit.turn(session, Edit(repository, files)))[0]["runId"] for files in edits]

    (diff,) = await kit.client.run.diff(ids[2], since_run_id=ids[0])

    assert diff["unified"].endswith("-before\n+3\n")
    assert await kit.client.run.diff(ids[1], since_run_id=ids[1]) == await kit.client.run.diff(ids[1])
    rewind = await kit.client.session.rewind(session["id"], ids[0])
    assert await kit.client.run.diff(rewind["runId"], since_run_id=ids[0]) == []
    with refused("validation.failed", "must not come after"):
        await kit.client.run.diff(ids[0], since_run_id=ids[1])
