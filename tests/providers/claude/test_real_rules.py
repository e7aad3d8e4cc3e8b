"""The real Claude Code is never less careful than its user's, or its project's, own settings."""

import json
import os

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
from tests.support.agents import AGENTS_BIN, CHECKOUT
from tests.support.daemon import Daemon, Session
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


def test_powershell_is_a_command_with_its_rules_and_exit_code(sandbox):
    sandbox.require("claude-code")
    installed = CHECKOUT / ".powershell"
    if not (installed / "installed").exists():
        pytest.skip("PowerShell is not installed: run tools/install-conda powershell")
    sandbox.env["PATH"] += f"{os.pathsep}{installed / 'bin'}"
    sandbox.env |= {"CLAUDE_CODE_USE_POWERSHELL_TOOL": "1", "DOTNET_ROOT": str(installed / "lib/dotnet")}
    rules = {"ask": ["PowerShell(git tag *)"], "deny": ["PowerShell(Remove-Item *)"]}
    write_user_settings(sandbox, permissions=rules)
    put(sandbox.work / "kept", "")
    commands = ["perl -e 1", "perl -e 'exit 3'", "git tag v1"]
    with Daemon.in_sandbox(sandbox) as daemon:
        session = daemon.session("claude-code", cwd=sandbox.work, sessionConfig={"mode": "full"})
        run = session.start(sandbox.script(*(Call("PowerShell", {"command": it}) for it in commands)))
        asked = session.wait_for("approval.requested")
        edited = {"command": "del kept"}
        session.call("approval.respond", approvalId=asked["approvalId"], decision="allow", input=edited)
        events = session.finish(run)
    assert asked["title"] == "git tag v1"
    started = [(it["kind"], it["title"]) for it in of_type(events, "tool.started")]
    assert started == [("execute", command) for command in commands]
    assert [it.get("exitCode") for it in of_type(events, "tool.completed")] == [0, 3, None]
    assert (sandbox.work / "kept").exists()


@on_both_versions
def test_rules_that_are_added_during_a_turn_hold_at_once(daemon, sandbox):
    session = daemon.session("claude-code", cwd=sandbox.work, sessionConfig={"mode": "full"})
    for number, folder in enumerate([sandbox.home, sandbox.work]):  # The project is not trusted.
        gate, command = sandbox.home / f"gate{number}", f"perl -e 1 && touch guarded{number}"
        prompt = sandbox.script([Wait(gate), Run(command)])
        run = session.start(prompt)
        daemon.poll(lambda prompt=prompt: sandbox.requests(prompt))
        put(folder / ".claude/settings.json", {"permissions": {"ask": [f"Bash(touch guarded{number})"]}})
        gate.touch()
        assert of_type(respond(session, run, "deny"), "approval.requested")[0]["title"] == command

    run = session.start(sandbox.script(Run("touch guarded1")))
    asked = session.wait_for("approval.requested", runId=run["id"])
    write_user_settings(sandbox, permissions={"deny": ["Bash(touch denied)"]})
    edited = {"command": "touch denied"}
    session.call("approval.respond", approvalId=asked["approvalId"], decision="allow", input=edited)
    session.finish(run)
    assert [path.name for path in sandbox.work.iterdir()] == [".claude"]

    (sandbox.work / ".claude/settings.json").unlink()
    session.turn(sandbox.script(Run("touch guarded1")))
    assert (sandbox.work / "guarded1").exists()
    write_user_settings(sandbox, permissions={"disableBypassPermissionsMode": "disable"})
    assert session.turn("Hello")[-1]["error"]["code"] == "provider.unsupported"


@on_both_versions
def test_a_mention_attaches_only_what_may_be_read_unasked(session, sandbox):
    outside, gate = sandbox.home / "outside.txt", sandbox.home / "gate"
    for path in (outside, sandbox.work / "asked.txt", sandbox.work / "sub/asked.txt"):
        put(path, "Pomegranate.")
    put(sandbox.work / "inside.txt", "Quince.")
    put(sandbox.home / ".claude/commands/look.md", "Look at $ARGUMENTS and $0")
    (sandbox.work / "link").symlink_to(sandbox.home)
    write_user_settings(sandbox, permissions={"ask": ["Read(asked.txt)"]})
    spellings = [
        f"{outside}).",
        f'"{outside}"',
        "~/outside.txt#L1",
        "../home/outside.txt",
        "link/outside.txt",
    ]
    text = "".join(f"+ @{spelling}\n" for spelling in spellings) + "@asked.txt, @inside.txt @decorator"

    prompt = sandbox.script([Wait(gate), Say("Heard.")])
    run = session.start(f"{prompt} {text}")
    session.daemon.poll(lambda: sandbox.requests(prompt))
    session.call("turn.steer", text=f"And @{outside}")
    gate.touch()
    assert [str(outside) in it for it in notices(session.finish(run), "input.skipped")] == [True, True]
    assert all(map(sandbox.requests(prompt)[0].mentions, [text, "Quince."]))
    session.turn(f'/look "@{outside}" @{outside}')
    session.turn(f"See @{'/.' * 3000}{outside} " + "。@" * 20_000)
    session.turn(sandbox.script(Run("cd sub")))
    session.turn("See @../../home/outside.txt")
    assert not any(request.mentions("Pomegranate.") for request in sandbox.requests())

    write_user_settings(sandbox)
    session.call("session.update", sessionConfig={"mode": "full"})
    assert notices(session.turn(f"See @{outside}"), "input.skipped") == []
    assert sandbox.requests()[-1].mentions("Pomegranate.")


def test_a_queued_prompt_and_a_carried_transcript_attach_no_guarded_file(daemon, session, sandbox):
    put(sandbox.home / "a b.txt", "Pomegranate.")
    put(sandbox.home / "folder/Medlar.txt", "")
    text = 'See。@"~/a b.txt"#L1-3 and\n@~/folder/'
    session.call("queue.add", text=text)
    notice = session.wait_for("notice", code="input.skipped")
    assert all(name in notice["text"] for name in ("a b.txt", "folder"))
    session.finish({"id": notice["runId"]})

    demo = daemon.session("demo", cwd=sandbox.work)
    demo.turn(text)
    for words in ("Go on.", "/init"):
        fork = Session(daemon, demo.call("session.fork", providerId="claude-code")["id"])
        assert notices(fork.turn(words), "context.transcript")
        assert sandbox.requests()[-1].mentions("@~/folder/")
    assert not any(it.mentions("Pomegranate.") or it.mentions("Medlar") for it in sandbox.requests())


def test_a_sandbox_that_cannot_start_and_settings_that_cannot_be_read_are_notices(daemon, sandbox):
    session = daemon.session("claude-code", cwd=sandbox.work, env={"PATH": str(AGENTS_BIN)})  # No bwrap.
    heard(sandbox, session)
    write_user_settings(sandbox, sandbox={"enabled": True})
    heard(sandbox, session)
    assert "WITHOUT sandboxing" in session.wait_for("notice", code="provider.message")["text"]
    write_user_settings(sandbox, model=7)
    (text,) = notices(session.turn("Hello") + session.turn("Again"), "provider.message")
    assert "settings.json: model" in text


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
