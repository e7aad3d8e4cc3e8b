import math
import shutil

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from eyrie_trio.maintenance.compactor import AGE_SECONDS
from eyrie_trio.maintenance.reaper import RETRY_SECONDS, Reaper
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.server.config import Config
from eyrie_trio.store.tables import purge
from eyrie_trio.testing import Hang, Say, Wait
from tests.support.board import kit_on_disk, leftovers, new_session, new_subtask, new_task
from tests.support.invariants import check_log
from tests.support.kit import first, rig_of, taking


@pytest.fixture
def passes(monkeypatch):
    """The time at which each of the reaper's passes began."""
    times, real_pass = [], Reaper._pass

    async def counted_pass(*args):
        times.append(trio.current_time())
        await real_pass(*args)

    monkeypatch.setattr(Reaper, "_pass", counted_pass)
    return times


async def used_session(kit, task=None, *, events=0):
    """A session with a raw file, an upload and, if asked, copies of its first event up to that number."""
    session = await (new_session(kit, task) if task else kit.session())
    await kit.turn(session, Say("Hello"))
    await kit.client.upload.create(session["id"], b"png", "image/png")
    await kit.client.session.close(session["id"])
    db = rig_of(kit).db
    key, last_seq = db.execute("SELECT key, last_seq FROM sessions WHERE id = ?", (session["id"],)).get
    if events:
        with db.transaction():
            db.execute(
                """WITH RECURSIVE numbers (n) AS (
                       VALUES (?2 + 1) UNION ALL SELECT n + 1 FROM numbers WHERE n < ?3)
                   INSERT INTO events (session_key, seq, type, tier, body)
                   SELECT ?1, n, type, tier, body FROM numbers, events WHERE session_key = ?1 AND seq = 1""",
                (key, last_seq, events),
            )
            db.execute("UPDATE sessions SET last_seq = ? WHERE key = ?", (events, key))
    return session


def folders_of(kit, session):
    return [folder.parent.name for folder in sorted(rig_of(kit).home.glob(f"*/{session['id']}"))]


def stored_events(kit):
    return rig_of(kit).db.execute("SELECT count(*) FROM events").get


async def test_a_huge_session_goes_after_the_reply_while_another_streams(tmp_path, autojump_clock):
    async with kit_on_disk(tmp_path, Config()) as kit:
        huge, other = await used_session(kit, events=200_000), await kit.session()
        before = await kit.client.debug.storage()
        assert before["events"] == 200_000
        assert folders_of(kit, huge) == ["agent-events", "uploads"]

        await kit.client.task.delete(huge["taskId"])
        assert stored_events(kit) > 190_000
        events = await kit.turn(other, *(Say(str(number)) for number in range(20)))
        check_log(events)
        assert (await kit.client.debug.storage())["events"] > 100_000

        await wait_all_tasks_blocked()
        after = await kit.client.debug.storage()
        assert (after["events"], stored_events(kit), after["backlog"]) == (len(events), len(events), 0)
        assert after["dbBytes"] == (tmp_path / "home/eyrie.db").stat().st_size
        assert after["dbBytes"] + after["walBytes"] < before["dbBytes"] / 10
        assert folders_of(kit, huge) == []


async def test_a_folder_that_cannot_go_keeps_only_its_own_tombstone_for_a_minute(passes, eyrie_kit):
    stuck, other = await used_session(eyrie_kit), await used_session(eyrie_kit)
    folder = rig_of(eyrie_kit).home / "uploads" / stuck["id"]
    shutil.move(folder, eyrie_kit.cwd / "mine")
    folder.symlink_to(eyrie_kit.cwd / "mine")  # Removal refuses to follow it, even for root.
    passes.clear()

    await eyrie_kit.client.project.delete(stuck["projectId"])
    await wait_all_tasks_blocked()
    db = rig_of(eyrie_kit).db
    assert db.execute("SELECT id, task_id FROM sessions").fetchall() == [(stuck["id"], stuck["taskId"])]
    assert db.execute("SELECT id FROM tasks").get == stuck["taskId"]
    assert folders_of(eyrie_kit, other) == []
    assert len(list((eyrie_kit.cwd / "mine").iterdir())) == 1

    folder.unlink()
    await trio.sleep(RETRY_SECONDS - 1)
    assert (await eyrie_kit.client.debug.storage())["backlog"] == 3
    await trio.sleep(2)
    assert await leftovers(eyrie_kit) == set()
    assert [time - passes[0] for time in passes] == [0, 60]


async def test_requests_during_a_pass_merge_into_one_more(passes, eyrie_kit):
    big = await used_session(eyrie_kit, events=20_000)
    small = [await eyrie_kit.session() for _ in range(5)]
    passes.clear()
    for session in (big, *small):
        await eyrie_kit.client.session.delete(session["id"])
    assert await leftovers(eyrie_kit) == {"projects", "tasks"}
    assert len(passes) == 2


@pytest.mark.parametrize("crash", [False, True])
async def test_a_pass_that_a_restart_cuts_off_goes_on(eyrie_kit, monkeypatch, crash):
    session = await used_session(eyrie_kit, events=20_000)
    batches_by_daemon, real_step = {}, purge.delete_some_events

    def counted_step(db, session_id):
        batches_by_daemon[db] = batches_by_daemon.get(db, 0) + 1
        return real_step(db, session_id)

    monkeypatch.setattr(purge, "delete_some_events", counted_step)
    await eyrie_kit.client.project.delete(session["projectId"])
    while stored_events(eyrie_kit) == 20_000:
        await eyrie_kit.client.initialize()
    await eyrie_kit.restart(crash=crash)
    assert await leftovers(eyrie_kit) == set()
    assert folders_of(eyrie_kit, session) == []
    assert [batches > 0 for batches in batches_by_daemon.values()] == [True, True]


