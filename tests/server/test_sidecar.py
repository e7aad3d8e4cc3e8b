import signal
import stat
import subprocess

import msgpack
import psutil
import pytest

from tests.support.daemon import EYRIE, PATIENCE_SECONDS, Daemon, Refused, Session, bare_environment, frame
from tests.support.fake_agent import add_fake_agent, processes_in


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


@pytest.mark.parametrize("id_bytes", [10, 100_000])  # The second is past the limit on unread replies.
def test_it_exits_even_if_nobody_reads_its_stdout(tmp_path, id_bytes):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([EYRIE, "serve"], env=bare_environment(tmp_path), **pipes) as process:
        process.stdin.write(frame({"id": "x" * id_bytes, "method": "initialize"}) * 500)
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
    (tmp_path / ".eyrie").mkdir(mode=0o755)
    with Daemon.at(tmp_path) as owner:
        owner.call("initialize")
        with Daemon.at(tmp_path) as newcomer:
            newcomer.send("initialize")
            newcomer.drain()
            with pytest.raises(Refused, match=f"home.busy.*{owner.process.pid}.*--shared"):
                newcomer.result(1)
            assert newcomer.stop() == 1

    assert stat.S_IMODE((tmp_path / ".eyrie").stat().st_mode) == 0o700


def test_five_thousand_quick_deltas_become_a_few_rows_and_stay_raw_lines(tmp_path):
    chunks = [f"{number}é " for number in range(5000)]
    with Daemon.at(tmp_path) as daemon:
        add_fake_agent(daemon)
        session = daemon.session("fake", tmp_path)
        events = session.turn(f"say(*{chunks!r})")
        raw, query = [], {"runId": events[0]["runId"]}
        while page := session.call("debug.raw", afterRawSeq=len(raw), **query)["items"]:
            raw += page

    rows = [event["text"] for event in events if event["type"] == "message.delta"]
    assert "".join(rows) == "".join(chunks)
    assert len(rows) < 100, "three by size, and on a slow machine one more for each 250 ms"
    assert [
        line["raw"]["event"]["delta"]["text"] for line in raw if line["type"] == "message.delta"
    ] == chunks
    with Daemon.at(tmp_path) as restarted:
        assert Session(restarted, session.id).stored() == events


def test_an_agent_that_dies_in_its_handshake_leaves_no_run_or_child_behind(tmp_path):
    start = "start_command(env={}); wire.send('system', subtype='init'); say('unasked'); os._exit(3)"
    with Daemon.at(tmp_path) as daemon:
        add_fake_agent(daemon, start)
        session = daemon.session("fake", tmp_path)

        assert "exit code 3" in session.turn("pass")[-1]["error"]["message"]
        assert session.call("session.get")["status"] == "idle"
        session.check()
        assert processes_in(tmp_path) == []
