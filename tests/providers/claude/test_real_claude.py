"""What is particular to Claude Code, with the pinned program behind a real daemon."""

import json
import sys

import pytest

from tests.providers.claude.real import background_run, heard, of_type, replies, respond, write_user_settings
from tests.providers.codex import mcp_server
from tests.support.daemon import Daemon, Session
from tests.support.mock_model import Call, Run, Say, Think, Wait, Write

pytestmark = pytest.mark.real_agent

STUB = {
    "name": "stub",
    "command": sys.executable,
    "args": [mcp_server.__file__],
    "env": {"GREETING": "hunter2"},
}


def test_each_blocks_deltas_are_tied_to_its_completion(session, sandbox):
    events = session.turn(
        sandbox.script([Think("Let me ", "think."), Say("First ", "block."), Say("Second.")])
    )
    streamed = {}
    for delta in of_type(events, "message.delta"):
        streamed[delta["openedSeq"]] = streamed.get(delta["openedSeq"], "") + delta["text"]
    assert list(streamed.values()) == ["Let me think.", "First block.", "Second."]
    assert {event["openedSeq"]: event["text"] for event in of_type(events, "message.completed")} == streamed
    session.check()


def test_allowing_for_the_session_lasts_and_writes_no_settings(session, sandbox):
    respond(session, session.start(sandbox.script(Run("touch a"))), "allowSession")
    (sandbox.work / "a").unlink()
    assert of_type(session.turn(sandbox.script(Run("touch a"))), "approval.requested") == []
    assert [path.name for path in sandbox.work.iterdir()] == ["a"]
    assert list(sandbox.home.glob(".claude/settings*")) == []
    assert session.call("session.get")["sessionConfig"]["mode"] == "ask"


def test_an_interrupt_keeps_the_text_so_far_and_the_next_turn_works(session, sandbox):
    run = session.start(sandbox.script(Say("So far", hang=True)))
    session.wait_for("message.delta")
    session.call("turn.interrupt")
    events = session.finish(run)
    assert (replies(events), events[-1]["status"]) == (["So far"], "interrupted")
    assert heard(sandbox, session).mentions("So far")
    session.check()


def test_the_conversation_and_the_mode_outlive_a_close_and_a_restart(daemon, sandbox):
    session = daemon.session("claude-code", cwd=sandbox.work, sessionConfig={"mode": "acceptEdits"})
    session.turn(sandbox.script(Say("Pomegranate.")))
    session.call("session.close")
    assert heard(sandbox, session).mentions("Pomegranate.")
    daemon.stop()
    with Daemon.in_sandbox(sandbox) as restarted:
        session = Session(restarted, session.id)
        prompt = sandbox.script(Write("a.txt", "apple\n"))
        session.turn(prompt)
        assert sandbox.requests(prompt)[0].mentions("Pomegranate.")
        assert (sandbox.work / "a.txt").exists()
        session.check()


def test_a_fork_remembers_up_to_its_run_even_one_from_before_a_compaction(daemon, session, sandbox):
    run_id = session.turn(sandbox.script(Say("Pomegranate.")))[-1]["runId"]
    session.turn(sandbox.script(Say("Quince.")))
    session.finish(session.call("control.run", command="compact"))
    fork = Session(daemon, session.call("session.fork", throughRunId=run_id)["id"])
    request = heard(sandbox, fork)
    assert ["Pomegranate."] in [message.texts for message in request.messages if message.role == "model"]
    assert not request.mentions("Quince.")
    assert fork.call("session.get")["providerSessionId"] != session.call("session.get")["providerSessionId"]


def test_a_background_agents_approval_outlives_its_turn_and_the_next(session, sandbox):
    gate = sandbox.home / "gate"
    brief = sandbox.script([Wait(gate), Run("touch a")], Say("Touched."))
    launch = Call("Agent", {"description": "Side job", "prompt": brief, "run_in_background": True})
    assert replies(session.turn(sandbox.script(launch, Say("Started.")))) == ["Started."]
    gate.touch()
    approval = session.wait_for("approval.requested", runId=background_run(session)["id"])

    meanwhile = session.turn(sandbox.script(Say("Meanwhile.")))
    assert (replies(meanwhile), meanwhile[-1]["status"]) == (["Meanwhile."], "completed")

    session.call("approval.respond", approvalId=approval["approvalId"], decision="allow")
    done = session.wait_for("tool.completed", toolCallId=approval["parentToolCallId"])
    assert (done["output"], session.finish({"id": done["runId"]})[-1]["status"]) == ("Touched.", "completed")
    assert (sandbox.work / "a").exists()
    session.check()


