"""What agents printed, unmerged, in one JSONL file per run. It is best effort and never costs an event."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Final

import orjson

from eyrie_trio.protocol.events import Body
from eyrie_trio.protocol.limits import PAGE_BYTES_MAX, PAGE_EVENTS_DEFAULT
from eyrie_trio.protocol.shapes import RawLine, RawPage
from eyrie_trio.protocol.validation import InvalidValueError, check_for
from eyrie_trio.store.db.database import Database, storage_error
from eyrie_trio.store.entities import runs
from eyrie_trio.store.files.folders import SessionFolders

RAW_SUFFIX: Final = ".raw.jsonl"

_UNTRANSLATED: Final = b'"type":"untranslated"'

_logger = logging.getLogger(__name__)


class RawFiles(SessionFolders):
    def __init__(self, db: Database, home: Path) -> None:
        super().__init__(home / "agent-events")
        self.db = db
        self.total_bytes = 0
        self._bytes_by_session: dict[str, int] = {}

    def count(self, session_id: str, added_bytes: int) -> None:
        """Keeps `total_bytes` right as files grow and go, so that nobody has to walk the folders for it."""
        known = self._bytes_by_session.pop(session_id, 0)
        if size := max(known + added_bytes, 0):
            self._bytes_by_session[session_id] = size
        self.total_bytes += size - known

    def measure(self, session_id: str) -> None:
        size = 0
        with suppress(FileNotFoundError), os.scandir(self.folder(session_id)) as entries:
            size = sum(entry.stat(follow_symlinks=False).st_size for entry in entries)
        self.count(session_id, size - self._bytes_by_session.get(session_id, 0))

    def remove(self, session_id: str) -> None:
        try:
            super().remove(session_id)
        finally:
            self.measure(session_id)

    def remove_run(self, session_id: str, run_id: str) -> None:
        file = self.file(session_id, run_id + RAW_SUFFIX)
        with suppress(FileNotFoundError):
            size = file.stat().st_size
            file.unlink()
            self.count(session_id, -size)

    def page(
        self, session_id: str, run_id: str, after_raw_seq: int | None = None, limit: int | None = None
    ) -> RawPage:
        runs.get_in_session(self.db, session_id, run_id)
        try:
            with self.file(session_id, run_id + RAW_SUFFIX).open("rb") as file:
                return read_page(file, after_raw_seq or 0, limit or PAGE_EVENTS_DEFAULT)
        except FileNotFoundError:
            return {"items": [], "skipped": 0}
        except OSError as error:
            raise storage_error(error) from None


def read_page(file: BinaryIO, after_raw_seq: int, limit: int) -> RawPage:
    page: RawPage = {"items": [], "skipped": 0}
    page_bytes = 0
    for line, size in _read_lines(file):
        if line is None:
            page["skipped"] += 1
        elif line["rawSeq"] <= after_raw_seq:
            page["skipped"] = 0  # Those were counted by an earlier page.
        else:
            page["items"].append(line)
            page_bytes += size
            if len(page["items"]) == limit or page_bytes >= PAGE_BYTES_MAX:
                break
    return page


def _read_lines(file: BinaryIO) -> Iterator[tuple[RawLine | None, int]]:
    """Each line and its size, with None for one that is torn or of the wrong shape."""
    check = check_for(RawLine)
    for text in file:
        try:
            yield check(orjson.loads(text)), len(text)
        except (orjson.JSONDecodeError, InvalidValueError):
            yield None, len(text)


class RawWriter:
    """Appends one session's lines, to the file of whichever run it is told."""

    def __init__(self, files: RawFiles, session_id: str) -> None:
        self._files = files
        self._session_id = session_id
        self._run_id: str | None = None
        self._file: BinaryIO | None = None
        self._raw_seq: int | None = None

    def write(self, run_id: str, lines: Sequence[tuple[Sequence[bytes], Sequence[Body]]]) -> None:
        if run_id != self._run_id:
            self.close()
            self._run_id, self._raw_seq = run_id, None
        try:
            file = self._file or self._open(run_id)
            self._files.count(self._session_id, file.write(self._render(lines)))
            file.flush()
        except OSError as error:
            self._files.db.counters.raw_failures += 1
            _logger.warning("The raw file of run %s could not be written: %s", run_id, error)
            self.close()

    def close(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
            self._file = None

    def _open(self, run_id: str) -> BinaryIO:
        self._files.folder(self._session_id).mkdir(parents=True, exist_ok=True)
        file = self._file = self._files.file(self._session_id, run_id + RAW_SUFFIX).open("a+b")
        if self._raw_seq is None:
            file.seek(0)
            self._raw_seq = max((line["rawSeq"] for line, _size in _read_lines(file) if line), default=0)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 1, 0))
        if file.read(1) not in (b"", b"\n"):  # The last line is torn.
            self._files.count(self._session_id, file.write(b"\n"))
        return file

    def _render(self, lines: Sequence[tuple[Sequence[bytes], Sequence[Body]]]) -> bytes:
        raw_seq = self._raw_seq or 0
        rendered = []
        for raws, bodies in lines:
            if label := _label(bodies):
                for raw in raws:
                    raw_seq += 1
                    rendered.append(b'{"rawSeq":%d,%b,"raw":%b}\n' % (raw_seq, label, raw))
        self._raw_seq = raw_seq
        return b"".join(rendered)


def _label(bodies: Sequence[Body]) -> bytes | None:
    """The fields that say what a line became, or None if it must not be kept."""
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
