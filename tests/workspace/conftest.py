import os

import pytest

from eyrie_trio.testing import open_kit
from tests.workspace.helpers import new_repository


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
    async with open_kit(tmp_path) as kit:
        yield kit
