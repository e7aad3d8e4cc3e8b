"""Methods that read the past: logs, runs, uploads, search, and the conversations in agents' own files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.limits import NAME_CHARS_MAX
from eyrie_trio.protocol.methods.table import Namespace
from eyrie_trio.protocol.scalars import Id, ListLimit, Name, PageLimit, PathText, Seq
from eyrie_trio.protocol.shapes import Listing, Run
from eyrie_trio.protocol.validation import Between

WindowMs = Annotated[int, Between(16, 250)]
PartOfPath = Annotated[str, Between(0, NAME_CHARS_MAX)]
Diffs = list[shapes.Diff]  # In a class with a method `list`, that name is taken.


class RunMethods(Namespace, prefix="run."):
    async def get(self, run_id: Id) -> Run:
        """Returns the run."""

    async def diff(
        self, run_id: Id, *, path: PathText | None = None, since_run_id: Id | None = None
    ) -> Diffs:
        """Returns the diffs of the files that the run changed, or of those at or under `path`.

        With `sinceRunId`, it returns the net change from the start of that run to the end of this one. If the
        change was not recorded, the error says why.
        """

    async def list(
        self, session_id: Id, *, limit: ListLimit | None = None, cursor: Id | None = None
    ) -> Listing[Run]:
        """Lists a session's runs, oldest first."""


class UsageMethods(Namespace, prefix="usage."):
    async def list(
        self,
        *,
        project_id: Id | None = None,
        since: Seq | None = None,
        until: Seq | None = None,
        group_by: Sequence[shapes.UsageGroup] | None = None,
    ) -> Listing[shapes.UsageTotal]:
        """Adds up what was used from the time `since` to just before `until`, by deleted sessions too.

        There is one item for each group, in the order of `groupBy`'s keys, or one in all without it.
        """


class UploadMethods(Namespace, prefix="upload."):
    async def create(self, session_id: Id, data: bytes, mime_type: Name) -> shapes.Upload:
        """Stores an image or another file, which the session's prompts can then name by id."""

    async def get(self, session_id: Id, upload_id: Id) -> shapes.Upload:
        """Returns an upload, with its `data`."""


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
        """Returns a page of the log: the oldest events above `afterSeq`, or the newest below `beforeSeq`."""

    async def subscribe(
        self,
        session_id: Id,
        *,
        after_seq: Seq | None = None,
        view: shapes.View | None = None,
        window_ms: WindowMs | None = None,
    ) -> shapes.Subscribed:
        """Replays the log in `view` and then follows it live, as `events` notifications.

        `windowMs` shortens the time for which the daemon gathers deltas, so that text streams more smoothly.
        """


class RequestMethods(Namespace, prefix="request."):
    async def list(
        self, *, project_id: Id | None = None, limit: ListLimit | None = None, cursor: Id | None = None
    ) -> Listing[shapes.ApprovalRequest | shapes.InputRequest]:
        """Lists the pending `approval.requested` and `input.requested` of all sessions, oldest first."""


class SearchMethods(Namespace, prefix="search."):
    async def query(
        self,
        text: Name,
        *,
        project_id: Id | None = None,
        session_id: Id | None = None,
        include_archived: bool | None = None,
        limit: ListLimit | None = None,
        cursor: Id | None = None,
    ) -> Listing[shapes.SearchHit]:
        """Finds `text` literally, ignoring case, in finished messages and tool titles. Newest first."""


class FileMethods(Namespace, prefix="file."):
    async def search(
        self, session_id: Id, text: PartOfPath, *, limit: ListLimit | None = None
    ) -> shapes.FoundFiles:
        """Finds the files under the session's `cwd` whose path has the characters of `text` in order.

        Case is ignored, and so are the files that git ignores. An empty `text` matches every file.
        """


class HistoryMethods(Namespace, prefix="history."):
    async def list(
        self,
        provider_id: Id,
        *,
        cwd: PathText | None = None,
        limit: ListLimit | None = None,
        cursor: Id | None = None,
    ) -> Listing[shapes.Conversation]:
        """Lists the conversations in the agent's own files, newest first."""

    async def import_(
        self,
        provider_id: Id,
        provider_session_id: Id,
        *,
        task_id: Id | None = None,
        cwd: PathText | None = None,
    ) -> shapes.Session:
        """Makes a session that continues a conversation of `history.list`.

        A repeat returns the same session.
        """
