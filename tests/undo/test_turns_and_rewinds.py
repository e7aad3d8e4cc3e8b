"""Through the protocol, in a real checkout."""

import random
import shutil

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from eyrie_trio.providers.contract import Resource
from eyrie_trio.server.config import Config
from eyrie_trio.testing import open_kit
from eyrie_trio.testing.steps import Crash, Hang, Say
from eyrie_trio.undo import disk, record_store, recorder
from tests.history.support import last_agent
from tests.support.board import kit_on_disk, until_reaped
from tests.support.invariants import check_log
from tests.support.kit import first, notice_codes, only, refused, rig_of, types
from tests.undo.support import Edit, drop_all_history, files_of, session_in, write


@pytest.fixture
async def kit(tmp_path, repository):
    async with open_kit(tmp_path) as kit:
        yield kit


def stored_blobs(kit):
    return len(list(rig_of(kit).home.glob("file-snapshots/objects/*/*")))


async def test_each_queued_turn_has_its_own_changes_and_diff_in_the_whole_checkout(kit, repository):
    (repository / "inner").mkdir()
    session = await session_in(kit, repository / "inner")
    edits = [{"edited.txt": b"after\n", "a.log": b"ignored"}, {}, {"inner/new": b"\0"}]
    for files in edits:
        await kit.client.queue.add(session["id"], kit.script(Edit(repository, files)))
    last = await first(
        kit, session, "files.changed", files=[{"path": f"{repository}/inner/new", "kind": "add"}]
    )
    await first(kit, session, "run.completed", runId=last["runId"])

    events = await kit.events(session)
    changed, _last = only(events, "files.changed")
    assert changed["files"] == [
        {"path": f"{repository}/edited.txt", "kind": "update", "added": 1, "removed": 1}
    ]
    assert "shared" not in changed
    assert events[changed["sessionSeq"]]["type"] == "run.completed"
    diffs = [await kit.client.run.diff(ending["runId"]) for ending in only(events, "run.completed")]
    assert [len(each) for each in diffs] == [1, 0, 1]
    assert diffs[0][0]["unified"].endswith("-before\n+after\n")


async def test_turns_that_end_badly_are_rewound_after_a_restart_and_a_gc(kit, repository):
    session, before = await session_in(kit, repository), files_of(repository)
    run = await kit.client.turn.start(
        session["id"], kit.script(Edit(repository, {"kept.txt": b"1"}), Say("Hm"), Hang())
    )
    await first(kit, session, "message.completed")
    await kit.client.turn.interrupt(session["id"])
    never_given = await kit.client.turn.start(session["id"], kit.script(Hang()))
    await kit.client.turn.interrupt(session["id"])
    crashed = await kit.turn(session, Edit(repository, {"new": b"2"}), Crash())
    after = files_of(repository)
    assert types(crashed)[-2:] == ["files.changed", "run.completed"]
    assert await kit.client.run.diff(never_given["id"]) == []
    drop_all_history(repository)
    await kit.restart()

    preview = await kit.client.session.rewind(session["id"], run["id"], dry_run=True)
    assert (files_of(repository), "runId" in preview) == (after, False)
    rewind = await kit.client.session.rewind(session["id"], run["id"])

    assert files_of(repository) == before
    assert [file["kind"] for file in rewind["files"]] == ["update", "delete"]
    events = await kit.events(session)
    check_log(events)
    own = [event for event in events if event["runId"] == rewind["runId"]]
    assert only(own, "files.changed")[0]["files"] == rewind["files"] == preview["files"]
    await kit.client.session.rewind(session["id"], rewind["runId"], conversation=False)
    assert files_of(repository) == after
    assert len(only(await kit.events(session), "session.rewound")) == 1


