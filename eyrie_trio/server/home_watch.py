"""Keeping hold of a home while a daemon runs on it.

A lock or socket that has gone is made again. If the folder or its database goes, the daemon stops. A moved
folder still has its database, so the runs' ends are stored in it; nothing is written at the old path.
"""

import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio import host
from eyrie_trio.server.home import DATABASE_NAME, LOCK_NAME, Lock, Role, busy, using_home

_SETTLE_SECONDS: Final = 0.3  # A file made while the folder is being removed would make that fail.
_LOCK_TRIES: Final = 40  # A newcomer holds the file for a moment, until it finds that the folder is held.
_LOCK_RETRY_SECONDS: Final = 0.05


class HomeKeeper:
    """Like the lock that it is given, it holds the folder until the process ends."""

    def __init__(self, home: Path, lock: Lock, role: Role) -> None:
        self.home = home
        self.listener: host.Listener | None = None
        self._lock = lock
        self._role: Role = role
        self._has_remade_lock = False
        self._has_rival = False
        self._database: dict[str, object] = {}
        lock.sign(role)
        with using_home(home):
            folder = host.try_lock_folder(home)
            if folder is None:
                raise busy(home)
        self._folder = folder

    def note_database(self) -> None:
        """Once it is open."""
        names = (DATABASE_NAME, f"{DATABASE_NAME}-wal")
        self._database = {name: self._folder.identify(name) for name in names}

    def has_database(self) -> bool:
        """Whether what is committed will be found in the folder, wherever that now is."""
        is_same = all(self._folder.identify(name) == file for name, file in self._database.items())
        return is_same and not self._has_rival

    def is_in_place(self) -> bool:
        """Whether the home's path still leads to this daemon's home."""
        return self._folder.is_at(self.home) and self.has_database()

    async def keep(self) -> None:
        """Returns when the home is lost."""
        with closing(host.FolderWatch(self.home)) as watch:
            try:
                while self.is_in_place():
                    if self._is_whole():
                        await watch.wait()
                    else:
                        await trio.sleep(_SETTLE_SECONDS)
                        await self._mend()
                cause = "was removed, moved or replaced, or its database or lock was"
            except OSError as error:
                cause = f"cannot be repaired: {error}"
        if self._has_remade_lock and not self.has_database() and self._has_lock():
            with suppress(OSError):  # The folder is probably being removed.
                (self.home / LOCK_NAME).unlink()
        with suppress(OSError):
            print(f"eyrie: The home {self.home} {cause}. The daemon is stopping.", file=sys.stderr)

    def _has_lock(self) -> bool:
        return self._lock.file.is_at(self.home / LOCK_NAME)

    def _is_whole(self) -> bool:
        return self._has_lock() and (self.listener is None or self.listener.is_reachable())

    async def _mend(self) -> None:
        for _attempt in range(_LOCK_TRIES):
            if not self.is_in_place() or self._has_lock():
                break
            if file := host.try_lock(self.home / LOCK_NAME):
                self._lock.close()
                self._lock, self._has_remade_lock = Lock(file), True
                self._lock.sign(self._role)
            else:
                await trio.sleep(_LOCK_RETRY_SECONDS)
        else:
            self._has_rival = True
        if self.listener and not self.listener.is_reachable() and self.is_in_place():
            self.listener.renew()
