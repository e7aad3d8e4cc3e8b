"""What a relay does on meeting an older shared daemon: it has a successor take that daemon's place.

The successor is a process of its own, since the relay may be gone long before the last run ends. Its lock
keeps it the only one, and says whether it is waiting for a run.
"""

import os
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio import host
from eyrie_trio.installation import python_arguments
from eyrie_trio.server.home_folder import LOG_NAME

_LOCK_NAME: Final = "eyrie.successor"
_WAITING: Final = b"waiting"
_WORKING: Final = b"working"
_PATIENCE_SECONDS: Final = 20.0
_POLL_SECONDS: Final = 0.02


async def make_way(home: Path) -> bool:
    """Returns whether the daemon may have been replaced. If not, it is at work and serves on for now."""
    path = home / _LOCK_NAME
    with suppress(OSError), trio.move_on_after(_PATIENCE_SECONDS):
        if lock := host.try_lock(path):
            with closing(lock):
                tell_relays(lock, is_waiting=False)
                argv = [sys.executable, *python_arguments("eyrie_trio.server.successor")]
                env = {**os.environ, "EYRIE_HOME": str(home)}
                await host.start_daemon(argv, env, lock, home / LOG_NAME).aclose()
        while not (lock := host.try_lock(path)):
            if path.read_bytes() == _WAITING:
                return False
            await trio.sleep(_POLL_SECONDS)
        lock.close()
    return True


def is_under_way(home: Path) -> bool:
    path = home / _LOCK_NAME
    with suppress(OSError):
        if path.exists():
            if not (lock := host.try_lock(path)):
                return True
            lock.close()
    return False


def tell_relays(lock: host.FileLock, is_waiting: bool) -> None:
    lock.write(_WAITING if is_waiting else _WORKING)