async def test_a_refusal_names_the_files_and_touches_neither_them_nor_the_log(kit, repository):
    session = await session_in(kit, repository)
    events = await kit.turn(session, Edit(repository, {"edited.txt": b"turn\n", "kept.txt": b"turn\n"}))
    write(repository, {"edited.txt": b"user\n"})
    files, run_id = files_of(repository), events[0]["runId"]

    with refused("resource.conflict") as caught:
        await kit.client.session.rewind(session["id"], run_id)
    with refused("validation.failed", "did not change"):
        await kit.client.session.rewind(session["id"], run_id, paths=["kep.txt"])

    assert caught.value.data == {"paths": [f"{repository}/edited.txt"], "reason": "laterWork"}
    assert (files_of(repository), await kit.events(session)) == (files, events)
    await kit.client.session.rewind(session["id"], run_id, paths=["kept.txt"])
    assert files_of(repository) == {**files, "kept.txt": (b"kept\n", False)}


async def test_runs_that_overlap_in_a_checkout_are_shared_and_need_paths(kit, repository):
    one, other = await session_in(kit, repository), await session_in(kit, repository)
    run = await kit.client.turn.start(
        one["id"], kit.script(Edit(repository, {"one": b"1"}), Say("Hm"), Hang())
    )
    await first(kit, one, "message.completed")
    others = await kit.turn(other, Edit(repository, {"other": b"2"}))
    await kit.client.turn.interrupt(one["id"])

    assert (
        only(others, "files.changed")[0]["shared"]
        is (await first(kit, one, "files.changed"))["shared"]
        is True
    )
    with refused("resource.conflict", "Another session") as caught:
        await kit.client.session.rewind(one["id"], run["id"])
    await kit.client.session.rewind(one["id"], run["id"], paths=caught.value.data["paths"][:1])
    assert {"one", "other"} & files_of(repository).keys() == {"other"}
    assert "shared" not in only(await kit.turn(other, Edit(repository, {"other": b"3"})), "files.changed")[0]


async def test_asking_for_a_title_meanwhile_does_not_make_a_turn_shared(kit, repository):
    session = await session_in(kit, repository)
    await kit.client.turn.start(session["id"], kit.script(Edit(repository, {"one": b"1"}), Say("Hm"), Hang()))
    await kit.turn(
        await kit.client.session.create("scripted", cwd=str(repository), ephemeral=True), Say("Title")
    )
    await first(kit, session, "message.completed")
    await kit.client.turn.interrupt(session["id"])

    assert "shared" not in await first(kit, session, "files.changed")


async def test_past_a_limit_the_turn_goes_on_and_the_next_back_off(kit, repository, monkeypatch):
    monkeypatch.setattr(disk, "SNAPSHOT_BYTES_MAX", 1000)
    session = await session_in(kit, repository)
    turns = [await kit.turn(session, Edit(repository, {"large": bytes(2000)}))]
    (repository / "large").unlink()
    turns += [await kit.turn(session, Edit(repository, {"new": b"%d" % number})) for number in range(3)]

    assert [notice_codes(events) for events in turns] == [["snapshot.skipped"]] * 3 + [[]]
    assert [len(only(events, "files.changed")) for events in turns] == [0, 0, 0, 1]
    assert {events[-1]["status"] for events in turns} == {"completed"}
    with refused("resource.conflict", "more than"):
        await kit.client.run.diff(turns[1][0]["runId"])
    with refused("resource.conflict", "is not known"):
        await kit.client.session.rewind(session["id"], turns[1][0]["runId"])


async def test_past_the_deadline_the_turn_goes_on(kit, repository, monkeypatch):
    monkeypatch.setattr(recorder, "SNAPSHOT_SECONDS_MAX", 0)

    events = await kit.turn(await session_in(kit, repository), Say("Hello."))

    assert (notice_codes(events), events[-1]["status"]) == (["snapshot.skipped"], "completed")
    assert list(rig_of(kit).home.glob("file-snapshots/scratch/*")) == []


async def test_a_run_with_no_diff_says_why(tmp_path, repository):
    async def assert_reason(session, reason):
        events = await kit.turn(session, Edit(repository, {"new": reason.encode()}))
        assert not {"files.changed", "notice"} & set(types(events))
        with refused("resource.conflict", reason):
            await kit.client.run.diff(events[0]["runId"])

    (repository / "a.log").mkdir()
    async with kit_on_disk(tmp_path, Config()) as kit:
        await assert_reason(await kit.session(), "not in a git checkout")
        await assert_reason(await session_in(kit, repository / "a.log"), "ignored by the repository")
    async with kit_on_disk(tmp_path, Config(snapshots=False)) as kit:
        await assert_reason(await session_in(kit, repository), "is off")


