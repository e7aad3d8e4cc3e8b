"""The SQLite connection: opening it, migrating it, and transactions that announce what they changed."""

import math
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, Final, NamedTuple, TypeVar

import apsw
import orjson

from eyrie_trio.protocol.errors import EyrieError, StorageError, over_limit
from eyrie_trio.protocol.limits import KIB, MIB, SETTING_BYTES_MAX
from eyrie_trio.protocol.shapes import Event
from eyrie_trio.store.db import upgrade
from eyrie_trio.store.db.schema import MIGRATIONS
from eyrie_trio.store.db.upgrade import Reserve

Clock = Callable[[], int]
"""Milliseconds since the epoch."""

STORAGE_ERRORS: Final = apsw.Error

_APPLICATION_ID: Final = int.from_bytes(b"eyri")
_CHECKPOINT_PAGES: Final = 400  # A checkpoint stalls every session until the disk has synced it.
_WAL_BYTES_KEPT: Final = 4 * MIB
_STATEMENTS_KEPT: Final = 400  # A daemon uses more than the 100 that APSW would keep compiled.
_DAMAGE: Final = (apsw.CorruptError, apsw.NotADBError)
_WAY_OUT: Final = (
    "Restore it with the rest of its home from a backup, or to start afresh set EYRIE_HOME to a new folder"
)

_Result = TypeVar("_Result")


def system_clock() -> int:
    return time.time_ns() // 1_000_000


class _NoRoomError(Exception):
    """An upgrade needs more free space. The argument is the number of MiB that it needs."""


class Commit(NamedTuple):
    """What one transaction did: entities it changed, with their new revisions, and logs it appended to."""

    revisions: dict[tuple[str, str], int]
    appended_to: dict[str, list[Event]]  # By session, with the new events.


Listener = Callable[[Commit], None]


class Counters:
    """Counts of failures and delays since the daemon started."""

    slow_appends = 0
    late_events_dropped = 0
    raw_failures = 0
    index_rebuilds = 0


class Home(NamedTuple):
    """What the database needs of its home: checks that it is still there, and spare room on its disk."""

    has_database: Callable[[], bool]
    """False once the database's files are removed or replaced. SQLite would go on writing to the old ones."""
    is_in_place: Callable[[], bool]
    """False also once the home has been moved. Its path may be another home's, so nothing may use it."""
    reserve: Reserve


_STEADY_HOME: Final = Home(lambda: True, lambda: True, Reserve())


