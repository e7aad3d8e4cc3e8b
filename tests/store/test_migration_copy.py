from contextlib import closing

import apsw
import pytest

from eyrie_trio.store.db.database import open_database
from eyrie_trio.store.db.schema import MIGRATIONS
from tests.support.kit import refused


@pytest.fixture
def path(tmp_path):
    path = str(tmp_path / "eyrie.db")
    with closing(open_database(path)) as db:
        db.execute("CREATE TABLE notes (text); INSERT INTO notes VALUES ('precious')")
    return path


def test_the_copy_stays_until_the_migration_has_succeeded(tmp_path, path):
    copy = f"{path}.format-{len(MIGRATIONS)}"
    with refused("storage.failed", "A copy from before is"):
        open_database(path, migrations=[*MIGRATIONS, "DROP TABLE notes", "SELECT nonsense"])
    with closing(apsw.Connection(copy)) as connection:
        assert connection.execute("SELECT text FROM notes").get == "precious"

    open_database(path, migrations=[*MIGRATIONS, "DROP TABLE notes", "SELECT 1"]).close()

    assert [file.name for file in tmp_path.iterdir()] == ["eyrie.db"]


def test_without_room_for_the_copy_nothing_is_migrated(tmp_path, path, monkeypatch):
    def run_out_of_room(*_arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.replace", run_out_of_room)
    with refused("storage.failed", "could not be copied first"):
        open_database(path, migrations=[*MIGRATIONS, "DROP TABLE notes"])

    with closing(open_database(path)) as db:
        assert db.execute("SELECT text FROM notes").get == "precious"
    assert [file.name for file in tmp_path.iterdir()] == ["eyrie.db"]
