"""Results as Markdown, and their place in the page."""

import math
import os
import platform
import re
import subprocess
from pathlib import Path

import apsw

from tests.support.agents import AGENTS_BIN
from tools.benchmark.install import (
    ACP_ADAPTER_VERSION,
    PYTHON_SDK_VERSION,
    SQLITE_BINDING_VERSION,
    TYPESCRIPT_SDK_VERSION,
)
from tools.benchmark.lab import TIMES, Figure

_BEGIN, _END = "<!-- Written by tools/bench --write. -->\n", "<!-- End of what tools/bench writes. -->\n"


def tables(figures: list[Figure]) -> str:
    goals = ["| Work | Measured | Result | Goal | Met |", "|---|---|--:|---|---|"]
    others = ["| Also measured | |", "|---|---|"]
    for figure in figures:
        if figure.is_goal:
            verdict = "yes" if _is_met(figure) else "**no**"
            cells = [figure.work, figure.measured, _result(figure), _target(figure), verdict]
            goals.append(f"| {' | '.join(cells)} |")
        else:
            result = f"{_result(figure)}: " if figure.result else ""
            others.append(f"| {figure.work} | {result}{figure.measured} |")
    return "\n".join([*goals, "", *others, ""])


def missed_budgets(figures: list[Figure]) -> list[str]:
    missed = [figure for figure in figures if not figure.is_goal and not _is_met(figure)]
    return [f"{figure.work}: {_result(figure)}, but its budget is {_target(figure)}" for figure in missed]


def _is_met(figure: Figure) -> bool:
    return (figure.at_least or -math.inf) <= figure.result <= (figure.at_most or math.inf)


def _result(figure: Figure) -> str:
    return f"{figure.result:.{2 if figure.unit == TIMES else 0}f}{figure.unit}"


def _target(figure: Figure) -> str:
    bound = f"at least {figure.at_least:g}" if figure.at_least else f"at most {figure.at_most:g}"
    return bound + figure.unit


def setting(others_cores: float) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    node, pinned_node = (
        subprocess.check_output([program, "--print", "process.versions.node"], text=True).strip()
        for program in ("node", AGENTS_BIN / "node")
    )
    return (
        f"Hardware: {os.cpu_count()} cores of {model[1] if model else platform.machine()}, Linux. "
        f"Other programs used {others_cores:.1f} cores on average during the run.\n"
        f"Python {platform.python_version()}, SQLite {apsw.sqlite_lib_version()}, Node {node}, "
        f"`claude-agent-sdk` {PYTHON_SDK_VERSION}, "
        f"`@anthropic-ai/claude-agent-sdk` {TYPESCRIPT_SDK_VERSION}, "
        f"`better-sqlite3` {SQLITE_BINDING_VERSION} on Node {pinned_node}, "
        f"`@agentclientprotocol/claude-agent-acp` {ACP_ADAPTER_VERSION}.\n"
    )


def rewrite(page: Path, results: str) -> None:
    before, rest = page.read_text().split(_BEGIN)
    _old, after = rest.split(_END)
    page.write_text(f"{before}{_BEGIN}\n{results}\n{_END}{after}")
