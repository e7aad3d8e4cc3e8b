"""The pinned Claude Code against the mock model, in the tests' sandbox, whose `script` makes the prompts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tests.support.agents import AGENTS_BIN
from tests.support.sandbox import Sandbox
from tools.benchmark.consumers import Daemon
from tools.benchmark.lab import require

PROGRAM = AGENTS_BIN / "claude"


def is_installed() -> bool:
    return PROGRAM.exists()


class ClaudeDaemon(Daemon):
    """Its home is the sandbox's, so Claude Code's own files are under `home / ".claude"`."""

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox.home, sandbox)
        self.sandbox = sandbox

    def new_session(self, **options: Any) -> str:
        """In the sandbox's project, and followed."""
        session = self.call("session.create", providerId="claude-code", cwd=str(self.sandbox.work), **options)
        self.follow(session)
        return session["id"]

    def turn(self, session_id: str, prompt: str) -> Iterator[dict[str, Any]]:
        """Its events as they come. Every approval is given. Read it to the end."""
        self.send("turn.start", sessionId=session_id, text=prompt)
        has_ended, replies_due = False, 1
        while replies_due or not has_ended:
            frame = self.read_frame()
            require("error" not in frame, f"A request failed: {frame}")
            replies_due -= "id" in frame
            for event in frame.get("params", {}).get("events", ()):
                yield event
                if event["type"] == "approval.requested":
                    answer = {"approvalId": event["approvalId"], "decision": "allow"}
                    self.send("approval.respond", sessionId=session_id, **answer)
                    replies_due += 1
                elif event["type"] == "run.completed":
                    require(event["status"] == "completed", f"A run did not complete: {event}")
                    has_ended = True


@contextmanager
def open_claude_daemon() -> Iterator[ClaudeDaemon]:
    with Sandbox() as sandbox, ClaudeDaemon(sandbox) as daemon:
        yield daemon
