import sys

import pytest

from tests.support.daemon import SERVE, Daemon, bare_environment
from tests.support.fake_agent import add_fake_agent


@pytest.fixture
def daemon(request, tmp_path):
    """A real one, with the provider `fake`. An indirect parameter is Python that it runs first."""
    argv = SERVE
    if first := getattr(request, "param", None):
        argv = [sys.executable, "-P", "-c", f"{first}; from eyrie_trio.cli import main; main()", "serve"]
    with Daemon(argv, bare_environment(tmp_path)) as daemon:
        add_fake_agent(daemon)
        yield daemon


@pytest.fixture
def session(daemon, tmp_path):
    return daemon.session("fake", tmp_path)
