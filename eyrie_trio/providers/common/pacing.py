"""Reads agents' output in fewer, larger pieces when many of them stream at once.

Waking a session's tasks for every delta of many agents would cost most of a core. So one task empties their
pipes on a short tick, and wakes a session only when its window is over or more than text has come.
"""

import math
from collections.abc import Callable, Sequence
from typing import Final

import attrs
import trio

from eyrie_trio import host
from eyrie_trio.concurrency import Pulse, yield_to_others
from eyrie_trio.protocol.events import MessageDelta, ToolDelta
from eyrie_trio.protocol.limits import KIB
from eyrie_trio.providers.contract import Line, ReadAhead

WINDOW_SECONDS: Final = 0.25  # Streamed text waits this long at most, here and in the coalescer together.
CROWD_SESSIONS: Final = 10
STREAMING_SECONDS: Final = 1.0  # How long after a trickle a session still counts.
TICK_SECONDS: Final = 0.015
HOLD_SECONDS: Final = WINDOW_SECONDS - 2 * TICK_SECONDS  # It ends on a tick, and storing takes time too.

_READ_BYTES: Final = 64 * KIB
_FLOOD_READ_BYTES: Final = 256 * KIB
_AHEAD_BYTES: Final = 16 * KIB
_TRICKLE_BYTES_MAX: Final = 16 * KIB
_ROUNDS_AFTER_A_FLOOD: Final = 8  # Enough for that read to reach its subscribers before the next is taken.


class OutputPipe:
    """An agent's stdout. It is read in large pieces in a flood, and ahead of time while `Pacer` holds it."""

    def __init__(self, stdout: trio.abc.ReceiveStream, delta_mark: bytes | None) -> None:
        self._stdout = stdout
        self._delta_mark = delta_mark
        self._read_bytes = _READ_BYTES
        self._ahead = b""

    async def read(self) -> bytes:
        """Returns the next bytes, which are empty at the end of the output."""
        chunk, self._ahead = self._ahead or bytes(await self._stdout.receive_some(self._read_bytes)), b""
        if len(chunk) == self._read_bytes < _FLOOD_READ_BYTES:  # Larger reads take fewer transactions.
            self._read_bytes = _FLOOD_READ_BYTES
            host.widen_pipe(self._stdout, self._read_bytes)
        return chunk

    def read_ahead(self) -> bool:
        """True if at most a little streamed text has come. It counts marks, as parsing costs far more."""
        if (chunk := host.read_waiting(self._stdout, _AHEAD_BYTES)) is None:
            return True
        self._ahead += chunk
        deltas = chunk.count(self._delta_mark) if self._delta_mark else 0
        return 0 < deltas == chunk.count(b"\n") and len(self._ahead) < _AHEAD_BYTES


@attrs.define
class _Stream:
    heard_at: float = 0
    released_at: float = -math.inf
    due_at: float = 0  # When the text that came during the last hold must be stored.


class Pacer:
    def __init__(self, wanted_window: Callable[[str], float]) -> None:
        """`wanted_window` is a session's coalescing window, which its subscribers may have shortened."""
        self._wanted_window = wanted_window
        self._streams: dict[str, _Stream] = {}  # The one that was heard longest ago comes first.
        self._holds: dict[trio.Event, tuple[float, ReadAhead]] = {}
        self._hold_began = Pulse()

    def window_seconds(self, session_id: str) -> float:
        """The session's coalescing window, less the time for which its text was already held."""
        stream, now = self._streams.get(session_id), trio.current_time()
        wanted = self._wanted_window(session_id)
        if stream and now - stream.released_at < WINDOW_SECONDS:
            return min(max(stream.due_at - now, 0), wanted)
        return wanted

    async def after_read(self, session_id: str, lines: Sequence[Line], read_ahead: ReadAhead) -> None:
        """Delays the next read if this one was a little streamed text, and many agents are streaming."""
        if _is_flood(lines):
            await yield_to_others(_ROUNDS_AFTER_A_FLOOD)
            return
        if not _ends_mid_stream(lines):
            return
        stream = self._streams[session_id] = self._streams.pop(session_id, _Stream())
        stream.heard_at = trio.current_time()
        if self._count_streaming() < CROWD_SESSIONS or self._wanted_window(session_id) < WINDOW_SECONDS:
            return
        release, until = trio.Event(), stream.heard_at + HOLD_SECONDS
        self._holds[release] = (until, read_ahead)
        self._hold_began.fire()
        try:
            await release.wait()
        finally:
            del self._holds[release]
        stream.released_at, stream.due_at = trio.current_time(), until

    async def run(self) -> None:
        """Reads ahead for the held sessions on each tick. It sleeps while none is held."""
        while True:
            await self._hold_began.until(lambda: self._holds)
            await trio.sleep(TICK_SECONDS)
            now = trio.current_time()
            for release, (until, read_ahead) in self._holds.items():
                if not read_ahead() or now >= until:
                    release.set()

    def _count_streaming(self) -> int:
        long_ago = trio.current_time() - STREAMING_SECONDS
        while self._streams[oldest := next(iter(self._streams))].heard_at < long_ago:
            del self._streams[oldest]
        return len(self._streams)


def _is_flood(lines: Sequence[Line]) -> bool:
    size = 0
    for raws, _bodies in lines:
        size += sum(map(len, raws))
        if size > _TRICKLE_BYTES_MAX:
            return True
    return False


def _ends_mid_stream(lines: Sequence[Line]) -> bool:
    """Whether the read ends with a delta. Any other event is often followed by one that should not wait."""
    for _raws, bodies in reversed(lines):
        if bodies:
            return type(bodies[-1]) in (MessageDelta, ToolDelta)
    return True
