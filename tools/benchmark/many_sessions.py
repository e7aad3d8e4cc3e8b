"""What a command and a deletion cost in a home with many sessions."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from tools.benchmark import homes, install
from tools.benchmark.consumers import Daemon, read_database
from tools.benchmark.lab import Figure, Lab, require, seconds_of

_EVENTS_EACH = 80


def measure(lab: Lab) -> Iterator[Figure]:
    count = lab.sizes.stored_sessions
    both = [_home_with(lab, count // 10), _home_with(lab, count)]
    work = f"from {count // 10:,} to {count:,} sessions"
    yield _growth(f"CPU to delete one session, {work}", _deletions(lab, both))
    with ExitStack() as stack:
        for home in both:
            stack.enter_context(Daemon(home, flags=["--shared"])).call("debug.storage")
            stack.callback(_run, home, *install.EYRIE, "stop")
        yield _growth(f"`eyrie session show ID`, {work}", _namings(lab, both))


def _home_with(lab: Lab, count: int) -> Path:
    home = homes.fill(lab, [_EVENTS_EACH] * count).path
    for session_id in _oldest_first(home):  # Each that has had a turn has a folder of raw files.
        (home / ".eyrie/agent-events" / session_id).mkdir(parents=True)
    return home


def _oldest_first(home: Path) -> list[str]:
    with closing(read_database(home)) as database:
        return [session_id for (session_id,) in database.execute("SELECT id FROM sessions ORDER BY key")]


def _deletions(lab: Lab, both: list[Path]) -> list[list[float]]:
    with Daemon(both[0]) as small, Daemon(both[1]) as large:
        return [[_delete_oldest(daemon) for daemon in (small, large)] for _ in range(lab.sizes.repeats * 2)]


def _delete_oldest(daemon: Daemon) -> float:
    """With all that the reaper does for it."""
    before = _cpu_once_quiet(daemon)
    daemon.call("session.delete", sessionId=_oldest_first(daemon.home)[0])
    spent = _cpu_once_quiet(daemon) - before
    require(daemon.call("debug.storage")["backlog"] == 0, "The reaper had not finished.")
    return spent


def _cpu_once_quiet(daemon: Daemon) -> float:
    daemon.call("initialize")
    return daemon.cpu_seconds_once_quiet()


def _namings(lab: Lab, both: list[Path]) -> list[list[float]]:
    """By the eight characters that a list shows."""
    commands = {home: [*install.EYRIE, "session", "show", _oldest_first(home)[0][:8]] for home in both}
    return [[_run(home, *commands[home]) for home in both] for _ in range(lab.sizes.repeats * 2)]


def _run(home: Path, *command: object) -> float:
    return seconds_of(
        subprocess.run, command, env={"HOME": str(home)}, cwd=home, capture_output=True, check=True
    )


def _growth(work: str, pairs: list[list[float]]) -> Figure:
    at_tenth, at_full = _medians_ms(pairs)
    return Figure(work, f"{at_full:.0f} ms; at a tenth {at_tenth:.0f} ms", at_full / at_tenth, at_most=1.5)


def _medians_ms(pairs: list[list[float]]) -> list[float]:
    return [median(side) * 1000 for side in zip(*pairs, strict=True)]
