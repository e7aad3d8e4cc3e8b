"""The search index. It is filled from the log afterwards, never in the transaction that appends to it.

FTS5 holds trigrams of the folded text and only proposes candidates: the text itself decides what matches.
"""

import unicodedata
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Final, NamedTuple

from eyrie_trio.protocol.events import EVENT_TYPES
from eyrie_trio.protocol.limits import KIB
from eyrie_trio.protocol.shapes import Event
from eyrie_trio.store.db.database import Database, to_json
from eyrie_trio.store.db.rows import column
from eyrie_trio.store.entities.runs import is_rewound
from eyrie_trio.store.entities.sessions import SessionRow
from eyrie_trio.store.log.pages import event_at
from eyrie_trio.store.log.timeline import item_at

KEY_END: Final = 2**63 - 1

_SEARCHED_TYPES: Final = tuple(name for name, declared in EVENT_TYPES.items() if declared.is_searched)
_STEP_EVENTS: Final = 2000
_STEP_CHARS: Final = 48 * KIB
_ROW_CHARS: Final = 400  # What a row costs besides its text.
_STEP_DELETIONS: Final = 500
_STEP_REFOLDED_ROWS: Final = 100
_STEP_MERGED_PAGES: Final = 16
_AUTOMERGE_DEFAULT: Final = 4

# Indexing a very long text would stall the daemon, so it is a candidate for every query instead.
# Folded text has no capitals, which leaves them free as marks.
_INDEXED_CHARS_MAX: Final = 128 * KIB
_UNINDEXED: Final = "ANY"
_NUL: Final = "N"

_QUERY_TRIGRAMS_MAX: Final = 16
_KEYS_PER_SECOND: Final = 1024


class Scope(NamedTuple):
    project_id: str | None = None
    session_id: str | None = None
    include_archived: bool = True


_IN_SCOPE: Final = """(:project_id IS NULL OR project_id = :project_id)
                      AND (:session_id IS NULL OR id = :session_id)
                      AND (:include_archived OR archived_at IS NULL)"""


class Candidate(NamedTuple):
    key: int
    session_id: str | None  # None, like the text, if it is out of scope.
    seq: int
    text: str | None


def candidates(db: Database, text: str, scope: Scope, before_key: int) -> Generator[Candidate, None, None]:
    """Texts that may hold `text`, newest first. Those out of scope come too, so the caller can pause."""
    folded = fold(text)
    if len(folded) < 3:  # It has no trigram.
        source, key = "search_texts AS texts", "texts.key"
    else:
        source = "search_index(:match) CROSS JOIN search_texts AS texts ON texts.key = search_index.rowid"
        key = "search_index.rowid"
    query = f"""SELECT texts.key, id, seq, iif(id IS NULL, NULL, text) FROM {source}
                LEFT JOIN live_sessions ON live_sessions.key = session_key AND {_IN_SCOPE}
                    AND NOT {is_rewound("live_sessions.id", "texts.opened_seq")}
                WHERE {key} < :before_key ORDER BY {key} DESC"""
    bindings = {**scope._asdict(), "match": _match(folded), "before_key": before_key}
    with closing(db.execute(query, bindings)) as rows:
        for row in rows:
            yield Candidate(*row)


def _match(folded: str) -> str:
    """A few trigrams that cover the text. Asking for all of them costs more than the candidates it saves."""
    starts = [*range(0, len(folded) - 2, 3), len(folded) - 3]
    trigrams = list(dict.fromkeys(folded[start : start + 3].replace('"', '""') for start in starts))
    required = " AND ".join(f'"{trigram}"' for trigram in trigrams[:_QUERY_TRIGRAMS_MAX])
    return f'({required}) OR "{_UNINDEXED}"'


def fold(text: str) -> str:
    """The same for all spellings that differ only in case, or in how their accents are encoded."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold()).replace("\0", _NUL)


# Filling it


def sessions_behind(db: Database, among: Iterable[str] | None) -> set[str]:
    """The sessions with events that the index has not seen. Without `among` it reads every session's row."""
    query = "SELECT id FROM live_sessions WHERE indexed_seq < last_seq AND NOT is_ephemeral"
    if among is None:
        return set(column(db, query))
    return set(column(db, f"{query} AND id IN (SELECT value FROM json_each(?))", to_json(list(among))))


def in_scope(
    db: Database, session_ids: Iterable[str], scope: Scope, *, even_if_running: bool
) -> list[tuple[str, int]]:
    """Those of these sessions, longest quiet first, and where their logs end."""
    rows: list[tuple[str, int]] = db.execute(
        f"""SELECT id, last_seq FROM live_sessions WHERE id IN (SELECT value FROM json_each(:ids))
            AND {_IN_SCOPE} AND (:even_if_running OR status != 'active') ORDER BY updated_at, key""",
        {**scope._asdict(), "ids": to_json(list(session_ids)), "even_if_running": even_if_running},
    ).fetchall()
    return rows


def index_some(db: Database, session: SessionRow) -> int:
    """One short step, in a transaction of its own. Returns how far the session is now indexed."""
    with db.transaction():
        after_seq = db.execute("SELECT indexed_seq FROM sessions WHERE key = ?", (session.key,)).get
        through_seq: int = min(after_seq + _STEP_EVENTS, session.last_seq)
        rows = db.execute(
            f"""SELECT seq FROM events WHERE session_key = ? AND seq > ? AND seq <= ?
                AND type IN {_SEARCHED_TYPES} ORDER BY seq""",
            (session.key, after_seq, through_seq),
        ).fetchall()
        step = _Step(db, session)
        for (seq,) in rows:
            step.take(event_at(db, session, seq))
            if step.chars >= _STEP_CHARS:
                through_seq = seq
                break
        db.execute("UPDATE sessions SET indexed_seq = ? WHERE key = ?", (through_seq, session.key))
    return through_seq


