"""Commands, sub-agents and control runs of the pinned Codex, through `eyrie serve`."""

import json

import pytest

from eyrie_trio.protocol.limits import MIB
from tests.providers.codex.real import answers, edit_config, is_running, of_type
from tests.providers.codex.steps import MCP_STUB, ask, in_background, once_exists, spawn
from tests.support.daemon import Session
from tests.support.mock_model import Call, Run, Say, Wait

pytestmark = pytest.mark.real_agent

TICKING = "while sleep 0.2; do echo tick; done"


@pytest.fixture
def session(daemon, sandbox):
    return daemon.session("codex", sandbox.work, sessionConfig={"mode": "full"})


def background_run(session):
    return {"id": session.wait_for("run.started", kind="background")["runId"]}


def test_a_command_that_outlives_its_turn_lands_in_a_background_run(session, sandbox):
    turn = session.turn(sandbox.script(in_background(f"{once_exists('gate')}; echo late"), Say("Started.")))
    assert (turn[-1]["status"], of_type(turn, "tool.completed")) == ("completed", [])
    run = background_run(session)
    assert session.call("session.get")["status"] == "idle"

    (sandbox.work / "gate").touch()
    *_, completed, ending = session.finish(run)
    assert (completed["output"], ending["status"]) == ("late\n", "completed")
    assert completed["openedSeq"] == of_type(turn, "tool.started")[0]["sessionSeq"]
    session.check()


@pytest.mark.parametrize("command", [TICKING, f"trap '' TERM INT HUP; {TICKING}"], ids=["plain", "stubborn"])
def test_an_interrupted_command_stops_and_leaks_nothing_into_the_next_turn(session, sandbox, command):
    run = session.start(sandbox.script(Run(command)))
    session.wait_for("tool.delta")
    session.call("turn.interrupt")
    assert not is_running(sandbox, "echo tick")
    assert is_running(sandbox, "app-server")
    assert [event["status"] for event in session.finish(run)[-2:]] == ["cancelled", "interrupted"]

    following = session.turn(sandbox.script(Run("sleep 0.5"), Say("Next.")))
    assert answers(following) == ["Next."]
    assert "tick" not in str(following)
    session.check()


def test_a_server_survives_the_interrupt_of_a_later_turn_but_not_its_own(session, sandbox):
    session.turn(sandbox.script(in_background("sleep 4321; true"), Say("Serving.")))
    session.start(sandbox.script(Run(TICKING)))
    session.wait_for("tool.delta")
    session.call("turn.interrupt")
    assert (is_running(sandbox, "4321"), is_running(sandbox, "echo tick")) == (True, False)

    session.call("turn.interrupt")
    assert (is_running(sandbox, "4321"), is_running(sandbox, "app-server")) == (False, True)
    assert session.stored()[-1]["status"] == "interrupted"
    session.check()


def test_output_over_a_mebibyte_is_marked_as_truncated(session, sandbox):
    turn = session.turn(sandbox.script(Run("seq 300000"), Say("Done.")))
    [completed] = of_type(turn, "tool.completed")
    assert completed["truncated"]
    assert completed["output"].endswith("\n300000\n")
    assert len(completed["output"]) < 1.1 * MIB


def test_a_sub_agent_can_be_answered_after_the_turn_and_another_turn_meanwhile(daemon, sandbox):
    session = daemon.session("codex", sandbox.work)
    child = sandbox.script([Wait(sandbox.work / "gate"), Run("touch made")], Say("Made."))
    session.turn(sandbox.script(spawn(child), Say("Sent.")))
    (sandbox.work / "gate").touch()
    approval = session.wait_for("approval.requested")
    assert answers(session.turn(sandbox.script(Say("Meanwhile.")))) == ["Meanwhile."]

    session.call("approval.respond", approvalId=approval["approvalId"], decision="allow")
    completed = session.wait_for("tool.completed", toolCallId=approval["parentToolCallId"])
    assert (completed["kind"], completed["output"]) == ("agent", "Made.")
    assert (sandbox.work / "made").exists()
    session.finish({"id": completed["runId"]})
    session.check()


