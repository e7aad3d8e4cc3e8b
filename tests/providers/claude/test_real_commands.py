"""The real Claude Code's slash commands, and what it says besides its replies."""

import pytest

from tests.providers.claude.real import (
    background_run,
    heard,
    notices,
    of_type,
    on_both_versions,
    put,
    respond,
    statuses,
    write_user_settings,
)
from tests.support.images import png
from tests.support.mock_model import Call, Refuse, Run, Say, Wait, Write

pytestmark = pytest.mark.real_agent


@on_both_versions
def test_what_a_command_changes_shows_at_once_and_outlasts_the_process(session, sandbox):
    for command in ("/rename Orchard plans", "/model sonnet", "/effort low"):
        session.turn(command)
    now = session.call("session.get")
    assert (now["title"], now["model"], now["sessionConfig"]["effort"]) == ("Orchard plans", "sonnet", "low")
    session.call("session.close")
    request = heard(sandbox, session)
    assert ("sonnet" in request.model, request.body["output_config"]["effort"]) == (True, "low")
    session.check()


def test_a_setting_that_the_session_has_no_field_for_is_kept_too(session):
    session.turn("/effort ultracode")
    session.call("session.close")
    assert session.call("session.native", method="get_settings")["result"]["applied"]["ultracode"] is True


def test_a_command_that_only_changes_the_context_is_no_empty_turn(session, sandbox):
    heard(sandbox, session)
    for command in ("/compact", "/clear"):
        assert notices(session.turn(command), "turn.empty") == []


def test_a_command_runs_with_an_image_after_it(session, sandbox):
    script = sandbox.script(Say("Greeted."))
    put(sandbox.home / ".claude/commands/greet.md", f"{script} Salute $ARGUMENTS warmly.")
    upload = session.call("upload.create", data=png(), mimeType="image/png")
    session.turn(parts=[{"type": "text", "text": "/greet bob"}, {"type": "image", "uploadId": upload["id"]}])
    (request,) = sandbox.requests(script)
    assert (request.mentions("Salute bob warmly."), len(request.images)) == (True, 1)


@on_both_versions
def test_an_image_that_claude_code_cannot_read_is_a_notice(session, sandbox):
    upload = session.call("upload.create", data=png(4000)[:60], mimeType="image/png")
    events = session.turn(
        parts=[{"type": "image", "uploadId": upload["id"]}, {"type": "text", "text": "Look."}]
    )
    assert "could not" in notices(events, "input.skipped")[0]


def test_scheduled_work_is_known_until_it_is_deleted(session, sandbox):
    create = Call("CronCreate", {"cron": "1 1 1 1 *", "prompt": "Happy new year."})
    for is_deleted in (True, False):
        (done,) = of_type(session.turn(sandbox.script(create)), "tool.completed")
        if is_deleted:
            session.turn(sandbox.script(Call("CronDelete", {"id": done["output"].split()[3]})))
        session.call("session.update", instructions=f"A new process, {is_deleted}.")
        heard(sandbox, session)
        assert bool(notices(session.live, "schedule.ended")) != is_deleted


def test_a_forked_commands_calls_are_logged_and_either_allowed_or_told_as_refused(session, sandbox):
    script = sandbox.script(Run("perl -e 1 > free"), Run("touch guarded"), Say("Reviewed."))
    put(sandbox.home / ".claude/skills/look/SKILL.md", f"---\ndescription: d\ncontext: fork\n---\n{script}")
    write_user_settings(sandbox, permissions={"ask": ["Bash(touch guarded)"]})
    events = session.turn("/look")
    parent, *calls = of_type(events, "tool.started")
    assert [call["parentToolCallId"] for call in calls] == [parent["toolCallId"]] * 2
    assert (parent["title"], statuses(events)) == ("/look", ["denied", "denied", "completed"])
    assert "perl -e 1 > free" in notices(events, "request.refused")[0]

    session.call("session.update", sessionConfig={"mode": "full"})
    events = session.turn("/look")
    assert [path.name for path in sandbox.work.iterdir()] == ["free"]
    assert "perl" not in notices(events, "request.refused")[0]
    session.check()


