"""A pytest plugin that leaves out the tests which need not or cannot run under Wine.

Most need no mention: a test is skipped once its own code, never the product's, asks for what is not there.
"""

import os
import re
import signal
import socket
from fnmatch import fnmatchcase
from pathlib import Path
from traceback import walk_tb

import pytest

from tests.windows.listed import HOST_DEPENDENT, LISTED

_TESTS = Path(__file__).parents[1]
_LINUX_PROGRAM = re.compile(r"(git|sh|bash|unshare|/\S+)(?!\S)")
_POSIX_IMPORT = re.compile(r"No module named '(fcntl|pty|resource|termios)'")


class _NoSymlinkError(Exception):
    pass


def pytest_configure():
    def symlink(*_arguments, **_options):
        raise _NoSymlinkError

    os.symlink = symlink  # Wine's says that it has made one, and has not.


def pytest_ignore_collect(collection_path):
    if not collection_path.match("test_*.py"):
        return None
    name = collection_path.relative_to(_TESTS).as_posix()
    is_wanted = any(fnmatchcase(name, pattern.partition("::")[0]) for pattern in HOST_DEPENDENT)
    return None if is_wanted and not _listed(name) else True


def pytest_collection_modifyitems(items):
    patterns = [
        f"tests/{pattern}" if "::" in pattern else f"tests/{pattern}::*" for pattern in HOST_DEPENDENT
    ]
    items[:] = [item for item in items if any(fnmatchcase(item.nodeid, pattern) for pattern in patterns)]


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.failed and _is_for_all(report.nodeid) and (found := _POSIX_IMPORT.search(report.longreprtext)):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 1, f"it imports {found[1]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("real_agent") and _is_for_all(item.nodeid):
        pytest.skip("it runs Linux's builds of the agents")
    if reason := _listed(item.nodeid):
        pytest.skip(reason)
    return (yield from _skipping_what_is_lacking(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    return (yield from _skipping_what_is_lacking(item))


def _skipping_what_is_lacking(item):
    try:
        return (yield)
    except Exception as error:
        if _is_for_all(item.nodeid) and (reason := _lacking(error)):
            pytest.skip(reason)
        raise


def _is_for_all(test_id):
    """Those that are written for Windows are never left out."""
    return not test_id.startswith("tests/windows/")


def _listed(test_id):
    name = test_id.removeprefix("tests/")
    return next((why for why, tests in LISTED.items() if any(fnmatchcase(name, it) for it in tests)), None)


def _lacking(error):
    if isinstance(error, ExceptionGroup):
        return next(filter(None, map(_lacking, error.exceptions)), None)
    frames = [frame for frame, _line in walk_tb(error.__traceback__)]
    files = [Path(frame.f_code.co_filename) for frame in frames]
    ours = [file for file in files if file.is_relative_to(_TESTS.parent) and file != Path(__file__)]
    if not ours or not ours[-1].is_relative_to(_TESTS):
        return None
    match error:
        case _NoSymlinkError():
            return "it makes a symbolic link"
        case FileNotFoundError() if frames[-1].f_code.co_name == "_execute_child":
            program = _LINUX_PROGRAM.match(frames[-1].f_locals["args"])
            return program and f"it runs {program[1]}"
        case AttributeError() if error.obj in (os, signal, socket):
            return f"it uses {error.obj.__name__}.{error.name}"
        case ValueError() if frames[-1].f_code.co_name == "send_signal":
            return "it sends a signal"
    return None
