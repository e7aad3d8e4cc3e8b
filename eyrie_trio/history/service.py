"""The history methods. All but search are imported on first use, which keeps `zipfile` out of start-up."""

from typing import Any

from eyrie_trio.history.search import Search
from eyrie_trio.protocol import shapes
from eyrie_trio.workspace.service import Workspace


class History:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._services = workspace.manager.services
        self.search = Search(self._services.db)

    async def fork(self, **params: Any) -> shapes.Session:
        from eyrie_trio.history.forks import fork

        return await fork(self._workspace, **params)

    async def export(self, **params: Any) -> shapes.Exported:
        from eyrie_trio.history.exports import export

        return await export(self._services, **params)

    async def import_archive(self, **params: Any) -> shapes.Session:
        from eyrie_trio.history.archive_import import import_archive

        return await import_archive(self._workspace, **params)

    async def list_conversations(self, **params: Any) -> shapes.Listing[shapes.Conversation]:
        from eyrie_trio.history.conversations import list_conversations

        return await list_conversations(self._services.catalog, **params)

    async def import_conversation(self, **params: Any) -> shapes.Session:
        from eyrie_trio.history.conversations import import_conversation

        return await import_conversation(self._workspace, **params)
