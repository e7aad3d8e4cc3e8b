"""Databases in memory, and one session's log with no daemon round it."""

from contextlib import closing
from functools import cache

import apsw
import msgpack

from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.store.db.database import open_database
from eyrie_trio.store.log.append import appending
from eyrie_trio.store.tables import sessions
from eyrie_trio.store.tables.queue import UserPrompt

_TELLING_FIELDS = ("toolCallId", "status", "interruptedBy", "level", "code")


@cache
def _empty_database():
    return open_database("/empty", vfs="memdb").connection


def connect_in_memory(name):
    """Connects to a database that lasts while it has a connection.

    A new one is copied from an empty one, because the migrations take longer than most tests.
    """
    connection = apsw.Connection(name, vfs="memdb")
    if connection.pragma("user_version") == 0:
        with connection.backup("main", _empty_database(), "main") as backup:
            backup.step()
    return connection


def open_in_memory(name, vfs="memdb", **options):
    with closing(connect_in_memory(name)):
        return open_database(name, vfs=vfs, **options)


class BareLog:
    id = "session"

    def __init__(self):
        self.db = open_in_memory(f"/{new_id()}")
        self.db.execute(
            "INSERT INTO sessions (id, provider_id, cwd, created_at, updated_at) VALUES (?, 'any', '', 0, 0)",
            (self.id,),
        )
        self._seen = 0

    def close(self):
        self.db.close()

    def appending(self, interruption=None, secrets=()):
        return appending(self.db, self.id, interruption, secrets)

    def append(self, *bodies, interruption=None):
        with self.appending(interruption) as log:
            log.append(bodies)
        return log.outcome()

    def turn(self, *bodies):
        """Begins a turn with these in it, none of which is news. Returns its id."""
        with self.appending() as log:
            run_id = log.begin(UserPrompt("Go"))
            log.append(bodies)
        self._seen = len(self.events())
        return run_id

    def session(self):
        return sessions.get(self.db, self.id)

    def events(self):
        return [msgpack.unpackb(body) for (body,) in self.db.execute("SELECT body FROM events ORDER BY seq")]

    def news(self):
        """A few words for each event since the last call."""
        events = self.events()[self._seen :]
        self._seen += len(events)
        return list(map(_in_words, events))


def _in_words(event):
    kind = event["kind"] if event["type"] == "run.started" else None
    words = [event["type"], kind, *map(event.get, _TELLING_FIELDS), event.get("error", {}).get("code")]
    return " ".join(filter(None, words))


def zero_a_page(path, name):
    with closing(apsw.Connection(str(path))) as connection:
        query = "SELECT pgoffset, pgsize FROM dbstat WHERE name = ? ORDER BY path LIMIT 1"
        offset, size = connection.execute(query, (name,)).get
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(size))