class Database:
    def __init__(self, connection: apsw.Connection, now: Clock, home: Home, listener: Listener) -> None:
        self.connection = connection
        self.reserve = home.reserve
        self.execute: Callable[..., Any] = connection.execute
        self.now = now
        self.counters = Counters()
        self.is_in_place = home.is_in_place
        self._home = home
        self.after_commit = listener
        self._pending = Commit({}, {})

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commits the block's writes together, or none of them.

        Never await inside the block: another task's writes would join the transaction.
        """
        assert not self.connection.in_transaction
        commit = self._pending
        try:
            with _all_or_nothing(self.connection):
                yield
                if not self._home.has_database():
                    raise home_lost()
        except apsw.Error as error:
            raise storage_error(error) from error
        finally:
            self._pending = Commit({}, {})
        self.after_commit(commit)

    def with_listener(self, listener: Listener) -> "Database":
        """Returns the database to use in place of this one, which calls `listener` after each commit."""
        return Database(self.connection, self.now, self._home, listener)

    def even_if_full(self, write: Callable[[], _Result]) -> _Result:
        """Runs a write that frees space. If the disk is full, it is tried again with the reserve's room.

        Nothing yields meanwhile, so no other write can take that room.
        """
        try:
            with reporting_failures():
                return write()
        except StorageError:
            if not self.reserve.release():
                raise
        try:
            with reporting_failures():
                return write()
        finally:
            self.checkpoint()
            self.reserve.refill()

    def checkpoint(self) -> None:
        upgrade.checkpoint(self.connection)

    def mend_index(self, failure: Exception) -> bool:
        """Empties the search index if its damage may have caused `failure`. Returns whether it did."""
        cause = failure.__cause__ or failure
        if not isinstance(cause, apsw.CorruptError | apsw.SQLError | apsw.ConstraintError):
            return False
        with reporting_failures():
            if not upgrade.has_damaged_index(self.connection):
                return False
            self.counters.index_rebuilds += 1
            upgrade.strike_index(self.connection)
            upgrade.rewrite_if_due(self.connection)
        return True

    def touch(self, entity: str, entity_id: str) -> None:
        """Gives a changed or deleted entity the next revision, and announces it after the commit."""
        revision = self.execute(
            "UPDATE counters SET value = value + 1 WHERE name = 'revision' RETURNING value"
        ).get
        self.execute(f"UPDATE {entity}s SET revision = ? WHERE id = ?", (revision, entity_id))
        self._pending.revisions[entity, entity_id] = revision

    def touch_all(self, entity: str, entity_ids: Sequence[str], **columns: object) -> None:
        """Sets columns of many entities in one statement, and gives each a new revision as `touch` does."""
        revision_before = self.execute(
            "UPDATE counters SET value = value + ?1 WHERE name = 'revision' RETURNING value - ?1",
            (len(entity_ids),),
        ).get
        assignments = "".join(f"{name} = ?, " for name in columns)
        self.execute(
            f"""UPDATE {entity}s SET {assignments} revision = ? + 1 + given.key
                FROM json_each(?) AS given WHERE {entity}s.id = given.value""",
            (*columns.values(), revision_before, to_json(entity_ids)),
        )
        for revision, entity_id in enumerate(entity_ids, revision_before + 1):
            self._pending.revisions[entity, entity_id] = revision

    def note_append(self, session_id: str, events: Sequence[Event] = ()) -> None:
        self._pending.appended_to.setdefault(session_id, []).extend(events)

    def announce_nothing(self) -> None:
        """Keeps clients from hearing of the entities that this transaction has changed so far."""
        self._pending.revisions.clear()

    def close(self) -> None:
        self.connection.close(force=True)


@contextmanager
def _all_or_nothing(connection: apsw.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    try:
        yield
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:  # A full disk may have ended it, and a second rollback would hide why.
            connection.execute("ROLLBACK")


@contextmanager
def reporting_failures() -> Iterator[None]:
    """Turns SQLite's errors into `storage.failed`, for reads outside a transaction."""
    try:
        yield
    except apsw.Error as error:
        raise storage_error(error) from error


def home_lost() -> EyrieError:
    return EyrieError("storage.failed", "The home was removed, moved or replaced. The daemon is stopping.")


def storage_error(cause: Exception) -> EyrieError:
    if isinstance(cause, _DAMAGE):
        return EyrieError("storage.failed", f"The home's eyrie.db is damaged ({cause}). {_WAY_OUT}.")
    return EyrieError(
        "storage.failed",
        f"The home could not be read or written: {cause}. Check its disk's free space and its permissions.",
    )


def to_json(value: object) -> str | None:
    """Encodes a value for a column that holds JSON. None stays NULL."""
    return None if value is None else orjson.dumps(value).decode()


def setting_to_json(name: str, value: object) -> str:
    """Encodes a client's setting as JSON. Its size is limited, because later replies repeat it."""
    encoded = orjson.dumps(value)
    if len(encoded) > SETTING_BYTES_MAX:
        raise over_limit(f"{name} holds at most {SETTING_BYTES_MAX // KIB} KiB.")
    return encoded.decode()


def from_json(text: str | None) -> Any:
    return None if text is None else orjson.loads(text)


def open_database(
    path: str,
    *,
    now: Clock = system_clock,
    survives_power_loss: bool = False,
    vfs: str | None = None,
    migrations: Sequence[str] = MIGRATIONS,
    home: Home = _STEADY_HOME,
    may_be_new: bool = True,
) -> Database:
    """Opens or creates the database, and migrates it. A database that is refused is left as it was."""
    connect = partial(
        _connect, path, vfs, migrations, survives_power_loss=survives_power_loss, may_be_new=may_be_new
    )
    try:
        try:
            connection = connect()
        except (apsw.FullError, apsw.IOError, _NoRoomError):
            if not home.reserve.release():
                raise
            try:
                connection = connect()
            finally:
                home.reserve.refill()
    except _NoRoomError as error:
        problem = f"needs {error} MiB of free disk space to get its new format. Nothing was changed"
        raise _refusal(
            path, f"{problem}. Free that much and start again, or go on with the old version"
        ) from None
    except _DAMAGE as error:
        raise _refusal(path, f"is damaged ({error}). {_WAY_OUT}") from None
    except apsw.Error as error:
        room = f"{upgrade.mib_needed(path)} MiB is enough, even for an upgrade"
        raise _refusal(
            path, f"cannot be opened ({error}). Check its permissions and free space: {room}"
        ) from None
    return Database(connection, now, home, lambda _commit: None)


