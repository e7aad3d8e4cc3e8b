"""The methods that give a session work, or stop it: turn.*, queue.* and control.run."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, conflict
from eyrie_trio.protocol.events import ControlRequested
from eyrie_trio.sessions import prompts
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.store.db.idempotency import IdempotencyKey, once
from eyrie_trio.store.entities import queue, runs, sessions, visibility
from eyrie_trio.store.entities.queue import UserPrompt
from eyrie_trio.store.entities.sessions import SessionRow
from eyrie_trio.store.log.append import Log
from eyrie_trio.store.log.tail import OpenRun


class Turns:
    """Each check runs in the transaction that acts on it, so of two racing requests exactly one passes."""

    def __init__(self, manager: SessionManager) -> None:
        self._manager = manager
        self._db = manager.services.db
        self._catalog = manager.services.catalog

    async def start(
        self,
        session_id: str,
        text: str | None = None,
        parts: Sequence[shapes.Part] = (),
        client_message_id: str | None = None,
        recover: bool = False,
        idempotency_key: IdempotencyKey | None = None,
    ) -> shapes.Run:
        def claim(log: Log) -> str:
            session = self._usable(session_id)
            prompt = self._check_prompt(session, text, parts, client_message_id)
            _require_free(session, log, recover=recover)
            return log.begin(prompt)

        live = await self._manager.get_or_start(session_id)
        return await live.submit(partial(self._run_once, idempotency_key, claim))

    async def steer(
        self,
        session_id: str,
        text: str | None = None,
        parts: Sequence[shapes.Part] = (),
        client_message_id: str | None = None,
        run_id: str | None = None,
        idempotency_key: IdempotencyKey | None = None,
    ) -> shapes.Run:
        logged: list[UserPrompt] = []  # Stays empty when a repeated request finds its key.

        def add_message(log: Log) -> str:
            session = self._usable(session_id)
            action = "be steered. Use queue.add instead"
            self._catalog.require_capability(session.provider_id, "steer", action)
            prompt = self._check_prompt(session, text, parts, client_message_id)
            run = _named_run(log.run, run_id)
            if run is None or run.kind != "turn":
                raise conflict("No turn is open to steer. Start one with turn.start.")
            log.append([prompt.as_event()])
            logged.append(prompt)
            return run.id

        def deliver(run: shapes.Run) -> None:
            for prompt in logged:
                live.driver.steer(run["id"], prompt)

        live = await self._manager.get_or_start(session_id)
        return await live.submit(partial(self._run_once, idempotency_key, add_message), deliver)

    async def interrupt(self, session_id: str, run_id: str | None = None) -> shapes.Empty:
        def find_run(log: Log) -> OpenRun | None:
            sessions.require(self._db, session_id)
            return _named_run(log.run, run_id)

        sessions.require(self._db, session_id)
        if self._manager.find(session_id):
            live = await self._manager.get_or_start(session_id)
            await live.interrupt(find_run)
        else:
            _named_run(None, run_id)
        return {}

    async def control(
        self, session_id: str, command: str, args: Mapping[str, Any] | None = None
    ) -> shapes.Run:
        def claim(log: Log) -> shapes.Run:
            session = self._usable(session_id)
            controls = self._catalog.known_info(session.provider_id).capabilities["controls"]
            if command not in controls:
                raise EyrieError(
                    "provider.unsupported",
                    f"The provider {session.provider_id} has no control {command!r}. "
                    f"It has: {', '.join(controls) or 'none'}.",
                )
            _require_free(session, log, recover=False)
            return runs.get(self._db, log.begin(ControlRequested(command, dict(args) if args else None)))

        live = await self._manager.get_or_start(session_id)
        return await live.submit(claim)

    async def enqueue(
        self,
        session_id: str,
        text: str | None = None,
        parts: Sequence[shapes.Part] = (),
        client_message_id: str | None = None,
        idempotency_key: IdempotencyKey | None = None,
    ) -> shapes.Session:
        def add(log: Log) -> str:
            session = self._usable(session_id)
            queue.add(self._db, session_id, self._check_prompt(session, text, parts, client_message_id))
            if session.status == "error":
                queue.hold(self._db, session_id)
            log.begin_queued()
            return session_id

        live = await self._manager.get_or_start(session_id)
        await live.submit(lambda log: once(self._db, idempotency_key, lambda: add(log)))
        return sessions.get(self._db, session_id)

    def dequeue(self, session_id: str, queued_id: str) -> shapes.Session:
        with self._db.transaction():
            sessions.require(self._db, session_id)
            queue.remove(self._db, session_id, queued_id)
        return sessions.get(self._db, session_id)

    async def resume_queue(self, session_id: str) -> shapes.Session:
        def resume(log: Log) -> None:
            self._usable(session_id)
            queue.release(self._db, session_id)
            log.begin_queued()

        live = await self._manager.get_or_start(session_id)
        await live.submit(resume)
        return sessions.get(self._db, session_id)

    def _run_once(self, key: IdempotencyKey | None, act: Callable[[Log], str], log: Log) -> shapes.Run:
        """The run that `act` names, or named when the key was first used."""
        return runs.get(self._db, once(self._db, key, lambda: act(log)))

    def _usable(self, session_id: str) -> SessionRow:
        visibility.require_shown(self._db, "session", session_id)
        return sessions.require(self._db, session_id)

    def _check_prompt(
        self,
        session: SessionRow,
        text: str | None,
        parts: Sequence[shapes.Part],
        client_message_id: str | None,
    ) -> UserPrompt:
        if any(part["type"] == "image" for part in parts):
            self._catalog.require_capability(session.provider_id, "images", "take images")
        uploads = self._manager.services.uploads
        return prompts.check_prompt(uploads, session.id, text, parts, client_message_id)


def _require_free(session: SessionRow, log: Log, *, recover: bool) -> None:
    if not log.is_free:
        raise conflict("The session has a run open. Wait for it, interrupt it, or use queue.add.")
    if session.status == "error" and not recover:
        raise conflict(
            "The session's agent died in its last run. Start a turn with recover: true, or close it."
        )


def _named_run(run: OpenRun | None, run_id: str | None) -> OpenRun | None:
    if run_id is not None and (run is None or run.id != run_id):
        raise conflict(f"The run {run_id!r} is not the session's open run.")
    return run
