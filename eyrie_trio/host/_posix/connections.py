"""Local sockets, named by a path."""

import sys

assert sys.platform != "win32"

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

import trio

_ADDRESS_BYTES_MAX: Final = 100


@contextmanager
def _short_address(path: Path) -> Iterator[str]:
    """Yields a socket's address. One of over about 100 bytes does not fit, and is given from its folder."""
    if len(bytes(path)) <= _ADDRESS_BYTES_MAX:
        yield str(path)
        return
    here = os.open(".", os.O_RDONLY)
    try:
        os.chdir(path.parent)
        yield path.name
    finally:
        os.fchdir(here)
        os.close(here)


class Listener:
    """Listens at `path`, replacing what was there. Only this user can connect."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._socket = self._listen()

    def renew(self) -> None:
        """Listens at the path again. Existing connections stay open."""
        old, self._socket = self._socket, self._listen()
        old.close()

    def _listen(self) -> trio.socket.SocketType:
        path = self._path
        path.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as bound:
            with _short_address(path) as address:
                bound.bind(address)
            path.chmod(0o600)  # Nobody can connect before `listen`.
            bound.listen()
            self._file = path.stat()
            return trio.socket.from_stdlib_socket(socket.socket(fileno=bound.detach()))

    async def accept(self) -> trio.abc.Stream:
        while True:
            listening = self._socket
            try:
                peer, _address = await listening.accept()
            except ConnectionAbortedError:  # macOS tells of one that left while it waited.
                pass
            except (trio.ClosedResourceError, OSError):
                if listening is self._socket:
                    raise
            else:
                return trio.SocketStream(peer)

    def is_reachable(self) -> bool:
        try:
            return os.path.samestat(self._file, self._path.stat())
        except OSError:
            return False

    def close(self) -> None:
        if self.is_reachable():  # The folder may have been replaced, with its owner.
            with suppress(OSError):
                self._path.unlink()
        self._socket.close()


def connect_to(path: Path) -> trio.abc.HalfCloseableStream | None:
    """Connects to `path`. Returns None if nobody listens there, or the listener's queue is full."""
    peer = socket.socket(socket.AF_UNIX)
    peer.setblocking(False)
    try:
        with _short_address(path) as address:
            peer.connect(address)
    except OSError as error:
        peer.close()
        is_absent = isinstance(error, FileNotFoundError | ConnectionError | BlockingIOError)
        if is_absent or error.errno == errno.ENOTSOCK:  # As macOS says of another kind of file.
            return None
        raise
    return socket_stream(peer)


def socket_stream(peer: socket.socket) -> trio.SocketStream:
    return trio.SocketStream(trio.socket.from_stdlib_socket(peer))
