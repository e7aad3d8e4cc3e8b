"""The shared daemon: a process of its own, which a relay starts and which ends when nothing needs it."""

import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import Final

import trio

from eyrie_trio import host
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.framing import encode_frame
from eyrie_trio.server.daemon import Daemon
from eyrie_trio.server.greeting import GREETING, SOCKET_NAME
from eyrie_trio.server.home import HomeWatch, using_home
from eyrie_trio.server.startup import daemon_at

LINGER_SECONDS: Final = 3.0
_ACCEPT_RETRY_SECONDS: Final = 0.5

_logger = logging.getLogger("eyrie_trio.server.shared")  # Run as a program, its name is `__main__`.


async def run_shared(arguments: Sequence[str]) -> None:
    """Runs the daemon. The relay that started it becomes its first client, or is told why it failed."""
    lock, starter = host.take_over(arguments)
    home = host.default_home()
    try:
        watch = HomeWatch(home, lock, "shared")
        with ExitStack() as listening:
            with using_home(home):
                watch.listener = listening.enter_context(closing(host.Listener(home / SOCKET_NAME)))
            async with daemon_at(watch) as daemon:
                with listening:  # Closed before the shutdown, so that newcomers wait for the next daemon.
                    daemon.accept(starter, greeting=GREETING)
                    await _serve_while_needed(watch.listener, daemon)
    except EyrieError as error:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):  # The relay may be gone already.
            await starter.send_all(encode_frame({"error": error.to_wire()}))


async def _serve_while_needed(listener: host.Listener, daemon: Daemon) -> None:
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_accept_clients, listener, daemon)
        nursery.start_soon(daemon.stop_when_unneeded, LINGER_SECONDS)
        await daemon.stop_requested.wait()
        nursery.cancel_scope.cancel()


async def _accept_clients(listener: host.Listener, daemon: Daemon) -> None:
    while True:
        try:
            stream = await listener.accept()
        except OSError as error:  # Running out of descriptors must not end the other clients.
            _logger.warning("A client could not be accepted: %s", error)
            await trio.sleep(_ACCEPT_RETRY_SECONDS)
            continue
        if daemon.stop_requested.is_set():
            await trio.aclose_forcefully(stream)
        else:
            daemon.accept(stream, greeting=GREETING)


if __name__ == "__main__":
    trio.run(run_shared, sys.argv[1:])
