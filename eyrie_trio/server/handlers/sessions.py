"""`session.*`. Forks and archives are imported on first use, which keeps `zipfile` out of start-up."""

from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, Unpack

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import ProviderError
from eyrie_trio.protocol.ids import new_id
from eyrie_trio.protocol.methods.sessions import SessionMethods
from eyrie_trio.protocol.option_shapes import GivenOptions
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.scalars import Metadata
from eyrie_trio.protocol.validation import InvalidValueError, check_free_form
from eyrie_trio.server.handlers.table import handles
from eyrie_trio.server.request import Request
from eyrie_trio.sessions import options
from eyrie_trio.sessions.session import LiveSession
from eyrie_trio.sessions.state import Configure
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import to_json
from eyrie_trio.store.db.idempotency import once
from eyrie_trio.store.entities import queue, sessions, worktrees
from eyrie_trio.store.entities.metadata import merge_metadata
from eyrie_trio.store.log import continuing, pages
from eyrie_trio.workspace import relinking
from eyrie_trio.workspace.working_dirs import host_path

handles(SessionMethods.rewind).by(lambda request: request.parts.snapshots.rewinder.rewind)
handles(SessionMethods.get).from_store(sessions.get)
handles(SessionMethods.snapshot).from_store(pages.snapshot)


@handles(SessionMethods.create)
def _create(
    request: Request,
    provider_id: str,
    task_id: str | None = None,
    cwd: str | None = None,
    title: str | None = None,
    metadata: Metadata | None = None,
    idempotency_key: str | None = None,
    **given: Unpack[GivenOptions],
) -> shapes.Session | Awaitable[shapes.Session]:
    db, places = request.db, request.workspace.places

    def insert() -> str:
        request.catalog.entry(provider_id)
        places.locate(task_id, cwd)
        chosen = options.changed(request.catalog, provider_id, AgentOptions(), given)
        session_id = new_id()
        place = (
            places.visit(task_id, cwd) if chosen.ephemeral else places.settle(task_id, cwd, session_id, title)
        )
        rows.insert(
            db,
            "session",
            session_id,
            **place,
            provider_id=provider_id,
            title=title,
            options=to_json(chosen.stored()),
            created_at=db.now(),
            updated_at=db.now(),
        )
        merge_metadata(db, "session", session_id, metadata)
        return session_id

    def create() -> shapes.Session:
        with db.transaction():
            return sessions.get(db, once(db, request.key, insert))

    async def ask_and_create() -> shapes.Session:
        await _ask_agent(request, provider_id, places.locate(task_id, cwd), trusted=False)
        return create()

    must_ask = options.needs_agents_word(request.catalog, provider_id, AgentOptions(), given)
    return ask_and_create() if must_ask else create()


async def _ask_agent(request: Request, provider_id: str, cwd: str, *, trusted: bool) -> None:
    with suppress(ProviderError):  # Its first turn says what is wrong with it.
        await request.catalog.ask(provider_id, cwd, trusted=trusted)


@handles(SessionMethods.list)
def _list(
    request: Request,
    task_id: str | None = None,
    project_id: str | None = None,
    cwd: str | None = None,
    include_archived: bool | None = None,
    limit: int | None = None,
    cursor: str | None = None,
    id_prefix: str | None = None,
) -> shapes.Listing[shapes.Session]:
    folder = cwd and host_path("cwd", cwd)
    return sessions.list_sessions(
        request.db, task_id, project_id, folder, include_archived, limit, cursor, id_prefix
    )


@handles(SessionMethods.update)
def _update(
    request: Request,
    session_id: str,
    title: str | None = None,
    cwd: str | None = None,
    set_env: Mapping[str, str] | None = None,
    unset_env: Sequence[str] | None = None,
    metadata: Metadata | None = None,
    read_seq: int | None = None,
    clear: Sequence[str] | None = None,
    **given: Unpack[GivenOptions],
) -> shapes.Session | Awaitable[shapes.Session]:
    db, cleared, current = request.db, clear or (), sessions.require(request.db, session_id)

    def update() -> shapes.Session:
        with db.transaction():
            session = sessions.require(db, session_id)
            merge_metadata(db, "session", session_id, metadata, cleared)
            sessions.mark_read(db, session, read_seq or 0)
            is_activity = given or set_env or unset_env or title or cwd or set(cleared) - {"metadata"}
            if is_activity:
                _change_options(request, session, given, cleared, set_env or {}, unset_env or ())
            if title or "title" in cleared:
                sessions.change(db, session_id, title=title, suggested_title=None)
            if cwd:
                request.workspace.places.move(sessions.require(db, session_id), cwd)
        if (given or cleared) and (live := request.manager.find(session_id)):
            live.provider.order(Configure())
        return sessions.get(db, session_id)

    def must_ask() -> bool:
        return options.needs_agents_word(request.catalog, current.provider_id, current.agent_options, given)

    def running() -> LiveSession | None:
        return live if (live := request.manager.find(session_id)) and live.state.open_run else None

    def apply() -> shapes.Session | Awaitable[shapes.Session]:
        mode = sessions.require(db, session_id).agent_options.mode
        updated = update()
        if cwd:
            return _once_relinked(request, session_id)
        has_new_mode = sessions.require(db, session_id).agent_options.mode != mode
        return _once_configured(live, updated) if has_new_mode and (live := running()) else updated

    async def ask_and_apply() -> shapes.Session | Awaitable[shapes.Session]:
        if must_ask():
            trusted = sessions.is_trusted(db, current)
            await _ask_agent(request, current.provider_id, current.cwd, trusted=trusted)
        return apply()

    async def update_in_order() -> shapes.Session:
        async with line:  # But an interrupt must not wait in it behind a slow answer.
            outcome = None if running() and must_ask() else await ask_and_apply()
        outcome = outcome or await ask_and_apply()
        return await outcome if isinstance(outcome, Awaitable) else outcome

    _offered_now(request, session_id)
    line = request.manager.in_order(session_id)
    return update_in_order() if must_ask() or line.locked() else apply()


