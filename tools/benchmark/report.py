"""Results as Markdown, and their place in the page."""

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
    targets = ["| Work | Measured | Result | Target | Met |", "|---|---|--:|---|---|"]
    others = ["| Also measured | |", "|---|---|"]
    for figure in figures:
        if figure.at_least or figure.at_most:
            targets.append(f"| {figure.work} | {figure.measured} | {_verdict(figure)} |")
        else:
            others.append(f"| {figure.work} | {figure.measured} |")
    return "\n".join([*targets, "", *others, ""])


def _verdict(figure: Figure) -> str:
    if figure.at_least:
        target, is_met = f"at least {figure.at_least:g}", figure.result >= figure.at_least
    else:
        target, is_met = f"at most {figure.at_most:g}", figure.result <= figure.at_most
    result = f"{figure.result:.2f}" if figure.unit == TIMES else f"{figure.result:.0f}"
    return f"{result}{figure.unit} | {target}{figure.unit} | {'yes' if is_met else '**no**'}"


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
