"""`search.query`, and the task that keeps its index close behind the log."""

import logging
import unicodedata
from bisect import bisect_left
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final, TypeVar

import trio

from eyrie_trio.concurrency import Chore, yield_to_others
from eyrie_trio.protocol.errors import StorageError
from eyrie_trio.protocol.limits import KIB, LIST_ITEMS_DEFAULT
from eyrie_trio.protocol.shapes import Listing, SearchHit
from eyrie_trio.store import search
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import STORAGE_ERRORS, Commit, Database
from eyrie_trio.store.db.rows import listing, read_cursor
from eyrie_trio.store.log.read import event_at
from eyrie_trio.store.search import Candidate, Candidates, Scope, fold
from eyrie_trio.store.tables import sessions

_CONTEXT_CHARS: Final = 60
_PIECE_CHARS: Final = KIB
_ACCENTS_MAX: Final = 32
_STEP_CHARS: Final = 16 * KIB
_ASCII_DISCOUNT: Final = 32

INDEX_DELAY_SECONDS: Final = 1.0

_Found = list[tuple[Candidate, int]]  # A candidate that matched has only its snippet as `text`.
_Result = TypeVar("_Result")

_logger = logging.getLogger(__name__)


class Matcher:
    """Finds a query in texts. Both are folded first, which removes differences such as letter case."""

    def __init__(self, query: str) -> None:
        self.needle = fold(query)
        self._chars_in_step = 0

    async def snippet(self, text: str) -> str | None:
        """Returns the first match as it was written, with its surroundings on one line."""
        cuts, folded_cuts, window = [0], [0], ""
        while cuts[-1] < len(text):
            if self._chars_in_step >= _STEP_CHARS:
                self._chars_in_step = 0
                await yield_to_others()
            cuts.append(_cut_near(text, cuts[-1] + _PIECE_CHARS))
            folded = self._fold(text[cuts[-2] : cuts[-1]])
            folded_cuts.append(folded_cuts[-1] + len(folded))
            window = window[-len(self.needle) :] + folded
            if (place := window.find(self.needle)) >= 0:
                place += folded_cuts[-1] - len(window)
                start = self._unfolded(text, cuts, folded_cuts, place + 1) - 1
                return _quote(text, start, self._unfolded(text, cuts, folded_cuts, place + len(self.needle)))
        return None

    def _unfolded(self, text: str, cuts: list[int], folded_cuts: list[int], folded_length: int) -> int:
        """Returns the length of the start of `text` that folds to `folded_length` characters."""
        number = bisect_left(folded_cuts, folded_length) - 1
        piece, length = text[cuts[number] : cuts[number + 1]], folded_length - folded_cuts[number]
        # Some letters fold to several, as ß does to ss, and a letter and its accent fold to one.
        is_as_long = folded_cuts[number + 1] - folded_cuts[number] == len(piece)
        if not (is_as_long and unicodedata.is_normalized("NFC", piece)):
            length = bisect_left(range(len(piece)), length, key=lambda end: len(self._fold(piece[:end])))
        return cuts[number] + length

    def _fold(self, text: str) -> str:
        self._chars_in_step += len(text) // _ASCII_DISCOUNT if text.isascii() else len(text)
        return fold(text)


def _cut_near(text: str, place: int) -> int:
    """Finds a place to cut that does not change how text folds: not at an accent or in a Korean syllable."""
    for cut, char in enumerate(text[place : place + _ACCENTS_MAX], place):
        if not (unicodedata.category(char).startswith("M") or "\u1160" <= char <= "\u11ff"):
            return cut
    return min(place + _ACCENTS_MAX, len(text))


def _quote(text: str, start: int, end: int) -> str:
    # The dots stand for the match, so that a space next to it is kept.
    before = " ".join(f"{text[max(0, start - _CONTEXT_CHARS) : start]}.".split())[:-1]
    after = " ".join(f".{text[end : end + _CONTEXT_CHARS]}".split())[1:]
    opening = "…" if start > _CONTEXT_CHARS else ""
    ending = "…" if end + _CONTEXT_CHARS < len(text) else ""
    return f"{opening}{before}{text[start:end]}{after}{ending}"


