import signal
import stat
import subprocess

import msgpack
import psutil
import pytest

from tests.support.daemon import EYRIE, PATIENCE_SECONDS, Daemon, Refused, Session, bare_environment, frame


@pytest.mark.parametrize("way", ["eof", "signal", "method"])
def test_stopping_interrupts_drains_and_leaves_no_agent(tmp_path, way):
    with Daemon.at(tmp_path) as daemon:
        session = daemon.session("demo", tmp_path)
        session.start("slow")
        session.wait_for("message.delta")
        [agent] = psutil.Process(daemon.process.pid).children()
        if way == "eof":
            daemon.process.stdin.close()
        elif way == "signal":
            daemon.process.send_signal(signal.SIGTERM)
        else:
            daemon.call("daemon.shutdown")
        daemon.drain()

        assert daemon.process.wait(PATIENCE_SECONDS) == 0
    assert not agent.is_running()
    assert session.live[-1]["status"] == "interrupted"
    assert daemon.notifications[-1]["params"]["reason"] == "shutdown"
    with Daemon.at(tmp_path) as restarted:
        assert Session(restarted, session.id).stored() == session.live


def test_it_exits_even_if_nobody_reads_its_stdout(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([EYRIE, "serve"], env=bare_environment(tmp_path), **pipes) as process:
        process.stdin.write(frame({"id": 1, "method": "initialize"}) * 1000)
        process.stdin.close()

        assert process.wait(PATIENCE_SECONDS) == 0


def test_requests_from_a_file_are_answered_into_a_file(tmp_path):
    requests, replies = tmp_path / "requests", tmp_path / "replies"
    requests.write_bytes(frame({"id": 1, "method": "provider.get", "params": {"providerId": "demo"}}))
    with requests.open("rb") as stdin, replies.open("wb") as stdout:
        subprocess.run(
            [EYRIE, "serve"], env=bare_environment(tmp_path), stdin=stdin, stdout=stdout, check=True
        )

    assert msgpack.unpackb(replies.read_bytes()[4:])["result"]["id"] == "demo"


def test_a_home_is_private_and_has_one_owner(tmp_path):
    with Daemon.at(tmp_path) as owner:
        owner.call("initialize")
        with Daemon.at(tmp_path) as newcomer:
            newcomer.send("initialize")
            newcomer.drain()
            with pytest.raises(Refused, match=f"home.busy.*{owner.process.pid}.*--shared"):
                newcomer.result(1)
            assert newcomer.stop() == 1

    assert stat.S_IMODE((tmp_path / ".eyrie").stat().st_mode) == 0o700
