"""Finding the texts that may match a query."""

from collections.abc import Iterable
from contextlib import closing
from typing import Final, NamedTuple

import attrs

from eyrie_trio.protocol.limits import KIB
from eyrie_trio.store.db.database import Database, to_json
from eyrie_trio.store.db.rows import column, require
from eyrie_trio.store.search import parts
from eyrie_trio.store.search.parts import UNINDEXED, Part
from eyrie_trio.store.tables.runs import is_rewound

KEY_END: Final = 2**63 - 1

_QUERY_TRIGRAMS_MAX: Final = 16
_RARE_PLACES_MAX: Final = 10_000
_BATCH_CHARS: Final = 384 * KIB
_ROW_CHARS: Final = 1000  # What a candidate costs besides its text.
_AS_FTS5_READS: Final = {0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD}


class Scope(NamedTuple):
    project_id: str | None = None
    session_id: str | None = None
    include_archived: bool = True


_IN_SCOPE: Final = """(:project_id IS NULL OR project_id = :project_id)
                      AND (:session_id IS NULL OR id = :session_id)
                      AND (:include_archived OR archived_at IS NULL)"""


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
    every = parts.newest_first(db)
    if scope.session_id is None:
        return every
    own = parts.part_of(*require(db, "session", scope.session_id, "key"))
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
        return keys + column(self._db, f"SELECT rowid FROM {self._part.table}(?)", UNINDEXED)


def _match(folded: str) -> str:
    """Builds an FTS5 query from a few trigrams that cover the text. Using all of them would be slower."""
    starts = [*range(0, len(folded) - 2, 3), len(folded) - 3]
    trigrams = list(dict.fromkeys(folded[start : start + 3].replace('"', '""') for start in starts))
    required = " AND ".join(f'"{trigram}"' for trigram in trigrams[:_QUERY_TRIGRAMS_MAX])
    return f'({required}) OR "{UNINDEXED}"'
