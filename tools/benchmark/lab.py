"""What every measurement shares: its sizes, a scratch folder with the fake agent, and the form of results."""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from eyrie_trio.protocol.limits import MIB, UPLOAD_BYTES_MAX
from tools.benchmark import streams
from tools.benchmark.install import PROGRAMS

TIMES = "\N{MULTIPLICATION SIGN}"


class Sizes(NamedTuple):
    repeats: int = 5
    deltas: int = 200_000
    tool_calls: int = 10_000
    sessions: int = 100
    seconds: float = 8  # Of each measurement that runs by the clock.
    replayed_events: int = 200_000
    stored_events: int = 1_000_000
    files: int = 20_000
    edited_files: int = 8
    image_bytes: int = UPLOAD_BYTES_MAX
    stored_sessions: int = 5000


TINY = Sizes(1, 1000, 50, 2, 0.2, 1000, 2000, 100, edited_files=1, image_bytes=MIB, stored_sessions=30)


class Figure(NamedTuple):
    """One row of the report. A row with a target has a `result` to hold against it.

    The page shows the targets of the product's goals. Any other is only a budget, for those who work on it.
    """

    work: str
    measured: str
    result: float = 0
    unit: str = TIMES
    at_least: float | None = None
    at_most: float | None = None
    is_goal: bool = False


class Bars(NamedTuple):
    """One panel of the chart."""

    title: str
    unit: str
    by_consumer: dict[str, float]


class Lab:
    def __init__(self, scratch: Path, sizes: Sizes) -> None:
        self.scratch = scratch
        self.sizes = sizes
        self.agent = self._executable("agent.py")
        self.echo_agent = self._executable("echo_agent.py")
        self.replaying_agent = self._executable("replaying_agent.py")
        self.greeting = streams.messages(scratch / "greeting", count=1, deltas_each=3)
        self.deltas = streams.messages(scratch / "deltas", count=sizes.deltas // 500, deltas_each=500)
        self.tool_calls = streams.tool_calls(scratch / "tool-calls", sizes.tool_calls)

    def _executable(self, program: str) -> Path:
        path = self.scratch / f"fake-{program.removesuffix('.py')}"
        path.write_text(f"#!{sys.executable} -IS\n{(PROGRAMS / program).read_text()}")
        path.chmod(0o755)
        return path

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


def seconds_of(act: Callable[..., object], *args: object, **kwargs: object) -> float:
    began = time.perf_counter()
    act(*args, **kwargs)
    return time.perf_counter() - began


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[int(len(values) * share)]


def require(condition: object, problem: str) -> None:
    """A consumer that skipped some of the work must not be given a figure."""
    if not condition:
        raise RuntimeError(problem)
