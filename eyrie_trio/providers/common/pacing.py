"""Reads an agent's streamed text in few, large pieces, and anything else that it prints at once.

Waking a session's tasks costs far more than a delta does. So while an agent streams, its pipe is *held*: it
is read ahead, and the session is woken only when its window is over or more than text has come. With a few
agents, a thread holds each pipe. A crowd's threads would fight for the GIL, so one task reads all on a tick.
"""

import math
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Final

import attrs
import trio

from eyrie_trio import host
from eyrie_trio.concurrency import Pulse, yield_to_others
from eyrie_trio.protocol.limits import KIB

WINDOW_SECONDS: Final = 0.25  # Streamed text waits this long at most, here and in the coalescer together.
CROWD_SESSIONS: Final = 10
STREAMING_SECONDS: Final = 1.0  # How long after a trickle a session still counts.
TICK_SECONDS: Final = 0.015
HOLD_SECONDS: Final = WINDOW_SECONDS - 2 * TICK_SECONDS  # It ends on a tick, and storing takes time too.

_READ_BYTES: Final = 64 * KIB
_FLOOD_READ_BYTES: Final = 256 * KIB  # Other sessions wait while one read's events are stored.
_TEXT_FLOOD_READ_BYTES: Final = 512 * KIB  # Deltas make few events, and this size saves them a fifth.
_AHEAD_BYTES: Final = 16 * KIB
_FLOOD_BYTES: Final = 2 * _AHEAD_BYTES  # More than a hold can gather.
_ROUNDS_AFTER_A_FLOOD: Final = 8  # Enough for that read to reach its subscribers before the next is taken.


class OutputPipe:
    """An agent's stdout. It is read in large pieces in a flood, and ahead of time while `Pacer` holds it."""

    def __init__(self, stdout: trio.abc.ReceiveStream, delta_mark: re.Pattern[bytes]) -> None:
        self.is_flooding = False
        self.is_mid_stream = False  # Any line but a delta is often followed by one that should not wait.
        self.wait_for_more = host.pipe_waiter(stdout)
        self._stdout = stdout
        self._delta_mark = delta_mark
        self._read_bytes = _READ_BYTES
        self._ahead = bytearray()

    async def read(self) -> bytes:
        """Returns the next bytes, which are empty at the end of the output."""
        chunk = self.take_held() or bytes(await self._stdout.receive_some(self._read_bytes))
        self.is_flooding = len(chunk) > _FLOOD_BYTES
        if self.is_flooding:  # Larger reads take fewer transactions.
            is_text = self._delta_mark.search(chunk, len(chunk) - KIB)
            self._read_bytes = _TEXT_FLOOD_READ_BYTES if is_text else _FLOOD_READ_BYTES
            host.widen_pipe(self._stdout, self._read_bytes)
        last_line = chunk.rfind(b"\n", 0, -1) + 1
        self.is_mid_stream = not self.is_flooding and bool(self._delta_mark.search(chunk, last_line))
        return chunk

    def take_held(self) -> bytes:
        """Returns what was read ahead. A thread that holds the pipe may add more meanwhile."""
        held = bytes(self._ahead)
        del self._ahead[: len(held)]
        return held

    def read_ahead(self) -> bool:
        """True if at most a little streamed text has come. It counts marks, as parsing costs far more."""
        if (chunk := host.read_waiting(self._stdout, _AHEAD_BYTES)) is None:
            return True
        self._ahead += chunk
        deltas = len(self._delta_mark.findall(chunk))
        return 0 < deltas == chunk.count(b"\n") and len(self._ahead) < _AHEAD_BYTES

    def hold(self, seconds: float, *, from_next_delta: bool) -> float:
        """Blocks and reads ahead for that long. If more than text comes, it returns the seconds left."""
        assert self.wait_for_more
        if from_next_delta and not self.wait_for_more(seconds):
            return 0
        heard_at = time.monotonic()
        until = heard_at + seconds
        while self.wait_for_more(until - heard_at):
            before, heard_at = heard_at, time.monotonic()
            if not self.read_ahead():
                return until - heard_at
            if heard_at - before >= until - heard_at:  # The next delta would be too late, so save a wake-up.
                break
        return 0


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
        self._holds: dict[trio.Event, tuple[float, OutputPipe]] = {}
        self._hold_began = Pulse()

    def window_seconds(self, session_id: str) -> float:
        """The session's coalescing window, less the time for which its text was already held."""
        stream, now = self._streams.get(session_id), trio.current_time()
        wanted = self._wanted_window(session_id)
        if stream and now - stream.released_at < WINDOW_SECONDS:
            return min(max(stream.due_at - now, 0), wanted)
        return wanted

    async def after_read(self, session_id: str, pipe: OutputPipe) -> None:
        """Holds the pipe if this read was a little streamed text."""
        if pipe.is_flooding:
            await yield_to_others(_ROUNDS_AFTER_A_FLOOD)
        if not pipe.is_mid_stream:
            return
        stream = self._streams[session_id] = self._streams.pop(session_id, _Stream())
        stream.heard_at, wanted = trio.current_time(), self._wanted_window(session_id)
        if self._count_streaming() >= CROWD_SESSIONS and wanted >= WINDOW_SECONDS:
            release, until = trio.Event(), stream.heard_at + HOLD_SECONDS
            self._holds[release] = (until, pipe)
            self._hold_began.fire()
            try:
                await release.wait()
            finally:
                del self._holds[release]
            stream.released_at, stream.due_at = trio.current_time(), until
        elif pipe.wait_for_more:
            # If text still waits in the coalescer, this hold ends with its window. If not, a new one begins.
            left = self.window_seconds(session_id)
            left = await _in_thread(partial(pipe.hold, left or wanted, from_next_delta=not left))
            stream.released_at, stream.due_at = trio.current_time(), trio.current_time() + left

    async def run(self) -> None:
        """Reads ahead for the held sessions of a crowd on each tick. It sleeps while none is held."""
        while True:
            await self._hold_began.until(lambda: self._holds)
            await trio.sleep(TICK_SECONDS)
            now = trio.current_time()
            for release, (until, pipe) in self._holds.items():
                if not pipe.read_ahead() or now >= until:
                    release.set()

    def _count_streaming(self) -> int:
        long_ago = trio.current_time() - STREAMING_SECONDS
        while self._streams[oldest := next(iter(self._streams))].heard_at < long_ago:
            del self._streams[oldest]
        return len(self._streams)


async def _in_thread(hold: Callable[[], float]) -> float:
    """Like `to_thread.run_sync`, at half of its cost, and never queued behind other threads' work."""
    await trio.lowlevel.checkpoint_if_cancelled()
    wake = partial(trio.lowlevel.reschedule, trio.lowlevel.current_task())
    trio.lowlevel.start_thread_soon(hold, partial(trio.lowlevel.current_trio_token().run_sync_soon, wake))
    left: float = await trio.lowlevel.wait_task_rescheduled(lambda _cancel: trio.lowlevel.Abort.FAILED)
    return left
