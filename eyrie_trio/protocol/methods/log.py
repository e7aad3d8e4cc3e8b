"""Methods that read a session's log, and its runs and uploads."""

from __future__ import annotations

from typing import Annotated

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.methods.table import Namespace
from eyrie_trio.protocol.scalars import Id, ListLimit, Name, PageLimit, PathText, Seq
from eyrie_trio.protocol.shapes import Listing, Run
from eyrie_trio.protocol.validation import Between

WindowMs = Annotated[int, Between(16, 250)]
Diffs = list[shapes.Diff]  # In a class with a method `list`, that name is taken.


class RunMethods(Namespace, prefix="run."):
    async def get(self, run_id: Id) -> Run:
        """The run as it now is."""

    async def diff(
        self, run_id: Id, *, path: PathText | None = None, since_run_id: Id | None = None
    ) -> Diffs:
        """What the run changed in its checkout, or at or under `path`. If that is not known, it says why.

        With `sinceRunId`, it is the net change from before that run through this one.
        """

    async def list(
        self, session_id: Id, *, limit: ListLimit | None = None, cursor: Id | None = None
    ) -> Listing[Run]:
        """Lists a session's runs, oldest first."""


class UploadMethods(Namespace, prefix="upload."):
    async def create(self, session_id: Id, data: bytes, mime_type: Name) -> shapes.Upload:
        """Stores an image or another file for the session's prompts to name."""

    async def get(self, session_id: Id, upload_id: Id) -> shapes.Upload:
        """An upload, with its `data`."""


class EventsMethods(Namespace, prefix="events."):
    async def list(
        self,
        session_id: Id,
        *,
        after_seq: Seq | None = None,
        before_seq: Seq | None = None,
        limit: PageLimit | None = None,
        view: shapes.View | None = None,
    ) -> shapes.Page:
        """A page of the log: the oldest events above `afterSeq`, or the newest below `beforeSeq`."""

    async def subscribe(
        self,
        session_id: Id,
        *,
        after_seq: Seq | None = None,
        view: shapes.View | None = None,
        window_ms: WindowMs | None = None,
    ) -> shapes.Subscribed:
        """Replays the log in `view` and then follows it live, as `events` notifications.

        `windowMs` shortens the session's coalescing window while subscribed, for smooth text.
        """
