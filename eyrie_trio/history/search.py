"""`search.query`, and the task that keeps its index close behind the log."""

import logging
import unicodedata
from bisect import bisect_left
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from typing import Final, TypeVar

import trio

from eyrie_trio.concurrency import give_way
from eyrie_trio.protocol.errors import StorageError
from eyrie_trio.protocol.limits import LIST_ITEMS_DEFAULT, MIB
from eyrie_trio.protocol.shapes import Listing, SearchHit
from eyrie_trio.store import search
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import STORAGE_ERRORS, Commit, Database
from eyrie_trio.store.db.listing import listing, read_cursor
from eyrie_trio.store.entities import sessions
from eyrie_trio.store.search import Scope

INDEX_DELAY_SECONDS: Final = 1.0

_CONTEXT_CHARS: Final = 60
_SLICE_CHARS: Final = 2 * MIB
_ROW_CHARS: Final = 1000  # What a candidate costs besides its text.

_Found = list[tuple[SearchHit, int]]
_Result = TypeVar("_Result")

_logger = logging.getLogger(__name__)


class Search:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._has_news = trio.Event()
        self._maybe_behind: set[str] | None = None  # None until all sessions have been looked at once.
        self._rebuilds_seen = 0

    def after_commit(self, commit: Commit) -> None:
        """The end of a run changes its session. Streaming text does not, and so wakes nothing here."""
        if self._maybe_behind is not None:
            self._maybe_behind |= commit.appended_to
        if any(("session", session_id) in commit.revisions for session_id in commit.appended_to):
            self._has_news.set()

    async def keep_up(self) -> None:
        """Indexes sessions between their turns. A query does the rest, so this only saves it time."""
        while True:
            await self._has_news.wait()
            await trio.sleep(INDEX_DELAY_SECONDS)
            self._has_news = trio.Event()
            try:
                await self._on_sound_index(partial(self._catch_up, Scope(), even_if_running=False))
            except Exception:
                _logger.exception("The search index could not be brought up to date")

    async def query(
        self,
        text: str,
        project_id: str | None = None,
        session_id: str | None = None,
        include_archived: bool | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Listing[SearchHit]:
        before_key = read_cursor(cursor, [search.KEY_END])[0]
        rows.require_given(self._db, project=project_id, session=session_id)
        scope = Scope(project_id, session_id, include_archived or session_id is not None)
        wanted = (limit or LIST_ITEMS_DEFAULT) + 1
        found = await self._on_sound_index(partial(self._find, text, scope, before_key, wanted))
        return listing(found, limit, lambda hit: hit)

    async def _on_sound_index(self, work: Callable[[], Awaitable[_Result]]) -> _Result:
        """Does it again if it finds the index damaged, or someone else empties the index meanwhile."""
        rebuilds = self._db.counters.index_rebuilds
        try:
            result = await work()
            if self._db.counters.index_rebuilds == rebuilds:
                return result
        except (StorageError, STORAGE_ERRORS) as error:
            if not self._db.mend_index(error):
                raise
        return await work()

    async def _find(self, text: str, scope: Scope, before_key: int | None, wanted: int) -> _Found:
        await self._catch_up(scope, even_if_running=True)
        found: _Found = []
        while before_key is not None:
            before_key = self._read_slice(text, scope, before_key, found, wanted)
            if before_key is not None:
                await give_way()
                found[:] = [each for each in found if sessions.find(self._db, each[0]["sessionId"])]
        return found

    async def _catch_up(self, scope: Scope, *, even_if_running: bool) -> None:
        if self._rebuilds_seen != self._db.counters.index_rebuilds:
            self._rebuilds_seen, self._maybe_behind = self._db.counters.index_rebuilds, None
        while search.refold_some(self._db):
            await give_way()
        behind = self._maybe_behind = search.sessions_behind(self._db, self._maybe_behind)
        for session_id, last_seq in search.in_scope(self._db, behind, scope, even_if_running=even_if_running):
            indexed_seq = 0
            while indexed_seq < last_seq and (session := sessions.find(self._db, session_id)):
                indexed_seq = search.index_some(self._db, session)
                await give_way()

    def _read_slice(self, text: str, scope: Scope, before_key: int, found: _Found, wanted: int) -> int | None:
        """Adds to `found`. Returns where to go on, or None if the search is over."""
        needle, room = search.fold(text), _SLICE_CHARS
        with closing(search.candidates(self._db, text, scope, before_key)) as candidates:
            for key, session_id, seq, whole in candidates:
                if session_id and whole and (snippet := _snippet(whole, needle)):
                    found.append((SearchHit(sessionId=session_id, sessionSeq=seq, snippet=snippet), key))
                    if len(found) == wanted:
                        break
                room -= _ROW_CHARS + len(whole or "")
                if room <= 0:
                    return key
        return None


def _snippet(text: str, needle: str) -> str | None:
    """The first match as it was written, with its surroundings on one line."""
    folded = search.fold(text)
    if (start := folded.find(needle)) < 0:
        return None
    end = start + len(needle)
    # Some letters fold to several, as ß does to ss, and a letter and its accent fold to one.
    if len(folded) != len(text) or not unicodedata.is_normalized("NFC", text):
        start, end = _unfolded(text, start + 1) - 1, _unfolded(text, end)
    # The dots stand for the match, so that a space next to it is kept.
    before = " ".join(f"{text[max(0, start - _CONTEXT_CHARS) : start]}.".split())[:-1]
    after = " ".join(f".{text[end : end + _CONTEXT_CHARS]}".split())[1:]
    opening = "…" if start > _CONTEXT_CHARS else ""
    ending = "…" if end + _CONTEXT_CHARS < len(text) else ""
    return f"{opening}{before}{text[start:end]}{after}{ending}"


def _unfolded(text: str, folded_length: int) -> int:
    """How much of `text` it takes to fold to that length."""
    return bisect_left(range(len(text)), folded_length, key=lambda length: len(search.fold(text[:length])))
