"""A session with a real agent, in the terms that the conformance cases use."""

from contextlib import suppress

import psutil
import pytest

from eyrie_trio.protocol.fold import Timeline
from tests.support.daemon import eventually
from tests.support.mock_model import Call, Run, Say

ADAPTER = "codex-acp"  # An ACP agent that has no profile.
LONG_SLEEP = ["sleep", "987"]
# It changes a file, so that every agent asks about it.
LONG_COMMAND = f"touch started; {' '.join(LONG_SLEEP)}"
not_on_oldest_opencode = pytest.mark.not_on(
    "opencode@oldest", reason="The pinned OpenCode takes the same path."
)


class Conversation:
    def __init__(self, sandbox, session):
        self.sandbox = sandbox
        self.session = session
        self.work = sandbox.work

    @classmethod
    def begin(cls, sandbox, daemon, provider_id):
        if provider_id == ADAPTER and ADAPTER not in [
            it["id"] for it in daemon.call("provider.list")["items"]
        ]:
            daemon.call("provider.add", providerId=ADAPTER, kind="acp", config={"executablePath": ADAPTER})
        return cls(sandbox, daemon.session(provider_id, cwd=sandbox.work))

    def start(self, *replies):
        if self.session.call("session.get")["providerId"] == ADAPTER:
            replies = [escalated(step) if isinstance(step, Run) else step for step in replies]
        return self.session.start(self.sandbox.script(*replies))

    def first(self, run, event_type):
        """The run's first event of this type, or None if it ends without one."""

        def found():
            events = (event for event in self.session.live if event["runId"] == run["id"])
            return next((event for event in events if event["type"] in (event_type, "run.completed")), None)

        event = self.session.daemon.wait_until(found)
        return event if event["type"] == event_type else None

    def wait_for(self, run, event_type):
        event = self.first(run, event_type)
        assert event, f"the run ended with no {event_type}: {self.session.finish(run)}"
        return event

    def answer(self, run, decision):
        approval = self.wait_for(run, "approval.requested")
        self.session.call("approval.respond", approvalId=approval["approvalId"], decision=decision)
        return approval

    def finish(self, run):
        return Outcome(self.session.finish(run))

    def turn(self, *replies):
        return self.finish(self.start(*replies))

    def start_long_command(self):
        """Returns the run once the command's process exists."""
        run = self.start(Run(LONG_COMMAND), Say(hang=True))
        self.answer(run, "allow")
        eventually(self.long_commands)
        return run

    def long_commands(self):
        found = []
        for process in self.sandbox.processes():
            with suppress(psutil.Error):
                if process.cmdline() == LONG_SLEEP:
                    found.append(process)
        return found

    def assert_next_turn_is_clean(self):
        outcome = self.turn(Say("Still here."))
        assert outcome.status == "completed"
        assert outcome.texts("assistant") == ["Still here."]
        assert outcome.items("tool") == outcome.items("approval") == []


class Outcome:
    """A finished run, as a UI would draw it."""

    def __init__(self, events):
        self.events = events
        self.ending = events[-1]
        self.status = self.ending["status"]

    def items(self, kind):
        return [item for item in Timeline(self.events).items if item["type"] == kind]

    def texts(self, role):
        return [item["text"] for item in self.items("message") if item["role"] == role]


def escalated(run):
    """The adapter asks only about a command that the model wants to run outside the sandbox."""
    reason = {"sandbox_permissions": "require_escalated", "justification": "It writes."}
    return Call("exec_command", {"cmd": run.command, **reason})
