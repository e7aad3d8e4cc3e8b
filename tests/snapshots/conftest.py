import pytest

from eyrie_trio.undo.blobs import Blobs
from tests.workspace.conftest import repository  # noqa: F401 (a fixture)


@pytest.fixture
def blobs(tmp_path):
    (tmp_path / "home").mkdir()
    return Blobs(tmp_path / "home")
