from contextlib import closing

import apsw
import pytest

from eyrie_trio.protocol.errors import StorageError
from eyrie_trio.store.db.database import open_database
from eyrie_trio.store.db.schema import MIGRATIONS
from tests.support.kit import refused


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "eyrie.db")


@pytest.mark.parametrize(("survives_power_loss", "synchronous"), [(False, 1), (True, 2)])
def test_a_new_database_has_its_pragmas(path, survives_power_loss, synchronous):
    with closing(open_database(path, survives_power_loss=survives_power_loss)) as db:
        found = [db.connection.pragma(name) for name in ("journal_mode", "auto_vacuum", "synchronous")]
    assert found == ["wal", 2, synchronous]


def test_a_migration_is_applied_once_and_whole_or_not_at_all(path):
    open_database(path).close()
    with refused("storage.failed"):
        open_database(path, migrations=[*MIGRATIONS, "CREATE TABLE later (x); SELECT nonsense FROM later"])

    for _ in range(2):
        with closing(open_database(path, migrations=[*MIGRATIONS, "CREATE TABLE later (x)"])) as db:
            assert db.connection.pragma("user_version") == len(MIGRATIONS) + 1


def make_newer(path):
    open_database(path, migrations=[*MIGRATIONS, "CREATE TABLE later (x)"]).close()


def make_foreign(path):
    with closing(apsw.Connection(path)) as connection:
        connection.execute("CREATE TABLE recipes (x)")


def make_garbage(path):
    with open(path, "w") as file:
        file.write("not a database " * 100)


@pytest.mark.parametrize(
    ("make", "cause"), [(make_newer, "Upgrade"), (make_foreign, "another program"), (make_garbage, "damaged")]
)
def test_a_database_that_is_refused_is_left_untouched(tmp_path, path, make, cause):
    make(path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with refused("storage.failed", cause):
        open_database(path)

    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_transaction_is_announced_only_once_committed(path):
    with closing(open_database(path)) as db:
        heard = []

        def hear(commit):
            heard.append((commit.appended_to, db.connection.in_transaction))

        db = db.with_listener(hear)
        with refused("storage.failed"), db.transaction():
            db.note_append("rolled back")
            db.execute("SELECT nonsense")
        with db.transaction():
            db.note_append("committed", [{"type": "notice"}])

    assert heard == [({"committed": [{"type": "notice"}]}, False)]


def test_a_transaction_that_sqlite_has_rolled_back_reports_the_real_cause(path):
    with closing(open_database(path)) as db:
        db.connection.pragma("max_page_count", db.connection.pragma("page_count"))
        with pytest.raises(StorageError, match="disk is full"), db.transaction():
            db.execute("INSERT INTO providers VALUES ('large', 'acp', NULL, zeroblob(1000000))")
        with db.transaction():
            db.execute("INSERT INTO providers VALUES ('small', 'acp', NULL, '{}')")
        assert db.execute("SELECT id FROM providers").get == "small"
