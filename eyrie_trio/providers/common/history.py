"""The interface for importing conversations from an agent's own files, and the helpers that read them."""

import base64
import codecs
import errno
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO, Final, NamedTuple, Protocol

import attrs
import orjson

from eyrie_trio import host
from eyrie_trio.protocol.events import Body
from eyrie_trio.protocol.limits import KIB

Entry = dict[str, Any]

COMPRESSED_SUFFIX: Final = ".zst"

_SHORT_ENTRY_BYTES: Final = 64 * KIB
_ZSTD_MODULE: Final = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


class Picture(NamedTuple):
    """An image in a prompt, left encoded until it is imported."""

    encoded: str
    mime_type: str

    def decode(self) -> bytes:
        return base64.b64decode(self.encoded, validate=True)

    def as_text(self) -> str:
        return f"[image: {self.mime_type}]"


@attrs.define
class ImportedPrompt(Body):
    """A message of the user's, which begins a turn unless it steers the open one."""

    parts: Sequence[str | Picture]
    steers: bool = False

    @property
    def text(self) -> str:
        return "\n".join(part if isinstance(part, str) else part.as_text() for part in self.parts)


class Reader(Protocol):
    """Reads one conversation, in two passes. An entry that makes it raise is skipped and counted."""

    cwd: str | None
    title: str | None
    """The first prompt. A file without one is no conversation, and one without `cwd` is not listed."""

    def survey(self, entry: Entry) -> None:
        """Looks at an entry in the first pass."""

    def read(self, entry: Entry) -> Sequence[Body] | None:
        """Translates an entry in the second pass. Returns None for an unknown kind of entry.

        A turn takes all that comes before the next, and ends as its last `RunCompleted` says.
        """


class Extent(NamedTuple):
    """The first `size` bytes of a file, or the whole file."""

    path: Path
    size: int | None = None


class HistoryFiles(NamedTuple):
    files: Callable[[Mapping[str, str]], dict[str, Path]]
    """Lists each conversation's file by its id, given the agent's environment."""

    reader: Callable[[], Reader]

    name: Callable[[str, Path], str | None]
    """Reads a conversation's name, given its id and file. It may block."""

    extents: Callable[[Path], list[Extent]] = lambda path: [Extent(path)]
    """Lists the parts of files that make up a conversation, oldest first. Raises `OSError`."""


def settings_folder(env: Mapping[str, str], variable: str, name: str) -> Path:
    """Returns the agent's folder: the one that `variable` names, or else `name` in the user's home."""
    return Path(env.get(variable) or host.user_home(env) / name)


@contextmanager
def open_uncompressed(path: Path) -> Iterator[BinaryIO]:
    """Opens a conversation's file to read its lines, even if the agent has compressed it."""
    if path.suffix != COMPRESSED_SUFFIX:
        with path.open("rb") as file:
            yield file
        return
    zstd = import_module(_ZSTD_MODULE)
    try:
        with zstd.open(path) as file:
            yield file
    except (zstd.ZstdError, EOFError):
        raise OSError(errno.EIO, f"the compressed file {path.name} is damaged") from None


def entries_with(path: Path, mark: bytes) -> Iterator[Entry]:
    """Yields the short entries that contain `mark`. No other line is parsed, so a large file is quick."""
    with suppress(OSError), path.open("rb") as file:
        for line in iter(partial(file.readline, _SHORT_ENTRY_BYTES), b""):
            if mark in line:
                with suppress(ValueError):
                    if isinstance(entry := orjson.loads(line.removeprefix(codecs.BOM_UTF8)), dict):
                        yield entry


def stamped(bodies: Sequence[Body], entry: Entry) -> Sequence[Body]:
    """Gives the bodies the entry's time, and returns them."""
    if timestamp := entry.get("timestamp"):
        for body in bodies:
            body.occurred_at = round(datetime.fromisoformat(timestamp).timestamp() * 1000)
    return bodies