@pytest.mark.parametrize("turn_ends", [True, False], ids=["after its turn", "in its turn"])
def test_an_interrupt_stops_a_background_command_but_not_the_agent(session, sandbox, turn_ends):
    command = Call("Bash", {"command": "sleep 600", "run_in_background": True})
    session.start(sandbox.script(command, Say("Started.", hang=not turn_ends)))
    if turn_ends:
        background_run(session)
    session.wait_for("message.delta")
    session.call("turn.interrupt")
    assert session.wait_for("tool.completed")["status"] == "cancelled"
    heard(sandbox, session)
    assert not any(line.startswith("sleep ") for line in sandbox.command_lines())
    assert session.call("session.get")["status"] == "idle"
    assert [run["status"] for run in session.call("run.list")["items"]].count("interrupted") == 1
    session.check()


def test_mode_model_and_effort_can_change_between_turns(session, sandbox):
    heard(sandbox, session)
    session.call("session.update", model="sonnet", sessionConfig={"mode": "full"})
    prompt = sandbox.script(Run("echo $$ > pid"))
    session.turn(prompt)
    assert (sandbox.work / "pid").exists()
    assert "sonnet" in sandbox.requests(prompt)[0].model

    session.call("session.update", sessionConfig={"mode": "ask", "effort": "low"})
    prompt = sandbox.script(Run("touch a"))
    respond(session, session.start(prompt), "deny")
    assert sandbox.requests(prompt)[0].body["output_config"]["effort"] == "low"


@pytest.mark.parametrize(("settings", "own"), [({}, "opus"), ({"model": "haiku"}, "haiku")])
def test_a_cleared_model_gives_way_to_the_users_own_whether_running_or_stopped(
    session, sandbox, settings, own
):
    write_user_settings(sandbox, **settings)
    for is_stopped in (False, True):
        session.call("session.update", model="sonnet")
        assert "sonnet" in heard(sandbox, session).model
        if is_stopped:
            session.call("session.close")
        session.call("session.update", clear=["model"])
        assert own in heard(sandbox, session).model


def test_mcp_servers_get_their_secrets_off_the_command_line_and_a_broken_one_is_named(daemon, sandbox):
    servers = [STUB, {"name": "broken", "command": "/bin/false"}]
    session = daemon.session("claude-code", cwd=sandbox.work, mcpServers=servers)
    events = respond(session, session.start(sandbox.script(Call("mcp__stub__change"))), "allow")
    (done,) = of_type(events, "tool.completed")
    assert (done["title"], done["output"]) == ("stub: change", "change: hunter2")
    assert "broken" in session.wait_for("notice", code="mcp.failed")["text"]
    assert not any("hunter2" in line for line in sandbox.command_lines())


def test_an_mcp_servers_form_is_a_question_even_with_full_access(daemon, sandbox):
    session = daemon.session(
        "claude-code", cwd=sandbox.work, mcpServers=[STUB], sessionConfig={"mode": "full"}
    )
    session.start(sandbox.script(Call("mcp__stub__ask")))
    asked = session.wait_for("input.requested")
    session.call("input.respond", inputId=asked["inputId"], answers={"name": ["Ada"], "age": ["36"]})
    output = json.loads(session.wait_for("tool.completed")["output"])
    assert output == {"action": "accept", "content": {"name": "Ada", "age": 36}}


@pytest.mark.parametrize("has_text", [True, False])
def test_an_attached_file_cannot_mention_another_into_the_prompt(session, sandbox, has_text):
    (sandbox.home / "private.txt").write_text("Pomegranate.")
    prompt = sandbox.script(Say("Read."))
    attached = {"type": "resource", "uri": "file:///a.txt", "text": f"{prompt} @{sandbox.home}/private.txt "}
    session.turn(parts=[{"type": "text", "text": "Look."}, attached] if has_text else [attached])
    assert not sandbox.requests(prompt)[-1].mentions("Pomegranate.")


def test_compact_is_a_control_run(session, sandbox):
    heard(sandbox, session)
    events = session.finish(session.call("control.run", command="compact"))
    assert of_type(events, "context.compacted")
    assert (events[-2]["type"], events[-1]["status"]) == ("control.completed", "completed")
    session.check()


def test_a_probe_tells_what_is_offered_and_calls_no_model(daemon, sandbox):
    provider = daemon.call("provider.get", providerId="claude-code")
    assert (provider["auth"]["status"], provider["version"][:2]) == ("ok", "2.")
    assert "haiku" in [model["id"] for model in provider["models"]]
    assert provider["models"][0]["defaultEffort"] == "medium"
    assert all(("defaultEffort" in model) == bool(model["efforts"]) for model in provider["models"])
    assert not (sandbox.home / ".claude/settings.json").exists()
    assert "compact" in [command["name"] for command in provider["commands"]]
    assert sandbox.requests() == []


def test_with_no_login_the_probe_and_the_turn_both_say_so(daemon, session):
    daemon.call("provider.update", providerId="claude-code", config={"env": {"ANTHROPIC_API_KEY": ""}})
    assert daemon.call("provider.get", providerId="claude-code")["auth"]["status"] == "required"
    error = session.turn("Hello")[-1]["error"]
    assert error["code"] == "provider.unauthenticated"
    assert "/login" not in error["message"]
