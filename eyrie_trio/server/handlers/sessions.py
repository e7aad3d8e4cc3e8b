"""`session.*`. Forks and archives are imported on first use, which keeps `zipfile` out of start-up."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, Literal, Unpack

from eyrie_trio.board.places import host_path
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import ProviderError
from eyrie_trio.protocol.methods.sessions import SessionMethods
from eyrie_trio.protocol.option_shapes import GivenOptions
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.scalars import Metadata, new_id
from eyrie_trio.protocol.validation import InvalidValueError, check_free_form
from eyrie_trio.server.handlers.offers import ask_agent, offered_now
from eyrie_trio.server.handlers.session_update import SessionUpdate
from eyrie_trio.server.handlers.table import handles
from eyrie_trio.server.request import Request
from eyrie_trio.sessions import options
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import to_json
from eyrie_trio.store.db.rows import once
from eyrie_trio.store.log import auto_continue, read
from eyrie_trio.store.tables import queue, sessions
from eyrie_trio.store.tables.visibility import merge_metadata

handles(SessionMethods.rewind).by(lambda request: request.parts.snapshots.rewinder.rewind)
handles(SessionMethods.get).from_store(sessions.get)
handles(SessionMethods.snapshot).from_store(read.snapshot)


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
        await ask_agent(request, provider_id, places.locate(task_id, cwd), trusted=False)
        return create()

    must_ask = options.needs_agents_word(request.catalog, provider_id, AgentOptions(), given)
    return ask_and_create() if must_ask else create()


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
    session = sessions.require(request.db, session_id)
    return SessionUpdate(
        request,
        session,
        title,
        cwd,
        set_env or {},
        unset_env or (),
        metadata,
        read_seq or 0,
        clear or (),
        given,
    ).carry_out()


@handles(SessionMethods.options)
async def _options(request: Request, session_id: str) -> shapes.SessionOptions:
    session = sessions.require(request.db, session_id)
    if (live := request.manager.find(session_id)) and live.provider.running:
        await live.provider.running.agent.until_options_known()
    if offered := offered_now(request, session_id):
        return offered
    trusted = sessions.is_trusted(request.db, session)
    return (await request.catalog.ask(session.provider_id, session.cwd, trusted=trusted)).options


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
            auto_continue.cancel(db, session_id)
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
    include_rewound: bool | None = None,
) -> Awaitable[shapes.Session]:
    from eyrie_trio.history.fork import fork

    return fork(
        request.workspace,
        session_id,
        through_run_id,
        provider_id,
        task_id,
        cwd,
        include_rewound=bool(include_rewound),
    )


@handles(SessionMethods.export)
def _export(
    request: Request,
    session_id: str,
    path: str,
    format: Literal["archive", "markdown"] | None = None,
    include_rewound: bool | None = None,
) -> Awaitable[shapes.Exported]:
    from eyrie_trio.history.export import export

    return export(
        request.services, session_id, path, format or "archive", include_rewound=bool(include_rewound)
    )


@handles(SessionMethods.import_)
def _import(
    request: Request, path: str, task_id: str | None = None, cwd: str | None = None
) -> Awaitable[shapes.Session]:
    from eyrie_trio.history.archive_import import import_archive

    return import_archive(request.workspace, path, task_id, cwd)
