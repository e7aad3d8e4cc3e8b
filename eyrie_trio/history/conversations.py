"""`history.list` and `history.import`: conversations in the agents' own files, which are only ever read."""

import zlib
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

import trio

from eyrie_trio import host
from eyrie_trio.board.places import host_path
from eyrie_trio.board.service import Workspace
from eyrie_trio.concurrency import give_way
from eyrie_trio.history.building import Builder
from eyrie_trio.history.native_files import cwd_of, entries_of, meaning, survey
from eyrie_trio.history.native_log import NativeLog
from eyrie_trio.processes.environment import environment_for
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, not_found
from eyrie_trio.protocol.limits import LIST_ITEMS_DEFAULT, NAME_CHARS_MAX
from eyrie_trio.providers.common.history import HistoryFiles, Reader
from eyrie_trio.sessions.catalog import Catalog
from eyrie_trio.sessions.services import Services
from eyrie_trio.store.db.rows import listing, read_cursor, require_given, without_absent
from eyrie_trio.store.log import ancestry
from eyrie_trio.store.log.effects import title_from
from eyrie_trio.store.tables import sessions


async def list_conversations(
    services: Services,
    environment: Mapping[str, str] | None,
    provider_id: str,
    cwd: str | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> shapes.Listing[shapes.Conversation]:
    """Only the files of this page are opened, and each is parsed only as far as its first prompt."""
    history, files = _history_of(services.catalog, environment, provider_id)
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
    known = ancestry.sessions_continuing(
        services.db, provider_id, [row[0]["providerSessionId"] for row in rows]
    )
    return listing(
        rows, limit, lambda each: each | without_absent(sessionId=known.get(each["providerSessionId"]))
    )


async def import_conversation(
    workspace: Workspace,
    environment: Mapping[str, str] | None,
    provider_id: str,
    conversation_id: str,
    task_id: str | None = None,
    cwd: str | None = None,
) -> shapes.Session:
    builder = Builder(workspace)
    db = builder.services.db
    require_given(db, task=task_id)

    def existing() -> shapes.Session | None:
        known = ancestry.sessions_continuing(db, provider_id, [conversation_id])
        return sessions.get(db, known[conversation_id]) if known else None

    history, files = _history_of(builder.services.catalog, environment, provider_id)
    if session := existing():
        return session
    path = files.get(conversation_id)
    try:
        reader = await _survey(history, path, whole=True) if path else None
        if not (path and reader and reader.title):
            raise not_found("conversation", conversation_id)
        place = builder.place_import(task_id, cwd, "conversation", cwd_of(reader))
        title = await _title(history, conversation_id, path, reader.title)
        with builder.draft(provider_id) as draft_id:
            log = NativeLog(builder.services, draft_id, conversation_id, title)
            for entries in entries_of(history, path):
                log.add(meaning(reader, entry) for entry in entries)
                await give_way()
            log.finish(path)
            return existing() or builder.reveal(  # Another request may have been quicker.
                draft_id, place, provider_session_id=conversation_id, imported_from=conversation_id
            )
    except OSError as error:
        raise EyrieError("storage.failed", f"{path} could not be read: {error.strerror}.") from None


def _history_of(
    catalog: Catalog, environment: Mapping[str, str] | None, provider_id: str
) -> tuple[HistoryFiles, dict[str, Path]]:
    entry = catalog.entry(provider_id)
    if (history := entry.dialect.history) is None:
        message = f"The provider {provider_id} has no history files that can be read."
        raise EyrieError("provider.unsupported", message)
    files = history.files(environment_for(entry.program, environment))
    return history, {name: path for name, path in files.items() if name.isprintable() and path.is_file()}


def _newest_first(files: dict[str, Path]) -> list[tuple[tuple[int, int], str]]:
    """Each id with its place in the list, which is also a cursor: its file's time, and a tiebreak."""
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
            await give_way()
            if not whole and reader.title and cwd_of(reader):
                break
    return reader


async def _title(history: HistoryFiles, conversation_id: str, path: Path, first_prompt: str) -> str:
    name = await trio.to_thread.run_sync(history.name, conversation_id, path)
    return (name or "").strip()[:NAME_CHARS_MAX] or title_from(first_prompt)
