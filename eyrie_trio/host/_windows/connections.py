"""Local connections, named by a path. Each is a named pipe, and the file at that path says which."""

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio.host._windows import api

_HEADER_BYTES: Final = 4
_READ_BYTES: Final = 2**16


_BUFFER_BYTES: Final = 2**18
_REJECT_REMOTE_CLIENTS: Final = 0x8
_NO_IMPERSONATION: Final = 0x00110000  # SECURITY_SQOS_PRESENT and SECURITY_IDENTIFICATION.
_BUSY_MILLISECONDS: Final = 250
_BUSY_TRIES: Final = 4
_TOKEN_BYTES: Final = 16


class PipeStream(trio.abc.HalfCloseableStream):
    """A stream on a named pipe, which cannot be half closed. Each write has a length, and 0 marks the end."""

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


class Listener:
    """Listens at `path`, replacing what was there. Only this user can connect, and only from this machine."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._token = os.urandom(_TOKEN_BYTES).hex()  # No other user can take the name first.
        self._name = _pipe_name(path, self._token)
        self._listen(_new_instance(self._name, is_first=True))
        self._is_closed = False
        try:
            self.renew()
        except OSError:
            self.close()
            raise

    def renew(self) -> None:
        """Listens at the path again. Existing connections stay open."""
        if self._path.is_symlink():
            self._path.unlink()
        self._path.write_text(self._token)

    def _listen(self, instance: int) -> None:
        self._instance = instance
        self._arrival: _winapi.Overlapped | None = None
        with suppress(BrokenPipeError):  # A client has come and gone already, which its stream will show.
            self._arrival = _winapi.ConnectNamedPipe(instance, overlapped=True)

    async def accept(self) -> trio.abc.Stream:
        if self._is_closed:
            raise trio.ClosedResourceError
        if self._arrival:
            await trio.lowlevel.WaitForSingleObject(self._arrival.event)
        if self._is_closed:
            raise trio.ClosedResourceError
        connected = self._instance
        self._listen(_new_instance(self._name, is_first=False))
        return PipeStream(connected)

    def is_reachable(self) -> bool:
        return _token_at(self._path) == self._token

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        if self.is_reachable():
            with suppress(OSError):
                self._path.unlink()
        if self._arrival:
            with suppress(OSError):
                self._arrival.cancel()
                self._arrival.GetOverlappedResult(True)
        _winapi.CloseHandle(self._instance)


def connect_to(path: Path) -> trio.abc.HalfCloseableStream | None:
    """Connects to `path`. Returns None if no program of this user's listens there, or it is too busy."""
    if not (token := _token_at(path)):
        return None
    name = _pipe_name(path, token)
    for _attempt in range(_BUSY_TRIES):
        try:
            handle = _open(name)
        except FileNotFoundError:
            return None
        except OSError as error:
            if error.winerror != _winapi.ERROR_PIPE_BUSY:
                raise
            with suppress(OSError):
                _winapi.WaitNamedPipe(name, _BUSY_MILLISECONDS)
            continue
        with suppress(OSError):
            if api.owner_of(handle) == api.this_user():  # Anyone can take a dead listener's name.
                return PipeStream(handle)
        _winapi.CloseHandle(handle)
        break
    return None


def connected_pair() -> tuple[int, int]:
    name = rf"\\.\pipe\eyrie-{os.urandom(_TOKEN_BYTES).hex()}"
    return _new_instance(name, is_first=True), _open(name)


def _token_at(path: Path) -> str:
    with suppress(OSError, ValueError), path.open() as file:
        return bytes.fromhex(file.read(2 * _TOKEN_BYTES)).hex()
    return ""


def _pipe_name(path: Path, token: str) -> str:
    """Names the pipe after the folder too, so that a copy of the file does not lead to this listener."""
    place = zlib.crc32(os.fsencode(os.path.normcase(os.path.realpath(path.parent))))
    return rf"\\.\pipe\eyrie-{place:08x}-{token}"


def _new_instance(name: str, *, is_first: bool) -> int:
    first = _winapi.FILE_FLAG_FIRST_PIPE_INSTANCE if is_first else 0
    return _winapi.CreateNamedPipe(
        name,
        _winapi.PIPE_ACCESS_DUPLEX | _winapi.FILE_FLAG_OVERLAPPED | first,
        _REJECT_REMOTE_CLIENTS,
        _winapi.PIPE_UNLIMITED_INSTANCES,
        _BUFFER_BYTES,
        _BUFFER_BYTES,
        0,
        ctypes.addressof(api.only_this_user()),
    )


def _open(name: str) -> int:
    access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
    flags = _winapi.FILE_FLAG_OVERLAPPED | _NO_IMPERSONATION
    return api.create_file(name, access, 0, None, _winapi.OPEN_EXISTING, flags, None)