async def test_a_tree_fifty_deep_goes_in_one_pass(passes, eyrie_kit):
    line = [await new_task(eyrie_kit)]
    while len(line) < 50:
        line.append(await new_subtask(eyrie_kit, line[-1], working_dir=str(eyrie_kit.cwd)))
    await used_session(eyrie_kit, line[-1])
    passes.clear()
    deleted = await eyrie_kit.client.task.delete(line[0]["id"])
    assert deleted == {"id": line[0]["id"], "deletedTaskIds": [task["id"] for task in line]}
    assert await leftovers(eyrie_kit) == {"projects"}
    await trio.sleep(10 * RETRY_SECONDS)
    assert len(passes) == 1


async def test_a_deletion_looks_at_no_other_sessions_folder(eyrie_kit, monkeypatch):
    _kept, deleted = await used_session(eyrie_kit), await used_session(eyrie_kit)
    looked_at = []
    monkeypatch.setattr(purge, "was_reaped", lambda _db, name: looked_at.append(name))
    await eyrie_kit.client.session.delete(deleted["id"])
    await wait_all_tasks_blocked()
    assert folders_of(eyrie_kit, deleted) == []
    assert looked_at == []


async def test_the_sweep_takes_only_the_folders_of_sessions_that_it_has_reaped(eyrie_kit):
    session, home = await used_session(eyrie_kit), rig_of(eyrie_kit).home
    reaped, unknown = await used_session(eyrie_kit), {"id": new_id()}  # As after a stale backup's return.
    await eyrie_kit.client.session.archive(session["id"])
    await eyrie_kit.client.session.delete(reaped["id"])
    await wait_all_tasks_blocked()
    raw_bytes = (await eyrie_kit.client.debug.storage())["rawBytes"]
    for root in (home / "agent-events", home / "uploads"):
        for name in (reaped["id"], unknown["id"], "avatars"):
            shutil.copytree(root / session["id"], root / name)
        (root / "link").symlink_to(eyrie_kit.cwd)
    (eyrie_kit.cwd / "mine").touch()
    await eyrie_kit.restart()
    assert folders_of(eyrie_kit, reaped) == []
    for kept in (unknown, {"id": "avatars"}):
        assert folders_of(eyrie_kit, kept) == ["agent-events", "uploads"]
    assert folders_of(eyrie_kit, session) == ["agent-events", "uploads"]
    assert (eyrie_kit.cwd / "mine").exists()
    [raw_file] = (home / "agent-events" / session["id"]).iterdir()
    assert (await eyrie_kit.client.debug.storage())["rawBytes"] == raw_bytes == raw_file.stat().st_size


@pytest.mark.parametrize(("cap", "finished_kept"), [(0, 5), (70_000, 2)])
async def test_past_the_cap_the_oldest_finished_runs_lose_their_raw_files(
    tmp_path, autojump_clock, cap, finished_kept
):
    async with kit_on_disk(tmp_path, Config(raw_bytes_max=cap)) as kit:
        busy, session, text = await kit.session(), await kit.session(), Say("x" * 10_000)
        open_run = await kit.client.turn.start(busy["id"], kit.script(text, Wait()))
        run_ids = [(await kit.turn(session, text))[0]["runId"] for _ in range(5)]
        await wait_all_tasks_blocked()
        files = list((tmp_path / "home/agent-events").glob("*/*"))
        assert {file.name.split(".")[0] for file in files} == {open_run["id"], *run_ids[-finished_kept:]}
        assert (await kit.client.debug.storage())["rawBytes"] == sum(file.stat().st_size for file in files)
        check_log(await kit.events(session))


async def test_a_session_is_not_reaped_while_its_agent_lives(eyrie_kit):
    session, other = await eyrie_kit.session(), await eyrie_kit.session()
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Say("Hi"), Hang()))
    await first(eyrie_kit, session, "message.completed")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(eyrie_kit.client.project.delete, session["projectId"])
        await trio.sleep(1)
        await eyrie_kit.client.project.delete((await new_task(eyrie_kit))["projectId"])
        await wait_all_tasks_blocked()
        assert rig_of(eyrie_kit).db.execute("SELECT id FROM sessions").get == session["id"] != other["id"]
        assert (eyrie_kit.agents_running, folders_of(eyrie_kit, session)) == (1, ["agent-events"])
    assert await leftovers(eyrie_kit) == set()
    assert (eyrie_kit.agents_running, folders_of(eyrie_kit, session)) == (0, [])


@pytest.mark.parametrize("seconds", [0, 0.5, 1, 1.5, 3])
async def test_deleting_at_any_moment_of_a_turn_leaves_nothing(eyrie_kit, seconds):
    rig_of(eyrie_kit).provider.handshake = taking(1)
    session = await eyrie_kit.session()
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(Say(*"a" * 10, every=0.1)))
    await eyrie_kit.client.queue.add(session["id"], "And then")
    await trio.sleep(seconds)
    await eyrie_kit.client.project.delete(session["projectId"])
    assert await leftovers(eyrie_kit) == set()
    await trio.sleep(10)
    assert (eyrie_kit.agents_running, folders_of(eyrie_kit, session)) == (0, [])


async def test_a_daemon_with_nothing_to_reap_sets_no_timer(eyrie_kit):
    await eyrie_kit.client.session.delete((await used_session(eyrie_kit))["id"])
    await trio.sleep(RETRY_SECONDS / 2)
    assert trio.lowlevel.current_statistics().seconds_to_next_deadline > RETRY_SECONDS
    await trio.sleep(AGE_SECONDS)  # The compactor looks once more, when the run would have been old enough.
    assert trio.lowlevel.current_statistics().seconds_to_next_deadline == math.inf
