"""Slash commands with the pinned Codex: each is carried out or refused, by every route."""

import subprocess

import pytest

from tests.providers.codex.real import answers, of_type
from tests.support.daemon import Refused
from tests.support.mock_model import Say, Wait
from tests.support.system import EYRIE

pytestmark = pytest.mark.real_agent


def test_compact_and_review_are_carried_out_as_turns_and_from_the_queue(daemon, sandbox, each_version):
    session, gate = daemon.session("codex", sandbox.work, limits={"maxTurns": 1}), sandbox.work / "gate"
    assert {"compact", "review"} <= {
        command["name"] for command in session.call("session.options")["commands"]
    }
    session.start(sandbox.script([Wait(gate), Say("Hello.")]))
    with pytest.raises(Refused, match="/compact needs a turn to itself"):
        session.call("turn.steer", text="/compact")
    session.call("queue.add", text="/compact")
    gate.touch()
    compacted = session.wait_for("context.compacted")
    assert session.wait_for("run.completed", runId=compacted["runId"])["stopReason"] == "endTurn"

    gate.unlink()
    review = session.start("/review " + sandbox.script([Wait(gate), Say("No faults.")]))
    with pytest.raises(Refused, match="/review needs a turn to itself"):
        session.call("turn.steer", text="And the tests.")
    gate.touch()
    assert "No faults." in answers(session.finish(review))[-1]
    session.call("session.close")
    assert of_type(session.turn("Go on."), "notice") == []
    assert not any(it.mentions('"/compact') or it.mentions('"/review') for it in sandbox.requests())
    session.check()


def test_what_only_the_terminal_can_do_is_refused_and_a_path_is_no_command(daemon, sandbox):
    session = daemon.session("codex", sandbox.work)
    for text in ("/status", " /model gpt-5.5", "/compact but keep the plan"):
        assert session.turn(text)[-1]["error"]["code"] == "provider.unsupported"
    assert sandbox.requests() == []
    assert session.turn("/status/page.html is broken")[-1]["status"] == "completed"


def test_a_command_does_not_cost_the_transcript_that_its_turn_carries(daemon, sandbox):
    session = daemon.session("codex", sandbox.work)
    session.turn("Remember the apple.")
    session.call("session.close")
    next((sandbox.home / ".codex/sessions").rglob("*.jsonl")).unlink()
    assert session.turn("/review")[-1]["status"] == "completed"
    session.call("session.close")
    session.turn("Which fruit?")
    assert sandbox.requests()[-1].mentions("Remember the apple.")


def test_eyrie_run_leaves_the_command_to_the_daemon(sandbox):
    for arguments in (["-p", "codex", "Hello."], ["-c", "/compact"]):
        argv = sandbox.command([EYRIE, "run", *arguments])
        subprocess.run(argv, env=sandbox.env, cwd=sandbox.work, stdin=subprocess.DEVNULL, check=True)
    last = sandbox.requests()[-1]
    assert "compaction" in str(last.body)
    assert not last.mentions("/compact")
