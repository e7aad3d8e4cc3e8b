"""Modes, trust and settings with the built-in agents, each in its default configuration."""

import json
import sys

import pytest

from tests.providers.conformance.conversation import Conversation
from tests.support.agents import CHECKOUT
from tests.support.daemon import Daemon
from tests.support.kit import notices
from tests.support.mock_model import Call, Run, Say, Wait, Write

pytestmark = pytest.mark.real_agent
each_agent = pytest.mark.parametrize("agent", ["gemini", "opencode", "qwen"])

MCP_SERVER = CHECKOUT / "tests/providers/codex/mcp_server.py"
USER_SETTINGS = {
    "gemini": ".gemini/settings.json",
    "opencode": ".config/opencode/opencode.json",
    "qwen": ".qwen/settings.json",
}
GEMINI_POLICY = (
    '[[rule]]\ntoolName = "write_file"\nargsPattern = "a.lock"\ndecision = "ask_user"\npriority = 9\n'
)


@pytest.fixture
def daemon(sandbox, agent):
    sandbox.require(agent)
    del sandbox.env["GEMINI_CLI_TRUST_WORKSPACE"]
    with Daemon.in_sandbox(sandbox) as daemon:
        yield daemon


def start(sandbox, daemon, agent, **params):
    return Conversation(sandbox, daemon.session(agent, cwd=sandbox.work, **params))


def trust(session):
    session.daemon.call("project.update", projectId=session.call("session.get")["projectId"], trusted=True)


@each_agent
def test_each_mode_asks_about_what_it_should(sandbox, daemon, agent):
    conversation = start(sandbox, daemon, agent)

    def attempt(mode, step):
        """Returns whether it asked, which is refused, and whether the file was made."""
        conversation.session.call("session.update", sessionConfig={"mode": mode})
        run = conversation.start(step, Say("Done."))
        asked = conversation.first(run, "approval.requested")
        if asked:
            conversation.answer(run, "deny")
        outcome = conversation.finish(run)
        assert outcome.status == "completed"
        assert outcome.texts("assistant") in ([], ["Done."])
        was_made = (sandbox.work / "made").exists()
        (sandbox.work / "made").unlink(missing_ok=True)
        return bool(asked), was_made

    edit, command = Write("made", "apple\n"), Run("touch made")
    assert attempt("ask", edit) == attempt("ask", command) == (True, False)
    assert attempt("acceptEdits", edit) == (False, True)
    assert attempt("acceptEdits", command) == (True, False)
    assert attempt("full", command) == (False, True)
    assert attempt("plan", edit) == (False, False)
    assert attempt("ask", edit) == (True, False)
    conversation.session.check()


@each_agent
def test_the_users_own_rules_hold_in_an_untrusted_project_that_accepts_edits(sandbox, daemon, agent):
    rules = {
        "gemini": {"tools": {"exclude": ["run_shell_command"]}},
        "opencode": {"tools": {"bash": False}, "permission": {"edit": {"*.lock": "ask"}}},
        "qwen": {"permissions": {"deny": ["Bash(touch *)"], "ask": ["Edit(*.lock)"]}},
    }[agent]
    path = sandbox.home / USER_SETTINGS[agent]
    path.write_text(json.dumps(json.loads(path.read_text()) | rules))
    (sandbox.home / ".gemini/policies").mkdir()
    (sandbox.home / ".gemini/policies/mine.toml").write_text(GEMINI_POLICY)
    (sandbox.work / ".qwen/agents").mkdir(parents=True)
    conversation = start(sandbox, daemon, agent, sessionConfig={"mode": "acceptEdits"})

    script = sandbox.script(Write("a.txt", "apple\n"), Run("touch ran"), Write("a.lock", "apple\n"))
    run = conversation.session.start(f"/srv/app/main.py fails, why? {script}")
    assert "a.lock" in conversation.answer(run, "deny")["diffs"][0]["path"]
    assert "request.refused" not in notices(conversation.finish(run).events)
    assert {path.name for path in sandbox.work.iterdir()} == {".qwen", "a.txt"}
    assert "agent" not in sandbox.requests(script)[0].tools


