import lzma
import os
import random
import sys
from contextlib import closing

import apsw
import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from eyrie_trio.maintenance.compactor import AGE_SECONDS
from eyrie_trio.protocol import events
from eyrie_trio.protocol.limits import KIB
from eyrie_trio.server.config import Config
from eyrie_trio.server.startup import open_daemon
from eyrie_trio.store.db.database import open_database
from eyrie_trio.store.files import xz
from eyrie_trio.store.log.compression import MARK
from eyrie_trio.testing import Background, Say, Wait
from tests.support.board import kit_on_disk
from tests.support.kit import Emit, refused, rig_of


def noise(seed, chars):
    """It deflates to about half."""
    return random.Random(seed).randbytes(chars // 2).hex()


def edit_of(text, call_id="edit"):
    """A call that has the same text three times."""
    diffs = [{"path": "/a", "kind": "add", "unified": "", "newText": text}]
    return Emit(
        events.ToolStarted(call_id, "Write", "edit", "Write the parser", {"content": text}, diffs=diffs),
        events.ToolCompleted(call_id, "completed", diffs=diffs),
    )


async def busy_session(kit):
    session = await kit.session()
    await kit.turn(session, Say("The parser ", noise(1, 3000), every=0.3), edit_of(noise(2, 400 * KIB)))
    await kit.turn(session, *(edit_of(noise(n, 200 * KIB), f"edit{n}") for n in range(3)), Say("存储" * 900))
    return session


async def raw_pages(kit, session, limit=2):
    pages = []
    for run in (await kit.client.run.list(session["id"]))["items"]:
        after = 0
        while (
            page := await kit.client.debug.raw(session["id"], run["id"], after_raw_seq=after, limit=limit)
        )["items"]:
            pages.append(page)
            after = page["items"][-1]["rawSeq"]
    return pages


async def all_that_is_read(kit, session):
    client, session_id = kit.client, session["id"]
    cursors = range((await client.session.get(session_id))["lastSeq"] + 1)
    snapshot = await client.session.snapshot(session_id, limit=2)
    (exported := kit.cwd / "export.md").unlink(missing_ok=True)
    await client.session.export(session_id, str(exported), format="markdown")
    return [
        [await client.events.list(session_id, after_seq=seq, view="full") for seq in cursors],
        [await client.events.list(session_id, before_seq=seq + 1) for seq in cursors],
        (snapshot["page"], snapshot["open"]),
        await raw_pages(kit, session),
        exported.read_bytes(),
    ]


def packed_seqs(kit):
    rows = rig_of(kit).db.execute("SELECT seq, body FROM events ORDER BY seq")
    return [seq for seq, body in rows if body.startswith(MARK)]


def raw_files(kit):
    return sorted(rig_of(kit).home.glob("agent-events/*/*"))


def suffixes(kit):
    return sorted(file.suffix for file in raw_files(kit))


async def assert_count_is_true(kit):
    assert (await kit.client.debug.storage())["rawBytes"] == sum(it.stat().st_size for it in raw_files(kit))


async def test_every_page_reads_back_as_before(eyrie_kit):
    session = await busy_session(eyrie_kit)
    before = await all_that_is_read(eyrie_kit, session)
    assert before[0][0]["throughSeq"] < before[0][0]["lastSeq"], "no page is cut by its size"
    await eyrie_kit.client.storage.compact()

    assert packed_seqs(eyrie_kit)
    assert suffixes(eyrie_kit) == [".xz", ".xz"]
    assert await all_that_is_read(eyrie_kit, session) == before


async def test_a_text_is_stored_once_and_the_disk_gets_the_room(tmp_path, autojump_clock):
    async with kit_on_disk(tmp_path, Config()) as kit:
        session = await kit.session()
        empty = await kit.client.storage.compact()
        await kit.turn(session, edit_of(noise(1, 1000 * KIB)))
        [plain] = [file.read_bytes() for file in raw_files(kit)]
        after = await kit.client.storage.compact()

        assert 500 * KIB < after["dbBytes"] - empty["dbBytes"] < 700 * KIB
        assert after["walBytes"] == 0
        assert [lzma.decompress(file.read_bytes()) for file in raw_files(kit)] == [plain]
        await assert_count_is_true(kit)


async def test_search_forks_and_archives_read_packed_events(eyrie_kit):
    client, session = eyrie_kit.client, await eyrie_kit.session()
    await eyrie_kit.turn(session, Say("A needle " + noise(1, 3000)), edit_of(noise(2, 3000)))

    async def contents(of):
        return [(it.get("text"), it.get("input"), it.get("diffs")) for it in await eyrie_kit.events(of)]

    written = await contents(session)
    await client.storage.compact()
    assert len((await client.search.query("needle"))["items"]) == 1
    fork = await client.session.fork(session["id"])
    await client.session.export(session["id"], archive := str(eyrie_kit.cwd / "session.eyrie"))
    imported = await client.session.import_(archive, cwd=str(eyrie_kit.cwd))
    await client.storage.compact()
    await client.session.delete(session["id"])
    await wait_all_tasks_blocked()

    assert await contents(fork) == await contents(imported) == written


async def test_a_run_is_compacted_at_an_hour_and_a_restart_catches_up(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, edit_of(noise(1, 3000)))
    await trio.sleep(AGE_SECONDS - 1)
    assert (suffixes(eyrie_kit), packed_seqs(eyrie_kit)) == ([".jsonl"], [])
    await trio.sleep(2)
    assert (suffixes(eyrie_kit), len(packed_seqs(eyrie_kit))) == ([".xz"], 2)

    await eyrie_kit.turn(session, Say("Short."))
    rig_of(eyrie_kit).db.execute("UPDATE runs SET completed_at = completed_at - ?", (AGE_SECONDS * 1000,))
    await eyrie_kit.restart(crash=True)
    assert suffixes(eyrie_kit) == [".xz", ".xz"]

    statements = []
    rig_of(eyrie_kit).db.connection.exec_trace = lambda _cursor, sql, _values: not statements.append(sql)
    await trio.sleep(100 * AGE_SECONDS)
    assert statements == [], "it woke with nothing to do"


async def test_an_old_run_waits_for_its_agent_to_stop(tmp_path, autojump_clock):
    async with kit_on_disk(tmp_path, Config(idle_seconds=10 * AGE_SECONDS)) as kit:
        session = await kit.session()
        await kit.turn(session, edit_of(noise(1, 3000)))
        await kit.client.session.close((await kit.session())["id"])
        await trio.sleep(2 * AGE_SECONDS)
        assert suffixes(kit) == [".jsonl"]
        await kit.client.session.close(session["id"])
        await wait_all_tasks_blocked()
        assert suffixes(kit) == [".xz"]

        await kit.client.session.fork(session["id"])
        await wait_all_tasks_blocked()
        assert len(packed_seqs(kit)) == 4, "a fork's runs are as old as the original's"


def print_late(kit, session, run_id, text):
    """As an idle agent does after its turn."""
    files = rig_of(kit).daemon._manager.services.raw_files
    files.append(session["id"], run_id, [([b'"%b"' % text.encode()], ())])


async def test_an_idle_agent_goes_on_printing_during_and_after_compaction(eyrie_kit, monkeypatch):
    session = await eyrie_kit.session()
    run_id = (await eyrie_kit.turn(session, Say("a")))[0]["runId"]
    late, fsync = ["during"], os.fsync

    def print_and_sync(file):
        if late:
            print_late(eyrie_kit, session, run_id, late.pop())
        fsync(file)

    monkeypatch.setattr(os, "fsync", print_and_sync)
    await eyrie_kit.client.storage.compact()
    assert (suffixes(eyrie_kit), eyrie_kit.agents_running) == ([".xz"], 1)
    print_late(eyrie_kit, session, run_id, "after")
    [page] = await raw_pages(eyrie_kit, session, limit=100)
    assert [line["raw"] for line in page["items"][-2:]] == ["during", "after"]
    assert [line["rawSeq"] for line in page["items"]] == list(range(1, len(page["items"]) + 1))

    await trio.sleep(AGE_SECONDS + 1)
    assert suffixes(eyrie_kit) == [".xz"]
    assert await raw_pages(eyrie_kit, session, limit=100) == [page]
    await assert_count_is_true(eyrie_kit)


async def test_a_snapshot_has_as_much_of_a_job_that_is_still_running(eyrie_kit):
    session = await eyrie_kit.session()
    output = [events.ToolDelta("t", letter * 1024 * KIB) for letter in "abcdef"]
    job = Background(Emit(events.ToolStarted("t", "sh", "execute", "serve"), *output), Wait())
    await eyrie_kit.turn(session, job, Wait(1))
    before = await eyrie_kit.client.session.snapshot(session["id"], limit=1)
    await eyrie_kit.client.storage.compact()

    assert len(before["open"]) == 5
    assert await eyrie_kit.client.session.snapshot(session["id"], limit=1) == before


@pytest.mark.parametrize("step", ["replace", "unlink", "lzma"])
async def test_a_failure_is_reported_and_loses_nothing(eyrie_kit, monkeypatch, step):
    """Windows refuses the first two while another program has the file open."""
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, Say("a"))
    before, unlink = await raw_pages(eyrie_kit, session), type(eyrie_kit.cwd).unlink

    def refuse(*_paths):
        raise PermissionError("replace or unlink refused")

    with monkeypatch.context() as patch:
        if step == "replace":
            patch.setattr(os, "replace", refuse)
        elif step == "unlink":
            patch.setattr("pathlib.Path.unlink", lambda it: (refuse if it.suffix == ".jsonl" else unlink)(it))
        else:
            patch.setitem(sys.modules, "lzma", None)
        with refused("storage.failed", step):
            await eyrie_kit.client.storage.compact()
    assert ".partial" not in suffixes(eyrie_kit)
    assert await raw_pages(eyrie_kit, session) == before
    await assert_count_is_true(eyrie_kit)

    await eyrie_kit.client.storage.compact()
    assert (suffixes(eyrie_kit), await raw_pages(eyrie_kit, session)) == ([".xz"], before)
    await assert_count_is_true(eyrie_kit)


