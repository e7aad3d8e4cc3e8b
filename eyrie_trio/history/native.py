"""`history.list` and `history.import`: conversations in the agents' own files, which are only ever read."""

import codecs
import os
import sys
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio import host
from eyrie_trio.board.places import BoardRequest, host_path
from eyrie_trio.concurrency import yield_to_others
from eyrie_trio.history import draft
from eyrie_trio.processes.environment import environment_for
from eyrie_trio.protocol import events, shapes
from eyrie_trio.protocol.errors import EyrieError, not_found
from eyrie_trio.protocol.events import Body, Notice, RunCompleted, SessionUpdated, ToolCompleted
from eyrie_trio.protocol.limits import KIB, LIST_ITEMS_DEFAULT, NAME_CHARS_MAX, TIME_MS_MAX, UPLOAD_BYTES_MAX
from eyrie_trio.protocol.scalars import without_absent
from eyrie_trio.providers.common.history import (
    COMPRESSED_SUFFIX,
    Entry,
    Extent,
    HistoryFiles,
    ImportedPrompt,
    Picture,
    Reader,
    open_uncompressed,
)
from eyrie_trio.providers.common.lines import LineReader
from eyrie_trio.sessions.live.context import Services
from eyrie_trio.sessions.live.output import keep_pictures
from eyrie_trio.store.db.rows import listing, read_cursor, require_given
from eyrie_trio.store.log import ancestry, copy
from eyrie_trio.store.log.append import Log
from eyrie_trio.store.log.effects import title_from
from eyrie_trio.store.tables import sessions
from eyrie_trio.store.tables.queue import UserPrompt

_CHUNK_BYTES: Final = 128 * KIB


# Reading an agent's own file with its dialect's reader. Only errors of the disk are raised.


def survey(reader: Reader, entries: Iterable[Entry | None]) -> None:
    for entry in filter(None, entries):
        with suppress(Exception):  # The import counts such an entry as skipped.
            reader.survey(entry)


def cwd_of(reader: Reader) -> str | None:
    return reader.cwd if isinstance(reader.cwd, str) and "\0" not in reader.cwd else None


def events_of(reader: Reader, entry: Entry | None) -> Sequence[Body] | None:
    try:
        return None if entry is None else reader.read(entry)
    except Exception:  # A shape that no reader foresaw costs one entry, not the conversation.
        return None


def entries_of(history: HistoryFiles, path: Path) -> Generator[list[Entry | None], None, None]:
    """Yields a file's entries in batches. None stands for a line that is torn or is not a JSON object."""
    entries: list[Entry | None] = []

    def collect(entry: Entry) -> Sequence[Body]:
        entries.append(entry)
        return ()

    lines = LineReader(collect)
    for extent in history.extents(path):
        for chunk in _chunks(extent):
            line_count = len(lines.feed(chunk))
            yield entries + [None] * (line_count - len(entries))
            entries.clear()


def _chunks(extent: Extent) -> Iterator[bytes]:
    """Yields a file's bytes up to the size that it had when opened, as its agent may still be writing."""
    with open_uncompressed(extent.path) as file:
        whole = sys.maxsize if extent.path.suffix == COMPRESSED_SUFFIX else os.fstat(file.fileno()).st_size
        left = whole if extent.size is None else extent.size
        mark = codecs.BOM_UTF8
        while left > 0 and (chunk := file.read(min(left, _CHUNK_BYTES))):
            left -= len(chunk)
            yield chunk.removeprefix(mark)
            mark = b""
    yield b"\n"


class NativeLog:
    def __init__(self, services: Services, draft_id: str, provider_session_id: str, title: str) -> None:
        self._db = services.db
        self._uploads = services.uploads
        self._draft_id = draft_id
        self._skipped = 0
        self._ending: RunCompleted | None = None  # Held back, since a command may outlast its turn.
        with copy.writing_draft(self._db, draft_id) as log:
            log.append([SessionUpdated(provider_session_id, title=title)])

    def add(self, entries: Iterable[Sequence[Body] | None]) -> None:
        """Appends the events of each entry. None stands for an entry that was not understood."""
        bodies: list[tuple[Body, UserPrompt | None]] = []
        for entry in entries:
            self._skipped += entry is None
            # Images are stored first, as each takes a transaction of its own.
            for body in entry or ():
                if isinstance(body, ToolCompleted):
                    self._skipped += len(keep_pictures(self._uploads, self._draft_id, body))
                bodies.append((body, self._prompt(body) if isinstance(body, ImportedPrompt) else None))
        with copy.writing_draft(self._db, self._draft_id) as log:
            for body, prompt in bodies:
                self._write(log, body, prompt)

    def finish(self, path: Path) -> None:
        with copy.writing_draft(self._db, self._draft_id) as log:
            if self._skipped:
                count = "1 entry" if self._skipped == 1 else f"{self._skipped} entries"
                text = f"Skipped {count} of {path.name}: torn, or of a kind that is not known."
                log.append([Notice("warning", "history.skipped", text)])
            self._end_turn(log)

    def _write(self, log: Log, body: Body, prompt: UserPrompt | None) -> None:
        steers = isinstance(body, ImportedPrompt) and body.steers and log.run
        if prompt and not steers:
            self._end_turn(log)
        if body.occurred_at and 0 < body.occurred_at <= TIME_MS_MAX:
            log.tail.now = body.occurred_at
        if prompt and steers:
            log.append([prompt.as_event()])
        elif prompt:
            log.begin(prompt)
        elif isinstance(body, RunCompleted):
            self._ending = body
        elif log.run or isinstance(body, events.MessageCompleted | events.ToolStarted):
            if not log.run:  # The file has lost the prompt that this answers.
                log.begin(UserPrompt(""))
            log.append([body])

    def _end_turn(self, log: Log) -> None:
        ending, self._ending = self._ending or RunCompleted("interrupted"), None
        if log.run:
            ending.run_id = log.run.id
            log.append([ending])

    def _prompt(self, asked: ImportedPrompt) -> UserPrompt:
        if all(isinstance(part, str) for part in asked.parts):
            return UserPrompt(asked.text)
        return UserPrompt(asked.text, [self._part(part) for part in asked.parts])

    def _part(self, part: str | Picture) -> shapes.Part:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        with suppress(ValueError):
            if 0 < len(data := part.decode()) <= UPLOAD_BYTES_MAX:
                upload_id = self._uploads.store(self._draft_id, data, part.mime_type)
                return {"type": "image", "uploadId": upload_id, "mimeType": part.mime_type}
        self._skipped += 1
        return {"type": "text", "text": part.as_text()}


