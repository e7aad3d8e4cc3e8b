"""A policy on real agents, with no client answering."""

import json

import pytest

from tests.policy.test_sessions import decisions
from tests.providers.claude.real import put, write_user_settings
from tests.providers.codex.real import edit_config
from tests.providers.codex.steps import MCP_STUB, WAIT_FOR_AGENTS, spawn
from tests.support.daemon import Daemon, Refused
from tests.support.kit import only
from tests.support.mock_model import Call, Run, Say, Write
from tests.support.sandbox import Sandbox

pytestmark = pytest.mark.real_agent

FULL = {"mode": "full"}
DENY = {"deny": [{"command": "touch no*"}, {"command": "cat *"}, {"edit": "no*"}], "otherwise": "deny"}
ALLOW = {"allow": [{"command": "touch *"}, {"edit": "src/**"}], "otherwise": "deny"}
DENIED, ALLOWED = ("deny", "policy"), ("allow", "policy")
BOTH_VERSIONS = ["claude-code", "claude-code@oldest", "codex", "codex@oldest"]


@pytest.fixture
def provider_id(agent):
    return agent.removesuffix("@oldest")


@pytest.fixture
def sandbox(agent, provider_id):
    with Sandbox(oldest=agent != provider_id) as sandbox:
        sandbox.require(provider_id)
        yield sandbox


@pytest.fixture
def begin(sandbox, provider_id):
    with Daemon.in_sandbox(sandbox) as daemon:
        yield lambda **options: daemon.session(provider_id, sandbox.work, **options)


def made(sandbox):
    return {path.name for path in sandbox.work.rglob("*") if path.is_file()}


def each_in_a_turn(session, sandbox, *steps):
    """OpenCode ends a turn at a denial."""
    return [event for step in steps for event in session.turn(sandbox.script(step, Say("Done.")))]


def write_users_rules(sandbox, action, command):
    """Gives each agent a rule of the user's own."""
    write_user_settings(sandbox, permissions={action: [f"Bash({command}:*)"]})
    rule = f"prefix_rule(pattern={command.split()}, decision={action.replace('ask', 'prompt')!r})"
    put(sandbox.home / ".codex/rules/default.rules", rule)
    opencode = sandbox.home / ".config/opencode/opencode.json"
    put(opencode, json.loads(opencode.read_text()) | {"permission": {"bash": {f"{command} *": action}}})
    rule = f'toolName = "run_shell_command"\ndecision = "{action.replace("ask", "ask_user")}"'
    put(
        sandbox.home / ".gemini/policies/a.toml",
        f'[[rule]]\n{rule}\ncommandPrefix = "{command}"\npriority = 9',
    )


@pytest.mark.parametrize("agent", [*BOTH_VERSIONS, "opencode"])
def test_deny_holds_in_full(begin, sandbox, provider_id):
    has_hook = provider_id in ("claude-code", "codex")
    if has_hook:
        write_users_rules(sandbox, "allow", "touch")
    session = begin(sessionConfig=FULL, policy=DENY)
    steps = Run("touch no1"), Run("cat yes"), Write("no2", "x\n"), Run("X=no3; touch $X"), Run("touch yes")
    events = each_in_a_turn(session, sandbox, *steps)
    assert made(sandbox) == {"yes"}
    assert [each for each in decisions(events) if each != ("allow", "mode")] == [DENIED] * 4
    assert [event["status"] for event in only(events, "tool.completed")] == [*["denied"] * 4, "completed"]
    assert [event["toolKind"] for event in only(events, "approval.requested")][1:3] == ["execute", "edit"]
    assert sandbox.requests()[-1].mentions("`touch no*`") == has_hook
    session.check()


