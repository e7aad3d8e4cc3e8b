"""The real acpx drives real agents through `eyrie acp`."""

import json
import shlex
import subprocess

import pytest

from tests.acp.editor import text_of
from tests.acp.schema import check_message
from tests.support.daemon import EYRIE, PATIENCE_SECONDS, Daemon, Session, eventually
from tests.support.mock_model import Run, Say, Think, Write

pytestmark = [pytest.mark.real_agent, pytest.mark.parametrize("provider_id", ["claude-code", "codex"])]


class Acpx:
    def __init__(self, sandbox, provider_id):
        self._sandbox = sandbox
        self._program = sandbox.require("acpx")
        sandbox.require(provider_id)
        # acpx prints both directions and hides replays, so each is recorded on its way instead.
        front = shlex.join([EYRIE, "acp", "--provider", provider_id])
        self._agent = sandbox.home / "front"
        self._agent.write_text(f"#!/bin/sh\ntee ~/$$.in | {front} | tee ~/$$.out\n")
        self._agent.chmod(0o755)

    def run(self, *arguments, code=0):
        argv = [self._program, "--agent", self._agent, "--ttl", "1", "--format", "quiet", *arguments]
        done = subprocess.run(
            self._sandbox.command(argv),
            env=self._sandbox.env,
            cwd=self._sandbox.work,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert done.returncode == code, done.stderr
        eventually(self._has_left)  # A background process of its own holds the front for `--ttl` seconds.
        return done.stdout.strip()

    def _has_left(self):
        return not any("acpx" in line for line in self._sandbox.command_lines())

    def checked_messages(self):
        """All that the front has sent."""
        sent = []
        for path in self._sandbox.home.glob("*.out"):
            methods = {
                it["id"]: it["method"]
                for it in _read(path.with_suffix(".in"))
                if {"id", "method"} <= it.keys()
            }
            for message in _read(path):
                check_message(message, methods)
                sent.append(message)
        return sent


def _read(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


def test_a_turn_with_an_approved_edit_says_everything_once(sandbox, provider_id):
    acpx = Acpx(sandbox, provider_id)
    prompt = sandbox.script(
        [Think("A file ", "is wanted."), Say("Writing ", "it. "), Write("a.txt", "apple\n")],
        Run("cat a.txt"),
        Say("Do", "ne ", "now."),
    )
    with Daemon.in_sandbox(sandbox, "--shared") as desktop:
        assert acpx.run("--approve-all", "exec", prompt).split() == ["Writing", "it.", "Done", "now."]

        [session] = desktop.call("session.list")["items"]
        assert session["lastRunStatus"] == "completed"
        Session(desktop, session["id"]).check()

    assert (sandbox.work / "a.txt").read_text() == "apple\n"
    messages = acpx.checked_messages()
    updates = [it["params"]["update"] for it in messages if it.get("method") == "session/update"]
    assert text_of(updates, "agent_thought_chunk").count("A file is wanted.") == 1
    asked = next(it["params"] for it in messages if it.get("method") == "session/request_permission")
    assert asked["toolCall"]["content"] == [
        {"type": "diff", "path": str(sandbox.work / "a.txt"), "oldText": None, "newText": "apple\n"}
    ]


def test_a_refusal_holds_and_a_later_process_goes_on_with_the_session(sandbox, provider_id):
    acpx = Acpx(sandbox, provider_id)
    first = sandbox.script([Say("Pears first."), Write("a.txt", "apple\n")], Say("Refused."))
    second = sandbox.script(Say("Then ", "plums."))

    acpx.run("sessions", "new")
    acpx.run("--deny-all", "prompt", first, code=5)
    assert acpx.run("prompt", second) == "Then plums."
    acpx.run("sessions", "close")

    assert not (sandbox.work / "a.txt").exists()
    assert sandbox.requests(second)[-1].mentions("Pears first.")
    assert not [message for message in acpx.checked_messages() if "error" in message]
