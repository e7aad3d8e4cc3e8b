import pytest

from tests.support.daemon import Daemon
from tests.support.sandbox import Sandbox


@pytest.fixture
def sandbox(request):
    with Sandbox(oldest=getattr(request, "param", None) == "oldest") as sandbox:
        yield sandbox
        print(sandbox.mock_log(), end="")  # Shown only when the test fails.


@pytest.fixture
def daemon(sandbox):
    sandbox.require("claude-code")
    with Daemon.in_sandbox(sandbox) as daemon:
        yield daemon


@pytest.fixture
def session(daemon, sandbox):
    return daemon.session("claude-code", cwd=sandbox.work)
