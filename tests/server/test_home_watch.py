"""What happens to a home under a running daemon."""

import shutil

import pytest

from tests.support.daemon import PATIENCE_SECONDS, Daemon, Refused, Session, eventually

either_daemon = pytest.mark.parametrize("kind", ["plain", "relay"])


def in_mid_turn(home, kind):
    session = getattr(home, kind)().session("demo", home.work)
    run = session.start("slow")
    session.wait_for("message.delta")
    return session, run


def wait_for_the_end(home, client):
    assert client.process.wait(PATIENCE_SECONDS) == 0
    client.drain()
    eventually(lambda: not home.daemons())


@pytest.mark.parametrize("names", [["socket"], ["lock"], ["lock", "socket"]])
def test_a_shared_daemon_makes_them_again_and_stays_the_only_one(shared_home, names):
    pid = shared_home.relay().call("initialize")["pid"]
    for name in names:
        (shared_home.path / name).unlink()

    assert shared_home.relay().call("initialize")["pid"] == pid
    eventually(lambda: (shared_home.path / "lock").read_text().split() == [str(pid), "shared"])
    assert len(shared_home.daemons()) == 1


def test_a_sidecar_whose_lock_is_replaced_still_owns_the_home(shared_home):
    pid = shared_home.plain().call("initialize")["pid"]
    (shared_home.path / "other").touch()
    (shared_home.path / "other").replace(shared_home.path / "lock")

    with pytest.raises(Refused, match=rf"home\.busy.*pid {pid}"):
        shared_home.plain().call("initialize")


@either_daemon
def test_a_removed_home_stops_the_daemon_and_stays_removed(shared_home, kind):
    session, _run = in_mid_turn(shared_home, kind)
    shutil.rmtree(shared_home.path)
    wait_for_the_end(shared_home, session.daemon)

    assert "run.completed" not in [event["type"] for event in session.live]  # It could not be stored.
    assert not shared_home.path.exists()


@either_daemon
def test_a_moved_home_has_all_that_was_sent_and_its_old_place_gets_nothing(shared_home, kind, tmp_path):
    session, run = in_mid_turn(shared_home, kind)
    moved = shared_home.path.rename(tmp_path / "moved")
    shared_home.path.mkdir()
    wait_for_the_end(shared_home, session.daemon)

    assert list(shared_home.path.iterdir()) == []
    with Daemon.at(tmp_path, EYRIE_HOME=str(moved)) as daemon:
        assert Session(daemon, session.id).stored() == session.live
        assert daemon.call("run.get", runId=run["id"])["status"] == "interrupted"


def test_an_idle_daemon_stops_when_a_folder_above_its_home_is_moved(tmp_path):
    with Daemon.at(tmp_path / "user") as daemon:
        daemon.call("initialize")
        (tmp_path / "user").rename(tmp_path / "renamed")

        assert daemon.process.wait(PATIENCE_SECONDS) == 0
    assert not (tmp_path / "user").exists()


@pytest.mark.parametrize("name", ["eyrie.db", "eyrie.db-wal"])
def test_a_database_that_is_parted_from_its_wal_has_all_that_was_sent(shared_home, name, tmp_path):
    session, _run = in_mid_turn(shared_home, "plain")
    taken = (shared_home.path / name).rename(tmp_path / name)
    wait_for_the_end(shared_home, session.daemon)
    if name == "eyrie.db":
        taken.rename(shared_home.path / name)

    assert Session(shared_home.plain(), session.id).stored()[: len(session.live)] == session.live
