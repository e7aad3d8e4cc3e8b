"""The sending half of a connection. One task owns the stream, so a frame is never cut by a cancellation."""

from typing import Any, Final

import trio

from eyrie_trio.concurrency import Pulse
from eyrie_trio.protocol.framing import encode_frame
from eyrie_trio.protocol.limits import KIB

NOTIFICATION_BACKLOG_BYTES: Final = 256 * KIB


class Outbox:
    """Sending never waits. Those who could send without end call `wait_for_room` first."""

    def __init__(self, stream: trio.abc.SendStream) -> None:
        self._stream = stream
        self._frames: list[bytes] = []
        self._unsent_bytes = 0
        self._is_closed = False
        self._filled = Pulse()
        self._emptied = Pulse()

    def send(self, message: dict[str, Any]) -> None:
        if not self._is_closed:
            frame = encode_frame(message)
            self._frames.append(frame)
            self._unsent_bytes += len(frame)
            self._filled.fire()

    async def wait_for_room(self, backlog_bytes: int = NOTIFICATION_BACKLOG_BYTES) -> None:
        await self._emptied.until(lambda: self.has_room(backlog_bytes))

    def has_room(self, backlog_bytes: int) -> bool:
        return self._unsent_bytes <= backlog_bytes

    def close(self) -> None:
        self._is_closed = True
        self._filled.fire()

    async def run(self) -> None:
        """Returns when it is closed and empty, or when the client has gone."""
        try:
            while self._frames or not self._is_closed:
                await self._filled.until(lambda: self._frames or self._is_closed)
                data = b"".join(self._frames)
                self._frames.clear()
                await self._stream.send_all(data)
                self._unsent_bytes -= len(data)
                self._emptied.fire()
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            self._is_closed, self._unsent_bytes = True, 0
            self._emptied.fire()
