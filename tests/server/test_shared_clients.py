"""Several real relays on one shared daemon."""

import signal
import subprocess

import msgpack
import pytest

from tests.support.daemon import EYRIE, PATIENCE_SECONDS, Refused, Session, eventually, frame


def test_two_clients_see_the_same_events_and_either_answers(shared_home):
    starter = shared_home.relay().session("demo", shared_home.work)
    watcher = Session(shared_home.relay(), starter.id)
    run = starter.start("write")
    approval_id = watcher.wait_for("approval.requested")["approvalId"]

    watcher.call("approval.respond", approvalId=approval_id, decision="allow")

    assert starter.wait_for("approval.resolved")["decision"] == "allow"
    with pytest.raises(Refused, match=r"resource\.conflict"):
        starter.call("approval.respond", approvalId=approval_id, decision="deny")
    assert starter.finish(run) == watcher.finish(run)
    assert (shared_home.work / "eyrie-demo.txt").exists()
    starter.check()


def test_killing_the_client_that_started_it_all_disturbs_no_other(shared_home):
    starter = shared_home.relay().session("demo", shared_home.work)
    watcher = Session(shared_home.relay(), starter.id)
    run = starter.start("write")
    approval_id = watcher.wait_for("approval.requested")["approvalId"]

    starter.daemon.kill()
    watcher.call("approval.respond", approvalId=approval_id, decision="allow")

    assert watcher.finish(run)[-1]["status"] == "completed"
    assert {message["method"] for message in watcher.daemon.notifications} == {"events"}
    watcher.check()


def test_a_turn_finishes_with_every_client_killed_and_a_newcomer_catches_up(shared_home):
    starter = shared_home.relay().session("demo", shared_home.work)
    watcher = Session(shared_home.relay(), starter.id)
    run = starter.start("write")
    approval_id = watcher.wait_for("approval.requested")["approvalId"]
    watcher.daemon.kill()
    starter.call("approval.respond", approvalId=approval_id, decision="allow")
    starter.daemon.kill()

    eventually(lambda: not shared_home.daemons())

    newcomer = Session(shared_home.relay(), starter.id)
    assert newcomer.finish(run)[-1]["status"] == "completed"
    assert newcomer.live[: len(watcher.live)] == watcher.live
    newcomer.check()


def test_plain_serve_relays_to_a_shared_daemon_and_leaves_its_runs_alone(shared_home):
    session = shared_home.relay().session("demo", shared_home.work)
    run = session.start("slow")
    plain = shared_home.plain()

    assert plain.call("initialize")["pid"] == session.daemon.call("initialize")["pid"]
    assert plain.stop() == 0
    assert session.daemon.call("run.get", runId=run["id"])["status"] == "running"


def test_requests_piped_in_are_answered_after_their_end(shared_home):
    request = frame({"id": 1, "method": "provider.get", "params": {"providerId": "demo"}})
    relay = subprocess.run(
        [EYRIE, "serve", "--shared"],
        input=request,
        capture_output=True,  # Returns at the end of both pipes, so the daemon cannot be holding one.
        env=shared_home.env,
        timeout=PATIENCE_SECONDS,
    )

    assert (relay.returncode, relay.stderr) == (0, b"")
    assert msgpack.unpackb(relay.stdout[4:])["result"]["id"] == "demo"


def test_an_oversized_frame_closes_only_its_own_connection(shared_home):
    careless, other = shared_home.relay(), shared_home.relay()
    careless.write(b"\xff\xff\xff\xff")

    with pytest.raises(Refused, match=r"frame\.tooLarge"):
        careless.result(None)
    assert careless.process.wait(PATIENCE_SECONDS) == 1
    assert other.call("initialize")["pid"] == shared_home.daemons()[0].pid


def test_a_relay_exits_when_the_daemon_is_killed_and_starts_no_other(shared_home):
    relay = shared_home.relay()
    relay.call("initialize")

    shared_home.daemons()[0].kill()

    assert relay.process.wait(PATIENCE_SECONDS) == 1
    assert shared_home.daemons() == []


def test_a_shutdown_ends_every_client_in_good_order(shared_home):
    session = shared_home.relay().session("demo", shared_home.work)
    run = session.start("slow")
    session.wait_for("message.delta")

    shared_home.relay().call("daemon.shutdown")

    assert session.daemon.process.wait(PATIENCE_SECONDS) == 0
    session.daemon.drain()
    assert session.finish(run)[-1]["status"] == "interrupted"
    assert session.daemon.notifications[-1]["params"]["reason"] == "shutdown"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP"])
def test_a_signal_ends_the_relay_alone(shared_home, name):
    relay, other = shared_home.relay(), shared_home.relay()
    pid = relay.call("initialize")["pid"]
    other.call("initialize")

    relay.process.send_signal(getattr(signal, name))

    assert relay.process.wait(PATIENCE_SECONDS) == 0
    assert other.call("initialize")["pid"] == pid