async def test_the_cap_takes_compressed_files_too(tmp_path, autojump_clock):
    async with kit_on_disk(tmp_path, Config(raw_bytes_max=20 * KIB)) as kit:
        session = await kit.session()
        run_id = (await kit.turn(session, Say("a")))[0]["runId"]
        await kit.client.storage.compact()
        print_late(kit, session, run_id, noise(1, 30 * KIB))
        assert suffixes(kit) == [".jsonl", ".xz"]
        last_id = (await kit.turn(session, Say("b")))[0]["runId"]
        await wait_all_tasks_blocked()

        assert [file.name for file in raw_files(kit)] == [f"{last_id}.raw.jsonl"]
        await assert_count_is_true(kit)


@pytest.mark.parametrize("rounds", [0, 5, 30, 60, 90, 120, 150, 10_000])
async def test_a_delete_is_final_at_any_point_of_compaction(tmp_path, autojump_clock, monkeypatch, rounds):
    monkeypatch.setattr(xz, "BLOCK_BYTES", 4 * KIB)
    async with kit_on_disk(tmp_path, Config()) as kit:
        session = await kit.session()
        await kit.turn(session, edit_of(text := noise(1, 100 * KIB)))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(kit.client.storage.compact)
            for _ in range(rounds):
                await trio.lowlevel.checkpoint()
            bodies = [body for (body,) in rig_of(kit).db.execute("SELECT body FROM events")]
            await kit.client.session.delete(session["id"])
        await wait_all_tasks_blocked()

        info = await kit.client.debug.storage()
        assert (info["backlog"], info["rawBytes"], raw_files(kit)) == (0, 0, [])
    stored = (tmp_path / "home/eyrie.db").read_bytes()
    assert text[:40].encode() not in stored
    assert max(bodies, key=len)[2000:2040] not in stored
    with closing(apsw.Connection(str(tmp_path / "home/eyrie.db"))) as connection:
        assert connection.execute("SELECT count(*) FROM events").get == 0


