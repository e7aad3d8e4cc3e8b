"""What a session's options and answers become in the real Claude Code, beyond the conformance suite."""

import json
import time

import psutil
import pytest

from tests.providers.claude.real import (
    heard,
    notices,
    of_type,
    on_both_versions,
    respond,
    statuses,
    write_user_settings,
)
from tests.providers.codex.steps import MCP_STUB
from tests.support.daemon import Refused
from tests.support.images import png
from tests.support.mock_model import Call, Fail, Headers, Run, Say, Wait, Write

pytestmark = pytest.mark.real_agent


def agent_pids(daemon):
    return [process.pid for process in psutil.Process(daemon.process.pid).children()]


@on_both_versions
def test_effort_limits_and_folders_change_with_no_new_process(daemon, sandbox):
    session = daemon.session(
        "claude-code", cwd=sandbox.work, sessionConfig={"mode": "acceptEdits", "effort": "low"}
    )
    assert heard(sandbox, session).body["output_config"]["effort"] == "low"
    pids, other = agent_pids(daemon), sandbox.home / "other"
    other.mkdir()
    session.call(
        "session.update", sessionConfig={"effort": "max"}, limits={"maxTurns": 1}, additionalDirs=[str(other)]
    )
    prompt = sandbox.script(Write(other / "a.txt", "apple"), Say("Written."))
    assert session.turn(prompt)[-1]["stopReason"] == "maxTurns"
    assert sandbox.requests(prompt)[0].body["output_config"]["effort"] == "max"
    assert ((other / "a.txt").exists(), agent_pids(daemon)) == (True, pids)


def test_background_work_that_reaches_the_budget_is_stopped_with_a_notice(session, sandbox):
    cost, gate = session.turn(sandbox.script(Say("Yes.")))[-1]["usage"]["costUsd"], sandbox.home / "gate"
    session.call("session.update", limits={"maxCostUsd": cost * 3.5})
    brief = sandbox.script([Wait(gate), Run("echo")], *[Run(f"echo {number}") for number in range(8)])
    launch = Call("Agent", {"description": "Side job", "prompt": brief, "run_in_background": True})
    assert session.turn(sandbox.script(launch, Say("Started.")))[-1]["stopReason"] == "endTurn"
    gate.touch()
    assert "budget" in session.wait_for("notice", code="limit.exceeded")["text"]
    assert len(sandbox.requests(brief)) == 4


def test_a_kept_grant_is_as_wide_as_the_one_given(session, sandbox):
    command = "perl -e 'print(q(\\\\))'"
    respond(session, session.start(sandbox.script(Run(command))), "allowSession")
    session.call("session.close")
    assert statuses(session.turn(sandbox.script(Run(command)))) == ["completed"]
    respond(session, session.start(sandbox.script(Run("perl -e 2"))), "deny")


def test_a_grant_names_the_folder_that_it_opens_and_keeps_none_that_is_taken_away(daemon, sandbox):
    def label_on_granting(step):
        events = respond(session, session.start(sandbox.script(step)), "allowSession")
        return of_type(events, "approval.requested")[0]["options"][1]["label"]

    library, other = sandbox.home / "library", sandbox.home / "other"
    library.mkdir()
    other.mkdir()
    session = daemon.session("claude-code", cwd=sandbox.work, additionalDirs=[str(library)])
    assert label_on_granting(Run(f"touch {library}/a")) == "Allow for this session"
    assert label_on_granting(Write(other / "a", "apple")).endswith(f"with access to {other}")
    session.call("session.update", clear=["additionalDirs"])
    for _ in range(2):
        reads = [Call("Read", {"file_path": str(folder / "a")}) for folder in (other, library)]
        assert statuses(respond(session, session.start(sandbox.script(*reads)), "deny")) == [
            "completed",
            "denied",
        ]
        session.call("session.close")


