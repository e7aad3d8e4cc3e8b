"""How long a client waits, and what the daemon does when nobody does."""

import subprocess
import time
from collections.abc import Iterator
from statistics import median

from tools.benchmark import install, streams
from tools.benchmark.against_sdks import boundary_figure
from tools.benchmark.consumers import Daemon, open_daemon
from tools.benchmark.crowd import DELTAS_PER_SECOND
from tools.benchmark.lab import Figure, Lab, percentile, seconds_of


def start(lab: Lab) -> Iterator[Figure]:
    home = lab.new_folder()
    bare_command = [install.DAEMON / "bin/python", "-c", "import trio"]
    ours, bare = [], []
    for _ in range(lab.sizes.repeats * 5):
        began = time.perf_counter()
        with Daemon(home) as daemon:
            daemon.call("initialize")
            ours.append(time.perf_counter() - began)
        bare.append(seconds_of(subprocess.run, bare_command, env={}, cwd=home, check=True))
    measured = f'{median(ours) * 1000:.0f} ms; `python -c "import trio"` {median(bare) * 1000:.0f} ms'
    yield Figure("Spawn to first reply", measured, median(ours) / median(bare), at_most=1.6)


def round_trip(lab: Lab) -> Iterator[Figure]:
    for name, stream in {"deltas": lab.deltas, "tool calls": lab.tool_calls}.items():
        trips = []
        with open_daemon(lab, sessions=1) as daemon:
            other_id = daemon.create_session()["id"]
            daemon.play(lab.greeting)
            for _ in range(lab.sizes.repeats):
                daemon.start_turns(stream)
                while daemon.open_runs:
                    trips.append(seconds_of(daemon.call, "session.get", sessionId=other_id) * 1000)
        measured = f"median {median(trips):.1f} ms, longest {max(trips):.0f} ms, of {len(trips):,}"
        work = f"A request's round trip while another session floods {name}, p99"
        yield Figure(work, measured, percentile(trips, 0.99), " ms", at_most=25)


def quiet(lab: Lab) -> Iterator[Figure]:
    seconds = lab.sizes.seconds
    stream = streams.messages(lab.scratch / "quiet", count=round(seconds * 5), deltas_each=5)
    with open_daemon(lab, sessions=1) as daemon:
        daemon.play(stream, DELTAS_PER_SECOND)
        delay = boundary_figure("one session streaming", daemon.boundary_delays)
        yield delay._replace(result=median(daemon.boundary_delays) * 1000, unit=" ms", at_most=5)
        time.sleep(seconds * 1.5)  # The index catches up, and Trio's spare thread ends after ten seconds.
        before = daemon.wake_ups()
        time.sleep(seconds)
        wake_ups = daemon.wake_ups() - before
    yield Figure("Idle wake-ups, with a live agent and a subscriber", f"{wake_ups} in {seconds:g} s")
