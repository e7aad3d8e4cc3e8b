import pytest

from eyrie_trio.undo.blobs import Blobs


@pytest.fixture
def blobs(tmp_path):
    (tmp_path / "home").mkdir()
    return Blobs(tmp_path / "home")
