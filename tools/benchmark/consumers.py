"""The programs that are measured. Each runs with a throwaway HOME, and none of our environment."""

import re
import shutil
import subprocess
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import apsw
import msgpack

from eyrie_trio.protocol.framing import encode_frame
from tests.support.agents import AGENTS_BIN
from tests.support.sandbox import Sandbox
from tools.benchmark import install
from tools.benchmark.lab import Lab, require
from tools.benchmark.streams import Stream

_EXIT_SECONDS = 60
_QUIET_SECONDS = 0.2
_QUIET_CPU_SECONDS = 0.001


class Consumer:
    """A process, as the kernel accounts for it: all its threads, and none of its children."""

    def __init__(self, home: Path, *command: object, sandbox: Sandbox | None = None) -> None:
        self.home = home
        self._process = subprocess.Popen(
            sandbox.command(command) if sandbox else list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=home,
            env=sandbox.env if sandbox else {"HOME": str(home)},
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_failure: object) -> None:
        try:
            self._process.communicate(timeout=_EXIT_SECONDS)
        finally:
            self._process.kill()

    def cpu_seconds(self) -> float:
        return time.clock_gettime(~self._process.pid << 3 | 2)  # What clock_getcpuclockid(3) returns.

    def cpu_seconds_once_quiet(self) -> float:
        """Waits for what the process does by itself, such as the imports that follow the daemon's start."""
        seen = 0.0
        while self.cpu_seconds() - seen > _QUIET_CPU_SECONDS:
            seen = self.cpu_seconds()
            time.sleep(_QUIET_SECONDS)
        return self.cpu_seconds()

    def peak_mib(self) -> float:
        return self._sum_of("VmHWM", "status") / 1024

    def wake_ups(self) -> int:
        return self._sum_of("voluntary_ctxt_switches", "task/*/status")

    def _sum_of(self, field: str, files: str) -> int:
        status = "".join(path.read_text() for path in Path(f"/proc/{self._process.pid}").glob(files))
        return sum(map(int, re.findall(rf"^{field}:\s+(\d+)", status, re.MULTILINE)))

    def _write(self, data: bytes) -> None:
        self._process.stdin.write(data)
        self._process.stdin.flush()


class Sdk(Consumer):
    def __init__(self, lab: Lab, sessions: int, *command: object) -> None:
        super().__init__(lab.new_folder(), *command, sessions)
        self._sessions = sessions

    def play(self, stream: Stream, lines_per_second: int = 0) -> None:
        """One turn in every session."""
        self._write(f"{stream.prompt(lines_per_second)}\n".encode())
        count = self._process.stdout.readline()
        expected = (stream.messages_min or stream.lines) * self._sessions
        require(int(count or 0) >= expected, f"An SDK gave {count!r} messages.")


