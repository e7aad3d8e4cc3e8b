"""Writing what a dialect's reader finds into a draft's log, as turns with their own times."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import (
    Body,
    MessageCompleted,
    Notice,
    RunCompleted,
    SessionUpdated,
    ToolCompleted,
    ToolStarted,
)
from eyrie_trio.protocol.limits import TIME_MS_MAX, UPLOAD_BYTES_MAX
from eyrie_trio.providers.common.history import Asked, Picture
from eyrie_trio.sessions.output import keep_pictures
from eyrie_trio.sessions.services import Services
from eyrie_trio.store.log import copy
from eyrie_trio.store.log.append import Log
from eyrie_trio.store.tables.queue import UserPrompt


class NativeLog:
    def __init__(self, services: Services, draft_id: str, provider_session_id: str, title: str) -> None:
        self._db = services.db
        self._uploads = services.uploads
        self._draft_id = draft_id
        self._skipped = 0
        self._ending: RunCompleted | None = None  # Held back, since a command may outlast its turn.
        with copy.writing_draft(self._db, draft_id) as log:
            log.append([SessionUpdated(provider_session_id, title=title)])

    def add(self, meanings: Iterable[Sequence[Body] | None]) -> None:
        """Takes what each entry means. None is an entry that was not understood."""
        bodies: list[tuple[Body, UserPrompt | None]] = []
        for meaning in meanings:
            self._skipped += meaning is None
            # Images are stored first, as each takes a transaction of its own.
            for body in meaning or ():
                if isinstance(body, ToolCompleted):
                    self._skipped += len(keep_pictures(self._uploads, self._draft_id, body))
                bodies.append((body, self._prompt(body) if isinstance(body, Asked) else None))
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
        steers = isinstance(body, Asked) and body.steers and log.run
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
        elif log.run or isinstance(body, MessageCompleted | ToolStarted):
            if not log.run:  # The file has lost the prompt that this answers.
                log.begin(UserPrompt("", None, None))
            log.append([body])

    def _end_turn(self, log: Log) -> None:
        ending, self._ending = self._ending or RunCompleted("interrupted"), None
        if log.run:
            ending.run_id = log.run.id
            log.append([ending])

    def _prompt(self, asked: Asked) -> UserPrompt:
        if all(isinstance(part, str) for part in asked.parts):
            return UserPrompt(asked.text, None, None)
        return UserPrompt(asked.text, [self._part(part) for part in asked.parts], None)

    def _part(self, part: str | Picture) -> shapes.Part:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        with suppress(ValueError):
            if 0 < len(data := part.decode()) <= UPLOAD_BYTES_MAX:
                upload_id = self._uploads.store(self._draft_id, data, part.mime_type)
                return {"type": "image", "uploadId": upload_id, "mimeType": part.mime_type}
        self._skipped += 1
        return {"type": "text", "text": part.as_text()}
