"""Search, and the agents' own conversations. The latter are imported on first use, for a quick start."""

from collections.abc import Awaitable

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.methods.history import HistoryMethods, SearchMethods
from eyrie_trio.server.handlers.table import handles
from eyrie_trio.server.request import Request

handles(SearchMethods.query).by(lambda request: request.parts.search.query)


@handles(HistoryMethods.list)
def _list(
    request: Request,
    provider_id: str,
    cwd: str | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> Awaitable[shapes.Listing[shapes.Conversation]]:
    from eyrie_trio.history.native import list_conversations

    return list_conversations(request.services, request.caller.environment, provider_id, cwd, limit, cursor)


@handles(HistoryMethods.import_)
def _import(
    request: Request,
    provider_id: str,
    provider_session_id: str,
    task_id: str | None = None,
    cwd: str | None = None,
) -> Awaitable[shapes.Session]:
    from eyrie_trio.history.native import import_conversation

    return import_conversation(
        request.workspace, request.caller.environment, provider_id, provider_session_id, task_id, cwd
    )