class Search(Chore):
    def __init__(self, db: Database) -> None:
        super().__init__(self._index_finished_turns, _log_failure)
        self._db = db
        self._has_news = False
        self._maybe_behind: set[str] | None = None  # None until all sessions have been looked at once.
        self._rebuilds_seen = 0

    def after_commit(self, commit: Commit) -> None:
        """Notes which logs grew. Only a change to the session, as at a run's end, wakes the indexer."""
        if self._maybe_behind is not None:
            self._maybe_behind.update(commit.appended_to)
        if any(("session", session_id) in commit.revisions for session_id in commit.appended_to):
            self._has_news = True
            self.wake()

    async def _index_finished_turns(self) -> None:
        """Indexes sessions between their turns. A query indexes whatever is left, so this only saves time."""
        if self._has_news:
            await trio.sleep(INDEX_DELAY_SECONDS)
            self._has_news = False
            await self._with_index_repair(partial(self._catch_up, Scope(), even_if_running=False))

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
        found = await self._with_index_repair(partial(self._find, text, scope, before_key, wanted))
        return listing(found, limit, self._as_hit)

    def _as_hit(self, match: Candidate) -> SearchHit:
        session = sessions.require(self._db, match.session_id)
        time = event_at(self._db, session, match.seq)["createdAt"]
        hit = SearchHit(sessionId=session.id, sessionSeq=match.seq, snippet=match.text, createdAt=time)
        if title := session.title or session.suggested_title:
            hit["title"] = title
        return hit

    async def _with_index_repair(self, work: Callable[[], Awaitable[_Result]]) -> _Result:
        """Runs `work`, and runs it again if the index turns out to be damaged or is emptied meanwhile."""
        rebuilds = self._db.counters.index_rebuilds
        try:
            result = await work()
            if self._db.counters.index_rebuilds == rebuilds:
                return result
        except (StorageError, STORAGE_ERRORS) as error:
            if not self._db.mend_index(error):
                raise
        return await work()

    async def _find(self, text: str, scope: Scope, before_key: int, wanted: int) -> _Found:
        await self._catch_up(scope, even_if_running=True)
        matcher = Matcher(text)
        while True:
            newest: dict[int, Candidate] = {}
            for part in search.parts_in_scope(self._db, scope):
                candidates = Candidates(self._db, part, matcher.needle, scope, before_key)
                await _keep_newest(candidates, matcher, newest, wanted)
            # If a hit's session was deleted meanwhile, search again, since that hit displaced an older one.
            if all(sessions.find(self._db, each) for each in {hit.session_id for hit in newest.values()}):
                return [(newest[key], key) for key in sorted(newest, reverse=True)]

    async def _catch_up(self, scope: Scope, *, even_if_running: bool) -> None:
        if self._rebuilds_seen != self._db.counters.index_rebuilds:
            self._rebuilds_seen, self._maybe_behind = self._db.counters.index_rebuilds, None
        behind = self._maybe_behind = search.sessions_behind(self._db, self._maybe_behind)
        due = search.sessions_in_scope(self._db, behind, scope, even_if_running=even_if_running)
        for session_id, last_seq in due:
            indexed_seq = 0
            while indexed_seq < last_seq and (session := sessions.find(self._db, session_id)):
                indexed_seq = search.index_some(self._db, session)
                await yield_to_others()


def _log_failure(error: Exception) -> None:
    _logger.error("The search index could not be brought up to date", exc_info=error)


async def _keep_newest(
    candidates: Candidates, matcher: Matcher, newest: dict[int, Candidate], wanted: int
) -> None:
    """Adds the candidates that match to `newest`, and keeps the `wanted` hits with the highest keys."""
    after_key = min(newest) if len(newest) == wanted else -1
    while candidates.before_key is not None:
        for key, session_id, seq, text in candidates.next_batch(after_key):
            if key <= after_key:
                return
            if snippet := await matcher.snippet(text):
                newest[key] = Candidate(key, session_id, seq, snippet)
                if len(newest) > wanted:
                    del newest[after_key]
                if len(newest) == wanted:
                    after_key = min(newest)
        await yield_to_others(rounds=20 if candidates.before_key else 1)  # Most parts take no time.
