from contextlib import closing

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


def test_an_upgrade_whose_later_step_fails_changes_nothing(path):
    with refused("storage.failed", "Nothing was changed"):
        open_database(path, migrations=[*MIGRATIONS, "DROP TABLE notes", "SELECT nonsense"])

    with closing(open_database(path)) as db:
        assert db.execute("SELECT text FROM notes").get == "precious"


def test_the_copy_that_a_failed_upgrade_once_left_is_removed(tmp_path, path):
    (tmp_path / "eyrie.db.format-1").touch()
    open_database(path).close()
    assert [file.name for file in tmp_path.iterdir()] == ["eyrie.db"]


def test_a_cheap_upgrade_on_a_full_disk_asks_for_little_room(path):
    with closing(open_database(path)) as db:
        db.execute("INSERT INTO notes VALUES (zeroblob(3000000))")
    on_a_full_disk = "PRAGMA max_page_count = 1; INSERT INTO notes VALUES (zeroblob(1000000))"
    with refused("storage.failed", "needs 4 MiB"):
        open_database(path, migrations=[*MIGRATIONS, on_a_full_disk])
