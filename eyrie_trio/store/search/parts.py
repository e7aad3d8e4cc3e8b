"""The index is one FTS5 table for each 512 sessions.

Each such table is called a part. FTS5 drops a deleted text's trigrams only when it rewrites the whole table,
so parts keep a deletion cheap. FTS5's `secure-delete` needs no rewrite, but is a hundred times as slow.
"""

import unicodedata
from collections.abc import Iterable
from typing import Final, NamedTuple

from eyrie_trio.protocol.limits import KIB
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.db.rows import column, commit

# The stored format fixes this number. Smaller parts would be quicker to rewrite, but slower to search.
_SESSIONS_PER_PART: Final = 512
_STEP_DELETIONS: Final = 500
_STEP_MERGED_PAGES: Final = 16
_AUTOMERGE_DEFAULT: Final = 4

# Indexing a very long text would stall the daemon, so it is a candidate for every query instead.
# Folded text has no capitals, which leaves them free as marks.
_INDEXED_CHARS_MAX: Final = 128 * KIB
UNINDEXED: Final = "ANY"
_NUL: Final = "N"
_END: Final = "EE"  # This is added to each text, so that even its last character begins a trigram.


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


def part_of(session_key: int) -> Part:
    return Part(session_key // _SESSIONS_PER_PART)


def newest_first(db: Database) -> list[Part]:
    return list(map(Part, column(db, "SELECT number FROM search_index_parts ORDER BY number DESC")))


def add(db: Database, part: Part, texts: Iterable[tuple[int, str]]) -> None:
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
        [(key, fold(text) + _END if len(text) <= _INDEXED_CHARS_MAX else UNINDEXED) for key, text in texts],
    )


def remove(db: Database, part: Part, keys: list[tuple[int]]) -> None:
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
    part = part_of(session_key)
    if not merge_some(db, part):
        with db.transaction():
            _command(db, part, "automerge", 0)  # Its steps grow with the number of deletions.
            remove(db, part, keys)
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
