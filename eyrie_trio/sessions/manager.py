"""The daemon's live sessions: made when a command needs one, and gone when they end."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import trio

from eyrie_trio.concurrency import Pulse
from eyrie_trio.protocol.errors import EyrieError, conflict, over_limit
from eyrie_trio.protocol.limits import LIVE_SESSIONS_MAX
from eyrie_trio.sessions.services import Services
from eyrie_trio.sessions.session import LiveSession
from eyrie_trio.store.entities import sessions


class SessionManager:
    def __init__(self, services: Services, nursery: trio.Nursery) -> None:
        self.services = services
        self._nursery = nursery
        self._live: dict[str, LiveSession] = {}
        # Secret answers, by session. They outlast an agent's process, but not the daemon.
        self._secrets: defaultdict[str, set[str]] = defaultdict(set)
        self._being_stopped: list[str] = []
        self._stop_finished = Pulse()
        self._is_shutting_down = False

    def find(self, session_id: str) -> LiveSession | None:
        live = self._live.get(session_id)
        return None if live is None or live.has_ended else live

    async def get_or_start(self, session_id: str) -> LiveSession:
        """The live session, ready for a command. Submit it before any other await, or it may end again."""
        while True:
            await self._stop_finished.until(lambda: session_id not in self._being_stopped)
            if (live := self.find(session_id)) is None or not live.is_stopping:
                break
            await live.wait_until_ended()
        sessions.require(self.services.db, session_id)
        if live:
            return live
        if self._is_shutting_down:
            raise conflict("The daemon is shutting down. Connect again.")
        if len(self._live) >= LIVE_SESSIONS_MAX:
            raise over_limit(
                f"{LIVE_SESSIONS_MAX} sessions have an agent running. Close one with session.close."
            )
        live = self._live[session_id] = LiveSession(self.services, session_id, self._secrets[session_id])
        self._nursery.start_soon(self._run, live)
        return live

    async def _run(self, live: LiveSession) -> None:
        await live.run()
        if self._live.get(live.id) is live:
            del self._live[live.id]
            if not live.secrets:
                del self._secrets[live.id]

    async def stop(self, session_id: str) -> None:
        """Returns with the session's nursery ended, so that the caller's next transaction meets no other."""
        self._being_stopped.append(session_id)
        try:
            while live := self.find(session_id):
                await live.stop()
        finally:
            self._being_stopped.remove(session_id)
            self._stop_finished.fire()

    def share_secrets(self, session_id: str, fork_id: str) -> None:
        """A fork's agent remembers what the original's was told."""
        if secrets := self._secrets.get(session_id):
            self._secrets[fork_id] = set(secrets)

    async def stop_many(self, session_ids: Iterable[str]) -> None:
        """Stops them side by side. One that cannot be written is left to keep trying, without its agent."""

        async def stop(session_id: str) -> None:
            with suppress(EyrieError):
                await self.stop(session_id)

        async with trio.open_nursery() as nursery:
            for session_id in session_ids:
                if self.find(session_id):
                    nursery.start_soon(stop, session_id)

    async def shut_down(self) -> None:
        self._is_shutting_down = True
        await self.stop_many(list(self._live))
