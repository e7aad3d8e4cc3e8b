"""What agents have done to other products, done to a real daemon by a real process."""

import json
import os
import sys
from contextlib import closing

import apsw
import msgpack
import pytest

from eyrie_trio.protocol.fold import Timeline
from eyrie_trio.protocol.limits import MIB
from tests.support.daemon import Daemon, Refused, Session
from tests.support.fake_agent import ARGS, add_fake_agent, processes_in
from tests.support.kit import only

SNAPSHOTTING_AGENT = """
import json, sys

def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

def update(kind, /, **fields):
    send(method="session/update", params={"update": {"sessionUpdate": kind, "toolCallId": "t", **fields}})

for request in map(json.loads, sys.stdin):
    if request["method"] == "session/prompt":
        update("tool_call", title="make", kind="execute", status="in_progress")
        output = ""
        for number in range(1000):
            output += f"{number:099}\\n"
            text = {"type": "text", "text": output}
            update("tool_call_update", content=[{"type": "content", "content": text}])
        update("tool_call_update", status="completed")
    if "id" in request:
        send(id=request["id"], result={"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"})
"""


def said(events):
    assert events[-1]["status"] == "completed", events[-1]
    return [event["text"] for event in only(events, "message.completed")]


def test_a_line_of_20_mib_is_stored_and_so_is_the_next(session):
    session.turn("say(final='a, ' * (7 * 2**20)); say('Next.')")

    assert said(session.stored()) == ["a, " * (7 * MIB), "Next."]


def test_a_mebibyte_of_stderr_before_any_stdout_stalls_nothing(tmp_path):
    with Daemon.at(tmp_path) as daemon:
        add_fake_agent(daemon, start="sys.stderr.write('x' * 2**20); sys.stderr.flush()")

        assert said(daemon.session("fake", tmp_path).turn("say('Hello.')")) == ["Hello."]


def tool_call_with(value):
    block = {"type": "tool_use", "id": "t", "name": "Odd", "input": {"value": "VALUE"}}
    return json.dumps({"type": "assistant", "message": {"id": "m", "content": [block]}}).replace(
        '"VALUE"', value
    )


ODD_LINES = {
    "a banner": "Welcome to the agent! \x1b[1mv2\x1b[0m",
    "an unknown type": '{"type": "telemetry", "count": 3}',
    "an unknown request": '{"type": "control_request", "request_id": "r", "request": {"subtype": "dance"}}',
    "a known type of the wrong shape": '{"type": "assistant", "message": 3}',
    "nesting that the parser refuses": tool_call_with("[" * 5000 + "]" * 5000),
    "nesting that the parser takes": tool_call_with("[" * 1000 + "]" * 1000),
    "an integer of 30 digits": tool_call_with("9" * 30),
    "a lone surrogate": tool_call_with('"\\ud83d"'),
    "not a number": tool_call_with("NaN"),
}


def test_odd_lines_are_kept_raw_and_the_turn_completes(session):
    for name, line in ODD_LINES.items():
        events = session.turn(f"say('Before.'); print_line({line!r}); say('After.')")
        raw = session.call("debug.raw", runId=events[0]["runId"])

        assert said(events) == ["Before.", "After."], name
        assert raw["items"], name
    assert {"value": 1e30} in [event["input"] for event in only(session.live, "tool.started")]
    session.check()


@pytest.mark.parametrize("script", ["say('he', 'l', final='hello')", "say(final='hello')"])
def test_the_final_text_is_shown_once_whatever_was_streamed(session, script):
    session.turn(script)

    for events in (session.live, session.stored("settled")):
        items = Timeline(events).items
        assert [item["text"] for item in items if item.get("role") == "assistant"] == ["hello"]


