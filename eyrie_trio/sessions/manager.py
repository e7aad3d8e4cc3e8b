"""The manager of the live sessions, which starts one when a request needs it and drops it when it ends."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

import attrs
import trio

from eyrie_trio.protocol.errors import StorageError, conflict, over_limit
from eyrie_trio.protocol.limits import LIVE_SESSIONS_MAX
from eyrie_trio.protocol.shapes import Interrupter
from eyrie_trio.sessions.catalog import Catalog
from eyrie_trio.sessions.live.context import Memory, Services
from eyrie_trio.sessions.live.session import LiveSession
from eyrie_trio.sessions.live.state import Life, Process
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.db.rows import IdempotencyKey
from eyrie_trio.store.log import auto_continue
from eyrie_trio.store.tables import sessions


@attrs.define(eq=False)
class SessionManager:
    services: Services
    _nursery: trio.Nursery
    _idle_agents_max: int
    _after_session_ends: Callable[[], None]
    _live: dict[str, LiveSession] = attrs.Factory(dict)
    _memories: dict[str, Memory] = attrs.Factory(dict)
    _order_locks: WeakValueDictionary[str, trio.StrictFIFOLock] = attrs.Factory(WeakValueDictionary)
    _is_shutting_down: bool = False

    def find(self, session_id: str) -> LiveSession | None:
        live = self._live.get(session_id)
        return None if live is None or live.state.life is Life.ENDED else live

    def live_sessions(self) -> list[LiveSession]:
        return list(self._live.values())

    def in_order(self, session_id: str) -> trio.StrictFIFOLock:
        """Returns the lock that keeps a session's requests in order. Each holds it until it is committed."""
        return self._order_locks.setdefault(session_id, trio.StrictFIFOLock())

    @asynccontextmanager
    async def get_or_start(self, session_id: str) -> AsyncIterator[LiveSession]:
        """Yields the live session after earlier requests. Submit at once, since an unused session ends."""
        async with self.in_order(session_id):
            yield await self.open_in_order(session_id)

    async def open_in_order(self, session_id: str) -> LiveSession:
        """Does what `get_or_start` does, for a request that already holds the `in_order` lock."""
        live = await self.find_open(session_id)
        sessions.require(self.services.db, session_id)
        if self._is_shutting_down:
            raise conflict("The daemon is shutting down. Connect again.")
        return live or self._start(session_id)

    async def find_open(self, session_id: str) -> LiveSession | None:
        """Returns the live session, if there is one. If it is ending, this first waits for it to end."""
        if (live := self.find(session_id)) and live.state.life is not Life.OPEN:
            await live.stop()
        return self.find(session_id)

    def _start(self, session_id: str) -> LiveSession:
        count = sum(live.state.process is not Process.STOPPING for live in self._live.values())
        if count >= LIVE_SESSIONS_MAX:
            if not (idle := self._idle()):
                raise over_limit(f"{LIVE_SESSIONS_MAX} sessions are at work. Close one with session.close.")
            idle[-1].begin_stopping_agent()
        memory = self._memories.setdefault(session_id, Memory())
        live = self._live[session_id] = LiveSession(self.services, session_id, memory)
        self._nursery.start_soon(self._run, live)
        return live

    async def _run(self, live: LiveSession) -> None:
        await live.run()
        if self._live.get(live.id) is live:
            del self._live[live.id]
            if not live.memory.is_worth_keeping:
                self.forget(live.id)
        self._after_session_ends()

    async def limit_idle_agents(self) -> None:
        while True:
            await self.services.agent_idle.until(lambda: len(self._idle()) > self._idle_agents_max)
            self._idle()[-1].begin_stopping_agent()

    def _idle(self) -> list[LiveSession]:
        """Lists the sessions whose agents are idle. The one that has been idle longest comes last."""
        idle = [live for live in self._live.values() if live.state.is_idle]
        return sorted(idle, key=lambda live: live.quiet_since)[::-1]

    @asynccontextmanager
    async def stopped(self, session_id: str, by: Interrupter = "user") -> AsyncIterator[None]:
        """Stops the live session, and keeps later requests to it waiting until the block has run."""
        async with self.in_order(session_id):
            if live := self.find(session_id):
                await live.stop(by)
            yield

    def share_secrets(self, session_id: str, fork_id: str) -> None:
        """Has a fork redact the original's secret answers too, since its agent remembers them."""
        if (memory := self._memories.get(session_id)) and memory.secrets:
            self._memories[fork_id] = Memory(set(memory.secrets))

    def forget(self, session_id: str) -> None:
        """Drops the secret answers and the environments of a session that is no longer live."""
        self._memories.pop(session_id, None)

    def forget_queued(self, session_id: str, queued_id: str) -> None:
        """Drops the environment of a prompt that was removed from the queue."""
        if memory := self._memories.get(session_id):
            memory.queued.pop(queued_id, None)
            if session_id not in self._live and not memory.is_worth_keeping:
                self.forget(session_id)

    async def stop_many(self, session_ids: Sequence[str], by: Interrupter = "user") -> None:
        """Stops the sessions side by side. If one's log cannot be written, only its agent is stopped."""
        if by == "user":
            with suppress(StorageError), self.services.db.transaction():
                auto_continue.halt(self.services.db, *session_ids)

        async def stop(session_id: str) -> None:
            with suppress(StorageError):
                async with self.stopped(session_id, by):
                    pass

        async with trio.open_nursery() as nursery:
            for session_id in session_ids:
                if self.find(session_id):
                    nursery.start_soon(stop, session_id)

    async def shut_down(self) -> None:
        self._is_shutting_down = True
        await self.stop_many(list(self._live), "shutdown")


@attrs.define
class Request:
    """What a method's handler is given besides its parameters. Higher packages add to it in subclasses."""

    manager: SessionManager
    services: Services
    db: Database
    catalog: Catalog  # It looks for programs with the client's environment.
    environment: Mapping[str, str] | None  # The client's, which is never stored. None means the daemon's own.
    connection: object = attrs.field(kw_only=True)  # It holds the claims that the client makes.
    key: IdempotencyKey | None
    before_answer: Callable[[str], Awaitable[None]]  # Lets undo look at a session's files.
    rewind_checks: Callable[[str], list[Callable[[], None]]]  # Each raises if a rewind has failed.