class Daemon(Consumer):
    """`eyrie serve`, behind a blocking client that adds little to a round trip."""

    def __init__(
        self,
        home: Path,
        sandbox: Sandbox | None = None,
        eyrie: Sequence[object] = install.EYRIE,
        flags: Sequence[str] = (),
    ) -> None:
        super().__init__(home, *eyrie, "serve", *flags, sandbox=sandbox)
        self.session_ids: list[str] = []
        self.open_runs = 0
        self.text_bytes = 0
        self.boundary_delays: list[float] = []
        self._replies: deque[dict[str, Any]] = deque()

    def send(self, method: str, **params: Any) -> None:
        self._write(encode_frame({"id": 1, "method": method, "params": params}))

    def call(self, method: str, **params: Any) -> Any:
        self.send(method, **params)
        while not self._replies:
            self._receive()
        reply = self._replies.popleft()
        require("result" in reply, f"{method} failed: {reply}")
        return reply["result"]

    def add_fake_provider(self, lab: Lab) -> None:
        config = {"executablePath": str(lab.agent)}
        self.call("provider.add", providerId="fake", kind="claude-code", config=config)

    def create_session(self) -> dict[str, Any]:
        return self.call("session.create", providerId="fake", cwd=str(self.home))

    def follow(self, session: dict[str, Any], window_ms: int | None = None) -> None:
        window = {"windowMs": window_ms} if window_ms else {}
        self.call("events.subscribe", sessionId=session["id"], afterSeq=session["lastSeq"], **window)
        self.session_ids.append(session["id"])

    def start_turns(self, stream: Stream, lines_per_second: int = 0) -> None:
        """One in every session that it follows."""
        self.text_bytes, self.boundary_delays = 0, []
        for session_id in self.session_ids:
            self.open_runs += 1
            self.call("turn.start", sessionId=session_id, text=stream.prompt(lines_per_second))

    def play(self, stream: Stream, lines_per_second: int = 0) -> None:
        self.start_turns(stream, lines_per_second)
        while self.open_runs:
            self._receive()
        require(self.text_bytes >= stream.text_bytes * len(self.session_ids), "The subscriber missed text.")

    def wait_for_boundary(self) -> bool:
        """False if the turns ended first."""
        seen = len(self.boundary_delays)
        while self.open_runs and len(self.boundary_delays) == seen:
            self._receive()
        return self.open_runs > 0

    def database_bytes(self) -> int:
        with closing(read_database(self.home)) as database:
            return database.pragma("page_count") * database.pragma("page_size")

    def read_frame(self) -> dict[str, Any]:
        size = int.from_bytes(self._process.stdout.read(4))
        require(size, "The daemon ended.")
        return msgpack.unpackb(self._process.stdout.read(size))

    def _receive(self) -> None:
        frame = self.read_frame()
        if "id" in frame:
            self._replies.append(frame)
        for event in frame.get("params", {}).get("events", ()):
            match event:
                case {"type": "message.completed", "text": text} | {"type": "tool.completed", "output": text}:
                    self.text_bytes += len(text.encode())
                    if stamp := re.match(r"@(\d+\.\d+) ", text):
                        self.boundary_delays.append(time.monotonic() - float(stamp[1]))
                case {"type": "run.completed"}:
                    require(event["status"] == "completed", f"A run did not complete: {event}")
                    self.open_runs -= 1


def database_path(home: Path) -> str:
    return str(home / ".eyrie/eyrie.db")


def read_database(home: Path) -> apsw.Connection:
    return apsw.Connection(database_path(home), flags=apsw.SQLITE_OPEN_READONLY)


def open_daemon(
    lab: Lab, sessions: int, window_ms: int | None = None, eyrie: Sequence[object] = install.EYRIE
) -> Daemon:
    home = lab.new_folder()
    (home / ".eyrie").mkdir()
    (home / ".eyrie/config.toml").write_text(f"idle_agents_max = {sessions + 1}\n")  # The SDKs keep all.
    daemon = Daemon(home, eyrie=eyrie)
    daemon.add_fake_provider(lab)
    for _ in range(sessions):
        daemon.follow(daemon.create_session(), window_ms)
    return daemon


def open_python_sdk(lab: Lab, sessions: int, agent: Path | None = None) -> Sdk:
    return Sdk(
        lab,
        sessions,
        install.PYTHON_SDK / "bin/python",
        install.PROGRAMS / "python_sdk.py",
        agent or lab.agent,
    )


def open_typescript_sdk(lab: Lab, sessions: int, agent: Path | None = None) -> Sdk:
    return Sdk(
        lab, sessions, shutil.which("node"), install.TYPESCRIPT_SDK / "typescript_sdk.mjs", agent or lab.agent
    )


def open_storing_sdk(lab: Lab, sessions: int) -> Sdk:
    """`better-sqlite3` needs Node 22 or later, so this runs on the one of `tools/install-agents`."""
    program = install.STORING_SDK / "typescript_sdk.mjs"
    return Sdk(lab, sessions, AGENTS_BIN / "node", program, "--log", lab.agent)


Consumers = Mapping[str, Callable[[Lab, int], Daemon | Sdk]]

OURS, PYTHON_SDK, TYPESCRIPT_SDK = "eyrie-trio", "Python SDK", "TypeScript SDK"

CONSUMERS: Consumers = {
    OURS: open_daemon,
    PYTHON_SDK: open_python_sdk,
    TYPESCRIPT_SDK: open_typescript_sdk,
}