async def list_conversations(
    request: BoardRequest,
    provider_id: str,
    cwd: str | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> shapes.Listing[shapes.Conversation]:
    """Lists conversations. Only this page's files are opened, each only as far as its first prompt."""
    history, files = _history_of(request, provider_id)
    directory = cwd and host_path("cwd", cwd)
    after = tuple(read_cursor(cursor, [2**62, 0]))
    rows = []
    for place, conversation_id in _newest_first(files):
        if place >= after:
            continue
        with suppress(OSError):  # It was removed meanwhile, or is not ours to read.
            reader = await _survey(history, files[conversation_id], whole=False)
            if reader.title and (own_cwd := cwd_of(reader)) and directory in (None, host.real_path(own_cwd)):
                title = await _title(history, conversation_id, files[conversation_id], reader.title)
                conversation = shapes.Conversation(
                    providerSessionId=conversation_id, cwd=own_cwd, title=title, updatedAt=place[0]
                )
                rows.append((conversation, *place))
        if len(rows) > (limit or LIST_ITEMS_DEFAULT):
            break
    ids = [row[0]["providerSessionId"] for row in rows]
    known = ancestry.sessions_continuing(request.db, provider_id, ids)
    return listing(rows, limit, lambda it: it | without_absent(sessionId=known.get(it["providerSessionId"])))


async def import_conversation(
    request: BoardRequest,
    provider_id: str,
    provider_session_id: str,
    task_id: str | None = None,
    cwd: str | None = None,
) -> shapes.Session:
    db = request.db
    require_given(db, task=task_id)

    def existing() -> shapes.Session | None:
        known = ancestry.sessions_continuing(db, provider_id, [provider_session_id])
        return sessions.get(db, known[provider_session_id]) if known else None

    history, files = _history_of(request, provider_id)
    if session := existing():
        return session
    path = files.get(provider_session_id)
    try:
        reader = await _survey(history, path, whole=True) if path else None
        if not (path and reader and reader.title):
            raise not_found("conversation", provider_session_id)
        place = draft.place_import(request, task_id, cwd, "conversation", cwd_of(reader))
        title = await _title(history, provider_session_id, path, reader.title)
        with draft.begin(request, provider_id) as draft_id:
            log = NativeLog(request.services, draft_id, provider_session_id, title)
            for entries in entries_of(history, path):
                log.add(events_of(reader, entry) for entry in entries)
                await yield_to_others()
            log.finish(path)
            columns = {"provider_session_id": provider_session_id, "imported_from": provider_session_id}
            # Another request may have been quicker.
            return existing() or draft.reveal(request, draft_id, place, **columns)
    except OSError as error:
        raise EyrieError("storage.failed", f"{path} could not be read: {error.strerror}.") from None


def _history_of(request: BoardRequest, provider_id: str) -> tuple[HistoryFiles, dict[str, Path]]:
    entry = request.catalog.entry(provider_id)
    if (history := entry.dialect.history) is None:
        message = f"The provider {provider_id} has no history files that can be read."
        raise EyrieError("provider.unsupported", message)
    files = history.files(environment_for(entry.program, request.environment))
    return history, {name: path for name, path in files.items() if name.isprintable() and path.is_file()}


def _newest_first(files: dict[str, Path]) -> list[tuple[tuple[int, int], str]]:
    """Sorts the conversations by their files' times and a tiebreak. That pair is also the cursor."""
    places = []
    for name, path in files.items():
        with suppress(OSError):
            places.append(((path.stat().st_mtime_ns // 1_000_000, zlib.crc32(name.encode())), name))
    return sorted(places, reverse=True)


async def _survey(history: HistoryFiles, path: Path, *, whole: bool) -> Reader:
    reader = history.reader()
    with closing(entries_of(history, path)) as batches:
        for entries in batches:
            survey(reader, entries)
            await yield_to_others()
            if not whole and reader.title and cwd_of(reader):
                break
    return reader


async def _title(history: HistoryFiles, conversation_id: str, path: Path, first_prompt: str) -> str:
    name = await trio.to_thread.run_sync(history.name, conversation_id, path)
    return (name or "").strip()[:NAME_CHARS_MAX] or title_from(first_prompt)