@pytest.mark.parametrize("is_trusted", [True, False], ids=["trusted", "untrusted"])
def test_always_allowing_writes_a_rule_where_later_sessions_read_it(daemon, session, sandbox, is_trusted):
    project_id = session.call("session.get")["projectId"]
    daemon.call("project.update", projectId=project_id, trusted=is_trusted)
    events = respond(
        session,
        session.start(sandbox.script(Run("git tag a"))),
        "allowAlways",
    )
    (option,) = [
        it for it in of_type(events, "approval.requested")[0]["options"] if it["id"] == "allowAlways"
    ]
    assert option["label"].endswith("in this project" if is_trusted else "in every project")
    path = (
        sandbox.work / ".claude/settings.local.json" if is_trusted else sandbox.home / ".claude/settings.json"
    )
    assert "Bash(git tag *)" in json.loads(path.read_text())["permissions"]["allow"]
    later = daemon.session("claude-code", cwd=sandbox.work)
    assert of_type(later.turn(sandbox.script(Run("git tag b"))), "approval.requested") == []


def test_an_edited_call_is_logged_as_it_ran_grants_nothing_and_evades_no_rule(session, sandbox):
    def edit(step, decision, **changes):
        run = session.start(sandbox.script(step))
        asked = session.wait_for("approval.requested", runId=run["id"])
        edited = asked["input"] | changes
        session.call("approval.respond", approvalId=asked["approvalId"], decision=decision, input=edited)
        return session.finish(run)

    write_user_settings(sandbox, permissions={"deny": ["Bash(touch no*)", "Edit(/private/**)"]})
    assert statuses(edit(Run("touch b"), "allow", command="touch nothing")) == ["denied"]
    assert statuses(edit(Write("a.txt", ""), "allow", file_path=str(sandbox.work / "private/a"))) == [
        "denied"
    ]
    events = edit(Write("a.txt", "apple\n"), "allow", content="pear\n")
    assert "+pear" in of_type(events, "tool.completed")[0]["diffs"][0]["unified"]
    events = edit(Run("touch b"), "allowSession", command="touch c")
    assert of_type(events, "tool.completed")[0]["title"] == "touch c"
    respond(session, session.start(sandbox.script(Run("touch b"))), "deny")
    assert sorted(path.name for path in sandbox.work.iterdir()) == ["a.txt", "c"]
    session.check()


def test_a_pdf_goes_to_the_model_and_a_tools_image_becomes_an_upload(session, sandbox):
    (sandbox.work / "red.png").write_bytes(png())
    prompt = sandbox.script(Call("Read", {"file_path": str(sandbox.work / "red.png")}))
    upload = session.call("upload.create", data=b"%PDF-1.4\n%%EOF\n", mimeType="application/pdf")
    events = session.turn(
        parts=[{"type": "text", "text": prompt}, {"type": "file", "uploadId": upload["id"]}]
    )
    assert sandbox.requests(prompt)[0].mentions("application/pdf")
    (done,) = of_type(events, "tool.completed")
    assert ([image["mimeType"] for image in done["images"]], done.get("output")) == (["image/png"], None)


