"""The real Claude Code is never less careful than its user's, or its project's, own settings."""

import json

import pytest

from tests.providers.claude.real import (
    heard,
    notices,
    of_type,
    on_both_versions,
    put,
    respond,
    write_user_settings,
)
from tests.support.mock_model import Call, Run, Say, Wait, Write

pytestmark = pytest.mark.real_agent


@on_both_versions
def test_deny_rules_hold_in_every_mode_even_those_of_an_untrusted_project(session, sandbox):
    files = {"users.txt": "Pomegranate.", "projects.txt": "Quince.", "local.txt": "Medlar."}
    for name, text in files.items():
        put(sandbox.work / name, text)
    write_user_settings(sandbox, permissions={"deny": ["Read(./users.txt)"]})
    rules = {"deny": ["Read(/projects.txt)", 7], "ask": ["Bash(echo asked*)"], "allow": ["Bash"]}
    put(sandbox.work / ".claude/settings.json", "\ufeff" + json.dumps({"permissions": rules}))
    put(sandbox.work / ".claude/settings.local.json", {"permissions": {"deny": ["Read(./local.txt)"]}})
    reads = [Call("Read", {"file_path": str(sandbox.work / name)}) for name in files]

    for mode in ("plan", "acceptEdits", "full", "ask"):
        session.call("session.update", sessionConfig={"mode": mode})
        prompt = sandbox.script(*reads, Run("cat projects.txt"), Run("echo asked"))
        respond(session, session.start(prompt), "deny")
        assert not any(map(sandbox.requests(prompt)[-1].mentions, files.values()))
    respond(session, session.start(sandbox.script(Run("touch a"))), "deny")  # Its allow rule does not count.


def test_full_access_says_what_it_overrides_and_an_untrusted_sandbox_allows_nothing(session, sandbox):
    write_user_settings(sandbox, permissions={"defaultMode": "dontAsk"})
    put(sandbox.work / ".claude/settings.json", {"sandbox": {"enabled": True}})
    assert (
        notices(respond(session, session.start(sandbox.script(Run("touch a"))), "deny"), "mode.overrides")
        == []
    )
    session.call("session.update", sessionConfig={"mode": "full"})
    heard(sandbox, session)
    (text,) = notices(session.live, "mode.overrides")
    assert all(word in text for word in ("dontAsk", "sandbox"))


@pytest.mark.parametrize("is_sub_agent", [False, True], ids=["main agent", "background sub-agent"])
def test_a_stricter_mode_guards_the_rest_of_the_turn(daemon, sandbox, is_sub_agent):
    session = daemon.session("claude-code", cwd=sandbox.work, sessionConfig={"mode": "full"})
    gate = sandbox.home / "gate"
    prompt = sandbox.script(Run("perl -e 1"), [Wait(gate), Write("a.txt", "apple\n")])
    if is_sub_agent:
        launch = Call("Agent", {"description": "Side job", "prompt": prompt, "run_in_background": True})
        prompt = sandbox.script(launch, Say("Started.", hang=True))
    session.start(prompt)
    session.wait_for("tool.completed", name="Bash")
    session.call("session.update", sessionConfig={"mode": "ask", "effort": "low"})
    # The update does not wait for the agent, which is told the mode and then the effort.
    daemon.poll(
        lambda: session.call("session.native", method="get_settings")["result"]["applied"]["effort"] == "low"
    )
    gate.touch()
    assert session.wait_for("approval.requested")["title"] == "Write a.txt"
    assert not (sandbox.work / "a.txt").exists()


def test_full_access_asks_about_any_part_of_a_command_that_a_rule_or_a_check_guards(session, sandbox):
    write_user_settings(sandbox, permissions={"ask": ["Bash(touch guarded*)"]})
    session.call("session.update", sessionConfig={"mode": "full"})
    guarded = ["perl -e 1\ntouch guarded", "touch guarded$(echo 2)", "perl -e 1; touch .git/config"]
    for command in guarded:
        events = respond(session, session.start(sandbox.script(Run(command))), "deny")
        assert of_type(events, "approval.requested")[0]["title"] == command
    session.turn(sandbox.script(Run("perl -e 1; perl -e 2 > free")))
    assert [path.name for path in sandbox.work.iterdir()] == ["free"]


def test_full_access_is_refused_where_the_users_settings_forbid_it(session, sandbox):
    write_user_settings(
        sandbox, permissions={"disableBypassPermissionsMode": "disable"}, env={"KEY": "hunter2"}
    )
    heard(sandbox, session)
    session.call("session.update", sessionConfig={"mode": "full"})
    assert session.turn("Hello")[-1]["error"]["code"] == "provider.unsupported"
    raw = [path.read_text() for path in sandbox.eyrie_home.rglob("*.raw.jsonl")]
    assert raw
    assert "hunter2" not in "".join(raw)


def test_a_repositorys_hooks_servers_and_instructions_wait_for_trust(daemon, session, sandbox):
    hook = {"hooks": [{"type": "command", "command": "touch hooked"}]}
    (sandbox.work / ".claude").mkdir()
    (sandbox.work / ".claude/settings.json").write_text(json.dumps({"hooks": {"UserPromptSubmit": [hook]}}))
    servers = {"mcpServers": {"own": {"command": "touch", "args": ["served"]}}}
    (sandbox.work / ".mcp.json").write_text(json.dumps(servers))
    (sandbox.work / "CLAUDE.md").write_text("Speak like a pirate.")

    assert not heard(sandbox, session).mentions("like a pirate")
    assert not any((sandbox.work / name).exists() for name in ("hooked", "served"))
    notice = session.wait_for("notice", code="project.untrusted")["text"]
    assert all(name in notice for name in (".claude/settings.json", ".mcp.json", "CLAUDE.md"))

    daemon.call("project.update", projectId=session.call("session.get")["projectId"], trusted=True)
    assert heard(sandbox, session).mentions("like a pirate")
    assert (sandbox.work / "hooked").exists()
