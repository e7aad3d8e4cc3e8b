"""How long a client waits, and what the daemon does when nobody does."""

import os
import pty
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median

from tools.benchmark import install, streams
from tools.benchmark.against_sdks import boundary_figure
from tools.benchmark.checkouts import make_checkout
from tools.benchmark.consumers import Daemon, open_daemon
from tools.benchmark.crowd import DELTAS_PER_SECOND
from tools.benchmark.lab import Figure, Lab, percentile, require, seconds_of

_SESSIONS = 50  # A list shows this many.
_ASKING = [
    *(f"{noun} list" for noun in ("session", "task", "project", "repo", "worktree", "provider", "queue")),
    *("inbox", "usage", "storage", "search anything", "diff", "raw", "call initialize"),
    *(
        "task show {task}",
        "project show {project}",
        "worktree status {worktree}",
        "session update --title New",
    ),
]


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


def commands(lab: Lab) -> Iterator[Figure]:
    """`session show` has a row of its own where it needs more: to draw Markdown, or to fold the events."""
    home, checkout = lab.new_folder(), make_checkout(lab.new_folder(), files=20)
    with ExitStack() as stack:
        daemon = stack.enter_context(Daemon(home, flags=["--shared"]))
        stack.callback(_seconds, [*install.EYRIE, "stop"], home, home, is_terminal=False)
        daemon.add_fake_provider(lab)
        for _ in range(_SESSIONS):
            session = daemon.call("session.create", providerId="fake", cwd=str(checkout))
        daemon.follow(session)
        daemon.play(lab.greeting)
        ids = {"task": session["taskId"], "project": session["projectId"]}
        repo_id = daemon.call("repo.create", path=str(checkout))["id"]
        daemon.call("project.addRepo", projectId=ids["project"], repoId=repo_id)
        ids["worktree"] = daemon.call("worktree.create", taskId=ids["task"], repoId=repo_id)["id"]

        def medians(line: str, is_terminal: bool) -> list[float]:
            both = [
                [*install.EYRIE, *line.format(**ids).split()],
                [install.DAEMON / "bin/python", "-c", "import trio"],
            ]
            rounds = [
                [_seconds(it, home, checkout, is_terminal) for it in both] for _ in range(lab.sizes.repeats)
            ]
            return [median(side) * 1000 for side in zip(*rounds, strict=True)]

        rows = {
            "The slowest command that only asks the daemon, piped or on a terminal": [
                *((line, is_terminal) for line in _ASKING for is_terminal in (False, True)),
                ("session show", False),
            ],
            "`eyrie session show` on a terminal, or with `--json`": [
                ("session show", True),
                ("session show --json", False),
            ],
        }
        for work, cases in rows.items():
            results = [(line, *medians(line, is_terminal)) for line, is_terminal in cases]
            line, ours, bare = max(results, key=lambda result: result[1] / result[2])
            measured = f'`{line}` {ours:.0f} ms; `python -c "import trio"` {bare:.0f} ms'
            yield Figure(work, measured, ours / bare, at_most=0.6, is_goal=True)
            if len(cases) > 2:
                _, ours, bare = sorted(results, key=lambda result: result[1] / result[2])[len(results) // 2]
                measured = f"{ours:.0f} ms; the same {bare:.0f} ms"
                yield Figure("The median of those commands", measured, ours / bare, at_most=0.6, is_goal=True)


def _seconds(argv: list, home: Path, cwd: Path, is_terminal: bool) -> float:
    ours, theirs = pty.openpty() if is_terminal else os.pipe()
    env = {"HOME": str(home), "TERM": "xterm-256color", "LANG": "C.UTF-8", "PAGER": ""}
    began = time.perf_counter()
    with subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, cwd=cwd, env=env
    ) as process:
        os.close(theirs)
        with suppress(OSError), open(ours, "rb") as shown:  # A terminal's output ends with an error.
            shown.read()
    require(process.returncode == 0, f"{argv} failed.")
    return time.perf_counter() - began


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
        yield delay._replace(
            result=median(daemon.boundary_delays) * 1000, unit=" ms", at_most=5, is_goal=True
        )
        time.sleep(seconds * 1.5)  # The index catches up, and Trio's spare thread ends after ten seconds.
        before = daemon.wake_ups()
        time.sleep(seconds)
        wake_ups = daemon.wake_ups() - before
    yield Figure("Idle wake-ups, with a live agent and a subscriber", f"{wake_ups} in {seconds:g} s")
