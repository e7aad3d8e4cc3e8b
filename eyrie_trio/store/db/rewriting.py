"""Writing the database's file anew, which sheds a damaged search index and whatever free space held."""

import logging
from contextlib import suppress

import apsw

from eyrie_trio.store.db.schema import SEARCH_TABLES

_IS_OF_THE_INDEX = "tbl_name = 'search_texts' OR tbl_name GLOB 'search_index*'"

_logger = logging.getLogger(__name__)


def has_damaged_index(connection: apsw.Connection) -> bool:
    """It reads the whole index, so it is asked only once something has failed."""
    tables = f"SELECT name FROM sqlite_schema WHERE type = 'table' AND ({_IS_OF_THE_INDEX})"
    names = [name for (name,) in connection.execute(tables)]
    try:
        return any(connection.pragma("integrity_check", name) != "ok" for name in names)
    except (apsw.CorruptError, apsw.SQLError):
        return True


def strike_index(connection: apsw.Connection) -> None:
    """Dropping a table reads it, so a damaged one is struck from the schema. A rewrite makes the next."""
    _logger.warning("The search index was damaged, and is rebuilt from the log")
    connection.pragma("writable_schema", "ON")
    try:
        with connection:
            connection.execute(f"DELETE FROM sqlite_schema WHERE {_IS_OF_THE_INDEX}")
            connection.execute("UPDATE sessions SET indexed_seq = 0")
            connection.execute("UPDATE counters SET value = 1 WHERE name = 'needs_rewrite'")
    finally:
        connection.pragma("writable_schema", "RESET")


def rewrite_if_due(connection: apsw.Connection) -> None:
    if not connection.execute("SELECT value FROM counters WHERE name = 'needs_rewrite'").get:
        return
    checkpoint(connection)
    try:
        connection.execute("VACUUM")
        connection.execute("UPDATE counters SET value = 0 WHERE name = 'needs_rewrite'")
    except apsw.Error as error:
        _logger.warning("The database could not be rewritten, and the next start tries again: %s", error)
    checkpoint(connection)  # A rewrite that failed has left its WAL, which may fill the disk.
    if not connection.table_exists("main", "search_texts"):
        with connection:
            connection.execute(SEARCH_TABLES)


def checkpoint(connection: apsw.Connection) -> None:
    """Moves what it can from the WAL into the database's own file, and gives the WAL's room back."""
    with suppress(apsw.Error):
        connection.pragma("wal_checkpoint", "TRUNCATE")
