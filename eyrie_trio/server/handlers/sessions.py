"""`session.*`. Forks and archives are imported on first use, which keeps `zipfile` out of start-up."""

from collections.abc import Awaitable, Sequence
from typing import Literal, Unpack

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.ids import new_id
from eyrie_trio.protocol.methods.sessions import SessionMethods
from eyrie_trio.protocol.option_shapes import GivenOptions
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.server.handlers.table import handles
from eyrie_trio.server.request import Request
from eyrie_trio.sessions import options
from eyrie_trio.sessions.state import Configure
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import to_json
from eyrie_trio.store.db.idempotency import once
from eyrie_trio.store.entities import queue, sessions, worktrees
from eyrie_trio.store.log import pages
from eyrie_trio.workspace import relinking
from eyrie_trio.workspace.working_dirs import host_path

handles(SessionMethods.get).from_store(sessions.get)
handles(SessionMethods.snapshot).from_store(pages.snapshot)


@handles(SessionMethods.create)
def _create(
    request: Request,
    provider_id: str,
    task_id: str | None = None,
    cwd: str | None = None,
    title: str | None = None,
    idempotency_key: str | None = None,
    **given: Unpack[GivenOptions],
) -> shapes.Session:
    db, places = request.db, request.workspace.places

    def insert() -> str:
        request.catalog.entry(provider_id)
        places.locate(task_id, cwd)
        chosen = options.changed(request.catalog, provider_id, AgentOptions(), given)
        session_id = new_id()
        return rows.insert(
            db,
            "session",
            session_id,
            **places.settle(task_id, cwd, session_id, title),
            provider_id=provider_id,
            title=title,
            options=to_json(chosen.stored()),
            created_at=db.now(),
            updated_at=db.now(),
        )

    with db.transaction():
        return sessions.get(db, once(db, request.key, insert))


@handles(SessionMethods.list)
def _list(
    request: Request,
    task_id: str | None = None,
    project_id: str | None = None,
    cwd: str | None = None,
    include_archived: bool | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> shapes.Listing[shapes.Session]:
    folder = cwd and host_path("cwd", cwd)
    return sessions.list_sessions(request.db, task_id, project_id, folder, include_archived, limit, cursor)


@handles(SessionMethods.update)
def _update(
    request: Request,
    session_id: str,
    title: str | None = None,
    cwd: str | None = None,
    clear: Sequence[str] | None = None,
    **given: Unpack[GivenOptions],
) -> shapes.Session | Awaitable[shapes.Session]:
    db, clear = request.db, clear or ()
    _offered_now(request, session_id)
    with db.transaction():
        session = sessions.require(db, session_id)
        chosen = options.changed(request.catalog, session.provider_id, session.agent_options, given, clear)
        sessions.change(db, session_id, options=to_json(chosen.stored()), updated_at=db.now())
        if title or "title" in clear:
            sessions.change(db, session_id, title=title, suggested_title=None)
        if cwd:
            request.workspace.places.move(sessions.require(db, session_id), cwd)
    if (given or clear) and (live := request.manager.find(session_id)):
        live.provider.order(Configure())
    return _once_relinked(request, session_id) if cwd else sessions.get(db, session_id)


async def _once_relinked(request: Request, session_id: str) -> shapes.Session:
    """The session's old folder may have been a repository that has worktrees."""
    await relinking.relink_all(worktrees.every(request.db))
    return sessions.get(request.db, session_id)


@handles(SessionMethods.options)
async def _options(request: Request, session_id: str) -> shapes.SessionOptions:
    session = sessions.require(request.db, session_id)
    if offered := _offered_now(request, session_id):
        return offered
    trusted = sessions.is_trusted(request.db, session)
    return (await request.catalog.ask(session.provider_id, session.cwd, trusted=trusted)).options


def _offered_now(request: Request, session_id: str) -> shapes.SessionOptions | None:
    if (live := request.manager.find(session_id)) and (running := live.provider.running):
        return request.catalog.learn(
            sessions.require(request.db, session_id).provider_id, running.agent.options()
        )
    return None


@handles(SessionMethods.close)
async def _close(request: Request, session_id: str) -> shapes.Session:
    db = request.db
    sessions.require(db, session_id)
    async with request.manager.stopped(session_id):
        with db.transaction():
            sessions.require(db, session_id)
            queue.hold(db, session_id)
            sessions.change(db, session_id, status="closed")
    return sessions.get(db, session_id)


@handles(SessionMethods.archive)
def _archive(request: Request, session_id: str) -> Awaitable[shapes.Session]:
    return request.workspace.archiving.archive("session", session_id, sessions.get)


@handles(SessionMethods.restore)
def _restore(request: Request, session_id: str) -> shapes.Session:
    return request.workspace.archiving.restore("session", session_id, sessions.get)


handles(SessionMethods.delete).by(lambda request: request.workspace.deleting.session)


@handles(SessionMethods.fork)
def _fork(
    request: Request, session_id: str, through_run_id: str | None = None, provider_id: str | None = None
) -> Awaitable[shapes.Session]:
    from eyrie_trio.history.forks import fork

    return fork(request.workspace, session_id, through_run_id, provider_id)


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
