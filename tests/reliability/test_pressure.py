"""Floods, stalled readers and every limit passed, on a real daemon under a memory cap."""

import os
import re
import resource
import sys
import threading
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from eyrie_trio.protocol import limits
from eyrie_trio.protocol.limits import KIB, MIB
from tests.support.daemon import Refused, frame
from tests.support.fake_agent import processes_in
from tests.support.kit import only

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps and reports peak memory")

CAP_BYTES = 400 * MIB
PATIENT = "from eyrie_trio.providers.common import process; process.EXIT_SECONDS = 600"


@pytest.fixture(autouse=True)
def _cap(daemon):
    """Past it an allocation fails, which would come back as `internal` or end the daemon."""
    resource.prlimit(daemon.process.pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    yield
    assert daemon.call("initialize")


def peak_bytes(daemon):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{daemon.process.pid}/status").read_text())[1]) * KIB


def exceeded(cause):
    return pytest.raises(Refused, match=rf"limit\.exceeded.*{cause}")


def codes(daemon, request_ids):
    found = []
    for request_id in request_ids:
        try:
            daemon.result(request_id)
            found.append("ok")
        except Refused as refusal:
            found.append(refusal.code)
    return found


# Floods


def test_a_flood_of_100_000_events_does_not_hold_up_a_quiet_session(daemon, session, tmp_path):
    session.turn("say('Warm.')")
    loud = {"sessionId": daemon.call("session.create", providerId="fake", cwd=str(tmp_path))["id"]}
    daemon.call("events.subscribe", **loud)
    # It floods on until the quiet turn has been seen, so a pause of this test cannot let it end first.
    floods = "for _ in range(8):\n    flood(100_000)\n    if os.path.exists('enough'): break"
    daemon.call("turn.start", text=floods, **loud)
    daemon.poll(lambda: daemon.call("session.get", **loud)["lastSeq"] > 1000)

    session.turn("say('Quiet.')")
    assert daemon.call("session.get", **loud)["status"] == "active"

    (tmp_path / "enough").touch()
    daemon.poll(lambda: daemon.call("session.get", **loud)["status"] == "idle")
    assert daemon.call("session.get", **loud)["lastSeq"] > 100_000


def test_a_client_that_stops_reading_100_mib_costs_little_memory_and_catches_up(daemon, session, tmp_path):
    session.turn("call_tools(1)")
    before = peak_bytes(daemon)
    with daemon.stalled(), closing(apsw.Connection(str(tmp_path / ".eyrie/eyrie.db"))) as db:
        start = daemon.send("turn.start", sessionId=session.id, text="call_tools(1024, 'x' * 100 * 1024)")
        daemon.poll(lambda: db.execute("SELECT count(*) FROM runs WHERE status = 'completed'").get == 2)
    events = session.finish(daemon.result(start))

    assert sum(len(event["output"]) for event in only(events, "tool.completed")) == 100 * MIB
    assert peak_bytes(daemon) - before < 40 * MIB
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))


def test_pipelined_requests_wait_while_nobody_reads(daemon, session):
    upload = session.call("upload.create", data=bytes(4 * MIB), mimeType="image/png")
    get = {"method": "upload.get", "params": {"sessionId": session.id, "uploadId": upload["id"]}}
    request_ids = [f"get {number}" for number in range(120)]  # Their replies together are over the cap.
    with daemon.stalled():
        daemon.write(b"".join(frame({"id": request_id, **get}) for request_id in request_ids))
        writer = threading.Thread(target=daemon.write, args=[frame({"id": 0, "method": "x" * MIB}) * 40])
        writer.start()
        writer.join(1)
        assert writer.is_alive(), "it went on reading requests"

    assert set(codes(daemon, request_ids)) == {"ok"}
    writer.join()


# Requests


@pytest.mark.parametrize("tiny", [b"\x80", b"\x90", b"\xa2ab", b"\xd4\x01\x01"])
def test_a_whole_frame_of_tiny_values_is_refused_undecoded(daemon, tiny):
    count = (limits.FRAME_BYTES_MAX - 100) // len(tiny)
    values = b"\xdd" + count.to_bytes(4, "big") + tiny * count
    daemon.write(frame(b"\x83\xa6params" + values + b"\xa2id\xa3big\xa6method\xaainitialize"))

    with exceeded("keys and values"):
        daemon.result("big")


