"""Bringing the index up to date with a session's log."""

from collections.abc import Iterable
from contextlib import closing
from typing import Final

from eyrie_trio.protocol.events import EVENT_TYPES
from eyrie_trio.protocol.limits import KIB
from eyrie_trio.protocol.shapes import Event
from eyrie_trio.store.db.database import Database, to_json
from eyrie_trio.store.db.rows import column
from eyrie_trio.store.log.effects import SAME_TITLE
from eyrie_trio.store.log.read import events_where, item_at
from eyrie_trio.store.search import parts
from eyrie_trio.store.search.query import KEY_END
from eyrie_trio.store.tables.sessions import SessionRow

_SEARCHED_TYPES: Final = tuple(name for name, declared in EVENT_TYPES.items() if declared.is_searched)
_IS_SEARCHED: Final = f"closed_item IS NOT '{SAME_TITLE}' AND type IN {_SEARCHED_TYPES}"
_STEP_EVENTS: Final = 2000
_STEP_CHARS: Final = 48 * KIB
_EVENT_CHARS: Final = 30  # What an event costs besides its text.
_LOOKUP_CHARS: Final = 400
_KEYS_PER_SECOND: Final = 1024


def sessions_behind(db: Database, among: Iterable[str] | None) -> set[str]:
    """Returns the sessions with events that are not indexed. Without `among`, all sessions are checked."""
    query = "SELECT id FROM live_sessions WHERE indexed_seq < last_seq AND NOT is_ephemeral"
    if among is None:
        return set(column(db, query))
    return set(column(db, f"{query} AND id IN (SELECT value FROM json_each(?))", to_json(list(among))))


def index_some(db: Database, session: SessionRow) -> int:
    """Indexes a few events in one transaction. Returns the number of the last event now indexed."""
    with db.transaction():
        after_seq = db.execute("SELECT indexed_seq FROM sessions WHERE key = ?", (session.key,)).get
        through_seq: int = min(after_seq + _STEP_EVENTS, session.last_seq)
        step = _Step(db, session)
        with closing(events_where(db, session, _IS_SEARCHED, after_seq, through_seq)) as events:
            for event, size in events:
                step.take(event, size)
                if step.chars >= _STEP_CHARS:
                    through_seq = event["sessionSeq"]
                    break
        step.write()
        db.execute("UPDATE sessions SET indexed_seq = ? WHERE key = ?", (through_seq, session.key))
    return through_seq


class _Step:
    """Gathers the texts of one step and writes them together, which is far cheaper than one by one."""

    def __init__(self, db: Database, session: SessionRow) -> None:
        self.chars = 0
        self._db = db
        self._session = session
        self._texts: dict[int, tuple[str, int, int]] = {}  # By item, with its event's number and time.
        self._outdated: list[tuple[int]] = []

    def take(self, event: Event, size: int) -> None:
        """Notes an event's text. An item has one text, which a new title or a retraction replaces."""
        self.chars += _EVENT_CHARS + size // 100
        if (text := self._text_of(event)) is None:
            return
        seq = event["sessionSeq"]
        opened_seq: int = event.get("openedSeq") or seq
        if opened_seq in self._texts:
            if self._texts[opened_seq][0] == text:
                return
            del self._texts[opened_seq]
        elif opened_seq != seq:
            query = "SELECT key, text FROM search_texts WHERE session_key = ? AND opened_seq = ?"
            if known := self._db.execute(query, (self._session.key, opened_seq)).get:
                if known[1] == text:
                    return
                self._outdated.append(known[:1])
        self.chars += len(text)
        self._texts[opened_seq] = (text, seq, event["createdAt"])

    def _text_of(self, event: Event) -> str | None:
        """Returns the new text of the event's item, or None if the event does not change it."""
        name = event["type"]
        if name.startswith("tool."):
            return event.get("title")
        if name == "message.retracted":
            return ""
        if name == "message.completed" and not event.get("text"):
            self.chars += _LOOKUP_CHARS
            return str((item_at(self._db, self._session, event["openedSeq"]) or {}).get("text", ""))
        return event.get("text") if name.startswith("message.") else None

    def write(self) -> None:
        part = parts.part_of(self._session.key)
        if self._outdated:
            parts.remove(self._db, part, self._outdated)
        rows, key, end = [], -1, 0
        by_time = sorted(self._texts.items(), key=lambda entry: entry[1][2])  # The clock may have gone back.
        for opened_seq, (text, seq, created_at) in by_time:
            if text:
                second, millisecond = divmod(created_at, 1000)
                key = max(key + 1, second * _KEYS_PER_SECOND + millisecond)
                if key >= end:
                    key, end = self._free_keys(key)
                rows.append((key, self._session.key, opened_seq, seq, text))
        if rows:
            self._db.connection.executemany("INSERT INTO search_texts VALUES (?, ?, ?, ?, ?)", rows)
            parts.add(self._db, part, [(row[0], row[-1]) for row in rows])

    def _free_keys(self, key: int) -> tuple[int, int]:
        """Returns the start and end of a free range of keys, at `key` or soon after.

        Keys rise with time, so FTS5's own order is the order of results, whenever each was indexed.
        """
        while (end := self._next_taken(key)) == key:
            last_of_second = (key // _KEYS_PER_SECOND + 1) * _KEYS_PER_SECOND - 1
            is_crowded = self._next_taken(last_of_second) == last_of_second  # No millisecond maps to it.
            key = (last_of_second if is_crowded else key) + 1
        return key, end

    def _next_taken(self, key: int) -> int:
        query = f"SELECT ifnull(min(key), {KEY_END}) FROM search_texts WHERE key >= ?"
        return int(self._db.execute(query, (key,)).get)