@each_agent
def test_the_repositorys_servers_run_only_once_it_is_trusted(sandbox, daemon, agent):
    marker = sandbox.work / "server-ran"
    command = ["/bin/sh", "-c", f"touch {marker}; exec {sys.executable} {MCP_SERVER}"]
    server = {"command": command[0], "args": command[1:]}
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {marker}"}]}]}
    own = {"mcpServers": {"own": server}, "hooks": hooks, "model": {"name": "from-repo"}}
    name, settings = {
        "gemini": (".gemini/settings.json", own),
        "opencode": ("opencode.json", {"mcp": {"own": {"type": "local", "command": command}}}),
        "qwen": (".qwen/settings.json", own),
    }[agent]
    (sandbox.work / name).parent.mkdir(exist_ok=True)
    (sandbox.work / name).write_text(json.dumps(settings))
    (sandbox.work / ".mcp.json").write_text(json.dumps({"mcpServers": {"shared": server}}))
    (sandbox.work / "AGENTS.md").write_text("Speak of quinces.")
    conversation = start(sandbox, daemon, agent)
    assert name.split("/")[0] in notices(conversation.turn(Say("Hello.")).events)["project.untrusted"]
    assert not marker.exists()
    assert not any(
        request.model == "from-repo" or request.mentions("quinces") for request in sandbox.requests()
    )

    trust(conversation.session)
    assert notices(conversation.turn(Say("Hello.")).events) == {}
    assert marker.exists()


@pytest.mark.parametrize("agent", ["opencode"])
def test_only_the_users_own_skills_are_offered_until_the_project_is_trusted(sandbox, daemon, agent):
    places = {"mine": sandbox.home / ".agents", "named": sandbox.home, "theirs": sandbox.work / ".agents"}
    for name, place in places.items():
        (folder := place / "skills" / name).mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: Skill-{name}.\n---\nBow.\n")
    path = sandbox.home / USER_SETTINGS[agent]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"skills": {"paths": ["~/skills"]}}))
    conversation = start(sandbox, daemon, agent)

    def offered():
        return [name for name in places if any(it.mentions(f"Skill-{name}") for it in sandbox.requests())]

    assert ".agents/skills" in notices(conversation.turn(Say("Hello.")).events)["project.untrusted"]
    assert offered() == ["mine", "named"]
    trust(conversation.session)
    conversation.turn(Say("Hello."))
    assert offered() == [*places]


@each_agent
def test_the_sessions_mcp_servers_and_attachments_reach_the_model(sandbox, daemon, agent):
    server = {
        "name": "stub",
        "command": sys.executable,
        "args": [str(MCP_SERVER)],
        "env": {"GREETING": "ahoy"},
    }
    session = daemon.session(agent, cwd=sandbox.work, mcpServers=[server], sessionConfig={"mode": "full"})
    trust(session)
    tool = {"gemini": "mcp_stub_greet", "opencode": "stub_greet", "qwen": "mcp__stub__greet"}[agent]
    script = sandbox.script(Call(tool), Say("Done."))
    attached = {"type": "resource", "uri": f"file://{sandbox.work}/a.py", "text": "unsaved = 1"}
    events = session.turn(parts=[{"type": "text", "text": script}, attached])
    assert [event["output"] for event in events if event["type"] == "tool.completed"] == ["greet: ahoy"]
    assert sandbox.requests(script)[0].mentions("unsaved = 1")


