"""The shared daemon: a process of its own, which a relay starts and which ends when nothing needs it."""

import logging
import os
import socket
import sys
from contextlib import ExitStack, suppress
from typing import Any, Final

import trio

from eyrie_trio import host
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.framing import encode_frame
from eyrie_trio.server.daemon import Daemon
from eyrie_trio.server.home import SOCKET_NAME, Lock, using_home
from eyrie_trio.server.sidecar import daemon_at

LINGER_SECONDS: Final = 3.0
_ACCEPT_RETRY_SECONDS: Final = 0.5

_logger = logging.getLogger("eyrie_trio.server.shared")  # Run as a program, its name is `__main__`.


async def run_shared(lock: Lock, starter: socket.socket) -> None:
    """`starter` is the connection of the relay that started it, which is told if it cannot start."""
    home = host.default_home()
    lock.sign("shared")
    try:
        with ExitStack() as listening:
            with using_home(home):
                listener = listening.enter_context(host.listen_at(home / SOCKET_NAME))
            async with daemon_at(home) as daemon:
                with listening:  # Closed before the shutdown, so that newcomers wait for the next daemon.
                    _admit(starter, daemon)
                    await _serve_while_needed(listener, daemon)
    except EyrieError as error:
        _greet(starter, {"error": error.to_wire()})


async def _serve_while_needed(listener: socket.socket, daemon: Daemon) -> None:
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_accept_clients, listener, daemon)
        nursery.start_soon(daemon.stop_when_unneeded, LINGER_SECONDS)
        await daemon.stop_requested.wait()
        nursery.cancel_scope.cancel()


async def _accept_clients(listener: socket.socket, daemon: Daemon) -> None:
    while True:
        await trio.lowlevel.wait_readable(listener)
        try:
            _admit(listener.accept()[0], daemon)
        except OSError as error:  # Out of descriptors, say. Those who are connected must not suffer.
            _logger.warning("A client could not be accepted: %s", error)
            await trio.sleep(_ACCEPT_RETRY_SECONDS)


def _admit(peer: socket.socket, daemon: Daemon) -> None:
    """It never yields, so the daemon cannot decide to leave between greeting a client and counting it."""
    if daemon.stop_requested.is_set():
        peer.close()
    else:
        _greet(peer, {})
        daemon.accept(host.socket_stream(peer))


def _greet(peer: socket.socket, greeting: dict[str, Any]) -> None:
    with suppress(OSError):  # The relay may be gone already.
        peer.sendall(encode_frame(greeting))


if __name__ == "__main__":
    lock_descriptor, starter_descriptor = handed = list(map(int, sys.argv[1:]))
    for descriptor in handed:
        os.set_inheritable(descriptor, False)
    trio.run(run_shared, Lock(lock_descriptor), socket.socket(fileno=starter_descriptor))
