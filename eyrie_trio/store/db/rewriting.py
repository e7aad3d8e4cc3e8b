"""Writing the database's file anew, which sheds a damaged search index and whatever free space held."""

import logging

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


def empty_index(connection: apsw.Connection) -> None:
    """Dropping a table reads it, so a damaged one can only be struck from the schema."""
    _logger.warning("The search index was damaged, and is rebuilt from the log")
    connection.pragma("writable_schema", "ON")
    try:
        with connection:
            connection.execute(f"DELETE FROM sqlite_schema WHERE {_IS_OF_THE_INDEX}")
            connection.execute("UPDATE sessions SET indexed_seq = 0")
            connection.execute("UPDATE counters SET value = 1 WHERE name = 'needs_rewrite'")
    finally:
        connection.pragma("writable_schema", "RESET")
    rewrite_if_due(connection)


def rewrite_if_due(connection: apsw.Connection) -> None:
    if not connection.execute("SELECT value FROM counters WHERE name = 'needs_rewrite'").get:
        return
    is_still_due = False
    try:
        connection.execute("VACUUM")
    except apsw.Error as error:
        is_still_due = True
        _logger.warning("The database could not be rewritten, and the next start tries again: %s", error)
    with connection:
        if not connection.table_exists("main", "search_texts"):
            connection.execute(SEARCH_TABLES)
        connection.execute("UPDATE counters SET value = ? WHERE name = 'needs_rewrite'", (is_still_due,))
    connection.pragma("wal_checkpoint", "TRUNCATE")
