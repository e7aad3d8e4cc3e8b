"""A crowd of streaming agents is read together, on one shared tick.

Waking for every delta of many agents would cost most of a core. The pacer has no task and no timer of its
own: with nobody streaming, nothing wakes.
"""

import math
from collections.abc import Callable, Sequence
from typing import Final

import trio

from eyrie_trio.concurrency import Pulse, give_way
from eyrie_trio.protocol.events import MessageDelta, ToolDelta
from eyrie_trio.protocol.limits import KIB
from eyrie_trio.providers.contract import Line
from eyrie_trio.sessions.coalescer import WINDOW_SECONDS

CROWD_SESSIONS: Final = 10
STREAMING_SECONDS: Final = 1.0  # How long after a trickle a session still counts.
TICK_SECONDS_MAX: Final = 0.11  # Two ticks fit in a window, with time to spare for reading.

_TICK_SECONDS_PER_SESSION: Final = 0.0011
_TRICKLE_BYTES_MAX: Final = 16 * KIB
_ROUNDS_AFTER_A_FLOOD: Final = 8  # Enough for that read to reach its subscribers before the next is taken.


class Pacer:
    def __init__(self, wanted_window: Callable[[str], float]) -> None:
        """`wanted_window` is a session's coalescing window, which its subscribers may have shortened."""
        self._wanted_window = wanted_window
        self._heard_at: dict[str, float] = {}  # The latest trickle of each streaming session, oldest first.
        self._tick: Pulse | None = None
        self._ticked_at = -math.inf
        self._ticked_seconds = 0.0

    def window_seconds(self, session_id: str) -> float:
        """The time that text may have waited in its pipe is taken out of its window."""
        waited = self._pause_seconds(session_id)
        if trio.current_time() - self._ticked_at < TICK_SECONDS_MAX and self._may_pause(session_id):
            waited = max(waited, self._ticked_seconds)  # The crowd may have shrunk since that tick began.
        return self._wanted_window(session_id) - waited

    async def after_read(self, session_id: str, lines: Sequence[Line]) -> None:
        """Holds up the next read until the shared tick, if this one was a trickle among many."""
        if _is_flood(lines):
            await give_way(_ROUNDS_AFTER_A_FLOOD)
            return
        if not _ends_mid_stream(lines):
            return
        self._heard_at.pop(session_id, None)
        self._heard_at[session_id] = trio.current_time()
        if not (seconds := self._pause_seconds(session_id)):
            return
        if self._tick:
            await self._tick.wait()
            return
        tick = self._tick = Pulse()
        since_last = trio.current_time() - self._ticked_at
        try:  # The time spent reading counts, or two ticks would no longer fit in a window.
            await trio.sleep(seconds - since_last if since_last < seconds else seconds)
            self._ticked_at, self._ticked_seconds = trio.current_time(), seconds
        finally:
            self._tick = None
            tick.fire()

    def _pause_seconds(self, session_id: str) -> float:
        crowd = self._count_streaming()
        if crowd < CROWD_SESSIONS or not self._may_pause(session_id):
            return 0
        return min(crowd * _TICK_SECONDS_PER_SESSION, TICK_SECONDS_MAX)

    def _may_pause(self, session_id: str) -> bool:
        """A session whose subscriber asked for smooth text is never held up."""
        return session_id in self._heard_at and self._wanted_window(session_id) >= WINDOW_SECONDS

    def _count_streaming(self) -> int:
        long_ago = trio.current_time() - STREAMING_SECONDS
        while self._heard_at and self._heard_at[oldest := next(iter(self._heard_at))] < long_ago:
            del self._heard_at[oldest]
        return len(self._heard_at)


def _is_flood(lines: Sequence[Line]) -> bool:
    size = 0
    for raws, _bodies in lines:
        size += sum(map(len, raws))
        if size > _TRICKLE_BYTES_MAX:
            return True
    return False


def _ends_mid_stream(lines: Sequence[Line]) -> bool:
    """After a boundary event another often follows, and should not wait."""
    for _raws, bodies in reversed(lines):
        if bodies:
            return type(bodies[-1]) in (MessageDelta, ToolDelta)
    return True