def test_nested_lists_that_only_claim_to_be_long_are_refused(daemon):
    daemon.write(frame(b"\x82\xa2id\xa4deep\xa6params" + b"\xdc\xff\xff" * 1000 + bytes(65_535)))

    with exceeded("keys and values"):
        daemon.result("deep")


def test_a_request_nested_too_deep_is_refused(session):
    nested = {}
    for _ in range(limits.NESTING_MAX + 1):
        nested = {"in": nested}

    with pytest.raises(Refused, match=r"validation\.failed.*nested"):
        session.call("control.run", command="compact", args=nested)


def test_an_upload_may_reach_its_limit_but_not_pass_it(session):
    session.call("upload.create", data=bytes(limits.UPLOAD_BYTES_MAX), mimeType="image/png")

    with exceeded("20 MiB"):
        session.call("upload.create", data=bytes(limits.UPLOAD_BYTES_MAX + 1), mimeType="image/png")


def stall_requests(session, folder):
    """Begins a close that lasts until the agent is killed, behind which the session's later requests wait."""
    session.start("say('Stuck.'); hang()")
    session.wait_for("message.completed")
    session.daemon.send("session.close", sessionId=session.id)
    [agent] = processes_in(folder)
    return agent


@pytest.mark.parametrize("daemon", [PATIENT], ids=["patient"], indirect=True)
@pytest.mark.parametrize(("count", "size"), [(limits.REQUESTS_IN_FLIGHT_MAX + 50, 1), (60, 8 * MIB)])
def test_requests_in_flight_are_limited_in_number_and_size(daemon, session, tmp_path, count, size):
    agent = stall_requests(session, tmp_path)
    answer = {"sessionId": session.id, "approvalId": "none", "message": "x" * size}
    request_ids = [daemon.send("approval.respond", **answer) for _ in range(count)]
    with exceeded("unanswered"):
        daemon.result(request_ids.pop())
    agent.kill()

    found = codes(daemon, request_ids)
    waited = min(limits.REQUESTS_IN_FLIGHT_MAX, limits.BYTES_IN_FLIGHT_MAX // size) - 1
    assert found == ["approval.notFound"] * waited + ["limit.exceeded"] * (len(found) - waited)


def test_subscriptions_are_limited_until_one_is_cancelled(daemon, session):
    request_ids = [daemon.send("changes.subscribe") for _ in range(limits.SUBSCRIPTIONS_MAX - 1)]
    last = [daemon.result(request_id) for request_id in request_ids][-1]
    with exceeded("subscriptions"):
        session.call("events.subscribe")

    daemon.call("subscription.cancel", **last)
    assert session.call("events.subscribe")


def test_a_queue_holds_only_so_much_text(session):
    session.start("ask()")
    session.call("queue.add", text="x" * limits.QUEUE_BYTES_MAX)

    with exceeded("1 MiB of content"):
        session.call("queue.add", text="x")


def test_settings_have_a_greatest_size_even_when_sent_in_pieces(daemon, session, tmp_path):
    half = "x" * (limits.SETTING_BYTES_MAX // 2)
    servers = [{"name": name, "command": half} for name in "ab"]
    with exceeded("mcpServers"):
        daemon.session("fake", tmp_path, mcpServers=servers)
    with exceeded("mcpServers"):
        session.call("session.update", mcpServers=servers)

    daemon.call("provider.add", providerId="open", kind="acp", config={"executablePath": os.devnull})
    daemon.call("provider.update", providerId="open", config={"args": [half]})
    with exceeded("config"):
        daemon.call("provider.update", providerId="open", config={"env": {"A": half}})
    with exceeded("sessionConfig"):
        daemon.session("open", tmp_path, sessionConfig={"a": half}).call(
            "session.update", sessionConfig={"b": half}
        )


# Agents


@pytest.mark.parametrize(
    ("script", "limit"),
    [
        ("for _ in range(500): sys.stdout.write('x' * 2**20)", "64 MiB"),
        ("sys.stdout.write('[' + '{},' * 21 * 2**20 + '{}]')", "1,000,000 values"),
        ("""sys.stdout.write('[' + '"ab",' * 12 * 2**20 + '""]')""", "1,000,000 values"),
    ],
)
def test_a_line_past_a_limit_is_skipped_with_a_notice(session, script, limit):
    events = session.turn(f"{script}\nprint_line(''); say('Next.')")

    [notice], [message] = only(events, "notice"), only(events, "message.completed")
    assert (notice["code"], message["text"], events[-1]["status"]) == ("line.tooLong", "Next.", "completed")
    assert limit in notice["text"]
