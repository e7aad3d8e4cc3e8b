"""How the shared daemon starts, whom it admits and when it leaves."""

import os
import stat
import subprocess
import sys
import time
from contextlib import closing

import apsw
import psutil
import pytest

from eyrie_trio.protocol import EyrieError
from eyrie_trio.server import relay
from eyrie_trio.server.home import lock_home, sign
from eyrie_trio.server.shared import LINGER_SECONDS
from tests.support.daemon import EYRIE, PATIENCE_SECONDS, Refused, Session, eventually
from tests.support.shared import SharedHome

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def pid_seen_by_a_crowd(home):
    crowd = [home.relay() for _ in range(10)]
    requests = [client.send("initialize") for client in crowd]
    [pid] = {client.result(request)["pid"] for client, request in zip(crowd, requests, strict=True)}
    assert [daemon.pid for daemon in home.daemons()] == [pid]
    return pid


def test_ten_relays_at_once_share_one_daemon(shared_home):
    pid_seen_by_a_crowd(shared_home)

    assert (shared_home.path / "eyrie.log").read_text() == ""


def test_ten_relays_after_a_kill_share_one_daemon(shared_home):
    old_pid = shared_home.relay().call("initialize")["pid"]
    shared_home.daemons()[0].kill()

    assert pid_seen_by_a_crowd(shared_home) != old_pid


def test_ten_relays_wait_for_a_daemon_that_is_exiting(shared_home):
    session = shared_home.relay().session("demo", shared_home.work)
    session.start("slow")
    session.wait_for("message.delta")
    [old] = shared_home.daemons()
    for agent in old.children():
        agent.suspend()  # It cannot acknowledge the interrupt, so the shutdown takes seconds.
    session.daemon.call("daemon.shutdown")

    assert pid_seen_by_a_crowd(shared_home) != old.pid


def test_an_open_run_keeps_it_and_then_it_exits_by_itself(shared_home):
    first = shared_home.relay().session("demo", shared_home.work)
    run = first.start("write")
    approval_id = first.wait_for("approval.requested")["approvalId"]
    [daemon] = shared_home.daemons()
    [agent] = daemon.children()
    assert first.daemon.stop() == 0
    time.sleep(LINGER_SECONDS + 1)

    second = Session(shared_home.relay(), first.id)
    second.call("approval.respond", approvalId=approval_id, decision="deny")
    assert second.finish(run)[-1]["status"] == "completed"
    second.daemon.stop()

    eventually(lambda: not shared_home.daemons())
    assert not agent.is_running()
    assert not (shared_home.path / "socket").exists()


def test_a_warm_agent_does_not_keep_it(shared_home):
    session = shared_home.relay().session("demo", shared_home.work)
    session.call("session.warm")
    [agent] = shared_home.daemons()[0].children()
    session.daemon.stop()

    eventually(lambda: not shared_home.daemons())
    assert not agent.is_running()


@linux_only
def test_it_never_wakes_while_its_client_is_quiet(shared_home):
    shared_home.relay().call("initialize")
    [daemon] = shared_home.daemons()

    def sleeps_through_a_linger():
        before = daemon.num_ctx_switches()
        time.sleep(LINGER_SECONDS + 0.5)
        return daemon.num_ctx_switches() == before

    time.sleep(0.3)
    assert any(sleeps_through_a_linger() for _ in range(3))  # Start-up chores may still be running at first.


@linux_only
def test_it_keeps_nothing_of_the_relay_that_started_it(shared_home):
    client = shared_home.relay(EYRIE_AGENT_TAG="some-agent", FLAVOUR="first")
    client.call("initialize")
    [daemon] = shared_home.daemons()

    assert daemon not in psutil.Process(client.process.pid).children(recursive=True)
    assert os.getsid(daemon.pid) != os.getsid(client.process.pid)
    assert daemon.cwd() == "/"
    assert "EYRIE_AGENT_TAG" not in daemon.environ()
    stdio = [os.readlink(f"/proc/{daemon.pid}/fd/{number}") for number in range(3)]
    assert stdio == [os.devnull, os.devnull, str(shared_home.path / "eyrie.log")]