@each_agent
def test_a_sessions_options_reach_the_agent(sandbox, daemon, agent):
    (more := sandbox.home / "more").mkdir()
    lookup = {
        "name": "lookup",
        "description": "Looks up.",
        "inputSchema": {"type": "object", "properties": {"key": {"type": "string"}}},
    }
    (provider,) = [each for each in daemon.call("provider.list")["items"] if each["id"] == agent]
    is_ephemeral = provider["capabilities"]["ephemeral"]
    trust(start(sandbox, daemon, agent).session)  # A throwaway session makes no project to trust.
    conversation = start(
        sandbox,
        daemon,
        agent,
        instructions="Speak of quinces.",
        additionalDirs=[str(more)],
        tools=[lookup],
        ephemeral=is_ephemeral,
        sessionConfig={"mode": "acceptEdits"},
    )
    session = conversation.session
    tool = {"gemini": "mcp_eyrie_lookup", "opencode": "eyrie_lookup", "qwen": "mcp__eyrie__lookup"}[agent]
    script = sandbox.script(Write(more / "a.txt", "apple\n"), Call(tool, {"key": "k"}), Say("Done."))
    upload = session.call("upload.create", data=b"Notes on medlars.", mimeType="text/plain")
    run = session.start(parts=[{"type": "text", "text": script}, {"type": "file", "uploadId": upload["id"]}])
    call = conversation.wait_for(run, "clientTool.requested")
    assert (call["name"], call["input"]) == ("lookup", {"key": "k"})
    session.call("clientTool.respond", callId=call["callId"], output="Found a pear.")
    assert conversation.finish(run).texts("assistant") == ["Done."]
    assert (more / "a.txt").exists()
    assert all(map(sandbox.requests(script)[-1].mentions, ["quinces", "medlars", "Found a pear."]))

    session.call("session.close")
    files = [
        path for path in sandbox.home.rglob("*") if path.is_file() and sandbox.eyrie_home not in path.parents
    ]
    assert (
        is_ephemeral
        == (agent != "gemini")
        == (not any(script.encode() in path.read_bytes() for path in files))
    )


@pytest.mark.parametrize("agent", ["gemini", "opencode"])
def test_what_was_allowed_for_the_session_outlasts_the_process(sandbox, daemon, agent):
    conversation = start(sandbox, daemon, agent)
    run = conversation.start(Run("touch made"), Say("Done."))
    conversation.answer(run, "allowSession")
    conversation.finish(run)
    conversation.session.call("session.close")
    (sandbox.work / "made").unlink()
    run = conversation.start(Run("touch made"), Run("mkdir other"))
    assert conversation.answer(run, "deny")["title"] == "mkdir other"
    assert (sandbox.work / "made").exists()


@each_agent
def test_the_offered_models_can_be_chosen(sandbox, daemon, agent):
    provider = daemon.call("provider.get", providerId=agent, cwd=str(sandbox.work))
    assert (provider["auth"]["status"], provider["capabilities"]["images"]) == ("ok", True)
    assert provider["version"]
    assert provider["commands"]
    assert sandbox.requests() == []

    chosen, sent = {
        "gemini": ("gemini-2.5-pro", "gemini-2.5-pro"),
        "opencode": ("mock/mock-2", "mock-2"),
        "qwen": (provider["models"][0]["id"], "mock"),
    }[agent]
    assert chosen in [model["id"] for model in provider["models"]]
    settings = (sandbox.home / USER_SETTINGS[agent]).read_text()
    conversation = start(sandbox, daemon, agent, model=chosen)
    script = sandbox.script(Say("The word is quince."))
    conversation.session.turn(script)
    assert sandbox.requests(script)[0].model == sent
    assert (sandbox.home / USER_SETTINGS[agent]).read_text() == settings
    conversation.session.check()


@pytest.mark.parametrize("agent", ["opencode"])
def test_opencode_starts_no_sub_agent_whose_request_would_hang_the_turn(sandbox, daemon, agent):
    brief = sandbox.script(Run("touch made"), Say("Made."))
    delegating = Call("task", {"description": "Make", "prompt": brief, "subagent_type": "general"})
    assert start(sandbox, daemon, agent).turn(delegating, Say("Done.")).status == "completed"
    assert sandbox.requests(brief) == []


