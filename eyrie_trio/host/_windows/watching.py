"""Learning that a name in a folder has been removed or replaced."""

import sys

assert sys.platform == "win32"

from contextlib import suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio.host._windows import api

_POLL_SECONDS: Final = 1.0
_FILE_NAMES_CHANGED: Final = 0x1


class FolderWatch:
    """On a file system that cannot tell it of changes, it wakes every second."""

    def __init__(self, folder: Path) -> None:
        self._changed: int | None = None
        with suppress(OSError):
            self._changed = api.watch_folder(str(folder), False, _FILE_NAMES_CHANGED)

    async def wait(self) -> None:
        """Returns once something may have changed since it last did."""
        if self._changed is None:
            await trio.sleep(_POLL_SECONDS)
            return
        await trio.lowlevel.WaitForSingleObject(self._changed)
        api.renew_watch(self._changed)

    def close(self) -> None:
        if self._changed is not None:
            api.close_watch(self._changed)
