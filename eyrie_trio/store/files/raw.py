"""The raw lines that agents printed, in one JSONL file per run. A failure here never loses an event."""

import io
import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Final

import orjson

from eyrie_trio.protocol.events import Body
from eyrie_trio.protocol.limits import KIB, PAGE_BYTES_MAX, PAGE_EVENTS_DEFAULT
from eyrie_trio.protocol.shapes import RawLine, RawPage
from eyrie_trio.protocol.validation import InvalidValueError, check_for
from eyrie_trio.store.db.database import Database, storage_error
from eyrie_trio.store.files import SessionFolders, xz
from eyrie_trio.store.tables import runs

RAW_SUFFIX: Final = ".raw.jsonl"

_UNTRANSLATED: Final = b'"type":"untranslated"'
_SCAN_BYTES: Final = 8 * KIB

Lines = Sequence[tuple[Sequence[bytes], Sequence[Body]]]
"""Groups of lines that an agent printed, each with the events that it was translated into."""

_logger = logging.getLogger(__name__)


class RunFiles:
    """The files of one run. Its lines are those of the compressed file, followed by those of the plain one.

    The plain file's name says how many compressed streams come before it. So the rename that adds streams
    also makes the old plain file obsolete, and a kill cannot leave a line in both files or in neither.
    """

    def __init__(self, folders: SessionFolders, session_id: str, run_id: str) -> None:
        self.run_id = run_id
        self._folders = folders
        self._session_id = session_id
        self.compressed = self._file(f"{RAW_SUFFIX}.xz")

    def _file(self, suffix: str) -> Path:
        return self._folders.file(self._session_id, self.run_id + suffix)

    @property
    def partial(self) -> Path:
        return self._file(".partial")

    def plain(self, stream_count: int) -> Path:
        return self._file(f".{stream_count}{RAW_SUFFIX}" if stream_count else RAW_SUFFIX)

    def stream_count(self) -> int:
        with suppress(FileNotFoundError), self.compressed.open("rb") as file:
            return len(xz.streams_in(file))
        return 0

    @contextmanager
    def reading(self) -> Iterator[BinaryIO]:
        """Opens all the run's lines as if they were one plain file."""
        with _open_or_empty(self.compressed) as compressed:
            streams = xz.streams_in(compressed)
            with _open_or_empty(self.plain(len(streams))) as plain:
                yield io.BufferedReader(xz.Reader(compressed, streams, plain)) if streams else plain