def test_an_agent_that_outlives_a_killed_daemon_does_not_hold_the_home(shared_home):
    session = shared_home.relay().session("demo", shared_home.work)
    run = session.start("slow")
    session.wait_for("message.delta")
    [daemon] = shared_home.daemons()
    daemon.children()[0].suspend()
    daemon.kill()

    assert shared_home.relay().call("run.get", runId=run["id"])["error"]["code"] == "daemon.crashed"


def test_only_the_owner_may_use_the_socket_whatever_the_folder_allows(shared_home):
    shared_home.path.mkdir(mode=0o755)
    umask = os.umask(0)
    try:
        shared_home.relay().call("initialize")
    finally:
        os.umask(umask)

    assert stat.S_IMODE((shared_home.path / "socket").stat().st_mode) == 0o600


def test_a_home_may_be_longer_than_a_socket_address(tmp_path):
    with SharedHome(tmp_path / ("long " * 40) / ("é" * 100)) as home:
        assert home.relay().call("initialize")["pid"] == home.relay().call("initialize")["pid"]


def test_a_sidecar_makes_the_home_busy(shared_home):
    pid = shared_home.plain().call("initialize")["pid"]
    newcomer = shared_home.relay()

    with pytest.raises(Refused, match=r"home\.busy.*--shared") as refusal:
        newcomer.call("initialize")
    assert refusal.value.data == {"pid": pid}
    assert newcomer.stop() == 1


async def test_a_daemon_that_never_answers_is_named_in_the_end(tmp_path, autojump_clock, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(lock_home(tmp_path)) as lock:
        sign(lock, "shared")
        with pytest.raises(EyrieError, match=rf"pid {os.getpid()}\)\. It does not answer"):
            await relay.connect_or_start(tmp_path)


def newer_database(home):
    with closing(apsw.Connection(str(home / "eyrie.db"))) as database:
        database.pragma("user_version", 9999)
    return "Upgrade eyrie-trio"


def bad_settings(home):
    (home / "config.toml").write_text("roots = [")
    return "config.toml"


def blocked_socket(home):
    (home / "socket").mkdir()
    return "another program's 'socket'"


@pytest.mark.parametrize("spoil", [newer_database, bad_settings, blocked_socket])
def test_every_client_is_told_why_the_daemon_cannot_start(shared_home, spoil):
    shared_home.path.mkdir()
    reason = spoil(shared_home.path)
    clients = [shared_home.relay(), shared_home.relay()]
    requests = [client.send("initialize") for client in clients]

    for client, request in zip(clients, requests, strict=True):
        with pytest.raises(Refused, match=reason):
            client.result(request)
        assert client.stop() == 1


def test_a_daemon_that_dies_as_it_starts_leaves_its_traceback_in_the_log(shared_home, tmp_path):
    (tmp_path / "apsw.py").write_text("raise ImportError('a broken install')")

    with pytest.raises(Refused, match=r"daemon\.crashed.*eyrie\.log"):
        shared_home.relay(PYTHONPATH=str(tmp_path)).call("initialize")
    assert "a broken install" in (shared_home.path / "eyrie.log").read_text()


def test_the_relay_imports_none_of_the_daemon(shared_home):
    imported = subprocess.run(
        [sys.executable, "-X", "importtime", EYRIE, "serve", "--shared"],
        input="",
        env=shared_home.env,
        capture_output=True,
        text=True,
        check=True,
        timeout=PATIENCE_SECONDS,
    ).stderr

    assert "eyrie_trio.server.relay" in imported
    for heavy in ("apsw", "eyrie_trio.store", "eyrie_trio.sessions", "eyrie_trio.providers", "click"):
        assert heavy not in imported
