"""One `session.update`: what it writes, and what it waits for before and after."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import NamedTuple

import trio

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.option_shapes import GivenOptions
from eyrie_trio.protocol.scalars import Metadata
from eyrie_trio.server.handlers.offers import ask_agent, offered_now
from eyrie_trio.server.request import Request
from eyrie_trio.sessions import options
from eyrie_trio.sessions.live.session import LiveSession
from eyrie_trio.sessions.live.state import Configure
from eyrie_trio.store.db.database import to_json
from eyrie_trio.store.log import auto_continue
from eyrie_trio.store.tables import sessions, worktrees
from eyrie_trio.store.tables.visibility import merge_metadata
from eyrie_trio.worktrees import repair

_Outcome = shapes.Session | Awaitable[shapes.Session]


class SessionUpdate(NamedTuple):
    request: Request
    session: sessions.SessionRow
    """As it was when the request came."""
    title: str | None
    cwd: str | None
    set_env: Mapping[str, str]
    unset_env: Sequence[str]
    metadata: Metadata | None
    read_seq: int
    clear: Sequence[str]
    given: GivenOptions

    def carry_out(self) -> _Outcome:
        offered_now(self.request, self.session.id)
        line = self.request.manager.in_order(self.session.id)
        return self._apply_in_order(line) if self._must_ask() or line.locked() else self._apply()

    async def _apply_in_order(self, line: trio.StrictFIFOLock) -> shapes.Session:
        async with line:  # But an interrupt must not wait in it behind a slow answer.
            outcome = None if self._running() and self._must_ask() else await self._ask_and_apply()
        outcome = outcome or await self._ask_and_apply()
        return await outcome if isinstance(outcome, Awaitable) else outcome

    async def _ask_and_apply(self) -> _Outcome:
        if self._must_ask():
            trusted = sessions.is_trusted(self.request.db, self.session)
            await ask_agent(self.request, self.session.provider_id, self.session.cwd, trusted=trusted)
        return self._apply()

    def _must_ask(self) -> bool:
        return options.needs_agents_word(
            self.request.catalog, self.session.provider_id, self.session.agent_options, self.given
        )

    def _running(self) -> LiveSession | None:
        live = self.request.manager.find(self.session.id)
        return live if live and live.state.open_run else None

    def _stored(self) -> sessions.SessionRow:
        return sessions.require(self.request.db, self.session.id)

    def _apply(self) -> _Outcome:
        mode = self._stored().agent_options.mode
        self._write()
        if (self.given or self.clear) and (live := self.request.manager.find(self.session.id)):
            live.provider.order(Configure())
        if self.cwd:
            return self._once_relinked()
        updated = sessions.get(self.request.db, self.session.id)
        has_new_mode = self._stored().agent_options.mode != mode
        return _once_configured(live, updated) if has_new_mode and (live := self._running()) else updated

    def _write(self) -> None:
        db = self.request.db
        with db.transaction():
            session = self._stored()
            merge_metadata(db, "session", session.id, self.metadata, self.clear)
            sessions.mark_read(db, session, self.read_seq)
            is_activity = self.given or self.set_env or self.unset_env or self.title or self.cwd
            if is_activity or set(self.clear) - {"metadata"}:
                self._write_options(session)
            if self.title or "title" in self.clear:
                sessions.change(db, session.id, title=self.title, suggested_title=None)
            if self.cwd:
                self.request.workspace.places.move(self._stored(), self.cwd)

    def _write_options(self, session: sessions.SessionRow) -> None:
        db, catalog, before = self.request.db, self.request.catalog, session.agent_options
        after = options.changed(catalog, session.provider_id, before, self.given, self.clear)
        if self.set_env or self.unset_env:
            kept = {name: value for name, value in after.env.items() if name not in self.unset_env}
            after = options.changed(catalog, session.provider_id, after, {"env": {**kept, **self.set_env}})
        options.require_changeable(before, after)
        if not set(before.auto_continue) <= set(after.auto_continue):
            auto_continue.cancel(db, session.id)
        sessions.change(db, session.id, options=to_json(after.stored()), updated_at=db.now())

    async def _once_relinked(self) -> shapes.Session:
        """The session's old folder may have been a repository that has worktrees."""
        await repair.relink_all(worktrees.every(self.request.db))
        return sessions.get(self.request.db, self.session.id)


async def _once_configured(live: LiveSession, updated: shapes.Session) -> shapes.Session:
    """Whoever is told that the mode has changed may count on it for the rest of the turn."""
    await live.provider.until_configured()
    return updated
