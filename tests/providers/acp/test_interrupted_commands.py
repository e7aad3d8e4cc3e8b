"""An agent with no profile, which answers a cancel and leaves its commands running."""

import sys

import pytest

from tests.support.daemon import Daemon
from tests.support.sandbox import sleeps

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses setsid")

# Each prompt is a shell command. One that ends in `#` holds its turn until it is cancelled.
AGENT = """
import json, subprocess, sys

def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

for message in map(json.loads, sys.stdin):
    if message["method"] == "session/prompt":
        prompt_id, command = message["id"], message["params"]["prompt"][-1]["text"]
        subprocess.Popen(["bash", "-c", command], start_new_session=True, stdin=-3, stdout=-1)
        if command.endswith("#"):
            subprocess.Popen(["sleep", "4006"], start_new_session=True, stdin=-1, stdout=-1)  # An MCP server.
            subprocess.Popen(["bash", "-c", "setsid sleep 4007"], stdin=-3, stdout=-1)
        call = {"sessionUpdate": "tool_call", "toolCallId": command, "title": command, "kind": "execute"}
        send(method="session/update", params={"sessionId": "s", "update": call})
        if not command.endswith("#"):
            send(id=prompt_id, result={"stopReason": "end_turn"})
    elif message["method"] == "session/cancel":
        send(id=prompt_id, result={"stopReason": "cancelled"})
    else:
        send(id=message["id"], result={"protocolVersion": 1, "sessionId": "s"})
"""


def test_an_interrupt_stops_the_turns_commands_but_no_earlier_or_detached_one_and_no_server(sandbox):
    with Daemon.in_sandbox(sandbox) as daemon:
        config = {"executablePath": sys.executable, "args": ["-Sc", AGENT]}
        daemon.call("provider.add", providerId="careless", kind="acp", config=config)
        session = daemon.session("careless", sandbox.work)
        session.turn("sleep 4001")
        run = session.start("nohup sleep 4002 & setsid sleep 4003 & (sleep 4004 &); sleep 4005; true #")
        daemon.poll(lambda: len(sleeps(sandbox)) == 7)

        session.call("turn.interrupt")

        assert session.finish(run)[-1]["status"] == "interrupted"
        daemon.poll(lambda: not {4004, 4005} & sleeps(sandbox))
        # The notice comes with the next run.
        daemon.poll(lambda: session.turn("true") and "process.stopped" in str(session.live))
        assert "their turn: `sleep 4004`." in session.wait_for("notice", code="process.stopped")["text"]
        assert sleeps(sandbox) == {4001, 4002, 4003, 4006, 4007}
