"""Methods about the past: search, and the conversations in agents' own files."""

from __future__ import annotations

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.methods.table import Namespace
from eyrie_trio.protocol.scalars import Id, ListLimit, Name, PathText
from eyrie_trio.protocol.shapes import Listing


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
