"""An agent's stdout, which is read in large pieces in a flood, and ahead of its turn in a crowd."""

from typing import Final

import trio

from eyrie_trio import host
from eyrie_trio.protocol.limits import KIB

_READ_BYTES: Final = 64 * KIB
_FLOOD_READ_BYTES: Final = 256 * KIB
_AHEAD_BYTES: Final = 16 * KIB


class OutputPipe:
    def __init__(self, stdout: trio.abc.ReceiveStream, delta_mark: bytes | None) -> None:
        self._stdout = stdout
        self._delta_mark = delta_mark
        self._read_bytes = _READ_BYTES
        self._ahead = b""

    async def read(self) -> bytes:
        """Empty at the end."""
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
