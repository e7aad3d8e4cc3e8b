"""Brings the catalog up to date on the models and modes that an agent offers, before a choice is checked."""

from contextlib import suppress

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import ProviderError
from eyrie_trio.server.request import Request
from eyrie_trio.store.tables import sessions


async def ask_agent(request: Request, provider_id: str, cwd: str, *, trusted: bool) -> None:
    with suppress(ProviderError):  # Its first turn says what is wrong with it.
        await request.catalog.ask(provider_id, cwd, trusted=trusted)


def offered_now(request: Request, session_id: str) -> shapes.SessionOptions | None:
    if (live := request.manager.find(session_id)) and (running := live.provider.running):
        provider_id = sessions.require(request.db, session_id).provider_id
        return request.catalog.learn(provider_id, session_id, running.agent.options())
    return None
