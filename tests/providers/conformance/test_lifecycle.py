"""What a UI can count on when the daemon or the agent ends, whichever agent it is."""

from contextlib import suppress

import psutil
import pytest

from tests.providers.conformance.conversation import Conversation
from tests.support.daemon import Daemon, Session, eventually
from tests.support.mock_model import Say, Write

pytestmark = pytest.mark.real_agent


def test_a_shutdown_leaves_no_process_and_a_restart_resumes_with_nothing_logged_twice(sandbox, provider_id):
    sandbox.require(provider_id)
    with Daemon.in_sandbox(sandbox) as daemon:
        before = Conversation.begin(sandbox, daemon, provider_id)
        before.turn(Say("The word is quince."))
        cut_short = before.start_long_command()
        assert daemon.stop() == 0
        assert sandbox.processes() == []

    with Daemon.in_sandbox(sandbox) as daemon:
        after = Conversation(sandbox, Session(daemon, before.session.id))
        assert after.finish(cut_short).status == "interrupted"
        earlier = after.session.stored()

        script = sandbox.script(Write("a.txt", "apple\n"), Say("Written."))
        run = after.session.start(script)
        after.answer(run, "allow")  # It still asks: agents forget their mode.
        outcome = after.finish(run)
        assert sandbox.requests(script)[0].mentions("The word is quince.")
        assert (outcome.status, outcome.texts("assistant")) == ("completed", ["Written."])
        assert len(outcome.items("tool")) == 1
        assert after.session.stored() == earlier + outcome.events
        assert "quince" not in repr(outcome.events)
        after.session.check()


@pytest.mark.not_on(
    "opencode",
    "qwen",
    "claude-code@oldest",
    "codex@oldest",
    "opencode@oldest",
    reason="Only the daemon acts, and Gemini CLI stands for agents of several processes.",
)
def test_an_agent_killed_in_a_turn_fails_it_and_the_session_recovers(sandbox, provider_id):
    sandbox.require(provider_id)
    with Daemon.in_sandbox(sandbox) as daemon:
        conversation = Conversation.begin(sandbox, daemon, provider_id)
        session = conversation.session
        run = conversation.start_long_command()
        for agent in psutil.Process(daemon.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                agent.kill()

        outcome = conversation.finish(run)
        assert (outcome.status, outcome.ending["error"]["code"]) == ("failed", "provider.crashed")
        assert session.call("session.get")["status"] == "error"
        eventually(lambda: [process.pid for process in sandbox.processes()] == [daemon.process.pid])
        session.check()

        recovered = conversation.finish(session.start(sandbox.script(Say("Back.")), recover=True))
        assert (recovered.status, recovered.texts("assistant")) == ("completed", ["Back."])
        session.check()