def copy_database(path: str, target: str) -> None:
    """Copies a database as it is at one moment. It has its own connection, so it is safe in a thread."""
    with (
        closing(apsw.Connection(path, apsw.SQLITE_OPEN_READONLY)) as source,
        closing(apsw.Connection(target)) as copy,
        copy.backup("main", source, "main") as backup,
    ):
        backup.step()


def _connect(
    path: str, vfs: str | None, migrations: Sequence[str], *, survives_power_loss: bool, may_be_new: bool
) -> apsw.Connection:
    connection = apsw.Connection(path, vfs=vfs, statementcachesize=_STATEMENTS_KEPT)
    try:
        version = _usable_version(connection, path, len(migrations))
        if version == 0 and not may_be_new:
            raise _refusal(path, f"is empty, though its home has the files of sessions. {_WAY_OUT}")
        _configure(connection, is_new=version == 0, survives_power_loss=survives_power_loss)
        upgrade.drop_old_copy(path)
        if 0 < version < len(migrations):
            _upgrade(connection, path, migrations, version)
        elif version == 0:
            _migrate(connection, migrations, version)
        upgrade.rewrite_if_due(connection)
    except BaseException:
        connection.close(force=True)
        raise
    return connection


def _migrate(connection: apsw.Connection, migrations: Sequence[str], version: int) -> None:
    """Applies all steps in one transaction, so after a failure the previous version still opens it."""
    is_index_damaged = upgrade.has_damaged_index(connection)  # A transaction that met damage cannot write.
    with _all_or_nothing(connection):
        if is_index_damaged:  # A step that dropped the damaged index would fail.
            upgrade.strike_index(connection)
        for step in migrations[version:]:
            connection.execute(step).fetchall()
        connection.pragma("application_id", _APPLICATION_ID)
        connection.pragma("user_version", len(migrations))


def _upgrade(connection: apsw.Connection, path: str, migrations: Sequence[str], version: int) -> None:
    """Migrates a database. Format 1 is rewritten afterwards, so the room for that is checked first."""
    mib_needed = upgrade.mib_needed(path) if version == 1 else upgrade.SPARE_MIB
    # The free space is rounded up, because opening the database has taken a little of it.
    mib_free = math.ceil(shutil.disk_usage(os.path.dirname(path)).free / MIB)
    if version == 1 and mib_free < mib_needed:
        raise _NoRoomError(mib_needed)
    try:
        _migrate(connection, migrations, version)
    except apsw.FullError:
        raise _NoRoomError(mib_needed) from None
    except apsw.Error as error:
        raise _refusal(path, f"could not be given its new format ({error}). Nothing was changed") from None
    finally:
        upgrade.checkpoint(connection)


def _usable_version(connection: apsw.Connection, path: str, newest: int) -> int:
    if connection.readonly("main"):  # Checked first, because any read would leave a WAL file.
        raise _refusal(path, "is read-only. Check its permissions")
    version: int = connection.pragma("user_version")
    has_tables = connection.execute("SELECT count(*) FROM sqlite_schema").get > 0
    if has_tables and connection.pragma("application_id") != _APPLICATION_ID:
        raise _refusal(path, "belongs to another program. Choose another EYRIE_HOME")
    if version > newest:
        problem = f"has format {version}, and this version reads up to {newest}. Upgrade eyrie-trio"
        raise _refusal(path, problem)
    return version


def _refusal(path: str, problem: str) -> EyrieError:
    return EyrieError("storage.failed", f"The database {path} {problem}.")


def _configure(connection: apsw.Connection, *, is_new: bool, survives_power_loss: bool) -> None:
    connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)  # Stops recompiles, which cost 6% of a flood.
    if is_new:
        connection.pragma("auto_vacuum", "INCREMENTAL")  # SQLite ignores this once WAL is on.
    connection.pragma("journal_mode", "WAL")
    connection.pragma("wal_autocheckpoint", _CHECKPOINT_PAGES)
    connection.pragma("journal_size_limit", _WAL_BYTES_KEPT)
    connection.pragma("synchronous", "FULL" if survives_power_loss else "NORMAL")
    connection.pragma("fullfsync", "ON")  # On macOS, a plain sync leaves the data in the drive's cache.
    connection.pragma("secure_delete", "ON")  # What is deleted is overwritten.
    connection.pragma("foreign_keys", "ON")
    connection.transaction_mode = "IMMEDIATE"
