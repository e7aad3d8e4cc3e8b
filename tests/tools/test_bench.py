"""The benchmark at a tiny size, so that it cannot rot. Nothing here depends on how fast anything is."""

import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tools.benchmark import install, real_claude, report
from tools.benchmark.lab import Figure

PAGE = install.ROOT / "docs/performance.md"


def works_in(page):
    """The first column of its tables, without the sizes."""
    return [re.sub(r"[\d,]+", "N", work) for work in re.findall(r"^\| (.*?) \|", page, re.MULTILINE)]


@pytest.mark.skipif(sys.platform != "linux", reason="The benchmark needs Linux.")
@pytest.mark.skipif(not install.has_peers(), reason="The SDKs are not installed. Run tools/bench --tiny.")
@pytest.mark.skipif(not real_claude.is_installed(), reason="Claude Code is absent. Run tools/install-agents.")
def test_a_tiny_run_writes_every_row_of_the_page_and_its_chart(tmp_path):
    page = tmp_path / PAGE.name
    shutil.copy(PAGE, page)

    command = [sys.executable, "-m", "tools.benchmark", "--tiny", "--write", page]
    done = subprocess.run(command, cwd=install.ROOT, capture_output=True, text=True, timeout=600)

    assert done.returncode == 0, done.stderr
    assert "| 1,000 deltas" in done.stdout
    assert done.stdout in page.read_text()
    assert works_in(page.read_text()) == works_in(PAGE.read_text())
    labels = list(ElementTree.parse(page.with_suffix(".svg")).getroot().itertext())
    assert [labels.count(name) for name in ("eyrie-trio", "Python SDK", "TypeScript SDK")] == [4, 4, 4]


@pytest.mark.parametrize(
    ("target", "verdict"),
    [
        ({"at_least": 1}, "yes"),
        ({"at_least": 3}, "**no**"),
        ({"at_most": 3}, "yes"),
        ({"at_most": 1}, "**no**"),
    ],
)
def test_a_goal_says_whether_it_is_met_and_a_missed_budget_is_told(target, verdict):
    figure = Figure("Work", "measured", result=2, **target)

    assert report.tables([figure._replace(is_goal=True)]).splitlines()[2].endswith(f"| {verdict} |")
    assert bool(report.missed_budgets([figure])) == (verdict != "yes")
