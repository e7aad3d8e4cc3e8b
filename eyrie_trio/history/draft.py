"""Building a fork or an import as a draft: a hidden session that appears whole or not at all."""

import os
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Final

from eyrie_trio.board.places import BoardRequest, Place
from eyrie_trio.concurrency import yield_to_others
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.requests import KIND_OF_EVENT
from eyrie_trio.protocol.shapes import Event
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.log import copy, read
from eyrie_trio.store.log.copy import AfterRun, LogCopy
from eyrie_trio.store.tables import sessions
from eyrie_trio.store.tables.runs import undone_stretches
from eyrie_trio.store.tables.sessions import SessionRow

BATCH_EVENTS: Final = 250


class Excerpt:
    """A session's log up to one event, read in batches for a fork or an archive.

    Unless `include_rewound` is set, rewound runs and the rewinds' own runs are left out, and the rest is
    numbered without gaps. A background job may have begun before such runs and ended during them. Its events
    from those runs are "rescued": they are kept, in a background run of their own.
    """

    def __init__(self, db: Database, session: SessionRow, through_seq: int, *, include_rewound: bool) -> None:
        self._db = db
        self._session_id = session.id
        self._through_seq = through_seq
        self._stretches = [] if include_rewound else undone_stretches(db, session, through_seq)
        self._old_seqs = array("q")  # For each event of the excerpt, its number in the log.
        self._run_after_seq = 0
        self._pending_requests: set[tuple[str, str]] = set()
        self._last_rescued: Event | None = None  # Set while such a background run is open.

    def batches(self) -> Iterator[list[Event]]:
        """Yields the events in batches. Raises if the session is deleted between two of them."""
        after_seq = 0
        while after_seq < self._through_seq:
            session = sessions.require(self._db, self._session_id)
            page = read.page_after(self._db, session, after_seq, self._through_seq, "full", BATCH_EVENTS)
            events, after_seq = read.decoded(page["events"]), page["throughSeq"]
            if self._stretches:
                events = [self._renumber(kept) for event in events for kept in self._kept_of(event)]
            yield events
        yield [self._renumber(ending) for ending in self._end_rescue()]

    def new_seq(self, seq: int) -> int:
        """Converts a number in the log to a number in the excerpt, among the events read so far."""
        return bisect_right(self._old_seqs, seq) if self._stretches else min(seq, self._through_seq)

    def _kept_of(self, event: Event) -> list[Event]:
        if not self._is_kept(event):
            return []
        if not self._is_undone(event["sessionSeq"]):
            return [*self._end_rescue(), event]
        previous, self._last_rescued = self._last_rescued, event.copy()
        if previous is None:
            return [_at_place_of(event, type="run.started", kind="background"), event]
        event["runId"] = self._last_rescued["runId"] = previous["runId"]
        return [event]

    def _is_kept(self, event: Event) -> bool:
        """Whether an event is kept. It is if the start of its message, tool call or request was."""
        is_kept = not self._is_undone(event.get("openedSeq") or event["sessionSeq"])
        if kind := KIND_OF_EVENT.get(event["type"]):
            request = (kind.name, event[kind.id_field])
            if event["type"].endswith(".resolved"):
                is_kept = request in self._pending_requests
                self._pending_requests.discard(request)
            elif is_kept:
                self._pending_requests.add(request)
        return is_kept

    def _is_undone(self, seq: int) -> bool:
        return any(start < seq <= end for start, end in self._stretches)

    def _end_rescue(self) -> list[Event]:
        last, self._last_rescued = self._last_rescued, None
        return [_at_place_of(last, type="run.completed", status="completed")] if last else []

    def _renumber(self, event: Event) -> Event:
        self._old_seqs.append(event["sessionSeq"])
        seq = event["sessionSeq"] = len(self._old_seqs)
        event["seq"] = seq - self._run_after_seq
        if "openedSeq" in event:
            event["openedSeq"] = self.new_seq(event["openedSeq"])
        if event["type"] == "run.completed":
            self._run_after_seq = seq
        return event


def _at_place_of(event: Event, **fields: str) -> Event:
    envelope = ("sessionId", "runId", "providerId", "sessionSeq", "createdAt")
    return {**fields, **{name: event[name] for name in envelope}}


def uploads_in(events: Iterable[Event]) -> Iterator[dict[str, str]]:
    """Yields each map in the events that names an upload. Changing the map changes its event."""
    for event in events:
        if event["type"] == "message.user":
            yield from (part for part in event.get("parts", ()) if part["type"] in ("image", "file"))
        elif event["type"] == "tool.completed":
            yield from event.get("images", ())


@contextmanager
def begin(request: BoardRequest, provider_id: str) -> Iterator[str]:
    """Makes a draft and yields its id. The draft is deleted unless the block reveals it."""
    draft_id = copy.begin_draft(request.db, provider_id)
    try:
        yield draft_id
    finally:
        with suppress(EyrieError):  # If this fails, the next daemon deletes the draft.
            if not sessions.find(request.db, draft_id):
                copy.abandon_draft(request.db, draft_id)
                request.wake_reaper()


async def copy_log(
    request: BoardRequest,
    draft_id: str,
    batches: Iterable[list[shapes.Event]],
    read_upload: Callable[[str], bytes],
    after_run: AfterRun | None = None,
) -> int:
    """Copies events, and the uploads that they name, under new ids. Returns how many events came."""
    log = LogCopy(request.db, draft_id, after_run)
    new_ids: dict[str, str] = {}
    for events in batches:
        for upload in uploads_in(events):
            if (old_id := upload["uploadId"]) not in new_ids:
                data = read_upload(old_id)
                new_ids[old_id] = request.services.uploads.store(draft_id, data, upload["mimeType"])
                await yield_to_others()
            upload["uploadId"] = new_ids[old_id]
        log.add(events)
        await yield_to_others()
    log.finish()
    return log.last_seq


def place_import(
    request: BoardRequest, task_id: str | None, cwd: str | None, source: str, own_cwd: str | None
) -> Place:
    """Places an import. Without a task or a `cwd`, it goes to the directory that its source names."""
    if task_id is None and cwd is None:
        if not (own_cwd and os.path.isdir(own_cwd)):
            message = f"The {source}'s directory ({own_cwd or 'unknown'}) is not on this machine. Give a cwd."
            raise EyrieError("workingDir.missing", message)
        cwd = own_cwd
    return request.places.choose(task_id, cwd, is_ephemeral=False)


def reveal(request: BoardRequest, draft_id: str, place: Place, **columns: Any) -> shapes.Session:
    with request.db.transaction():
        title = columns.get("title") or copy.suggested_title(request.db, draft_id)
        # The copied log may have set these, but they described the original's agent.
        defaults = {"options": "{}", "provider_session_id": None}
        copy.reveal_draft(request.db, draft_id, **{**defaults, **place(draft_id, title), **columns})
    return sessions.get(request.db, draft_id)
