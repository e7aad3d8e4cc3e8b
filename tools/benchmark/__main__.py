"""Measures the daemon, installed from this checkout, beside the vendors' SDKs. No real model is called."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tools.benchmark import (
    against_sdks,
    bundled,
    chart,
    checkouts,
    crowd,
    disk,
    first_word,
    fronts,
    install,
    many_sessions,
    models_pace,
    prompts,
    real_claude,
    report,
    stored,
    waiting,
)
from tools.benchmark.lab import TINY, Bars, Figure, Lab, Sizes

PARTS = {
    "pace": models_pace.measure,
    "floods": against_sdks.floods,
    "crowd": crowd.cost,
    "crowd-delay": crowd.delay,
    "acp": fronts.acp,
    "terminal": fronts.terminal,
    "start": waiting.start,
    "commands": waiting.commands,
    "bundle": bundled.start,
    "first-word": first_word.measure,
    "round-trip": waiting.round_trip,
    "quiet": waiting.quiet,
    "checkout": checkouts.snapshot,
    "prompt": prompts.largest,
    "long-session": stored.long_session,
    "large-home": stored.large_home,
    "many-sessions": many_sessions.measure,
    "disk": disk.compacted_home,
}


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="sizes that only show that the benchmark works")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", action="append", choices=PARTS, help="run this part; may be repeated")
    choice.add_argument(
        "--write",
        nargs="?",
        type=Path,
        const=install.ROOT / "docs/performance.md",
        metavar="PAGE",
        help="rewrite the results in docs/performance.md, and the chart beside it",
    )
    return parser.parse_args()


def others_cpu_seconds() -> float:
    """All that the machine has spent, less this process and the children that it has waited for."""
    machine, ours = psutil.cpu_times(), os.times()
    return machine.user + machine.nice + machine.system - sum(ours[:4])


def main() -> None:
    options = read_options()
    if sys.platform != "linux" or not all(map(shutil.which, ["node", "npm", "micromamba"])):
        sys.exit("bench: it needs Linux, and Node, npm and micromamba on PATH")
    if not real_claude.is_installed():
        sys.exit("bench: it needs the pinned Claude Code. Run tools/install-agents")
    install.install()

    results: list[Figure | Bars] = []
    began, others_before = time.monotonic(), others_cpu_seconds()
    with tempfile.TemporaryDirectory(prefix="eyrie-bench-") as scratch:
        lab = Lab(Path(scratch), TINY if options.tiny else Sizes())
        for name in options.only or PARTS:
            print(f"{time.monotonic() - began:4.0f} s  {name}", file=sys.stderr)
            results += PARTS[name](lab)
    others_cores = max(0, others_cpu_seconds() - others_before) / (time.monotonic() - began)

    figures = [result for result in results if isinstance(result, Figure)]
    text = f"{report.tables(figures)}\n{report.setting(others_cores)}"
    print(text, end="", flush=True)
    print(*report.missed_budgets(figures), sep="\n", file=sys.stderr)
    if options.write:
        report.rewrite(options.write, text)
        panels = [result for result in results if isinstance(result, Bars)]
        options.write.with_suffix(".svg").write_text(chart.draw(panels))


main()
