"""Local sockets, named by a path."""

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
    """An address holds about 100 bytes, so a longer one is given from inside its folder."""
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


@contextmanager
def listen_at(path: Path) -> Iterator[socket.socket]:
    """A non-blocking listener, in place of whatever was at `path`, that only this user can connect to."""
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        with _short_address(path) as address:
            listener.bind(address)
        path.chmod(0o600)  # Nobody can connect before `listen`.
        listener.listen()
        listener.setblocking(False)
        ours = path.stat()
        try:
            yield listener
        finally:
            with suppress(OSError):
                if os.path.samestat(ours, path.stat()):  # The folder may have been replaced, with its owner.
                    path.unlink()


def connect_to(path: Path) -> socket.socket | None:
    """A connection, unless nobody listens at `path` or its queue is full."""
    peer = socket.socket(socket.AF_UNIX)
    peer.setblocking(False)
    try:
        with _short_address(path) as address:
            peer.connect(address)
    except (FileNotFoundError, ConnectionError, BlockingIOError):
        peer.close()
        return None
    return peer


def socket_stream(peer: socket.socket) -> trio.SocketStream:
    return trio.SocketStream(trio.socket.from_stdlib_socket(peer))