def refold_some(db: Database) -> bool:
    """One short step in indexing again what the first format folded otherwise. False once none is left."""
    below_key = db.execute("SELECT value FROM counters WHERE name = 'refold_below_key'").get
    if not below_key:
        return False
    older = "SELECT key, text FROM search_texts WHERE key < ? ORDER BY key DESC LIMIT ?"
    with db.transaction():
        key = 0
        for key, text in db.execute(older, (below_key, _STEP_REFOLDED_ROWS)).fetchall():
            if not text.isascii() and fold(text) != text.casefold():
                db.execute("DELETE FROM search_index WHERE rowid = ?", (key,))
                _index(db, key, text)
        db.execute("UPDATE counters SET value = ? WHERE name = 'refold_below_key'", (key,))
    return True


def _index(db: Database, key: int, text: str) -> None:
    indexed = fold(text) if len(text) <= _INDEXED_CHARS_MAX else _UNINDEXED
    db.execute("INSERT INTO search_index (rowid, folded) VALUES (?, ?)", (key, indexed))


class _Step:
    def __init__(self, db: Database, session: SessionRow) -> None:
        self.chars = 0
        self._db = db
        self._session = session
        self._full_seconds: set[int] = set()

    def take(self, event: Event) -> None:
        """An item has one text at most: a later title replaces it, and a retraction removes it."""
        opened_seq = event.get("openedSeq", event["sessionSeq"])
        text = self._text_of(event)
        self.chars += _ROW_CHARS + len(text or "") + len(str(event.get("output", ""))) // 100
        if text is None:
            return
        if opened_seq != event["sessionSeq"]:
            known = self._db.execute(
                "SELECT key, text FROM search_texts WHERE session_key = ? AND opened_seq = ?",
                (self._session.key, opened_seq),
            ).get
            if known and known[1] == text:
                return
            if known:
                _remove(self._db, [known[:1]])
        if text:
            key = self._free_key(event["createdAt"] // 1000)
            row = (key, self._session.key, opened_seq, event["sessionSeq"], text)
            self._db.execute("INSERT INTO search_texts VALUES (?, ?, ?, ?, ?)", row)
            _index(self._db, key, text)

    def _text_of(self, event: Event) -> str | None:
        """None if the event leaves its item's text as it was."""
        match event:
            case {"type": "message.retracted"}:
                return ""
            case {"type": "message.user" | "message.completed", "text": str(text)} if text:
                return text
            case {"type": "message.completed"}:
                return str((item_at(self._db, self._session, event["openedSeq"]) or {}).get("text", ""))
        return event.get("title") if event["type"].startswith("tool.") else None

    def _free_key(self, second: int) -> int:
        """Keys rise with the time of the event, so FTS5's own order is the order of results."""
        while True:
            if second not in self._full_seconds:
                first, end = second * _KEYS_PER_SECOND, (second + 1) * _KEYS_PER_SECOND
                key: int = self._db.execute(
                    "SELECT ifnull(max(key) + 1, ?1) FROM search_texts WHERE key >= ?1 AND key < ?2",
                    (first, end),
                ).get
                if key < end:
                    return key
                self._full_seconds.add(second)
            second += 1


# Emptying it


def forget_some(db: Database, session_id: str) -> bool:
    """One short step in removing a deleted session's texts. False once none is left.

    FTS5 only marks what is removed, and a merge frees its pages. A merge's step is counted in the pages that
    it writes, so merging comes first: left until nearly all is marked, one step would read the whole index.
    """
    if compact_some(db):
        return True
    with db.transaction():
        keys = db.execute(
            """SELECT key FROM search_texts
               WHERE session_key = (SELECT key FROM sessions WHERE id = ?) LIMIT ?""",
            (session_id, _STEP_DELETIONS),
        ).fetchall()
        if keys:
            _command(db, "automerge", 0)  # Its steps grow with the number of deletions.
            _remove(db, keys)
            _command(db, "automerge", _AUTOMERGE_DEFAULT)
            db.execute("UPDATE counters SET value = 1 WHERE name = 'needs_merge'")
    return bool(keys)


def compact_some(db: Database, pages: int = _STEP_MERGED_PAGES) -> bool:
    """One step of a merge. False if there was nothing to merge."""
    with db.transaction():
        changes = db.connection.total_changes()
        _command(db, "merge", pages)
        return db.connection.total_changes() - changes > 1


def begin_full_merge(db: Database) -> bool:
    """Only a merge of the whole index is sure to drop the trigrams of deleted texts. False if it has none."""
    if not db.execute("SELECT value FROM counters WHERE name = 'needs_merge'").get:
        return False
    compact_some(db, -_STEP_MERGED_PAGES)
    return True


def end_full_merge(db: Database) -> None:
    with db.transaction():
        db.execute("UPDATE counters SET value = 0 WHERE name = 'needs_merge'")


def _command(db: Database, name: str, value: int) -> None:
    db.execute("INSERT INTO search_index (search_index, rank) VALUES (?, ?)", (name, value))


def _remove(db: Database, keys: list[tuple[int]]) -> None:
    db.connection.executemany("DELETE FROM search_index WHERE rowid = ?", keys)
    db.connection.executemany("DELETE FROM search_texts WHERE key = ?", keys)
