"""The search index. It is filled from the log afterwards, never in the transaction that appends to it.

FTS5 holds trigrams of the folded text and only proposes candidates: the text itself decides what matches.

The index has one FTS5 table, called a part, for each 512 sessions. FTS5 drops a deleted text's trigrams only
when it rewrites the whole table, so parts keep a deletion cheap. FTS5's `secure-delete` needs no rewrite, but
is a hundred times as slow.
"""

import unicodedata
from collections.abc import Iterable
from contextlib import closing
from typing import Final, NamedTuple

import attrs

from eyrie_trio.protocol.events import EVENT_TYPES
from eyrie_trio.protocol.limits import KIB
from eyrie_trio.protocol.shapes import Event
from eyrie_trio.store.db.database import Database, to_json
from eyrie_trio.store.db.rows import column, commit, require
from eyrie_trio.store.log.effects import SAME_TITLE
from eyrie_trio.store.log.read import events_where, item_at
from eyrie_trio.store.tables.runs import is_rewound
from eyrie_trio.store.tables.sessions import SessionRow

# The stored format fixes this number. Smaller parts would be quicker to rewrite, but slower to search.
_SESSIONS_PER_PART: Final = 512
_STEP_DELETIONS: Final = 500
_STEP_MERGED_PAGES: Final = 16
_AUTOMERGE_DEFAULT: Final = 4

# Indexing a very long text would stall the daemon, so it is a candidate for every query instead.
# Folded text has no capitals, which leaves them free as marks.
_INDEXED_CHARS_MAX: Final = 128 * KIB
_UNINDEXED: Final = "ANY"
_NUL: Final = "N"
_END: Final = "EE"  # This is added to each text, so that even its last character begins a trigram.

KEY_END: Final = 2**63 - 1

_QUERY_TRIGRAMS_MAX: Final = 16
_RARE_PLACES_MAX: Final = 10_000
_BATCH_CHARS: Final = 384 * KIB
_ROW_CHARS: Final = 1000  # What a candidate costs besides its text.
_AS_FTS5_READS: Final = {0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD}


_IN_SCOPE: Final = """(:project_id IS NULL OR project_id = :project_id)
                      AND (:session_id IS NULL OR id = :session_id)
                      AND (:include_archived OR archived_at IS NULL)"""

_SEARCHED_TYPES: Final = tuple(name for name, declared in EVENT_TYPES.items() if declared.is_searched)
_IS_SEARCHED: Final = f"closed_item IS NOT '{SAME_TITLE}' AND type IN {_SEARCHED_TYPES}"
_STEP_EVENTS: Final = 2000
_STEP_CHARS: Final = 48 * KIB
_EVENT_CHARS: Final = 30  # What an event costs besides its text.
_LOOKUP_CHARS: Final = 400
_KEYS_PER_SECOND: Final = 1024


