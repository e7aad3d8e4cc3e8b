import pytest

from tests.support.daemon import Daemon


@pytest.fixture
def daemon(sandbox):
    sandbox.require("codex")
    with Daemon.in_sandbox(sandbox) as daemon:
        yield daemon
