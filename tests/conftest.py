import os

import pytest

from tests.support.sandbox import Sandbox
from tests.support.shared import SharedHome

pytest_plugins = ["eyrie_trio.testing"]


@pytest.fixture
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox
        print(sandbox.mock_log(), end="")  # Shown only when the test fails.


@pytest.fixture
def shared_home(tmp_path):
    with SharedHome(tmp_path) as home:
        yield home


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


def _refuse_skip(report):
    """With EYRIE_NO_SKIPS=1 a skip is a failure, so that CI cannot pass by running less."""
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("EYRIE_NO_SKIPS") == "1":
        _path, _line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"EYRIE_NO_SKIPS=1 forbids this skip. {reason}"
    return report
