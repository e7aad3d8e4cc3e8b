"""The daemon as an app ships it, against the one in a virtual environment."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import cache
from statistics import median

from tools.benchmark import install
from tools.benchmark.consumers import Daemon
from tools.benchmark.lab import Figure, Lab
from tools.bundling.platforms import own_platform


@cache
def command(lab: Lab) -> tuple[object, ...]:
    """Builds the npm package, and returns what runs its `eyrie`."""
    folder = lab.new_folder()
    build = [sys.executable, install.ROOT / "tools/bundle", "--no-client", "--platform", own_platform().name]
    subprocess.run([*build, folder], stdout=subprocess.DEVNULL, check=True)
    subprocess.run(["tar", "--extract", "--file", *folder.glob("*.tgz")], cwd=folder, check=True)
    return folder / "package/python/bin/python3", "-I", "-m", "eyrie_trio"


def start(lab: Lab) -> Iterator[Figure]:
    home = lab.new_folder()
    seconds: dict[tuple[object, ...], list[float]] = {command(lab): [], install.EYRIE: []}
    for _ in range(lab.sizes.repeats * 5):
        for eyrie, taken in seconds.items():
            began = time.perf_counter()
            with Daemon(home, eyrie=eyrie) as daemon:
                daemon.call("initialize")
                taken.append(time.perf_counter() - began)
    ours, usual = map(median, seconds.values())
    measured = f"{ours * 1000:.0f} ms; a virtual environment {usual * 1000:.0f} ms"
    yield Figure("Spawn to first reply of the npm package", measured, ours / usual, at_most=1.2)
