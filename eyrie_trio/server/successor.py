"""The program that waits until an older shared daemon has no open run, stops it and starts this version."""

import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio import host
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.framing import encode_frame
from eyrie_trio.server.greeting import SOCKET_NAME
from eyrie_trio.server.home import DATABASE_NAME
from eyrie_trio.server.relay import Greeted, first_body, greet_or_start, tell_relays
from eyrie_trio.store.db.upgrade import RunProbe
from eyrie_trio.text import is_older

_ROUNDS_MAX: Final = 5  # An older client may be the first to start the next daemon.
_POLL_SECONDS: Final = 0.05
_FIRST_LOOKS: Final = 2
_LOOKS_AFTER_A_RUN: Final = 10  # The run's client usually has a request or two to make.
_REPLY_SECONDS: Final = 2.0


async def _succeed(arguments: Sequence[str]) -> None:
    lock, _starter = host.take_over(arguments)
    home = host.default_home()
    with suppress(EyrieError):  # The next client that tries to start a daemon is told the same.
        for _round in range(_ROUNDS_MAX):
            daemon = await greet_or_start(home)
            async with daemon.stream:
                if not is_older(daemon.require_version()) or not await _stop_when_idle(daemon, home, lock):
                    return


async def _stop_when_idle(daemon: Greeted, home: Path, lock: host.FileLock) -> bool:
    """Stops the daemon once it has no open run. Returns False if something else stopped it first."""
    with closing(RunProbe(home / DATABASE_NAME)) as probe:
        looks_left = _FIRST_LOOKS
        while True:
            is_waiting = probe.sees_open_run()
            tell_relays(lock, is_waiting)
            looks_left = _LOOKS_AFTER_A_RUN if is_waiting else looks_left - 1
            if looks_left <= 0:
                break
            with trio.move_on_after(_POLL_SECONDS):
                await first_body(daemon.stream)  # The daemon sends nothing unasked, so it has hung up.
                return False
    with trio.move_on_after(_REPLY_SECONDS), suppress(trio.BrokenResourceError):
        request = {"id": 1, "method": "daemon.shutdown", "params": {"when": "idle"}}
        await daemon.stream.send_all(encode_frame(request))
        await first_body(daemon.stream)
    while True:
        with trio.move_on_after(_REPLY_SECONDS):
            while await first_body(daemon.stream) is not None:
                pass
            tell_relays(lock, is_waiting=False)
            return True
        tell_relays(lock, (home / SOCKET_NAME).exists())  # If it still listens, it has more work.


if __name__ == "__main__":
    trio.run(_succeed, sys.argv[1:])