async def test_files_are_stored_once_and_go_with_the_last_session_that_needs_them(kit, repository):
    write(repository, {"untracked": b"mine"})
    session = await session_in(kit, repository)
    for _ in range(2):
        await kit.turn(session, Edit(repository, {"edited.txt": b"after\n"}))
    assert stored_blobs(kit) == 2
    assert (await kit.client.debug.storage())["snapshotBytes"] > 0
    fork = await kit.client.session.fork(session["id"])

    await kit.client.session.delete(session["id"])
    await until_reaped(kit)
    inherited = (await kit.client.run.list(fork["id"]))["items"][0]
    assert len(await kit.client.run.diff(inherited["id"])) == 1
    await kit.client.session.delete(fork["id"])
    await until_reaped(kit)
    assert stored_blobs(kit) == (await kit.client.debug.storage())["snapshotBytes"] == 0


async def test_past_the_cap_the_oldest_runs_lose_their_snapshots(kit, repository, monkeypatch):
    monkeypatch.setattr(record_store, "SNAPSHOT_STORE_BYTES_MAX", 2500)
    session, turns = await session_in(kit, repository), []
    for number in range(3):
        turns.append(await kit.turn(session, Edit(repository, {f"{number}": random.randbytes(1000)})))

    with trio.fail_after(60):
        while stored_blobs(kit) > 1:
            await wait_all_tasks_blocked(0.01)
    with refused("resource.conflict", "made room"):
        await kit.client.run.diff(turns[0][0]["runId"])
    assert len(await kit.client.run.diff(turns[2][0]["runId"])) == 1


async def test_a_rewind_follows_a_renamed_folder_but_never_reaches_into_another_checkout(kit, repository):
    session = await session_in(kit, repository)
    run_id = (await kit.turn(session, Edit(repository, {"new": b"1"})))[0]["runId"]
    renamed = shutil.copytree(repository, repository.with_name("renamed"))
    await kit.client.session.update(session["id"], cwd=str(renamed))

    with refused("resource.conflict", "another checkout"):
        await kit.client.session.rewind(session["id"], run_id)
    shutil.rmtree(repository)
    await kit.client.session.rewind(session["id"], run_id)
    assert not (renamed / "new").exists()


async def test_a_session_that_has_the_checkout_among_its_additional_folders_shares_it(kit, repository):
    one, other = await session_in(kit, repository), await kit.session(additional_dirs=[str(repository)])
    await kit.client.turn.start(one["id"], kit.script(Edit(repository, {"one": b"1"}), Say("Hm"), Hang()))
    await first(kit, one, "message.completed")
    await kit.turn(other, Edit(repository, {"other": b"2"}))
    await kit.client.turn.interrupt(one["id"])

    assert (await first(kit, one, "files.changed"))["shared"]


async def test_the_agent_is_told_once_of_files_that_were_rewound_without_it(kit, repository):
    def told():
        parts = last_agent(kit).prompts[-1]
        return [part.text.splitlines()[1:] for part in parts if isinstance(part, Resource)]

    session = await session_in(kit, repository)
    one = await kit.turn(session, Edit(repository, {"one": b"1", "two": b"2"}), Say("Done."))
    await kit.client.session.rewind(session["id"], one[0]["runId"], conversation=False, paths=["one"])
    await kit.restart()
    two = await kit.turn(session, Edit(repository, {"three": b"3"}), Say("I see."))
    assert told() == [[f"{repository}/one"]]
    await kit.turn(session, Say("Yes."))
    assert told() == []

    await kit.client.session.rewind(session["id"], two[0]["runId"])
    await kit.turn(session, Say("I see again."))
    assert told() == [[f"{repository}/one"]]