def fold(text: str) -> str:
    """Normalizes text, so that spellings which differ only in case or in accents' encoding are equal."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold()).replace("\0", _NUL)


class Part(NamedTuple):
    number: int

    @property
    def table(self) -> str:
        return f"search_index_{self.number:d}"

    @property
    def trigrams(self) -> str:
        """The table that lists each trigram (`term`) with the key of each text (`doc`) that has it."""
        return f"{self.table}_trigrams"


def _part_of(session_key: int) -> Part:
    return Part(session_key // _SESSIONS_PER_PART)


def _add(db: Database, part: Part, texts: Iterable[tuple[int, str]]) -> None:
    """Indexes texts under their keys. FTS5 writes a segment of its own for each that is out of order."""
    if db.execute("INSERT OR IGNORE INTO search_index_parts VALUES (?, 0) RETURNING 1", part).get:
        db.execute(
            f"""CREATE VIRTUAL TABLE {part.table} USING fts5(
                    folded, tokenize = 'trigram case_sensitive 1', detail = none,
                    content = '', contentless_delete = 1
                );
                CREATE VIRTUAL TABLE {part.trigrams} USING fts5vocab({part.table}, instance)"""
        ).fetchall()
        _command(db, part, "deletemerge", 30)  # How much may be stale, in %.
    db.connection.executemany(
        f"INSERT INTO {part.table} (rowid, folded) VALUES (?, ?)",
        [(key, fold(text) + _END if len(text) <= _INDEXED_CHARS_MAX else _UNINDEXED) for key, text in texts],
    )


def _remove(db: Database, part: Part, keys: list[tuple[int]]) -> None:
    db.connection.executemany(f"DELETE FROM {part.table} WHERE rowid = ?", keys)
    db.connection.executemany("DELETE FROM search_texts WHERE key = ?", keys)


def forget_some(db: Database, session_id: str) -> bool:
    """Removes a few of a deleted session's texts. Returns False once none is left.

    FTS5 only marks what is removed, and a merge frees its pages. A merge's step is counted in the pages that
    it writes, so merging comes first: left until nearly all is marked, one step would read the whole part.
    """
    session_key = db.execute("SELECT key FROM sessions WHERE id = ?", (session_id,)).get
    texts = f"SELECT key FROM search_texts WHERE session_key = ? LIMIT {_STEP_DELETIONS}"
    if not (keys := db.execute(texts, (session_key,)).fetchall()):
        return False
    part = _part_of(session_key)
    if not merge_some(db, part):
        with db.transaction():
            _command(db, part, "automerge", 0)  # Its steps grow with the number of deletions.
            _remove(db, part, keys)
            _command(db, part, "automerge", _AUTOMERGE_DEFAULT)
            db.execute("UPDATE search_index_parts SET needs_merge = 1 WHERE number = ?", part)
    return True


def holding_deleted_text(db: Database) -> list[Part]:
    return list(map(Part, column(db, "SELECT number FROM search_index_parts WHERE needs_merge")))


def begin_full_merge(db: Database, part: Part) -> None:
    """Starts to merge the whole part, the only sure way to drop the trigrams of deleted texts."""
    merge_some(db, part, -_STEP_MERGED_PAGES)


def merge_some(db: Database, part: Part, pages: int = _STEP_MERGED_PAGES) -> bool:
    """Does one step of a merge. Returns False if there was nothing to merge."""
    with db.transaction():
        changes = db.connection.total_changes()
        _command(db, part, "merge", pages)
        return db.connection.total_changes() - changes > 1


def end_full_merge(db: Database, part: Part) -> None:
    commit(db, "UPDATE search_index_parts SET needs_merge = 0 WHERE number = ?", part.number)


def _command(db: Database, part: Part, name: str, value: int) -> None:
    db.execute(f"INSERT INTO {part.table} ({part.table}, rank) VALUES (?, ?)", (name, value))


# Finding the texts that may match a query


class Scope(NamedTuple):
    project_id: str | None = None
    session_id: str | None = None
    include_archived: bool = True


class Candidate(NamedTuple):
    key: int
    session_id: str
    seq: int
    text: str


def sessions_in_scope(
    db: Database, session_ids: Iterable[str], scope: Scope, *, even_if_running: bool
) -> list[tuple[str, int]]:
    """Returns each given session that is in scope, with its `last_seq`, least recently active first."""
    query = f"""SELECT id, last_seq FROM live_sessions WHERE id IN (SELECT value FROM json_each(:ids))
                AND {_IN_SCOPE} AND (:even_if_running OR status != 'active') ORDER BY updated_at, key"""
    bindings = {**scope._asdict(), "ids": to_json(list(session_ids)), "even_if_running": even_if_running}
    return list(db.execute(query, bindings))


def parts_in_scope(db: Database, scope: Scope) -> list[Part]:
    every = list(map(Part, column(db, "SELECT number FROM search_index_parts ORDER BY number DESC")))
    if scope.session_id is None:
        return every
    own = _part_of(*require(db, "session", scope.session_id, "key"))
    return [own] if own in every else []


@attrs.define(eq=False)
class Candidates:
    """The texts of one part that may hold `folded`, newest first. Others may write between batches."""

    _db: Database
    _part: Part
    _folded: str
    _scope: Scope
    before_key: int | None  # Where the next batch begins. None once all have been read.
    _source: tuple[str, str, str | None] | None = None

    def next_batch(self, after_key: int) -> list[Candidate]:
        """Returns the next candidates. A batch whose texts were all out of scope is empty."""
        newest = f"SELECT max(id) FROM {self._part.table}_docsize"
        if self._source is None and (self._db.execute(newest).get or 0) <= after_key:
            self.before_key = None
            return []
        source, key, argument = self._source = self._source or self._choose_source()
        query = f"""SELECT {key}, id, seq, iif(id IS NULL, NULL, text) FROM {source}
                    CROSS JOIN search_texts AS texts ON texts.key = {key}
                    LEFT JOIN live_sessions ON live_sessions.key = session_key AND {_IN_SCOPE}
                        AND NOT {is_rewound("live_sessions.id", "texts.opened_seq")}
                    WHERE {key} > :after_key AND {key} < :before_key ORDER BY {key} DESC"""
        bindings = {"argument": argument, "after_key": after_key, "before_key": self.before_key}
        batch, room, self.before_key = [], _BATCH_CHARS, None
        with closing(self._db.execute(query, self._scope._asdict() | bindings)) as rows:
            for row in map(Candidate._make, rows):
                if row.session_id:
                    batch.append(row)
                room -= _ROW_CHARS + len(row.text or "")
                if room <= 0:
                    self.before_key = row.key
                    break
        return batch

    def _choose_source(self) -> tuple[str, str, str | None]:
        """Returns SQL for the source of candidates, SQL for their key, and the source's argument."""
        table = self._part.table
        if len(self._folded) >= 3:
            return f"{table}(:argument) AS proposed", "proposed.rowid", _match(self._folded)
        if (keys := self._keys_if_rare()) is not None:
            among = "SELECT key FROM search_texts WHERE key IN (SELECT value FROM json_each(:argument))"
            return f"({among}) AS proposed", "proposed.key", to_json(keys)
        # The query is so common that reading all texts, newest first, soon fills a page.
        return f"(SELECT id AS key FROM {table}_docsize) AS proposed", "proposed.key", None

    def _keys_if_rare(self) -> list[int] | None:
        """Finds the texts with a query of one or two characters, or returns None if there are too many."""
        start = self._folded.translate(_AS_FTS5_READS)
        places = f"SELECT doc FROM {self._part.trigrams} WHERE term BETWEEN ? AND ? LIMIT {_RARE_PLACES_MAX}"
        keys = column(self._db, places, start, start + 2 * "\U0010ffff")
        if len(keys) == _RARE_PLACES_MAX:
            return None
        return keys + column(self._db, f"SELECT rowid FROM {self._part.table}(?)", _UNINDEXED)


def _match(folded: str) -> str:
    """Builds an FTS5 query from a few trigrams that cover the text. Using all of them would be slower."""
    starts = [*range(0, len(folded) - 2, 3), len(folded) - 3]
    trigrams = list(dict.fromkeys(folded[start : start + 3].replace('"', '""') for start in starts))
    required = " AND ".join(f'"{trigram}"' for trigram in trigrams[:_QUERY_TRIGRAMS_MAX])
    return f'({required}) OR "{_UNINDEXED}"'


# Bringing the index up to date with a session's log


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
        part = _part_of(self._session.key)
        if self._outdated:
            _remove(self._db, part, self._outdated)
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
            _add(self._db, part, [(row[0], row[-1]) for row in rows])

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
