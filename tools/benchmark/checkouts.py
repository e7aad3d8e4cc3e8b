"""What the snapshot of a large checkout adds to the wait for a turn's first word."""

import math
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from tools.benchmark.consumers import Daemon
from tools.benchmark.lab import Figure, Lab, require, seconds_of

_FILES_IN_A_FOLDER = 20


def snapshot(lab: Lab) -> Iterator[Figure]:
    checkout = make_checkout(lab.new_folder(), lab.sizes.files)
    with_snapshot, without, statuses = [], [], []
    with Daemon(lab.new_folder()) as daemon:
        daemon.add_fake_provider(lab)
        sessions = [
            daemon.call("session.create", providerId="fake", cwd=str(checkout)),
            daemon.create_session(),
        ]
        for session in sessions:
            daemon.follow(session)
        for _ in range(lab.sizes.repeats * 3 + 1):
            with_snapshot.append(_first_word(daemon, lab, sessions[0]))
            without.append(_first_word(daemon, lab, sessions[1]))
            statuses.append(seconds_of(_git, checkout, "status"))
        run_id = daemon.call("session.get", sessionId=sessions[0]["id"])["lastRunId"]
        require(daemon.call("run.diff", runId=run_id) == [], "The turn changed a file.")
    wait, status = median(with_snapshot[1:]) - median(without[1:]), median(statuses)
    measured = f"{wait * 1000:.0f} ms; `git status` {status * 1000:.0f} ms"
    work = f"The first word's wait for a snapshot of {lab.sizes.files:,} files, with the agent running"
    yield Figure(work, measured, wait / status, at_most=2)


def _first_word(daemon: Daemon, lab: Lab, session: dict) -> float:
    began, times = time.perf_counter(), {}
    daemon.send("turn.start", sessionId=session["id"], text=lab.greeting.prompt(0))
    while "run.completed" not in times:
        for event in daemon.read_frame().get("params", {}).get("events", ()):
            times.setdefault(event["type"], time.perf_counter())
    return min(times.get("message.delta", math.inf), times["message.completed"]) - began


def make_checkout(top: Path, files: int) -> Path:
    """All is committed but for one edit and one new file."""
    for number in range(files):
        path = top / f"package{number // 1000}/folder{number // _FILES_IN_A_FOLDER}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"number = {number}\n" * 20)
        os.utime(path, (1e9, 1e9))  # Git reads a file again if it is as new as the index.
    _git(top, "init")
    _git(top, "add", ".")
    _git(
        top,
        "-c",
        "user.name=Bench",
        "-c",
        "user.email=bench@localhost",
        "-c",
        "gc.auto=0",
        "commit",
        "-m",
        "All",
    )
    path.write_text("edited\n")
    (top / "new.py").write_text("new\n")
    return top


def _git(top: Path, *args: str) -> None:
    env = {"HOME": str(top), "PATH": os.defpath, "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", *args], cwd=top, env=env, check=True, capture_output=True)
