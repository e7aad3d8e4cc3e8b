"""The files that a home keeps for sessions. Each kind has a root folder, with one sub-folder per session."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from eyrie_trio.protocol.scalars import ID_PATTERN


class SessionFolders:
    def __init__(self, root: Path, is_in_place: Callable[[], bool] = lambda: True) -> None:
        self.root = root
        self._is_in_place = is_in_place

    def folder(self, session_id: str) -> Path:
        """Returns a session's folder. Raises `OSError` if that is a link or lies outside the root."""
        if not self._is_in_place():
            raise OSError("The home is no longer there")
        return _inside(self.root, session_id)

    def file(self, session_id: str, name: str) -> Path:
        return _inside(self.folder(session_id), name)

    def make(self, session_id: str) -> None:
        """Makes a session's folder, for its owner alone. A home that has been removed is not made again."""
        folder = self.folder(session_id)
        self.root.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)

    def names(self) -> Iterator[str]:
        """Yields the names of the sessions' folders, skipping links, files and names that are not ids."""
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.root) as entries:
            for entry in entries:
                if re.fullmatch(ID_PATTERN, entry.name) and entry.is_dir(follow_symlinks=False):
                    yield entry.name

    def remove(self, session_id: str) -> None:
        """Removes a session's folder, if it has one. Raises `OSError`."""
        folder = self.folder(session_id)
        if folder.exists():
            shutil.rmtree(folder)


def _inside(parent: Path, name: str) -> Path:
    is_one_segment = name not in ("", ".") and not any(bad in name for bad in ("..", "/", "\\", "\0"))
    if not is_one_segment or os.path.islink(path := parent / name):
        raise OSError(f"{name!r} is not a plain name inside {parent}")
    return path
