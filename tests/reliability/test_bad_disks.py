"""A real daemon on a disk that is full, read-only or damaged."""

import os
import re
import shutil
from contextlib import closing

import apsw
import pytest

from eyrie_trio.protocol.limits import MIB
from eyrie_trio.store.db.upgrade import RESERVE_BYTES
from tests.reliability.small_disk import small_disk
from tests.store.sample_home import RELEASED
from tests.support.board import new_repository
from tests.support.daemon import Daemon, Refused, Session
from tests.support.fake_agent import add_fake_agent, processes_in

SIX_MEBIBYTES = "for _ in range(300): say(final=os.urandom(10_000).hex())"
ENDLESS = "while True: say(final=os.urandom(10_000).hex())"


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path, 64 * MIB) as disk:
        yield disk


def set_up(daemon, disk, cwd):
    """A session that is worth deleting, in a home that has its reserve."""
    add_fake_agent(daemon)
    session = daemon.session("fake", cwd)
    session.turn(SIX_MEBIBYTES)
    daemon.call("search.query", text="index it now")
    daemon.poll(lambda: (disk.view / "home/eyrie.reserve").stat().st_size == RESERVE_BYTES)
    return session


def delete(session):
    session.call("session.delete")
    session.daemon.poll(lambda: session.daemon.call("debug.storage")["backlog"] == 0)


def test_a_snapshot_of_more_than_the_disk_holds_is_given_up_and_the_turn_ends(disk, tmp_path):
    repository = new_repository(tmp_path / "repository")
    for number in range(20):
        (repository / f"photo{number}").write_bytes(os.urandom(4_000_000))
    with disk.daemon() as daemon:
        add_fake_agent(daemon)

        events = daemon.session("fake", repository).turn("say(final='Hello.')")

        assert [event["code"] for event in events if event["type"] == "notice"] == ["snapshot.skipped"]
        assert events[-1]["status"] == "completed"
        daemon.poll(lambda: disk.free_bytes > 52 * MIB)


def test_a_turn_that_fills_the_disk_fails_once_a_deletion_has_made_room(disk, tmp_path):
    with disk.daemon() as daemon:
        old = set_up(daemon, disk, tmp_path)
        old.call("session.close")
        session = daemon.session("fake", tmp_path)
        disk.fill(leaving=3 * MIB)
        run = session.start(ENDLESS)
        session.wait_for("message.completed")
        daemon.poll(lambda: len(processes_in(tmp_path)) == 1)  # Only the disk's holder.

        with pytest.raises(Refused, match=r"storage\.failed.*free space"):
            session.start("say('More.')")
        assert old.stored() == old.live

        delete(old)
        *_, notice, ending = session.finish(run)
        assert notice["code"] == "output.lost"
        assert (ending["status"], ending["error"]["code"]) == ("failed", "storage.failed")
        assert session.turn("say('Room again.')")[-1]["status"] == "completed"
        session.check()


@pytest.mark.parametrize("room", [0, 2 * MIB])
def test_compaction_on_a_full_disk_loses_nothing_and_is_finished_later(disk, tmp_path, room):
    with disk.daemon() as daemon:
        session = set_up(daemon, disk, tmp_path)
        session.call("session.close")
        run_id = session.live[0]["runId"]

        def read():
            return session.stored(), session.call("debug.raw", runId=run_id, afterRawSeq=280)

        before = read()
        disk.fill(leaving=room)
        with pytest.raises(Refused, match=r"storage\.failed.*free space"):
            daemon.call("storage.compact")
        assert read() == before
        assert [file.suffix for file in disk.view.glob("home/agent-events/*/*")] == [".jsonl"]

        disk.empty()
        daemon.call("storage.compact")
        assert read() == before
        assert [file.suffix for file in disk.view.glob("home/agent-events/*/*")] == [".xz"]


@pytest.mark.parametrize("end", [Daemon.stop, Daemon.kill])
def test_on_a_full_disk_it_starts_recovers_reads_and_deletes(disk, tmp_path, end):
    with disk.daemon() as daemon:
        big, small = set_up(daemon, disk, tmp_path), daemon.session("fake", tmp_path)
        small.start("ask()")
        small.wait_for("approval.requested")
        end(daemon)
    for raw_file in disk.view.glob("home/agent-events/*/*"):
        raw_file.unlink()  # Whatever is freed has to come from the database.
    disk.fill()

    with disk.daemon() as daemon:
        sent, big, small = big.live, Session(daemon, big.id), Session(daemon, small.id)
        assert big.stored() == sent
        small.check()
        for session in (small, big):  # The first frees nothing, and must not use up the means to delete.
            disk.fill()
            delete(session)
        daemon.poll(lambda: daemon.call("debug.storage")["dbBytes"] < MIB)
        assert daemon.session("fake", tmp_path).turn("say('Room again.')")[-1]["status"] == "completed"
    assert disk.free_bytes > 5 * MIB


