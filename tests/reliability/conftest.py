import pytest

from tests.support.daemon import Daemon
from tests.support.fake_agent import add_fake_agent


@pytest.fixture
def daemon(tmp_path):
    """A real one, with the provider `fake`."""
    with Daemon.at(tmp_path) as daemon:
        add_fake_agent(daemon)
        yield daemon


@pytest.fixture
def session(daemon, tmp_path):
    return daemon.session("fake", tmp_path)
