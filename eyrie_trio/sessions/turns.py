"""Giving a session's agent work, and stopping that work: turns, controls, the queue and direct calls.

Each check runs in the transaction that acts on it, so of two racing requests exactly one passes.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, ProviderError, conflict
from eyrie_trio.protocol.events import ControlRequested
from eyrie_trio.protocol.validation import InvalidValueError, check_free_form
from eyrie_trio.providers.contract import Agent, command_in
from eyrie_trio.sessions.live.session import LiveSession
from eyrie_trio.sessions.live.state import Steer
from eyrie_trio.sessions.manager import Request
from eyrie_trio.sessions.prompts import check_prompt
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.db.rows import once
from eyrie_trio.store.log import auto_continue
from eyrie_trio.store.log.append import Log
from eyrie_trio.store.log.tail import OpenItems, OpenRun
from eyrie_trio.store.tables import queue, runs, sessions
from eyrie_trio.store.tables.sessions import SessionRow

_Entity = TypeVar("_Entity")


async def start_turn(
    request: Request,
    session_id: str,
    text: str | None = None,
    parts: Sequence[shapes.Part] | None = None,
    client_message_id: str | None = None,
    recover: bool | None = None,
    output_schema: Mapping[str, Any] | None = None,
    idempotency_key: str | None = None,
) -> shapes.Run:
    def claim(_live: LiveSession, session: SessionRow, log: Log) -> str:
        prompt = check_prompt(request.services, session, text, parts, client_message_id, output_schema)
        _require_free(session, log, recover=bool(recover))
        return log.begin(prompt)

    return await _submit_work(request, session_id, claim, runs.get)


async def steer_turn(
    request: Request,
    session_id: str,
    text: str | None = None,
    parts: Sequence[shapes.Part] | None = None,
    client_message_id: str | None = None,
    run_id: str | None = None,
    idempotency_key: str | None = None,
) -> shapes.Run:
    orders: list[Steer] = []  # This stays empty if the request repeats an idempotency key.

    def add_message(log: Log) -> str:
        session = sessions.require_shown(request.db, session_id)
        request.catalog.require_capability(session.provider_id, "steer", "be steered. Use queue.add instead")
        prompt = check_prompt(request.services, session, text, parts, client_message_id)
        run = _named_run(log.run, run_id)
        state = live.state
        if run is None or run.kind != "turn" or not (state.is_waiting_for_agent or state.is_with_agent):
            raise conflict("No turn is open to steer. Start one with turn.start.")
        for message in (prompt, state.claim and state.claim.work):
            if isinstance(message, queue.UserPrompt):
                _require_steerable(request, session, message)
        log.append([prompt.as_event()])
        orders.append(Steer(run.id, prompt))
        return run.id

    def deliver(_run: shapes.Run) -> None:
        for order in orders:
            live.order(order)

    async with request.manager.get_or_start(session_id) as live:
        return await live.submit(partial(_act_once, request, add_message, runs.get), deliver)


async def interrupt_turn(request: Request, session_id: str, run_id: str | None = None) -> shapes.Empty:
    def find_run(open_run: OpenRun | None) -> OpenRun | None:
        run = _named_run(open_run, run_id)
        auto_continue.cancel(request.db, session_id)
        if run is None:  # A prompt may be waiting for a place or a time.
            queue.hold(request.db, session_id)
        return run

    async with request.manager.in_order(session_id):
        sessions.require(request.db, session_id)
        if not (live := await request.manager.find_open(session_id)):
            with request.db.transaction():
                find_run(None)
            return {}
        run = await live.interrupt(lambda log: find_run(log.run))
    await live.until_ended(run)
    return {}


async def run_control(
    request: Request, session_id: str, command: str, args: Mapping[str, Any] | None = None
) -> shapes.Run:
    def claim(_live: LiveSession, session: SessionRow, log: Log) -> str:
        controls = request.catalog.known_info(session.provider_id).capabilities["controls"]
        if command not in controls:
            raise EyrieError(
                "provider.unsupported",
                f"The provider {session.provider_id} has no control {command!r}. "
                f"It has: {', '.join(controls) or 'none'}.",
            )
        _require_free(session, log, recover=False)
        return log.begin(ControlRequested(command, dict(args) if args else None))

    return await _submit_work(request, session_id, claim, runs.get)


async def add_to_queue(
    request: Request,
    session_id: str,
    text: str | None = None,
    parts: Sequence[shapes.Part] | None = None,
    client_message_id: str | None = None,
    output_schema: Mapping[str, Any] | None = None,
    not_before: int | None = None,
    idempotency_key: str | None = None,
) -> shapes.Session:
    def add(live: LiveSession, session: SessionRow, log: Log) -> str:
        prompt = check_prompt(request.services, session, text, parts, client_message_id, output_schema)
        if (not_before or 0) <= request.db.now():  # A prompt for later does not replace an automatic one.
            auto_continue.cancel(request.db, session_id)
        live.memory.queued[queue.add(request.db, session_id, prompt, not_before)] = request.environment
        if session.status == "error":
            queue.hold(request.db, session_id)
        log.begin_queued(request.services.running_max)
        return session_id

    await _submit_work(request, session_id, add, sessions.find)
    return sessions.get(request.db, session_id)


async def update_queued(
    request: Request,
    session_id: str,
    queued_id: str,
    text: str | None = None,
    parts: Sequence[shapes.Part] | None = None,
    position: int | None = None,
    not_before: int | None = None,
) -> shapes.Session:
    db = request.db
    async with request.manager.in_order(session_id):
        with db.transaction():
            session = sessions.require(db, session_id)
            queue.require(db, session_id, queued_id)
            if text is not None or parts is not None:
                prompt = check_prompt(request.services, session, text, parts, None)
                queue.set_content(db, session_id, queued_id, prompt)
            if position is not None:
                queue.move(db, session_id, queued_id, position)
            if not_before is not None:
                queue.set_time(db, session_id, queued_id, not_before)
        return sessions.get(db, session_id)


async def remove_from_queue(request: Request, session_id: str, queued_id: str) -> shapes.Session:
    async with request.manager.in_order(session_id):
        with request.db.transaction():
            sessions.require(request.db, session_id)
            queue.remove(request.db, session_id, queued_id)
        request.manager.forget_queued(session_id, queued_id)
        return sessions.get(request.db, session_id)


async def resume_queue(request: Request, session_id: str) -> shapes.Session:
    def resume(_live: LiveSession, _session: SessionRow, log: Log) -> str:
        queue.release(request.db, session_id)
        if any(it.get("notBefore", 0) <= request.db.now() for it in queue.items(request.db, session_id)):
            auto_continue.cancel(request.db, session_id)
        log.begin_queued(request.services.running_max)
        return session_id

    await _submit_work(request, session_id, resume, sessions.find)
    return sessions.get(request.db, session_id)


async def stop_tool(request: Request, session_id: str, tool_call_id: str) -> shapes.Empty:
    session = sessions.require(request.db, session_id)
    request.catalog.require_capability(session.provider_id, "stopTool", "stop one job. Use turn.interrupt")
    items, live = OpenItems(request.db, session.key), request.manager.find(session_id)
    if not (live and (call := items.tool(tool_call_id))):
        raise EyrieError("tool.notFound", f"No tool call {tool_call_id!r} is running. It may have ended.")
    if not items.outlives_turn(call):
        raise conflict("That call is not a background job. Stop its turn with turn.interrupt.")

    def has_ended() -> bool:
        return OpenItems(request.db, session.key).tool(tool_call_id) is None

    async def stop(agent: Agent) -> None:
        await agent.stop_tool(tool_call_id)
        await live.committed.until(has_ended)

    await live.call(stop, request.environment)
    return {}


async def warm_session(request: Request, session_id: str) -> shapes.Session:
    async with request.manager.get_or_start(session_id) as live:
        sessions.require_shown(request.db, session_id)
    await live.warm(request.environment)
    return sessions.get(request.db, session_id)


async def call_native(
    request: Request, session_id: str, method: str, params: Mapping[str, Any] | None = None
) -> shapes.NativeResult:
    async with request.manager.get_or_start(session_id) as live:
        session = sessions.require_shown(request.db, session_id)
        request.catalog.require_capability(session.provider_id, "native", "take a native request")
    answer = await live.call(lambda agent: agent.call_native(method, params or {}), request.environment)
    try:
        return {"result": check_free_form(answer)}
    except InvalidValueError as error:
        raise ProviderError("provider.failed", f"The agent's answer {error.problem}.") from None


async def _submit_work(
    request: Request,
    session_id: str,
    act: Callable[[LiveSession, SessionRow, Log], str],
    read: Callable[[Database, str], _Entity],
) -> _Entity:
    """Has the session's writer call `act` in a transaction, and reads the entity whose id `act` returns.

    If `act` begins a run, the commit wakes the session's provider task, which sends the work to the agent.
    """
    rewind_checks = request.rewind_checks(session_id)

    def check_and_act(log: Log) -> str:
        for require_success in rewind_checks:
            require_success()
        entity_id = act(live, sessions.require_shown(request.db, session_id), log)
        if log.claim:
            live.memory.environment = request.environment
        return entity_id

    async with request.manager.get_or_start(session_id) as live:
        return await live.submit(partial(_act_once, request, check_and_act, read))


def _act_once(
    request: Request, act: Callable[[Log], str], read: Callable[[Database, str], _Entity], log: Log
) -> _Entity:
    """Calls `act`, unless the request repeats an idempotency key, and reads the entity that it made."""
    return read(request.db, once(request.db, request.key, partial(act, log)))


def _require_free(session: SessionRow, log: Log, *, recover: bool) -> None:
    if not log.is_free:
        raise conflict("The session has a run open. Wait for it, interrupt it, or use queue.add.")
    if session.status == "error" and not recover:
        raise conflict(
            "The session's agent died in its last run. Start a turn with recover: true, or close it."
        )


def _require_steerable(request: Request, session: SessionRow, prompt: queue.UserPrompt) -> None:
    texts = [part["text"] for part in prompt.parts or () if part["type"] == "text"]
    name, _arguments = command_in(texts or [prompt.text])
    if name in request.catalog.entry(session.provider_id).dialect.unsteerable_commands:
        raise conflict(f"/{name} needs a turn to itself. Wait for the open turn, or use queue.add.")


def _named_run(run: OpenRun | None, run_id: str | None) -> OpenRun | None:
    if run_id is not None and (run is None or run.id != run_id):
        raise conflict(f"The run {run_id!r} is not the session's open run.")
    return run