def _change_options(
    request: Request,
    session: sessions.SessionRow,
    given: GivenOptions,
    clear: Sequence[str],
    set_env: Mapping[str, str],
    unset_env: Sequence[str],
) -> None:
    before = session.agent_options
    after = options.changed(request.catalog, session.provider_id, before, given, clear)
    if set_env or unset_env:
        env = {name: value for name, value in after.env.items() if name not in unset_env} | dict(set_env)
        after = options.changed(request.catalog, session.provider_id, after, {"env": env})
    options.require_changeable(before, after)
    if not set(before.auto_continue) <= set(after.auto_continue):
        continuing.cancel(request.db, session.id)
    sessions.change(request.db, session.id, options=to_json(after.stored()), updated_at=request.db.now())


async def _once_configured(live: LiveSession, updated: shapes.Session) -> shapes.Session:
    """Whoever is told that the mode has changed may count on it for the rest of the turn."""
    await live.provider.until_configured()
    return updated


async def _once_relinked(request: Request, session_id: str) -> shapes.Session:
    """The session's old folder may have been a repository that has worktrees."""
    await relinking.relink_all(worktrees.every(request.db))
    return sessions.get(request.db, session_id)


@handles(SessionMethods.options)
async def _options(request: Request, session_id: str) -> shapes.SessionOptions:
    session = sessions.require(request.db, session_id)
    if (live := request.manager.find(session_id)) and live.provider.running:
        await live.provider.running.agent.until_options_known()
    if offered := _offered_now(request, session_id):
        return offered
    trusted = sessions.is_trusted(request.db, session)
    return (await request.catalog.ask(session.provider_id, session.cwd, trusted=trusted)).options


def _offered_now(request: Request, session_id: str) -> shapes.SessionOptions | None:
    if (live := request.manager.find(session_id)) and (running := live.provider.running):
        provider_id = sessions.require(request.db, session_id).provider_id
        return request.catalog.learn(provider_id, session_id, running.agent.options())
    return None


@handles(SessionMethods.warm)
async def _warm(request: Request, session_id: str) -> shapes.Session:
    async with request.manager.get_or_start(session_id) as live:
        sessions.require_shown(request.db, session_id)
    await live.provider.warm(request.caller.environment)
    return sessions.get(request.db, session_id)


@handles(SessionMethods.native)
async def _call_native(
    request: Request, session_id: str, method: str, params: Mapping[str, Any] | None = None
) -> shapes.NativeResult:
    async with request.manager.get_or_start(session_id) as live:
        session = sessions.require_shown(request.db, session_id)
        request.catalog.require_capability(session.provider_id, "native", "take a native request")
    answer = await live.provider.call(
        lambda agent: agent.call_native(method, params or {}), request.caller.environment
    )
    try:
        return {"result": check_free_form(answer)}
    except InvalidValueError as error:
        raise ProviderError("provider.failed", f"The agent's answer {error.problem}.") from None


@handles(SessionMethods.close)
async def _close(request: Request, session_id: str) -> shapes.Session:
    db = request.db
    sessions.require(db, session_id)
    async with request.manager.stopped(session_id):
        with db.transaction():
            sessions.require(db, session_id)
            queue.hold(db, session_id)
            continuing.cancel(db, session_id)
            sessions.change(db, session_id, status="closed")
    closed = sessions.get(db, session_id)
    if closed.get("ephemeral"):
        await request.workspace.deleting.session(session_id)
    return closed


@handles(SessionMethods.archive)
def _archive(request: Request, session_id: str) -> Awaitable[shapes.Session]:
    return request.workspace.archiving.archive("session", session_id, sessions.get)


@handles(SessionMethods.restore)
def _restore(request: Request, session_id: str) -> shapes.Session:
    return request.workspace.archiving.restore("session", session_id, sessions.get)


handles(SessionMethods.delete).by(lambda request: request.workspace.deleting.session)


@handles(SessionMethods.fork)
def _fork(
    request: Request,
    session_id: str,
    through_run_id: str | None = None,
    provider_id: str | None = None,
    task_id: str | None = None,
    cwd: str | None = None,
) -> Awaitable[shapes.Session]:
    from eyrie_trio.history.forks import fork

    return fork(request.workspace, session_id, through_run_id, provider_id, task_id, cwd)


@handles(SessionMethods.export)
def _export(
    request: Request, session_id: str, path: str, format: Literal["archive", "markdown"] | None = None
) -> Awaitable[shapes.Exported]:
    from eyrie_trio.history.exports import export

    return export(request.services, session_id, path, format or "archive")


@handles(SessionMethods.import_)
def _import(
    request: Request, path: str, task_id: str | None = None, cwd: str | None = None
) -> Awaitable[shapes.Session]:
    from eyrie_trio.history.archive_import import import_archive

    return import_archive(request.workspace, path, task_id, cwd)
