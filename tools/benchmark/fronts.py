"""The programs that people put in front of the daemon: `eyrie acp` for an editor, and `eyrie run`."""

import json
import os
import pty
import shutil
import subprocess
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import orjson
import psutil

from tools.benchmark import install, streams
from tools.benchmark.consumers import Consumer, Daemon
from tools.benchmark.lab import Figure, Lab, require
from tools.benchmark.streams import Stream

_ROUNDS_MAX = 3
_TERMINAL_SIZE = (40, 120)


class _AcpAgent(Consumer):
    """An ACP agent with one session, behind an editor that counts the text which it is sent."""

    def __init__(self, home: Path, *command: object) -> None:
        super().__init__(home, *command)
        self._request("initialize", protocolVersion=1, clientCapabilities={})
        self._session_id = self._request("session/new", cwd=str(home), mcpServers=[])["sessionId"]

    def cost(self, lab: Lab, stream: Stream, *other_pids: int) -> float:
        """The CPU seconds of a turn, after a short one. The other processes count too."""
        self._play(lab.greeting)
        before = self.cpu_seconds() + sum(map(_cpu_seconds, other_pids))
        self._play(stream)
        return self.cpu_seconds() + sum(map(_cpu_seconds, other_pids)) - before

    def child_pids(self) -> list[int]:
        return [child.pid for child in psutil.Process(self._process.pid).children()]

    def _play(self, stream: Stream) -> None:
        prompt = [{"type": "text", "text": stream.prompt()}]
        reply = self._request("session/prompt", sessionId=self._session_id, prompt=prompt)
        require(reply["stopReason"] == "end_turn", f"A turn did not complete: {reply}")
        require(self._text_bytes >= stream.text_bytes * 0.99, "The editor missed text.")  # Less `@NOW@`.

    def _request(self, method: str, **params: Any) -> Any:
        self._write(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"
        )
        self._text_bytes = 0
        for message in map(orjson.loads, self._process.stdout):
            match message:
                case {"result": result}:
                    return result
                case {"error": error}:
                    raise RuntimeError(f"{method} failed: {error}")
                case {"params": {"update": {"content": {"text": text} | [*_, {"content": {"text": text}}]}}}:
                    self._text_bytes += len(text.encode())
        raise RuntimeError("An ACP agent ended.")


def _cpu_seconds(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)


@contextmanager
def _shared_daemon(lab: Lab) -> Iterator[tuple[Path, int]]:
    """Yields a new HOME, and the pid of its shared daemon, which has the fake agent."""
    with Daemon(lab.new_folder(), flags=["--shared"]) as daemon:
        try:
            daemon.add_fake_provider(lab)
            yield daemon.home, daemon.call("initialize")["pid"]
        finally:
            daemon.call("daemon.shutdown")


def _through_eyrie(lab: Lab, stream: Stream) -> float:
    with _shared_daemon(lab) as (home, pid), _AcpAgent(home, *install.EYRIE, "acp", "-p", "fake") as agent:
        return agent.cost(lab, stream, pid, *agent.child_pids())  # A child relays to the daemon.


def _through_adapter(lab: Lab, stream: Stream) -> float:
    program = install.ACP_ADAPTER / "node_modules/.bin/claude-agent-acp"
    quietly = 'CLAUDE_CODE_EXECUTABLE="$1" exec "$2" "$3" 2>adapter.log'
    command = ("/bin/sh", "-c", quietly, "sh", lab.agent, shutil.which("node"), program)
    with _AcpAgent(lab.new_folder(), *command) as agent:
        return agent.cost(lab, stream)


def acp(lab: Lab) -> Iterator[Figure]:
    """The adapter is slow, so these streams are shorter than the floods."""
    messages, calls = max(1, lab.sizes.deltas // 2000), lab.sizes.tool_calls // 2
    works = [
        (f"{messages * 500:,} deltas", streams.messages(lab.new_folder() / "deltas", messages, 500), 10),
        (f"{calls:,} tool calls", streams.tool_calls(lab.new_folder() / "tool-calls", calls), 2),
    ]
    for work, stream, target in works:
        rounds = [(_through_eyrie(lab, stream), _through_adapter(lab, stream)) for _ in _rounds(lab)]
        ours, theirs = map(median, zip(*rounds, strict=True))
        measured = f"{ours:.2f} s of CPU, with the daemon; `claude-agent-acp` {theirs:.2f} s"
        yield Figure(
            f"{work} through `eyrie acp`, speed", measured, theirs / ours, at_least=target, is_goal=True
        )


def terminal(lab: Lab) -> Iterator[Figure]:
    calls = lab.sizes.tool_calls // 2
    stream = streams.tool_calls(lab.new_folder() / "tool-calls", calls)
    with _shared_daemon(lab) as (home, _pid):
        run = partial(_run, home, stream, calls)
        rounds = [(run(pty.openpty()), run(os.pipe())) for _ in _rounds(lab)]
    drawn, piped = map(median, zip(*rounds, strict=True))
    work = f"`eyrie run` drawing {calls:,} tool calls on a terminal"
    yield Figure(
        work, f"{drawn:.2f} s of CPU; in a pipe {piped:.2f} s", drawn / piped, at_most=2, is_goal=True
    )


def _run(home: Path, stream: Stream, calls: int, ends: tuple[int, int]) -> float:
    """The CPU seconds of an `eyrie run` that writes to this terminal or pipe."""
    ours, theirs = ends
    if os.isatty(theirs):
        termios.tcsetwinsize(theirs, _TERMINAL_SIZE)
    command = [*install.EYRIE, "run", "-p", "fake", stream.prompt()]
    env = {"HOME": str(home), "TERM": "xterm-256color", "LANG": "C.UTF-8"}
    before, shown = sum(os.times()[2:4]), bytearray()
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, cwd=home, env=env
    ) as process:
        os.close(theirs)
        with suppress(OSError):  # A terminal's output ends with an error.
            while chunk := os.read(ours, 65536):
                shown += chunk
        os.close(ours)
    require(process.returncode == 0, f"`eyrie run` failed: {shown[-500:]!r}")
    require(shown.count(b"cat docs/page-") == calls, "`eyrie run` missed tool calls.")
    return sum(os.times()[2:4]) - before


def _rounds(lab: Lab) -> range:
    return range(min(lab.sizes.repeats, _ROUNDS_MAX))