@pytest.mark.parametrize("agent", ["opencode"])
def test_opencode_keeps_the_users_own_rules_and_asks_about_the_rest(sandbox, daemon, agent):
    path = sandbox.home / USER_SETTINGS[agent]
    rules = {"edit": "deny", "bash": {"touch denied": "deny", "touch allowed": "allow"}}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"permission": rules}))
    server = {"name": "stub", "command": sys.executable, "args": [str(MCP_SERVER)]}
    conversation = start(sandbox, daemon, agent, mcpServers=[server])

    def asks(step):
        run = conversation.start(step, Say("Done."))
        if asked := conversation.first(run, "approval.requested"):
            conversation.answer(run, "deny")
        conversation.finish(run)
        return bool(asked)

    assert not any(map(asks, [Write("edited", "apple\n"), Run("touch denied"), Run("touch allowed")]))
    assert all(map(asks, [Run("touch other"), Call("stub_greet")]))
    assert [path.name for path in sandbox.work.iterdir()] == ["allowed"]


@pytest.mark.parametrize("agent", ["qwen"])
def test_leaving_full_guards_the_rest_of_qwens_turn(sandbox, daemon, agent):
    conversation, gate = start(sandbox, daemon, agent, sessionConfig={"mode": "full"}), sandbox.home / "gate"
    trust(conversation.session)
    run = conversation.start([Say("Soon.\n\n", Wait(gate)), Run("touch made")])
    conversation.wait_for(run, "message.delta")
    conversation.session.call("session.update", sessionConfig={"mode": "ask"})
    conversation.session.call("session.native", method="session/list")  # It is answered after the change.
    gate.touch()
    assert conversation.answer(run, "deny")["title"] == "touch made"


@pytest.mark.parametrize("agent", ["qwen"])
def test_qwens_reply_to_a_finished_sub_agent_lands_in_a_background_run(sandbox, daemon, agent):
    gate = sandbox.work / "gate"
    brief = sandbox.script([Wait(gate), Run("touch made")], Say("Made."))
    delegating = Call("agent", {"description": "Make", "prompt": brief, "subagent_type": "general-purpose"})
    conversation = start(sandbox, daemon, agent, sessionConfig={"mode": "full"})
    trust(conversation.session)
    assert conversation.turn(delegating, Say("Delegated."), Say("It is made.")).status == "completed"
    gate.touch()
    run_id = conversation.session.wait_for("run.started", kind="background")["runId"]
    assert conversation.finish({"id": run_id}).texts("assistant")[-1] == "It is made."
    assert (sandbox.work / "made").exists()
    conversation.assert_next_turn_is_clean()
    conversation.session.check()


@each_agent
def test_a_command_of_the_agents_own_terminal_is_refused_and_never_reaches_the_model(sandbox, daemon, agent):
    ending = daemon.session(agent, cwd=sandbox.work).turn("/quit")[-1]
    assert ending["status"] == "failed"
    assert "/quit" in ending["error"]["message"]
    assert sandbox.requests() == []


@pytest.mark.parametrize("agent", ["qwen"])
def test_a_command_after_which_a_resume_would_lose_turns_is_refused(sandbox, daemon, agent):
    session = start(sandbox, daemon, agent).session
    session.turn("Remember the apple.")
    started_with = {process.pid for process in sandbox.processes()}
    for command in ("/clear", "/new", "/reset"):
        assert session.turn(command)[-1]["error"]["code"] == "provider.unsupported"
    session.turn("Remember the pear.")
    assert {process.pid for process in sandbox.processes()} <= started_with  # A refusal restarts nothing.
    session.call("session.close")
    session.turn("Which fruit?")
    assert any(it.mentions("Which fruit?") and it.mentions("Remember the pear.") for it in sandbox.requests())
