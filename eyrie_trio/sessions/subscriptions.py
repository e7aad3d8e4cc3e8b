"""`events.subscribe`. Each subscription is a cursor in the log, so a slow client costs no memory."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, Final

import attrs
import trio

from eyrie_trio.concurrency import Outbox, Pulse
from eyrie_trio.protocol.framing import encode_frame
from eyrie_trio.protocol.limits import KIB, PAGE_EVENTS_MAX
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.protocol.shapes import EndReason, View
from eyrie_trio.providers.common.pacing import WINDOW_SECONDS
from eyrie_trio.store.db.database import Commit, Database
from eyrie_trio.store.log import read
from eyrie_trio.store.tables import sessions

NOTIFICATION_BACKLOG_BYTES: Final = 256 * KIB


class Subscriber:
    """A client's end of one subscription."""

    def __init__(self, outbox: Outbox) -> None:
        self.id = new_id()
        self._outbox = outbox

    async def wait_for_room(self) -> None:
        """Waits until the client has read most of what it was sent."""
        await self._outbox.wait_for_room(NOTIFICATION_BACKLOG_BYTES)
        await trio.lowlevel.checkpoint_if_cancelled()  # Nothing may follow the reply to a cancel.

    def notify(self, method: str, params: dict[str, Any]) -> None:
        self._outbox.send(encode_frame({"method": method, "params": {"subscriptionId": self.id, **params}}))


Subscription = Callable[[Subscriber], Awaitable[EndReason]]
"""Sends notifications until it ends. The connection replies with an id, and then runs this."""


@attrs.define(eq=False)
class _Follower:
    session: sessions.SessionRow  # As it was when the client subscribed.
    view: View
    window_seconds: float
    has_news: bool = True
    pulse: Pulse = attrs.Factory(Pulse)


class Subscriptions:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._followers: dict[str, list[_Follower]] = {}
        self._is_closed = False

    def subscribe(self, session_id: str, after_seq: int, view: View, window_ms: int | None) -> Subscription:
        session = sessions.require(self._db, session_id)
        read.check_cursor(session, after_seq)
        follower = _Follower(session, view, window_ms / 1000 if window_ms else WINDOW_SECONDS)
        return partial(self._follow, follower, after_seq)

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

    async def _follow(self, follower: _Follower, cursor: int, subscriber: Subscriber) -> EndReason:
        session, view = follower.session, follower.view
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
