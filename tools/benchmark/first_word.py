"""How long a new session of the real Claude Code takes to say its first word."""

import time
from collections.abc import Iterator
from statistics import median

from tests.support.mock_model import Say
from tests.support.sandbox import Sandbox
from tools.benchmark import install, real_claude
from tools.benchmark.consumers import PYTHON_SDK, Consumer
from tools.benchmark.lab import Figure, Lab
from tools.benchmark.real_claude import ClaudeDaemon


class _Query(Consumer):
    def __init__(self, sandbox: Sandbox) -> None:
        program = install.PYTHON_SDK / "bin/python", install.PROGRAMS / "python_query.py"
        super().__init__(sandbox.home, *program, real_claude.PROGRAM, sandbox.work, sandbox=sandbox)

    def wait(self, prompt: str) -> float:
        self._write(f"{prompt}\n".encode())
        return float(self._process.stdout.readline())


def _wait(daemon: ClaudeDaemon, prompt: str, *, is_warm: bool) -> float:
    began = time.perf_counter()
    session_id = daemon.new_session()
    if is_warm:
        daemon.call("session.warm", sessionId=session_id)
        began = time.perf_counter()
    events = daemon.turn(session_id, prompt)
    waits = [time.perf_counter() - began for event in events if event["type"] == "message.delta"]
    daemon.call("session.close", sessionId=session_id)
    return waits[0]


def measure(lab: Lab) -> Iterator[Figure]:
    with real_claude.open_claude_daemon() as daemon, _Query(daemon.sandbox) as sdk:
        prompt = daemon.sandbox.script(Say("Hello."))
        rounds = [
            (_wait(daemon, prompt, is_warm=False), sdk.wait(prompt), _wait(daemon, prompt, is_warm=True))
            for _ in range(lab.sizes.repeats * 2 - 1)
        ]
    cold, query, warm = (median(waits) * 1000 for waits in zip(*rounds, strict=True))
    work = "A new session's first word from Claude Code"
    measured = f"{warm:.0f} ms; a cold start {cold:.0f} ms"
    yield Figure(f"{work}, after `session.warm`", measured, warm / cold, at_most=0.5)
    measured = f"{cold:.0f} ms; {PYTHON_SDK}'s `query` {query:.0f} ms"
    yield Figure(f"{work}, cold", measured, cold / query, at_most=1)