def contents(home):
    return {file.name: file.read_bytes() for file in home.glob("eyrie.db*")}


def expect_refusal(daemon, cause):
    with daemon, pytest.raises(Refused, match=rf"storage\.failed.*{cause}"):
        daemon.call("initialize")
    assert daemon.process.returncode == 1


@pytest.mark.parametrize(
    ("name", "cause"), [("home", "Read-only file system"), ("home/eyrie.db", "read-only")]
)
def test_a_read_only_home_is_refused_and_left_untouched(disk, name, cause):
    with disk.daemon() as daemon:
        daemon.call("project.create", name="Kept")
    disk.make_read_only(name)
    before = contents(disk.view / "home")

    expect_refusal(disk.daemon(), cause)
    assert contents(disk.view / "home") == before


def used_session(folder):
    with Daemon.at(folder) as daemon:
        add_fake_agent(daemon)
        session = daemon.session("fake", folder)
        session.turn("say('Hello.')")
    return session.id


def damage(home, table):
    with closing(apsw.Connection(str(home / "eyrie.db"))) as connection:
        size = connection.pragma("page_size")
        roots = connection.execute(
            "SELECT rootpage FROM sqlite_schema WHERE tbl_name = ? AND rootpage", (table,)
        ).fetchall()
    with (home / "eyrie.db").open("r+b") as file:
        for (page,) in roots:
            file.seek((page - 1) * size)
            file.write(b"\xff" * size)
    return contents(home)


@pytest.mark.parametrize("table", ["providers", "agent_processes", "runs", "sessions"])
def test_damage_that_the_start_meets_is_refused_and_left_untouched(tmp_path, table):
    used_session(tmp_path)
    before = damage(tmp_path / ".eyrie", table)

    expect_refusal(Daemon.at(tmp_path), "damaged.*Restore it")
    assert contents(tmp_path / ".eyrie") == before


def test_a_database_that_was_cut_short_is_refused_and_left_untouched(tmp_path):
    used_session(tmp_path)
    path = tmp_path / ".eyrie/eyrie.db"
    path.write_bytes(half := path.read_bytes()[: path.stat().st_size // 2])

    expect_refusal(Daemon.at(tmp_path), "damaged")
    assert contents(path.parent) == {"eyrie.db": half}


def test_damage_elsewhere_fails_only_the_requests_that_meet_it(tmp_path):
    session_id = used_session(tmp_path)
    before = damage(tmp_path / ".eyrie", "events")

    with Daemon.at(tmp_path) as daemon:
        for method, params in [("events.list", {}), ("session.snapshot", {}), ("turn.start", {"text": "Hi"})]:
            with pytest.raises(Refused, match=r"storage\.failed.*damaged.*Restore it"):
                daemon.call(method, sessionId=session_id, **params)
        assert daemon.call("session.get", sessionId=session_id)["status"] == "suspended"
    assert daemon.process.returncode == 0
    assert contents(tmp_path / ".eyrie") == before


def lay_out_first_format(home):
    """The released sample, with 12 MiB more in its search index, which the upgrade drops."""
    shutil.copytree(RELEASED / "1/home", home)
    with closing(apsw.Connection(":memory:")) as connection:
        connection.execute((RELEASED / "1/eyrie.sql").read_text(encoding="utf-8")).fetchall()
        texts = [(number,) for number in range(3000)]
        connection.executemany(
            "INSERT INTO search_texts VALUES (NULL, 0, ?, 0, hex(randomblob(2000)))", texts
        )
        (home / "eyrie.db").write_bytes(connection.serialize("main"))
    return home / "eyrie.db"


@pytest.mark.parametrize("room", [0, 1.05, 1.95])
def test_an_upgrade_without_room_changes_nothing_and_names_enough(disk, room):
    database = lay_out_first_format(disk.view / "home")
    disk.fill(leaving=int(room * database.stat().st_size))
    with disk.daemon() as daemon, pytest.raises(Refused, match="MiB") as refusal:
        daemon.call("initialize")
    with closing(apsw.Connection(":memory:")) as connection:
        content = database.read_bytes()
        connection.deserialize("main", content[:18] + b"\1\1" + content[20:])  # In memory there is no WAL.
        assert connection.pragma("user_version") == 1
        assert connection.execute("SELECT count(*) FROM search_texts WHERE session_key = 0").get == 3000

    disk.fill(leaving=int(re.search(r"(\d+) MiB", refusal.value.message)[1]) * MIB)
    with disk.daemon() as daemon:
        assert daemon.call("session.list")["items"]
    assert database.stat().st_size < MIB