def test_the_native_door_passes_arguments_requests_and_events(daemon, sandbox):
    native = {
        "args": ["--disallowedTools", "Write"],
        "start": {"appendSystemPrompt": "Speak like a pirate."},
        "turn": {"client_composed": True},
        "events": ["init", "stream_event"],
    }
    session = daemon.session("claude-code", cwd=sandbox.work, native=native, instructions="Be brief.")
    assert session.call("session.native", method="mcp_status") == {"result": {"mcpServers": []}}
    prompt = sandbox.script(Say("Arr, ", "matey", "."))
    events = session.turn(f"/usage {prompt}")  # No command, in a prompt that the client composed.
    (request,) = sandbox.requests(prompt)
    assert "Write" not in request.tools
    assert all(map(request.mentions, ["like a pirate", "Be brief."]))
    told = [
        (event["method"], event["params"].get("event", {}).get("type")) for event in of_type(events, "native")
    ]
    assert (told.count(("init", None)), told.count(("stream_event", "content_block_delta"))) == (1, 3)
    assert "".join(event["text"] for event in of_type(events, "message.delta")) == "Arr, matey."

    session.call("session.native", method="apply_flag_settings", params={"settings": {"effortLevel": "low"}})
    daemon.poll(lambda: session.call("session.get")["sessionConfig"].get("effort") == "low")
    for name, method, params in [
        ("interrupt", "session.native", {"method": "interrupt"}),
        ("--output-format", "session.update", {"native": {"args": ["--output-format=text"]}}),
        ("-c", "session.update", {"native": {"args": ["-pc"]}}),
        ("hooks", "session.update", {"native": {"start": {"hooks": {}}}}),
        ("uuid", "session.update", {"native": {"turn": {"uuid": "1"}}}),
    ]:
        with pytest.raises(Refused, match=f"validation.failed: .* {name}:"):
            session.call(method, **params)


def test_no_option_is_lost_to_the_native_door_nor_the_other_way_round(daemon, sandbox):
    stub = {key: MCP_STUB[key] for key in ("command", "args")}
    tools = [{"name": "lookup", "description": "Looks it up.", "inputSchema": {"type": "object"}}]
    options = {"tools": tools, "instructions": "Be brief.", "limits": {"maxTurns": 5}}
    native = {"start": {"mcpServers": {"stub": stub}}}
    session = daemon.session("claude-code", cwd=sandbox.work, native=native, **options)
    servers = session.call("session.native", method="mcp_status")["result"]["mcpServers"]
    assert {server["name"] for server in servers} == {"stub", "eyrie"}
    for name, change in [
        ("--append-system-prompt", {"native": {"args": ["--append-system-prompt=Rhyme."]}}),
        ("--bare", {"native": {"args": ["--bare"]}}),
        ("CLAUDE_CODE_SIMPLE", {"env": {"CLAUDE_CODE_SIMPLE": "1"}}),
        ("control_response/None", {"native": {"events": ["control_response/None"]}}),
        ("doctor", {"native": {"args": ["doctor"]}}),
    ]:
        with pytest.raises(Refused, match=f"validation.failed: .* {name}:"):
            session.call("session.update", **change)
    session.call("session.update", native={"args": ["--bare"]}, clear=["limits"])


@on_both_versions
def test_a_subscriptions_limits_overage_and_reset_are_told(daemon, session, sandbox):
    env = {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": "mock-token", "CLAUDE_CODE_MAX_RETRIES": "0"}
    daemon.call("provider.update", providerId="claude-code", config={"env": env})
    reset = int(time.time()) + 3600

    def turn(step, **told):
        told |= {"reset": reset, "5h_reset": reset, "representative_claim": "five_hour"}
        headers = {f"anthropic-ratelimit-unified-{name.replace('_', '-')}": it for name, it in told.items()}
        return session.turn(sandbox.script([Headers(headers), step]))

    turn(Say("Yes."), status="allowed", **{"5h_utilization": 0.42})
    limit = {"id": "five_hour", "name": "5-hour limit", "usedPercent": 42, "resetsAt": reset * 1000}
    assert session.wait_for("limits.updated")["limits"] == [limit]
    provider = daemon.call("provider.get", providerId="claude-code")
    assert (provider["limits"], provider["auth"]["command"]) == ([limit], "claude auth login")
    assert provider["account"] == {"label": "CLAUDE_CODE_OAUTH_TOKEN"}
    assert notices(turn(Say("Yes."), status="rejected", overage_status="allowed"), "provider.overage")
    error = turn(Fail(429), status="rejected")[-1]["error"]
    assert (error["code"], error["data"]) == ("provider.rateLimited", {"resetsAt": reset * 1000})