def test_a_secret_answer_reaches_the_model_and_is_nowhere_under_the_home(daemon, sandbox):
    secret = "hunter2-in-clear"
    session = daemon.session("codex", sandbox.work, model="gpt-5.5", sessionConfig={"mode": "plan"})
    run = session.start(sandbox.script(ask(secret=True), Say(f"You said {secret}.")))
    asked = session.wait_for("input.requested")
    session.call("input.respond", inputId=asked["inputId"], answers={"colour": [secret]})
    turn = session.finish(run)
    assert sandbox.requests()[-1].mentions(secret)
    assert of_type(turn, "input.resolved")[0]["answers"] == {"colour": ["[REDACTED]"]}

    daemon.stop()
    files = [path for path in sandbox.eyrie_home.rglob("*") if path.is_file()]
    assert any(path.name.endswith(".raw.jsonl") for path in files)
    assert [path for path in files if secret.encode() in path.read_bytes()] == []


def test_with_full_access_mcp_tools_run_unasked_and_a_failed_server_is_a_notice(daemon, sandbox):
    absent = {"name": "absent", "url": f"{sandbox.url}/mcp", "headers": {"X-Key": "key"}}
    session = daemon.session(
        "codex", sandbox.work, sessionConfig={"mode": "full"}, mcpServers=[MCP_STUB, absent]
    )
    turn = session.turn(sandbox.script(Call("mcp__stub__change"), Say("Done.")))
    assert [call["output"] for call in of_type(turn, "tool.completed")] == ["change: hello"]
    assert [notice["code"] for notice in of_type(turn, "notice")] == ["mcp.failed"]
    assert "POST /mcp" in sandbox.mock_log()


def test_the_reason_for_a_denial_reaches_the_model(daemon, sandbox, each_version):
    session = daemon.session("codex", sandbox.work)
    run = session.start(sandbox.script(Run("touch made")))
    approval = session.wait_for("approval.requested")
    session.call("approval.respond", approvalId=approval["approvalId"], decision="deny", message="Not there.")
    assert of_type(session.finish(run), "tool.completed")[0]["status"] == "denied"
    assert sandbox.requests()[-1].mentions("Not there.")
    session.check()


def test_a_steered_turn_ends_and_a_fork_before_it_forgets_it(session, sandbox, each_version):
    first = session.turn("Remember the apple.")
    run = session.start(sandbox.script(Say("Working.", Wait(sandbox.work / "gate"))))
    session.wait_for("message.delta", runId=run["id"])
    session.call("turn.steer", text=sandbox.script(Say("Steered.")))
    (sandbox.work / "gate").touch()
    session.wait_for("message.completed", text="Steered.")
    assert session.finish(run)[-1]["status"] == "completed"

    fork = Session(session.daemon, session.call("session.fork", throughRunId=first[0]["runId"])["id"])
    fork.turn("What do you remember?")
    request = sandbox.requests()[-1]
    assert (request.mentions("the apple."), request.mentions("Working.")) == (True, False)


def test_a_hook_that_blocks_the_prompt_says_why(session, sandbox, each_version):
    hook = {"type": "command", "command": "cat >/dev/null; echo Not on a Friday. >&2; exit 2"}
    hooks = sandbox.home / ".codex/hooks.json"
    hooks.write_text(json.dumps({"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}}))
    [listed] = session.call("session.native", method="hooks/list")["result"]["data"][0]["hooks"]
    approved = f'[hooks.state."{listed["key"]}"]\ntrusted_hash = "{listed["currentHash"]}"\n'
    edit_config(sandbox, lambda text: text + approved)
    session.call("session.close")
    notices = {notice["code"]: notice["text"] for notice in of_type(session.turn("Deploy."), "notice")}
    assert "Not on a Friday." in notices["hook.blocked"]
    assert sandbox.requests() == []


def test_compact_and_review(session, sandbox, each_version):
    session.turn("Hello.")
    compaction = session.finish(session.call("control.run", command="compact"))
    assert of_type(compaction, "context.compacted")
    args = {"instructions": sandbox.script(Say("Fine."))}
    review = session.finish(session.call("control.run", command="review", args=args))
    assert (review[-2]["result"], review[-1]["status"]) == ({"review": "Fine."}, "completed")

    refused = session.finish(session.call("control.run", command="review", args={"colour": "red"}))
    assert refused[-1]["error"]["code"] == "validation.failed"
    session.check()
