import pytest

from tests.support.daemon import Daemon
from tests.support.sandbox import Sandbox


@pytest.fixture(params=["pinned", "oldest"])
def each_version(request):
    """A test that uses this runs on both ends of the supported range."""
    return request.param


@pytest.fixture
def sandbox(request):
    version = request.getfixturevalue("each_version") if "each_version" in request.fixturenames else "pinned"
    with Sandbox(oldest=version == "oldest") as sandbox:
        sandbox.require("codex")
        yield sandbox
        print(sandbox.mock_log(), end="")  # Shown only when the test fails.


@pytest.fixture
def daemon(sandbox):
    with Daemon.in_sandbox(sandbox) as daemon:
        yield daemon
