"""The mode `auto`, in which the agent's own reviewer decides, on the pinned agents."""

import json

import pytest

from tests.support.daemon import Daemon, Refused
from tests.support.mock_model import Call, Run, Say
from tests.support.sandbox import Sandbox

AUTO = {"mode": "auto"}
REVIEWED = Run("python3 -c 'print(1)'")
NOBODY = {"otherwise": "deny"}


def decisions(events):
    return [(it["decision"], it["by"]) for it in events if it["type"] == "approval.resolved"]


def notices(events):
    return [it["code"] for it in events if it["type"] == "notice"]


def escalation(sandbox, outcome):
    """Codex shows its reviewer the justification, which thereby picks the reviewer's script."""
    why = sandbox.script(Say(json.dumps({"outcome": outcome, "rationale": "It was asked for."})))
    call = {"cmd": f"touch {outcome}", "sandbox_permissions": "require_escalated", "justification": why}
    return sandbox.script(Call("exec_command", call), Say("Done."))


@pytest.mark.real_agent
def test_what_codex_reviews_is_logged_and_holds(sandbox):
    sandbox.require("codex")
    with Daemon.in_sandbox(sandbox) as daemon:
        session = daemon.session("codex", cwd=sandbox.work, sessionConfig=AUTO)
        assert decisions(session.turn(escalation(sandbox, "deny"))) == [("deny", "agent")]
        allowed = session.turn(escalation(sandbox, "allow"))
        assert (decisions(allowed), notices(allowed)) == ([("allow", "agent")], [])
        session.call("session.update", sessionConfig={"mode": "acceptEdits"}, policy=NOBODY)
        assert decisions(session.turn(escalation(sandbox, "deny"))) == [("deny", "policy")]
        session.check()
    assert [path.name for path in sandbox.work.iterdir()] == ["allow"]


@pytest.mark.real_agent
def test_a_denial_by_the_reviewer_of_claude_code_is_logged():
    """The oldest version puts the call to the mock model, and denies it when the reply is no verdict."""
    with Sandbox(oldest=True) as sandbox:
        sandbox.require("claude-code")
        with Daemon.in_sandbox(sandbox) as daemon:
            session = daemon.session("claude-code", cwd=sandbox.work, sessionConfig=AUTO)
            assert decisions(session.turn(sandbox.script(REVIEWED, Say("Done.")))) == [("deny", "agent")]
            session.check()


@pytest.mark.real_agent
def test_claude_code_asks_or_refuses_where_it_has_no_reviewer(sandbox):
    sandbox.require("claude-code")
    with Daemon.in_sandbox(sandbox) as daemon:

        def turn(**options):
            session = daemon.session(
                "claude-code", sandbox.work, sessionConfig=AUTO, policy=NOBODY, **options
            )
            events = session.turn(sandbox.script(REVIEWED, Say("Done.")))
            return events, session.call("session.get")["sessionConfig"]["mode"]

        events, mode = turn()  # The mock's API has no safety check.
        assert (decisions(events), events[-1]["status"], mode) == ([("deny", "policy")], "completed", "auto")
        events, mode = turn(model="claude-haiku-4-5")
        assert (notices(events), mode) == (["mode.limited"], "ask")
        (sandbox.work / ".claude").mkdir()
        (sandbox.work / ".claude/settings.json").write_text('{"permissions": {"disableAutoMode": "disable"}}')
        assert turn()[0][-1]["error"]["code"] == "provider.unsupported"


def test_an_agent_without_a_reviewer_refuses_the_mode(tmp_path):
    with Daemon.at(tmp_path) as daemon, pytest.raises(Refused, match="must be one of ask, acceptEdits, plan"):
        daemon.session("demo", cwd=tmp_path, sessionConfig=AUTO)
