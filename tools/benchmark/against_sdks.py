"""The daemon beside the two SDKs, on the same streams."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from tools.benchmark import streams
from tools.benchmark.consumers import CONSUMERS, OURS, PYTHON_SDK, TYPESCRIPT_SDK, Daemon
from tools.benchmark.lab import Bars, Figure, Lab, percentile, require
from tools.benchmark.streams import Stream

DELTAS_PER_SECOND = 50


class Samples:
    """Interleaved runs of the three consumers, each in a new process that has had one short turn."""

    def __init__(self, lab: Lab, stream: Stream, repeats: int, sessions: int = 1, pace: int = 0) -> None:
        self.boundary_delays: list[float] = []
        self._values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for _ in range(repeats):
            for name, open_consumer in CONSUMERS.items():
                with open_consumer(lab, sessions) as consumer:
                    consumer.play(lab.greeting)
                    before = consumer.cpu_seconds()
                    consumer.play(stream, pace)
                    self._values["cpu"][name].append(consumer.cpu_seconds() - before)
                    self._values["start"][name].append(before)
                    if isinstance(consumer, Daemon):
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
        samples = Samples(lab, stream, lab.sizes.repeats)
        rates = {name: stream.lines / cpu / 1000 for name, cpu in samples.medians("cpu").items()}
        targets = {PYTHON_SDK: 5, TYPESCRIPT_SDK: 1} if stream is lab.deltas else {PYTHON_SDK: 1}
        for peer, target in targets.items():
            measured = f"{rates[OURS]:.0f} k; {peer} {rates[peer]:.0f} k"
            yield Figure(
                f"{work}, lines per CPU second", measured, rates[OURS] / rates[peer], at_least=target
            )
        yield Bars(work, "Thousand lines per CPU second; more is better", rates)

        peaks = samples.medians("peak")
        measured = f"{peaks[OURS]:.0f} MiB; {PYTHON_SDK} {peaks[PYTHON_SDK]:.0f} MiB"
        yield Figure(f"{work}, peak memory", measured, peaks[OURS] / peaks[PYTHON_SDK], at_most=0.75)

        log, raw, index = (samples.medians(quantity)[OURS] for quantity in ("log", "raw", "index"))
        yield Figure(f"{work}, stored per KB of text", f"{log:.1f} KB of database, {raw:.1f} KB of raw file")
        turn = samples.medians("cpu")[OURS]
        yield Figure(f"{work}, CPU of the search index", f"{index:.2f} s, after the turn's {turn:.2f} s")
    yield Bars(f"Peak memory, {work}", "MiB; less is better", peaks)
    starts = "; ".join(f"{name} {cpu:.2f} s" for name, cpu in samples.medians("start").items())
    yield Figure("CPU to start and take one short turn", starts)


def crowd(lab: Lab) -> Iterator[Figure | Bars]:
    sizes, count = lab.sizes, 4
    stream = streams.messages(lab.scratch / "crowd", count, round(sizes.seconds * DELTAS_PER_SECOND / count))
    samples = Samples(lab, stream, min(sizes.repeats, 3), sizes.sessions, DELTAS_PER_SECOND)
    seconds = stream.lines / DELTAS_PER_SECOND
    shares = {name: 100 * cpu / seconds for name, cpu in samples.medians("cpu").items()}
    work = f"{sizes.sessions} sessions at {DELTAS_PER_SECOND} deltas/s"
    measured = f"{shares[OURS]:.0f}% of a core; {PYTHON_SDK} {shares[PYTHON_SDK]:.0f}%"
    yield Figure(f"{work}, CPU", measured, shares[OURS] / shares[PYTHON_SDK], at_most=0.5)
    yield Bars(work, "Percent of a core; less is better", shares)
    yield boundary_figure(f"{sizes.sessions} sessions streaming", samples.boundary_delays)


def boundary_figure(setting: str, delays: list[float]) -> Figure:
    measured = f"median {median(delays) * 1000:.1f} ms, p99 {percentile(delays, 0.99) * 1000:.1f} ms"
    return Figure(f"Agent's line to client's frame for a boundary event, {setting}", measured)