@pytest.mark.parametrize("is_packed", [False, True])
async def test_damage_costs_only_the_events_that_need_that_row(eyrie_kit, is_packed):
    session = await eyrie_kit.session()
    written = await eyrie_kit.turn(session, edit_of(noise(1, 3000)), Say(noise(2, 3000)))
    started, completed = [it["sessionSeq"] for it in written if it["type"].startswith("tool.")]
    if is_packed:
        await eyrie_kit.client.storage.compact()
    rig_of(eyrie_kit).db.execute("UPDATE events SET body = substr(body, 1, 1500) WHERE seq = ?", (started,))
    await eyrie_kit.client.storage.compact()

    served = await eyrie_kit.events(session)
    changed = {
        now["sessionSeq"]: now["code"] for now, then in zip(served, written, strict=True) if now != then
    }
    assert changed == dict.fromkeys([started, completed] if is_packed else [started], "event.damaged")


async def test_a_shared_daemon_stays_until_it_has_caught_up(tmp_path, autojump_clock):
    async def slowly(work):
        await trio.sleep(60)
        return work()

    async with kit_on_disk(tmp_path, Config()) as kit:
        await kit.turn(await kit.session(), Say("a"))
        later = rig_of(kit).now() + AGE_SECONDS * 1000
    with closing(open_database(str(tmp_path / "home/eyrie.db"), now=lambda: later)) as db:
        async with open_daemon(db, tmp_path / "home", Config(), {}, slowly) as daemon:
            await wait_all_tasks_blocked()
            await daemon.stop_when_unneeded(3)
    assert suffixes(kit) == [".xz"]
