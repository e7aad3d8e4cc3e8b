import gc
import os
import shutil
import signal

import pytest

from eyrie_trio.testing import kit, open_kit
from tests.support.bare_log import open_in_memory
from tests.support.board import new_repository
from tests.support.sandbox import Sandbox
from tests.support.shared import SharedHome
from tests.support.system import IS_WINDOWS, folder_in_memory, may_skip

pytest_plugins = ["eyrie_trio.testing", *(["tests.windows.left_out"] if IS_WINDOWS else [])]
collect_ignore = [] if IS_WINDOWS else ["windows"]

_CALL_PASSED = pytest.StashKey()


def pytest_configure():
    _heed_signals()
    kit.open_database = open_in_memory
    if folder := folder_in_memory():  # Then SQLite and git do not wait for a disk.
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", folder)


def pytest_collection_finish():
    """The modules and the tests last for the whole run, so the garbage collector need not look at them."""
    gc.freeze()


def _heed_signals():
    """`nohup` and `&` leave signals ignored, which every child inherits. A handler is not inherited."""
    for number in signal.valid_signals():
        if signal.getsignal(number) == signal.SIG_IGN and number.name in ("SIGHUP", "SIGINT", "SIGQUIT"):
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else lambda *_: None)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Many tests only wait for a process or a timer, so there is one worker more than there are cores."""
    return os.cpu_count() + 1


@pytest.fixture
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox
        print(sandbox.mock_log(), end="")  # Shown only when the test fails.


@pytest.fixture
def shared_home(tmp_path):
    with SharedHome(tmp_path) as home:
        yield home


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A throwaway repository. Git sees no settings of this machine's, and does not know who the user is."""
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return new_repository(tmp_path.resolve() / "repository")


@pytest.fixture
async def git_kit(tmp_path, repository):
    """The in-memory daemon on the real clock, which git's processes need."""
    async with open_kit(tmp_path) as opened:
        yield opened


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = _refuse_skip((yield))
    if report.when == "call":
        item.stash[_CALL_PASSED] = report.passed
    elif report.when == "teardown" and report.passed and item.stash.get(_CALL_PASSED, False):
        _free_memory(item.funcargs.get("tmp_path"))
    return report


def _free_memory(folder):
    """A whole run's files would take gigabytes. The empty folder stays, so no later test gets its name."""
    if folder and not IS_WINDOWS:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


def _refuse_skip(report):
    if report.skipped and not hasattr(report, "wasxfail") and not may_skip(report.nodeid):
        _path, _line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"EYRIE_NO_SKIPS=1 forbids this skip. {reason}"
    return report
