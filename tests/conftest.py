import os
from pathlib import Path

import pytest

from tests.support.sandbox import Sandbox
from tests.support.shared import SharedHome
from tests.support.system import IS_WINDOWS
from tests.windows.left_out import reason_for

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


def pytest_ignore_collect(collection_path, config):
    name = Path(os.path.relpath(collection_path, config.rootpath)).as_posix()
    return bool(reason_for(name) if IS_WINDOWS else name == "tests/windows") or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items if IS_WINDOWS else ():
        if reason := reason_for(item.nodeid, item.fixturenames, [mark.name for mark in item.iter_markers()]):
            item.add_marker(pytest.mark.not_on_windows(reason))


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
