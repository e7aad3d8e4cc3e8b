"""What forks and imports share: a session that is built unseen, and appears whole or not at all."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from eyrie_trio.board.service import Workspace
from eyrie_trio.concurrency import give_way
from eyrie_trio.history.reading import uploads_in
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.store.log import copy
from eyrie_trio.store.log.copy import AfterRun, LogCopy
from eyrie_trio.store.tables import sessions

Place = Callable[[str, str | None], Mapping[str, str | None]]
"""Given its id and title, a new session's task, project and directory. It is called in a transaction."""


class Builder:
    def __init__(self, workspace: Workspace) -> None:
        self.services = workspace.manager.services
        self._db = self.services.db
        self._workspace = workspace

    @contextmanager
    def draft(self, provider_id: str) -> Iterator[str]:
        """The id of a draft, which is reaped unless the block reveals it."""
        draft_id = copy.begin_draft(self._db, provider_id)
        try:
            yield draft_id
        finally:
            with suppress(EyrieError):  # The next start abandons it then.
                if not sessions.find(self._db, draft_id):
                    copy.abandon_draft(self._db, draft_id)
                    self._workspace.reaper.wake()

    async def copy_log(
        self,
        draft_id: str,
        batches: Iterable[list[shapes.Event]],
        read_upload: Callable[[str], bytes],
        after_run: AfterRun | None = None,
    ) -> int:
        """Copies events, and the uploads that they name, under new ids. Returns how many events came."""
        copy = LogCopy(self._db, draft_id, after_run)
        new_ids: dict[str, str] = {}
        for events in batches:
            for upload in uploads_in(events):
                if (old_id := upload["uploadId"]) not in new_ids:
                    data = read_upload(old_id)
                    new_ids[old_id] = self.services.uploads.store(draft_id, data, upload["mimeType"])
                    await give_way()
                upload["uploadId"] = new_ids[old_id]
            copy.add(events)
            await give_way()
        copy.finish()
        return copy.last_seq

    def place(self, task_id: str | None, cwd: str | None, *, is_ephemeral: bool = False) -> Place:
        """Where `session.create` would put it. What that would refuse is refused now, before any copying."""
        places = self._workspace.places
        places.locate(task_id, cwd)
        return (
            (lambda *_: places.visit(task_id, cwd)) if is_ephemeral else partial(places.settle, task_id, cwd)
        )

    def place_import(self, task_id: str | None, cwd: str | None, source: str, own_cwd: str | None) -> Place:
        """With neither given, an import goes back to the directory that its source names."""
        if task_id is None and cwd is None:
            if not (own_cwd and os.path.isdir(own_cwd)):
                message = (
                    f"The {source}'s directory ({own_cwd or 'unknown'}) is not on this machine. Give a cwd."
                )
                raise EyrieError("workingDir.missing", message)
            cwd = own_cwd
        return self.place(task_id, cwd)

    def reveal(self, draft_id: str, place: Place, **columns: Any) -> shapes.Session:
        with self._db.transaction():
            title = columns.get("title") or copy.suggested_title(self._db, draft_id)
            # The copied log may have changed these, and speaks for another agent's process.
            defaults = {"options": "{}", "provider_session_id": None}
            copy.reveal_draft(self._db, draft_id, **{**defaults, **place(draft_id, title), **columns})
        return sessions.get(self._db, draft_id)
