"""A hundred sessions that stream at once: what they cost, and how long one of them waits to be heard."""

import time
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from tools.benchmark import streams
from tools.benchmark.against_sdks import Samples, boundary_figure
from tools.benchmark.consumers import OURS, PYTHON_SDK, Daemon, open_daemon
from tools.benchmark.lab import Bars, Figure, Lab, percentile
from tools.benchmark.streams import Stream

DELTAS_PER_SECOND = 50

_MESSAGES = 4


def text_for(lab: Lab, seconds: float) -> Stream:
    return streams.messages(lab.scratch / "crowd", _MESSAGES, round(seconds * DELTAS_PER_SECOND / _MESSAGES))


def cost(lab: Lab) -> Iterator[Figure | Bars]:
    sizes, stream = lab.sizes, text_for(lab, lab.sizes.seconds)
    samples = Samples(lab, stream, min(sizes.repeats, 3), sizes.sessions, DELTAS_PER_SECOND)
    seconds = stream.lines / DELTAS_PER_SECOND
    shares = {name: 100 * cpu / seconds for name, cpu in samples.medians("cpu").items()}
    work = f"{sizes.sessions} sessions at {DELTAS_PER_SECOND} deltas/s"
    measured = f"{shares[OURS]:.0f}% of a core; {PYTHON_SDK} {shares[PYTHON_SDK]:.0f}%"
    yield Figure(f"{work}, CPU", measured, shares[OURS] / shares[PYTHON_SDK], at_most=0.5, is_goal=True)
    yield Bars(work, "Percent of a core; less is better", shares)
    yield boundary_figure(f"{sizes.sessions} sessions streaming", samples.boundary_delays)


def delay(lab: Lab) -> Iterator[Figure]:
    """One more session takes short turns for as long as the others stream."""
    seconds, asking = 3 * lab.sizes.seconds, streams.asking(lab.scratch / "asking")
    delays = defaultdict(list)
    with open_daemon(lab, lab.sizes.sessions + 1) as daemon:
        daemon.play(lab.greeting)
        watched = daemon.session_ids.pop()
        ends_at = time.monotonic() + seconds
        daemon.start_turns(text_for(lab, seconds + 1), DELTAS_PER_SECOND)
        while time.monotonic() < ends_at:
            daemon.send("turn.start", sessionId=watched, text=asking.prompt(DELTAS_PER_SECOND))
            for work, waited in _delays_in_turn(daemon, watched):
                delays[work].append(waited * 1000)
    for work, waits in delays.items():
        measured = f"median {median(waits):.0f} ms, longest {max(waits):.0f} ms, of {len(waits)}"
        work = f"{work} reaches the client while {lab.sizes.sessions} other sessions stream, p95"
        yield Figure(work, measured, percentile(waits, 0.95), " ms", at_most=25)


def _delays_in_turn(daemon: Daemon, session_id: str) -> Iterator[tuple[str, float]]:
    while True:
        page = daemon.read_frame().get("params", {})
        for event in page["events"] if page.get("sessionId") == session_id else ():
            match event:
                case {"type": "approval.requested", "input": {"command": stamp}}:
                    yield "An approval", time.monotonic() - float(stamp[1:])
                case {"type": "message.completed", "text": stamp}:
                    last_said_at = float(stamp[1:])
                case {"type": "run.completed"}:
                    yield "A run's end", time.monotonic() - last_said_at
                    return
