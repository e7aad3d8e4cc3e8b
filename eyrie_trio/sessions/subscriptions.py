"""`events.subscribe`. Each subscription is a cursor in the log, so a slow client costs no memory."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, Protocol

import trio

from eyrie_trio.concurrency import Pulse
from eyrie_trio.protocol.limits import PAGE_EVENTS_MAX
from eyrie_trio.protocol.shapes import EndReason, View
from eyrie_trio.providers.common.pacing import WINDOW_SECONDS
from eyrie_trio.store.db.database import Commit, Database
from eyrie_trio.store.log import read
from eyrie_trio.store.tables import sessions


class Subscriber(Protocol):
    """A client's end of one subscription."""

    async def wait_for_room(self) -> None:
        """Waits until the client has read most of what it was sent."""

    def notify(self, method: str, params: dict[str, Any]) -> None: ...


Subscription = Callable[[Subscriber], Awaitable[EndReason]]
"""Sends notifications until it ends. The connection replies with an id, and then runs this."""


class _Follower:
    def __init__(self, window_seconds: float) -> None:
        self.window_seconds = window_seconds
        self.has_news = True
        self.pulse = Pulse()


class Subscriptions:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._followers: dict[str, list[_Follower]] = {}
        self._is_closed = False

    def subscribe(
        self, session_id: str, after_seq: int = 0, view: View = "settled", window_ms: int | None = None
    ) -> Subscription:
        session = sessions.require(self._db, session_id)
        read.check_cursor(session, after_seq)
        follower = _Follower(window_ms / 1000 if window_ms else WINDOW_SECONDS)
        return partial(self._follow, follower, session, after_seq, view)

    def window_seconds(self, session_id: str) -> float:
        windows = [follower.window_seconds for follower in self._followers.get(session_id, ())]
        return min(windows, default=WINDOW_SECONDS)

    def after_commit(self, commit: Commit) -> None:
        self._wake(commit.appended_to)
        self._wake(entity_id for entity, entity_id in commit.revisions if entity == "session")

    def close(self) -> None:
        """Has each subscription end once it has sent every stored event."""
        self._is_closed = True
        self._wake(self._followers)

    def _wake(self, session_ids: Iterable[str]) -> None:
        for session_id in session_ids:
            for follower in self._followers.get(session_id, ()):
                follower.has_news = True
                follower.pulse.fire()

    async def _follow(
        self,
        follower: _Follower,
        session: sessions.SessionRow,
        cursor: int,
        view: View,
        subscriber: Subscriber,
    ) -> EndReason:
        self._followers.setdefault(session.id, []).append(follower)
        replay_end, is_first = session.last_seq, True
        try:
            while follower.has_news or not self._is_closed:
                await follower.pulse.until(lambda: follower.has_news)
                await subscriber.wait_for_room()
                if (last_seq := sessions.last_seq(self._db, session.id)) is None:
                    return "deleted"
                current = session._replace(last_seq=last_seq)
                if cursor < replay_end:  # A replay in the largest pages costs a fifth less.
                    page = read.page_after(self._db, current, cursor, replay_end, view, PAGE_EVENTS_MAX)
                else:
                    page = read.page_after(self._db, current, cursor, last_seq, "full")
                if is_first or page["throughSeq"] > cursor:
                    subscriber.notify("events", {"sessionId": session.id, **page})
                cursor, is_first = page["throughSeq"], False
                follower.has_news = cursor < last_seq
                if follower.has_news:
                    await trio.lowlevel.checkpoint()  # A long replay leaves room for other tasks.
            return "shutdown"
        finally:
            self._followers[session.id].remove(follower)
            if not self._followers[session.id]:
                del self._followers[session.id]