def _open_or_empty(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except FileNotFoundError:
        return io.BytesIO()


class _OpenFile:
    """A run's file, ready for its next line."""

    def __init__(self, run: RunFiles) -> None:
        self.run_id = run.run_id
        with run.reading() as lines:
            _seek_before(lines, math.inf)
            self.raw_seq = max((line["rawSeq"] for line in map(_parsed, lines) if line), default=0)
            lines.seek(max(lines.tell() - 1, 0))
            self.seal = b"" if lines.read(1) in (b"", b"\n") else b"\n"  # This ends a torn last line.
        self.file = run.plain(run.stream_count()).open("ab")

    def append(self, lines: Lines) -> int:
        """Writes the lines, and returns the number of bytes written."""
        rendered, count = render(lines, self.raw_seq)
        written = self.file.write(self.seal + rendered)
        self.file.flush()
        self.raw_seq += count
        self.seal = b""
        return written


class RawFiles(SessionFolders):
    """All raw files of a home. Nothing else opens or removes them, so `total_bytes` stays true."""

    def __init__(self, db: Database, home: Path) -> None:
        super().__init__(home / "agent-events", db.is_in_place)
        self.total_bytes = 0
        self._db = db
        self._bytes_by_session: dict[str, int] = {}
        self._open_by_session: dict[str, _OpenFile] = {}

    def append(self, session_id: str, run_id: str, lines: Lines) -> None:
        try:
            self.count(session_id, self._open(session_id, run_id).append(lines))
        except OSError as error:
            self._db.counters.raw_failures += 1
            _logger.warning("The raw file of run %s could not be written: %s", run_id, error)
            self.close(session_id)

    def _open(self, session_id: str, run_id: str) -> _OpenFile:
        if current := self._open_by_session.get(session_id):
            if not os.fstat(current.file.fileno()).st_nlink:  # Someone else has removed it.
                self.measure(session_id)
            elif current.run_id == run_id:
                return current
            self.close(session_id)
        self.make(session_id)
        opened = self._open_by_session[session_id] = _OpenFile(RunFiles(self, session_id, run_id))
        return opened

    def close(self, session_id: str, run_id: str | None = None) -> None:
        """Closes the session's open file. With `run_id`, it does so only if the file is that run's."""
        if (current := self._open_by_session.get(session_id)) and run_id in (None, current.run_id):
            del self._open_by_session[session_id]
            with suppress(OSError):
                current.file.close()

    def counted_sessions(self) -> list[str]:
        return list(self._bytes_by_session)

    def measure(self, session_id: str) -> None:
        size = 0
        with suppress(FileNotFoundError), os.scandir(self.folder(session_id)) as entries:
            size = sum(entry.stat(follow_symlinks=False).st_size for entry in entries)
        self.count(session_id, size - self._bytes_by_session.get(session_id, 0))

    def count(self, session_id: str, added_bytes: int) -> None:
        known = self._bytes_by_session.pop(session_id, 0)
        if size := max(known + added_bytes, 0):
            self._bytes_by_session[session_id] = size
        self.total_bytes += size - known

    def remove(self, session_id: str) -> None:
        self.close(session_id)
        try:
            super().remove(session_id)
        finally:
            self.measure(session_id)

    def remove_run(self, session_id: str, run_id: str) -> None:
        self.close(session_id, run_id)
        run, stream_count = RunFiles(self, session_id, run_id), 0
        with suppress(OSError):  # A damaged file must go too.
            stream_count = run.stream_count()
        for file in (run.partial, *map(run.plain, range(stream_count + 1)), run.compressed):
            self.unlink(session_id, file)

    def unlink(self, session_id: str, file: Path) -> None:
        with suppress(FileNotFoundError):
            size = file.stat().st_size
            file.unlink()
            self.count(session_id, -size)

    def page(
        self, session_id: str, run_id: str, after_raw_seq: int | None = None, limit: int | None = None
    ) -> RawPage:
        runs.get_in_session(self._db, session_id, run_id)
        try:
            with RunFiles(self, session_id, run_id).reading() as file:
                return read_page(file, after_raw_seq or 0, limit or PAGE_EVENTS_DEFAULT)
        except (OSError, ImportError) as error:
            raise storage_error(error) from None


def read_page(file: BinaryIO, after_raw_seq: int, limit: int) -> RawPage:
    page: RawPage = {"items": [], "skipped": 0}
    page_bytes = 0
    _seek_before(file, after_raw_seq)
    for text in file:
        if (line := _parsed(text)) is None:
            page["skipped"] += 1
        elif line["rawSeq"] <= after_raw_seq:
            page["skipped"] = 0  # Those were counted by an earlier page.
        else:
            page["items"].append(line)
            page_bytes += len(text)
            if len(page["items"]) == limit or page_bytes >= PAGE_BYTES_MAX:
                break
    return page


def _seek_before(file: BinaryIO, raw_seq: float) -> None:
    """Seeks to shortly before the first line numbered above `raw_seq`, by bisection."""
    start, end = 0, file.seek(0, os.SEEK_END)
    while end - start > _SCAN_BYTES:
        middle = file.seek((start + end) // 2)
        file.readline(end - middle)  # The rest of the line that it fell into.
        line = None
        while line is None and file.tell() < end and (text := file.readline()):
            line = _parsed(text)
        if line and line["rawSeq"] <= raw_seq:
            start = file.tell()
        else:
            end = middle
    file.seek(start)


def _parsed(text: bytes) -> RawLine | None:
    """Parses a line. Returns None if it is torn or has the wrong shape."""
    try:
        line: RawLine = check_for(RawLine)(orjson.loads(text))
    except (orjson.JSONDecodeError, InvalidValueError):
        return None
    return line


def render(lines: Lines, after_raw_seq: int) -> tuple[bytes, int]:
    """Returns the lines' text and their count. One format call for all is four times as fast as one each."""
    formats: list[bytes] = []
    kept: list[bytes] = []
    for raws, bodies in lines:
        if label := _label(bodies):
            formats.append(b'{"rawSeq":%%d,%b,"raw":%%b}\n' % label.replace(b"%", b"%%") * len(raws))
            kept += raws
    values: list[object] = [None] * (2 * len(kept))
    values[::2], values[1::2] = range(after_raw_seq + 1, after_raw_seq + 1 + len(kept)), kept
    return b"".join(formats) % tuple(values), len(kept)


def _label(bodies: Sequence[Body]) -> bytes | None:
    """Returns the JSON fields that say which event a line became, or None if the line must not be kept."""
    label = _UNTRANSLATED
    for body in bodies:
        if not body.keeps_raw:
            return None
        if body.declared and label is _UNTRANSLATED:
            fields: dict[str, object] = {"type": body.declared.name}
            if role := getattr(body, "role", None):
                fields["role"] = role
            item_id = getattr(body, "item_id", None) or getattr(body, "tool_call_id", None)
            if item_id and type(item_id) is str:  # Nothing has checked the agent's values yet.
                fields["itemId"] = item_id
            if body.occurred_at and type(body.occurred_at) is int:
                fields["occurredAt"] = body.occurred_at
            label = orjson.dumps(fields)[1:-1]
    return label


class RawCompression:
    """Compresses one run's raw lines, in steps between which the daemon may do other work or be killed.

    The steps write a partial file, and only the rename in `finish` changes what a reader sees. No step leaves
    a file open, as Windows could then neither replace nor remove it. If the run's files have been removed
    meanwhile, the next step raises `FileNotFoundError`.
    """

    def __init__(self, files: RawFiles, session_id: str, run_id: str) -> None:
        self._files = files
        self._session_id = session_id
        self._run = RunFiles(files, session_id, run_id)
        self._stream_count = self._run.stream_count()
        self._plain = self._run.plain(self._stream_count)
        self._plain_bytes = 0

    def begin(self) -> bool:
        """Clears away what a kill left. Returns whether there is anything to compress."""
        for leftover in (self._run.partial, *map(self._run.plain, range(self._stream_count))):
            self._files.unlink(self._session_id, leftover)
        if not self._plain.exists() or not self._plain.stat().st_size:
            return False
        self._run.partial.touch()
        return True

    def compressed_so_far(self) -> Iterator[bytes]:
        return _blocks_of(self._run.compressed) if self._stream_count else iter(())

    def plain_blocks(self) -> Iterator[bytes]:
        """Yields the blocks of the plain file that have not been yielded yet."""
        for block in _blocks_of(self._plain, self._plain_bytes):
            self._plain_bytes += len(block)
            yield block

    def write(self, compressed: bytes) -> None:
        with self._run.partial.open("r+b") as file:
            file.seek(0, os.SEEK_END)
            self._files.count(self._session_id, len(compressed))
            file.write(compressed)

    def sync(self) -> None:
        """Syncs the partial file, so a power cut cannot leave its new name empty. A thread may call this."""
        with self._run.partial.open("r+b") as file:
            os.fsync(file)

    def finish(self) -> bool:
        """Puts the compressed file in place. Returns False, and does nothing, if the agent printed more."""
        if self._plain.stat().st_size != self._plain_bytes:
            return False
        self._files.close(self._session_id, self._run.run_id)
        replaced_bytes = self._run.compressed.stat().st_size if self._stream_count else 0
        os.replace(self._run.partial, self._run.compressed)
        self._files.count(self._session_id, -replaced_bytes)
        self._files.unlink(self._session_id, self._plain)
        return True

    def abandon(self) -> None:
        with suppress(OSError):
            self._files.unlink(self._session_id, self._run.partial)
            self._files.measure(self._session_id)  # A write may have failed halfway.


def _blocks_of(path: Path, offset: int = 0) -> Iterator[bytes]:
    while True:
        with path.open("rb") as file:
            file.seek(offset)
            block = file.read(xz.BLOCK_BYTES)
        if not block:
            return
        offset += len(block)
        yield block