@on_both_versions
def test_a_forked_commands_calls_show_while_it_runs_and_only_once(session, sandbox):
    gate = sandbox.home / "gate"
    script = sandbox.script(Run("echo early"), [Wait(gate), Say("Reviewed.")])
    put(sandbox.home / ".claude/skills/look/SKILL.md", f"---\ndescription: d\ncontext: fork\n---\n{script}")
    run = session.start("/look")
    assert session.wait_for("tool.completed", name="Bash")["output"] == "early"
    gate.touch()
    assert [call["name"] for call in of_type(session.finish(run), "tool.started")].count("Bash") == 1
    session.check()


@on_both_versions
def test_an_agent_in_a_workflow_asks_after_the_turn_and_its_calls_are_logged(session, sandbox):
    gate = sandbox.home / "gate"
    write_user_settings(sandbox, permissions={"deny": ["Bash(touch no)"], "allow": ["Write"]})
    later = Run("ls missing"), Run("touch no"), Write("b", "pear\n"), Say("Touched.")
    brief = sandbox.script([Wait(gate), Run("touch a")], *later)
    script = f"export const meta={{name:'w',description:'d'}}\nreturn await agent('{brief}')"
    events = respond(session, session.start(sandbox.script(Call("Workflow", {"script": script}))), "allow")
    gate.touch()
    approval = session.wait_for("approval.requested", runId=background_run(session)["id"])
    assert approval["parentToolCallId"] == of_type(events, "tool.started")[0]["toolCallId"]
    session.call("approval.respond", approvalId=approval["approvalId"], decision="allow")
    assert session.wait_for("tool.completed", name="Workflow")["status"] == "completed"
    calls = [it for it in of_type(session.live, "tool.completed") if it["name"] != "Workflow"]
    assert {call["parentToolCallId"] for call in calls} == {approval["parentToolCallId"]}
    assert [(call["title"], call["status"], call.get("exitCode")) for call in calls] == [
        ("touch a", "completed", 0),
        ("ls missing", "failed", 2),
        ("touch no", "denied", None),
        ("Write b", "completed", None),
    ]
    assert calls[0]["toolCallId"] == approval["toolCallId"]
    assert "+pear" in calls[-1]["diffs"][0]["unified"]


@on_both_versions
def test_background_work_that_succeeds_is_completed(session, sandbox):
    gate = sandbox.home / "gate"
    brief = sandbox.script([Wait(gate), Say("Done.")])
    agent = Call("Agent", {"description": "Side job", "prompt": brief, "run_in_background": True})
    session.turn(sandbox.script(agent, Say("Started.")))
    gate.touch()
    assert session.wait_for("tool.completed", name="Agent")["status"] == "completed"


def test_a_failed_hook_a_failed_server_and_a_refusal_are_each_told(session, sandbox):
    hook = {"hooks": [{"type": "command", "command": "echo no luck >&2; exit 1"}]}
    write_user_settings(sandbox, hooks={"UserPromptSubmit": [hook]})
    put(sandbox.home / ".claude.json", {"mcpServers": {"own": {"command": "/bin/false"}}})
    events = session.turn(sandbox.script(*[[Say("Well"), Refuse("That is dangerous.")]] * 3))
    assert "no luck" in notices(events, "hook.failed")[0]
    assert events[-1]["stopReason"] == "refusal"
    assert "That is dangerous." in notices(events, "model.fallback")[0]
    assert "That is dangerous." in notices(events, "provider.message")
    assert session.call("session.get")["model"] == sandbox.requests()[-1].model != sandbox.requests()[0].model
    heard(sandbox, session)
    (failure,) = notices(session.live, "mcp.failed")
    assert "own" in failure


def test_the_context_meter_has_the_window_that_is_compacted_against(session, sandbox):
    heard(sandbox, session)
    assert of_type(session.live, "context.updated")[-1]["maxTokens"] == 400_000


@on_both_versions
def test_each_run_has_its_own_cost_over_a_resume(daemon, session, sandbox):
    costs = []
    for closes in (False, True, False):
        costs.append(session.turn(sandbox.script(Say("Yes.")))[-1]["usage"]["costUsd"])
        if closes:
            session.call("session.close")
    assert costs == [pytest.approx(costs[0])] * 3
    assert daemon.call("provider.get", providerId="claude-code")["version"].startswith("2.1.")
