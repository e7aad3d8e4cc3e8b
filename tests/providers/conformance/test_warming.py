"""What a UI can count on when it starts the agent ahead of a prompt, whichever agent it is."""

import sqlite3
from contextlib import closing

import psutil
import pytest

from tests.providers.conformance.conversation import Conversation, not_on_oldest_opencode
from tests.support.daemon import Daemon, Session
from tests.support.kit import notice_codes
from tests.support.mock_model import Say

pytestmark = pytest.mark.real_agent


def conversations_kept(home):
    """In each agent's own history. Gemini CLI writes a file at every start, but lists no empty one."""
    folders = [".claude/projects", ".codex/sessions", ".qwen/projects"]
    kept = [path.stem for folder in folders for path in (home / folder).rglob("*.jsonl")]
    for path in home.glob(".local/share/opencode/opencode.db"):
        with closing(sqlite3.connect(path)) as database:
            kept += [row[0] for row in database.execute("SELECT id FROM session")]
    return kept


def warm_and_close(sandbox, session):
    before = len(sandbox.requests()), session.stored()
    assert session.call("session.warm")["status"] == "idle"
    session.call("session.close")
    assert (len(sandbox.requests()), session.stored()) == before


@not_on_oldest_opencode
def test_a_warm_agent_takes_the_turn_and_one_that_gets_none_leaves_no_trace(sandbox, provider_id):
    for name in ("AGENTS.md", "GEMINI.md", "QWEN.md"):
        (sandbox.work / name).write_text("Be brief.\n")
    with Daemon.in_sandbox(sandbox) as daemon:
        conversation = Conversation.begin(sandbox, daemon, provider_id)
        session, processes = conversation.session, psutil.Process(daemon.process.pid).children
        warm_and_close(sandbox, session)
        assert "providerSessionId" not in session.call("session.get")
        assert conversations_kept(sandbox.home) == []

        daemon.call("project.update", projectId=session.call("session.get")["projectId"], trusted=True)
        session.call("session.warm")
        [agent] = processes()
        offered = session.call("session.options")
        outcome = conversation.turn(Say("The word is quince."))
        assert (outcome.status, outcome.texts("assistant")) == ("completed", ["The word is quince."])
        assert [
            code for code in notice_codes(outcome.events) if code.startswith(("context.", "project."))
        ] == []
        assert agent in processes()
        assert bool(offered["commands"]) == bool(session.call("session.options")["commands"])
        session.check()

        # One that has only been resumed, or branched, must still be there for the process after it.
        session.call("session.close")
        if provider_id in ("claude-code", "codex"):
            session = Session(daemon, session.call("session.fork")["id"])
        warm_and_close(sandbox, session)
        script = sandbox.script(Say("Quince."))
        events = session.finish(session.start(script))
        assert sandbox.requests(script)[0].mentions("The word is quince.")
        assert [code for code in notice_codes(events) if code.startswith("context.")] == []
        assert len(conversations_kept(sandbox.home)) <= 2
