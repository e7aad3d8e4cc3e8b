"""A connected named pipe as a stream."""

import sys

assert sys.platform == "win32"

import _winapi
from typing import Final

import trio

_HEADER_BYTES: Final = 4
_READ_BYTES: Final = 2**16


class PipeStream(trio.abc.HalfCloseableStream):
    """A pipe cannot be closed one way, so each write follows its length, and an empty one is the end."""

    def __init__(self, handle: int) -> None:
        trio.lowlevel.register_with_iocp(handle)
        self._handle: int | None = handle
        self._header = b""
        self._bytes_to_come = 0
        self._has_ended = False

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        if data:
            await self._send(data)
        else:
            await trio.lowlevel.checkpoint()

    async def send_eof(self) -> None:
        await self._send(b"")

    async def _send(self, data: bytes | bytearray | memoryview) -> None:
        try:
            await trio.lowlevel.write_overlapped(self._open(), len(data).to_bytes(_HEADER_BYTES) + data)
        except OSError as error:
            self._open()
            raise trio.BrokenResourceError from error

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while not self._bytes_to_come and not self._has_ended:
            self._header += await self._read(_HEADER_BYTES - len(self._header))
            if len(self._header) == _HEADER_BYTES:
                self._bytes_to_come, self._header = int.from_bytes(self._header), b""
                self._has_ended = not self._bytes_to_come
        if self._has_ended:
            await trio.lowlevel.checkpoint()
            return b""
        data = await self._read(min(self._bytes_to_come, max_bytes or _READ_BYTES))
        self._bytes_to_come -= len(data)
        return data

    async def _read(self, bytes_max: int) -> bytes:
        buffer = bytearray(bytes_max)
        try:
            size = await trio.lowlevel.readinto_overlapped(self._open(), buffer)
        except OSError:  # The other end has closed.
            self._open()
            self._has_ended, size = True, 0
        return bytes(memoryview(buffer)[:size])

    def _open(self) -> int:
        if self._handle is None:
            raise trio.ClosedResourceError
        return self._handle

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            _winapi.CloseHandle(handle)
        await trio.lowlevel.checkpoint()
