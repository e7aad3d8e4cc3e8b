"""The daemon beside the two SDKs, on the same streams."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from statistics import median

from tools.benchmark import bundled
from tools.benchmark.consumers import (
    CONSUMERS,
    OURS,
    PYTHON_SDK,
    TYPESCRIPT_SDK,
    Consumers,
    Daemon,
    open_daemon,
    open_storing_sdk,
)
from tools.benchmark.lab import TIMES, Bars, Figure, Lab, percentile, require
from tools.benchmark.streams import Stream

_BUNDLED, _STORING_SDK = "npm package", "TypeScript SDK with `better-sqlite3`"


class Samples:
    """Interleaved runs of the consumers, each in a new process that has had one short turn."""

    def __init__(
        self,
        lab: Lab,
        stream: Stream,
        repeats: int,
        sessions: int = 1,
        pace: int = 0,
        consumers: Consumers = CONSUMERS,
    ) -> None:
        self.boundary_delays: list[float] = []
        self._values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for _ in range(repeats):
            for name, open_consumer in consumers.items():
                with open_consumer(lab, sessions) as consumer:
                    consumer.play(lab.greeting)
                    before = consumer.cpu_seconds_once_quiet()
                    consumer.play(stream, pace)
                    self._values["cpu"][name].append(consumer.cpu_seconds() - before)
                    self._values["start"][name].append(before)
                    if isinstance(consumer, Daemon) and name == OURS:
                        self._note_storage(consumer, stream)
                    self._values["peak"][name].append(consumer.peak_mib())

    def _note_storage(self, daemon: Daemon, stream: Stream) -> None:
        self.boundary_delays += daemon.boundary_delays
        before = daemon.cpu_seconds()
        daemon.call("search.query", text="anything")  # It waits for the index to catch up.
        self._values["index"][OURS].append(daemon.cpu_seconds() - before)
        storage = daemon.call("debug.storage")
        require(storage["rawBytes"] > stream.path.stat().st_size, "The raw files miss lines.")
        self._values["raw"][OURS].append(storage["rawBytes"] / stream.text_bytes)
        self._values["log"][OURS].append(daemon.database_bytes() / stream.text_bytes)

    def medians(self, quantity: str) -> dict[str, float]:
        return {name: median(values) for name, values in self._values[quantity].items()}


def floods(lab: Lab) -> Iterator[Figure | Bars]:
    works = {
        f"{lab.sizes.deltas:,} deltas": lab.deltas,
        f"{lab.sizes.tool_calls:,} tool calls": lab.tool_calls,
    }
    for work, stream in works.items():
        consumers = {**CONSUMERS, _BUNDLED: partial(open_daemon, eyrie=bundled.command(lab))}
        if stream is lab.deltas:
            targets = [(OURS, PYTHON_SDK, 6), (OURS, TYPESCRIPT_SDK, 1.3), (_BUNDLED, TYPESCRIPT_SDK, 2)]
        else:
            consumers[_STORING_SDK] = open_storing_sdk
            targets = [(OURS, PYTHON_SDK, 1), (OURS, _STORING_SDK, 2), (_BUNDLED, _STORING_SDK, 2)]
        samples = Samples(lab, stream, lab.sizes.repeats, consumers=consumers)
        rates = {name: stream.lines / cpu / 1000 for name, cpu in samples.medians("cpu").items()}
        for ours, peer, target in targets:
            row = f"{work}{' on the Python of the npm package' * (ours == _BUNDLED)}, lines per CPU second"
            measured = f"{rates[ours]:.0f} k; {peer} {rates[peer]:.0f} k"
            is_goal = ours == _BUNDLED or peer == _STORING_SDK
            yield Figure(row, measured, rates[ours] / rates[peer], at_least=target, is_goal=is_goal)
        if stream is lab.tool_calls:
            yield _against_storing_nothing(work, rates)
        yield Bars(work, "Thousand lines per CPU second; more is better", _of_the_three(rates))

        peaks = _of_the_three(samples.medians("peak"))
        measured = f"{peaks[OURS]:.0f} MiB; {PYTHON_SDK} {peaks[PYTHON_SDK]:.0f} MiB"
        yield Figure(f"{work}, peak memory", measured, peaks[OURS] / peaks[PYTHON_SDK], at_most=0.75)

        log, raw, index = (samples.medians(quantity)[OURS] for quantity in ("log", "raw", "index"))
        yield Figure(f"{work}, stored per KB of text", f"{log:.1f} KB of database, {raw:.1f} KB of raw file")
        cpu = samples.medians("cpu")
        measured = f"{cpu[OURS]:.2f} s, and {index:.2f} s for the index; {PYTHON_SDK} {cpu[PYTHON_SDK]:.2f} s"
        yield Figure(
            f"{work}, speed with indexing", measured, cpu[PYTHON_SDK] / (cpu[OURS] + index), at_least=0.8
        )
    starts = "; ".join(f"{name} {cpu:.2f} s" for name, cpu in _of_the_three(samples.medians("start")).items())
    yield Figure("CPU to start and take one short turn", starts)


def _of_the_three(values: dict[str, float]) -> dict[str, float]:
    return {name: values[name] for name in CONSUMERS}


def _against_storing_nothing(work: str, rates: dict[str, float]) -> Figure:
    ours, theirs = rates[OURS], rates[TYPESCRIPT_SDK]
    measured = (
        f"{ours / theirs:.2f}{TIMES}: {ours:.0f} k lines per CPU second; {TYPESCRIPT_SDK} {theirs:.0f} k"
    )
    limit = f"A daemon that only parses them, and stores nothing, reaches 0.92{TIMES}"
    return Figure(f"{work}, against the {TYPESCRIPT_SDK} storing nothing", f"{measured}. {limit}")


def boundary_figure(setting: str, delays: list[float]) -> Figure:
    measured = f"median {median(delays) * 1000:.1f} ms, p99 {percentile(delays, 0.99) * 1000:.1f} ms"
    return Figure(f"Agent's line to client's frame for a boundary event, {setting}", measured)