def test_two_clients_that_answer_a_dead_agents_approval_both_get_a_conflict(tmp_path):
    (work := tmp_path / "work").mkdir()
    with Daemon.at(tmp_path, "--shared") as first, Daemon.at(tmp_path, "--shared") as second:
        add_fake_agent(first)
        session = first.session("fake", work)
        run = session.start("ask()")
        answer = {"approvalId": session.wait_for("approval.requested")["approvalId"], "decision": "allow"}
        [agent] = processes_in(work)
        agent.kill()

        assert [event["status"] for event in only(session.finish(run), "approval.resolved")] == ["cancelled"]
        for client in (first, second):
            with pytest.raises(Refused, match=r"resource\.conflict"):
                client.call("approval.respond", sessionId=session.id, **answer)
        first.call("daemon.shutdown")


def test_a_deleted_conversation_gives_a_notice_and_a_working_turn(tmp_path):
    forget = """if wire.has_history:
        errors = ["No conversation found with session ID: old"]
        wire.send("result", subtype="error_during_execution", is_error=True, errors=errors)
        sys.exit(1)"""
    with Daemon.at(tmp_path) as daemon:
        add_fake_agent(daemon, start=forget)
        session = daemon.session("fake", tmp_path)
        session.turn("say('First.')")
        session.call("session.close")
        events = session.turn("say('Second.')")

    assert [notice["code"] for notice in only(events, "notice")] == ["context.lost", "context.transcript"]
    assert said(events) == ["Second."]


def test_a_thousand_growing_snapshots_cost_only_their_new_text(daemon, tmp_path):
    config = {"executablePath": sys.executable, "args": ["-S", "-c", SNAPSHOTTING_AGENT]}
    daemon.call("provider.add", providerId="snapshots", kind="acp", config=config)
    events = daemon.session("snapshots", tmp_path).turn("Build it")
    storage = daemon.call("debug.storage")

    output = "".join(f"{number:099}\n" for number in range(1000))
    assert "".join(event["text"] for event in only(events, "tool.delta")) == output
    assert storage["rawBytes"] < len(output)  # The snapshots together are 500 times that.
    daemon.stop()
    assert (tmp_path / ".eyrie/eyrie.db").stat().st_size < MIB


def test_an_agent_under_nvm_is_found_with_its_node_from_a_bare_path(tmp_path):
    folder = tmp_path / ".nvm/versions/node/v22.1.0/bin"
    folder.mkdir(parents=True)
    (folder / "node").write_text(f'#!/bin/sh\nshift\nexec {sys.executable} {" ".join(ARGS)} "$@"\n')
    (folder / "eyrie-test-agent").write_text("#!/usr/bin/env node\n")
    for program in folder.iterdir():
        program.chmod(0o755)

    with Daemon.at(tmp_path, PATH=os.defpath) as daemon:
        config = {"executablePath": "eyrie-test-agent"}
        daemon.call("provider.add", providerId="bare", kind="claude-code", config=config)

        assert said(daemon.session("bare", tmp_path).turn("say('Found.')")) == ["Found."]


def test_unknown_and_undecodable_rows_stop_neither_the_start_nor_the_session(daemon, session, tmp_path):
    session.turn("call_tools(2); say('Hello.')")
    daemon.stop()
    unknown = {**session.live[3], "type": "future.thing"}
    with closing(apsw.Connection(str(tmp_path / ".eyrie/eyrie.db"))) as connection:
        change = "UPDATE events SET type = ?, body = ? WHERE seq = ?"
        connection.execute(change, ("future.thing", msgpack.packb(unknown), 4))
        connection.execute(change, ("tool.started", b"\xc1garbage", 6))

    with Daemon.at(tmp_path) as restarted:
        again = Session(restarted, session.id)
        assert said(again.turn("say('Again.')")) == ["Again."]
        stored = again.stored()
        assert [event["sessionSeq"] for event in stored] == list(range(1, len(stored) + 1))
        assert (stored[3], stored[5]["code"]) == (unknown, "event.damaged")
        assert len(restarted.call("search.query", text="again")["items"]) == 2
