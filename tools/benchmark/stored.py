"""The daemon on a full home: replay, reaping, growth and search."""

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from statistics import median

from tools.benchmark import homes, streams
from tools.benchmark.consumers import Daemon, database_path, read_database
from tools.benchmark.homes import Home
from tools.benchmark.lab import Figure, Lab, require, seconds_of

_LINES_PER_SECOND = 1000  # Of the session that watches the reaper: a finished message every 5 ms.


def long_session(lab: Lab) -> Iterator[Figure]:
    home = homes.fill(lab, [lab.sizes.replayed_events])
    yield _replay(lab, home)
    stream = streams.messages(lab.scratch / "watcher", count=_LINES_PER_SECOND * 12, deltas_each=0)
    stalls = [_longest_stall(lab, home, stream) * 1000 for _ in range(lab.sizes.repeats)]
    work = f"Longest stall of another session while {lab.sizes.replayed_events:,} events are reaped"
    yield Figure(work, f"{min(stalls):.0f} to {max(stalls):.0f} ms by run", median(stalls), " ms", at_most=50)


def _replay(lab: Lab, home: Home) -> Figure:
    ours, bare = [], []
    with Daemon(home.path) as daemon, closing(read_database(home.path)) as database:
        count = daemon.call("session.get", sessionId=home.longest["id"])["lastSeq"]
        for _ in range(lab.sizes.repeats):
            before, received = daemon.cpu_seconds(), 0
            subscription = daemon.call("events.subscribe", sessionId=home.longest["id"], view="full")
            while received < count:
                received += len(daemon.read_frame()["params"]["events"])
            ours.append(count / (daemon.cpu_seconds() - before) / 1e6)
            daemon.call("subscription.cancel", **subscription)

            before = time.process_time()
            for _row in database.execute("SELECT seq, body FROM events WHERE session_key = 1 ORDER BY seq"):
                pass
            bare.append(count / (time.process_time() - before) / 1e6)
    work = f"Replay of {lab.sizes.replayed_events:,} events, full view, rows per CPU second"
    measured = f"{median(ours):.2f} M; a bare SELECT {median(bare):.2f} M"
    return Figure(work, measured, median(ours) / median(bare), at_least=0.4)


def _longest_stall(lab: Lab, home: Home, stream: streams.Stream) -> float:
    """From the deletion of the task until the database's file has shrunk."""
    copy = shutil.copytree(home.path, lab.new_folder(), dirs_exist_ok=True)
    with open(database_path(copy), "rb") as file:
        os.fsync(file)  # Or the daemon's first checkpoint would wait for all of the copy.
    with Daemon(copy) as daemon:
        daemon.follow(daemon.create_session())
        daemon.play(lab.greeting)
        full_bytes = daemon.call("debug.storage")["dbBytes"]
        daemon.start_turns(stream, _LINES_PER_SECOND)
        daemon.call("task.delete", taskId=home.longest["taskId"])
        while daemon.wait_for_boundary() and daemon.call("debug.storage")["dbBytes"] > full_bytes * 0.75:
            pass
        require(daemon.wait_for_boundary(), "The reaper took over a minute.")
    shutil.rmtree(daemon.home)
    return max(daemon.boundary_delays)


def large_home(lab: Lab) -> Iterator[Figure]:
    events = lab.sizes.stored_events
    small, large = (homes.fill(lab, _lengths(count)) for count in (events // 10, events))
    times = defaultdict(lambda: ([], []))
    with Daemon(small.path) as small_daemon, Daemon(large.path) as large_daemon:
        both = [_operations(lab, small_daemon, small), _operations(lab, large_daemon, large)]
        for _ in range(lab.sizes.repeats * 20):
            for side, operations in enumerate(both):
                for name, operation in operations.items():
                    times[name][side].append(seconds_of(operation) * 1000)
        for name, sides in times.items():
            at_tenth, at_full = map(median, sides)
            work = f"{name} with {events:,} events and {events // 100:,} sessions stored"
            yield Figure(
                work, f"{at_full:.2f} ms; at a tenth {at_tenth:.2f} ms", at_full / at_tenth, at_most=1.5
            )
        yield _search(lab, large_daemon)


def _lengths(events: int) -> list[int]:
    """A fifth of the events are in one session, which is the one that is measured."""
    return [events // 5, *[80] * (events // 100 - 1)]


def _operations(lab: Lab, daemon: Daemon, home: Home) -> dict[str, Callable[[], object]]:
    session = daemon.call("session.get", sessionId=home.longest["id"])
    daemon.follow(session)
    call_on_session = partial(daemon.call, sessionId=session["id"], limit=100)
    return {
        "Snapshot": partial(call_on_session, "session.snapshot"),
        "Newest page": partial(call_on_session, "events.list", beforeSeq=session["lastSeq"] + 1),
        "Append": partial(daemon.play, lab.greeting),
        "Session list": partial(daemon.call, "session.list"),
        "Search for one character": partial(daemon.call, "search.query", text="e"),
        "Search for two characters that are nowhere": partial(daemon.call, "search.query", text="qz"),
    }


def _search(lab: Lab, daemon: Daemon) -> Figure:
    """The query that does worst. All are rare, since a scan for a common text ends early too."""

    def scan(text: str) -> None:
        database.execute("SELECT seq FROM search_texts WHERE text LIKE ?", (f"%{text}%",)).fetchall()

    medians = []
    with closing(read_database(daemon.home)) as database:
        for text in homes.RARE_TEXTS:
            require(daemon.call("search.query", text=text)["items"], f"A search missed {text!r}.")
            ours, plain = [], []
            for _ in range(lab.sizes.repeats):
                ours.append(seconds_of(daemon.call, "search.query", text=text) * 1000)
                plain.append(seconds_of(scan, text) * 1000)
            medians.append((median(ours) / median(plain), median(ours), median(plain)))
    ratio, ours_ms, plain_ms = max(medians)
    work = (
        f"Search of {lab.sizes.stored_events // homes.EVENTS_PER_MESSAGE:,} messages, worst of three queries"
    )
    return Figure(work, f"{ours_ms:.1f} ms; a plain scan {plain_ms:.0f} ms", ratio, at_most=0.1)