@pytest.mark.parametrize("agent", ["claude-code", "codex", "opencode", "gemini"])
def test_allow_answers_only_what_it_covers_and_no_rule_of_the_users_asks(begin, sandbox):
    write_users_rules(sandbox, "ask", "touch asked")
    steps = [Run("touch a && touch b"), Write("src/c", "x\n"), Write("d", "x\n"), Run("touch e; mkdir f")]
    steps += [Run("touch asked"), Run("touch g && touch asked")]
    events = each_in_a_turn(begin(policy=ALLOW), sandbox, *steps)
    assert (made(sandbox), decisions(events)) == ({"a", "b", "c"}, [ALLOWED] * 2 + [DENIED] * 4)


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_deny_holds_for_sub_agents_and_mcp_tools_once_it_is_added(begin, sandbox, provider_id):
    session = begin(sessionConfig=FULL, mcpServers=[MCP_STUB | {"name": "my-stub"}])
    session.turn("Hello.")
    session.call("session.update", policy={"deny": [{"command": "touch *"}, {"tool": "mcp__my-stub__*"}]})
    brief = sandbox.script(Run("touch no"), Say("Tried."))
    steps = [spawn(brief), WAIT_FOR_AGENTS, Call("mcp__my_stub__greet")]
    if provider_id == "claude-code":
        job = {"description": "Job", "prompt": brief, "run_in_background": False}
        steps = [Call("Agent", job), Call("mcp__my-stub__greet")]
    events = session.turn(sandbox.script(*steps, Say("Done.")))
    assert (made(sandbox), decisions(events)) == (set(), [DENIED] * 2)
    assert "parentToolCallId" in only(events, "approval.requested")[0]


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_deny_holds_in_auto(begin, sandbox):
    session = begin(sessionConfig={"mode": "auto"}, policy=DENY)
    events = session.turn(sandbox.script(Run("touch no1"), Write("no2", "x\n"), Say("Done.")))
    assert (made(sandbox), decisions(events)) == (set(), [DENIED] * 2)
    assert session.call("session.get")["sessionConfig"]["mode"] == "auto"


@pytest.mark.parametrize(
    ("agent", "mode"), [("claude-code", "full"), ("claude-code", "auto"), ("codex", "full"), ("codex", "ask")]
)
def test_an_unclear_command_is_put_to_a_person_once(begin, sandbox, mode):
    session = begin(sessionConfig={"mode": mode}, policy={"deny": DENY["deny"]})
    for name, decision in [("a", "deny"), ("b", "allow")]:
        run = session.start(sandbox.script(Run(f"X={name}; touch $X"), Say("Done.")))
        approval = session.wait_for("approval.requested", runId=run["id"])
        session.call("approval.respond", approvalId=approval["approvalId"], decision=decision)
        assert decisions(session.finish(run)) == [(decision, "client")]
    assert made(sandbox) == {"b"}


@pytest.mark.parametrize("agent", ["claude-code"])
def test_an_edited_command_is_judged_even_with_the_users_hooks_off(begin, sandbox):
    write_user_settings(sandbox, disableAllHooks=True)
    session = begin(policy={"deny": DENY["deny"]})
    run = session.start(sandbox.script(Run("touch yes"), Run("cat /dev/null"), Say("Done.")))
    asked = session.wait_for("approval.requested")["approvalId"]
    session.call("approval.respond", approvalId=asked, decision="allow", input={"command": "touch no"})
    assert (decisions(session.finish(run)), made(sandbox)) == ([DENIED] * 2, set())


@pytest.mark.parametrize("agent", ["opencode"])
def test_a_grant_does_not_stop_an_acp_agent_asking(begin, sandbox):
    session = begin(policy={"deny": DENY["deny"]})
    run = session.start(sandbox.script(Run("touch yes"), Run("touch yes"), Run("touch no"), Say("Done.")))
    asked = session.wait_for("approval.requested")["approvalId"]
    session.call("approval.respond", approvalId=asked, decision="allowSession")
    assert [by for _decision, by in decisions(session.finish(run))] == ["client", "grant", "policy"]
    assert made(sandbox) == {"yes"}


@pytest.mark.parametrize("agent", ["codex", "opencode"])
def test_settings_that_would_bypass_deny_are_refused(begin, sandbox):
    write_users_rules(sandbox, "allow", "touch")
    edit_config(sandbox, lambda text: text.replace("features = {", "features = { hooks = false,"))
    ending = begin(sessionConfig=FULL, policy=DENY).turn(sandbox.script(Run("touch no")))[-1]
    assert (ending["error"]["code"], made(sandbox)) == ("provider.unsupported", set())


@pytest.mark.parametrize("agent", ["claude-code"])
def test_what_cannot_keep_deny_is_refused_beforehand(begin, sandbox):
    session = begin(policy={"deny": [{"tool": "web*"}]})
    session.turn("Hello.")
    for method, params in [
        ("session.update", {"native": {"args": ["--bare"]}}),
        *(
            ("session.fork", {"providerId": other})
            for other in ("gemini", "qwen", "pi", "demo", "opencode", "codex")
        ),
    ]:
        with pytest.raises(Refused, match=r"provider\.unsupported"):
            session.call(method, **params)
