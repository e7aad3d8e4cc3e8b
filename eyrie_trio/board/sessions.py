"""Creating, listing, updating and closing sessions."""

from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from typing import Unpack

from eyrie_trio.board.deletion import delete_session
from eyrie_trio.board.places import BoardRequest, host_path
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import ProviderError
from eyrie_trio.protocol.option_shapes import GivenOptions
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.scalars import Metadata, new_id
from eyrie_trio.sessions import options
from eyrie_trio.sessions.live.session import LiveSession
from eyrie_trio.sessions.live.state import Configure
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database, to_json
from eyrie_trio.store.db.rows import once
from eyrie_trio.store.log import auto_continue
from eyrie_trio.store.tables import sessions, visibility, worktrees
from eyrie_trio.store.tables.visibility import merge_metadata
from eyrie_trio.worktrees import repair

_Outcome = shapes.Session | Awaitable[shapes.Session]


def create_session(
    request: BoardRequest,
    provider_id: str,
    task_id: str | None = None,
    cwd: str | None = None,
    title: str | None = None,
    metadata: Metadata | None = None,
    idempotency_key: str | None = None,
    **given: Unpack[GivenOptions],
) -> _Outcome:
    db, places = request.db, request.places

    def insert() -> str:
        request.catalog.entry(provider_id)
        places.locate(task_id, cwd)
        chosen = options.changed(request.catalog, provider_id, AgentOptions(), given)
        session_id = new_id()
        place = places.place_session(task_id, cwd, session_id, title, is_ephemeral=chosen.ephemeral)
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

    must_ask = options.needs_probe(request.catalog, provider_id, AgentOptions(), given)
    return ask_and_create() if must_ask else create()


def list_sessions(
    db: Database,
    task_id: str | None = None,
    project_id: str | None = None,
    cwd: str | None = None,
    status: shapes.SessionStatus | None = None,
    include_archived: bool | None = None,
    limit: int | None = None,
    cursor: str | None = None,
    id_prefix: str | None = None,
    has_queue: bool | None = None,
) -> shapes.Listing[shapes.Session]:
    folder = cwd and host_path("cwd", cwd)
    rows.require_given(db, task=task_id, project=project_id)
    filters = {"task_id": task_id, "project_id": project_id, "cwd": folder, "status": status}
    return rows.page(
        db,
        "sessions",
        sessions.get,
        {**filters, "is_ephemeral": False},
        limit,
        cursor,
        index="sessions_by_task" if task_id else None,
        id_prefix=id_prefix,
        among="SELECT session_id FROM queued_prompts" if has_queue else None,
        visibilities=visibility.listed(include_archived),
        order=rows.SortOrder(("updated_at", "key"), is_descending=True),
    )


def update_session(
    request: BoardRequest,
    session_id: str,
    title: str | None = None,
    cwd: str | None = None,
    set_env: Mapping[str, str] | None = None,
    unset_env: Sequence[str] | None = None,
    metadata: Metadata | None = None,
    read_seq: int | None = None,
    clear: Sequence[str] | None = None,
    **given: Unpack[GivenOptions],
) -> _Outcome:
    """Applies the update at once, unless it must wait for earlier requests or for what the agent offers."""
    db, cleared, original = request.db, clear or (), sessions.require(request.db, session_id)
    order = request.manager.in_order(session_id)

    def must_ask() -> bool:
        return options.needs_probe(request.catalog, original.provider_id, original.agent_options, given)

    def write(session: sessions.SessionRow) -> None:
        merge_metadata(db, "session", session_id, metadata, cleared)
        sessions.mark_read(db, session, read_seq or 0)
        if given or set_env or unset_env or title or cwd or set(cleared) - {"metadata"}:
            _write_options(request, session, given, cleared, set_env or {}, unset_env or ())
        if title or "title" in cleared:
            sessions.change(db, session_id, title=title, suggested_title=None)
        if cwd:
            request.places.move(sessions.require(db, session_id), cwd)

    def apply() -> _Outcome:
        before = sessions.require(db, session_id)
        with db.transaction():
            write(before)
        if (given or cleared) and (live := request.manager.find(session_id)):
            live.order(Configure())
        if cwd:
            return _after_relinking(db, session_id)
        updated = sessions.get(db, session_id)
        has_new_mode = sessions.require(db, session_id).agent_options.mode != before.agent_options.mode
        running = _with_open_run(request, session_id)
        return _after_configuring(running, updated) if has_new_mode and running else updated

    async def ask_and_apply() -> _Outcome:
        if must_ask():
            trusted = sessions.is_trusted(db, original)
            await _ask_agent(request, original.provider_id, original.cwd, trusted=trusted)
        return apply()

    async def apply_in_order() -> shapes.Session:
        async with order:  # The agent of an open run is asked outside the lock, which an interrupt needs.
            outcome = None if _with_open_run(request, session_id) and must_ask() else await ask_and_apply()
        outcome = outcome or await ask_and_apply()
        return await outcome if isinstance(outcome, Awaitable) else outcome

    _offered_now(request, session_id)
    return apply_in_order() if must_ask() or order.locked() else apply()


def _write_options(
    request: BoardRequest,
    session: sessions.SessionRow,
    given: GivenOptions,
    clear: Sequence[str],
    set_env: Mapping[str, str],
    unset_env: Sequence[str],
) -> None:
    db, catalog, before = request.db, request.catalog, session.agent_options
    after = options.changed(catalog, session.provider_id, before, given, clear)
    if set_env or unset_env:
        kept = {name: value for name, value in after.env.items() if name not in unset_env}
        after = options.changed(catalog, session.provider_id, after, {"env": {**kept, **set_env}})
    options.require_changeable(before, after)
    if not set(before.auto_continue) <= set(after.auto_continue):
        auto_continue.cancel(db, session.id)
    sessions.change(db, session.id, options=to_json(after.stored()), updated_at=db.now())


def _with_open_run(request: BoardRequest, session_id: str) -> LiveSession | None:
    live = request.manager.find(session_id)
    return live if live and live.state.open_run else None


async def _after_relinking(db: Database, session_id: str) -> shapes.Session:
    """Repairs the worktrees' links, since the session's old folder may have been their repository."""
    await repair.relink_all(worktrees.every(db))
    return sessions.get(db, session_id)


async def _after_configuring(live: LiveSession, updated: shapes.Session) -> shapes.Session:
    """Waits until the agent has the new mode, so that the client can rely on it for the rest of the turn."""
    await live.until_configured()
    return updated


async def session_options(request: BoardRequest, session_id: str) -> shapes.SessionOptions:
    session = sessions.require(request.db, session_id)
    if (live := request.manager.find(session_id)) and live.agent:
        await live.agent.until_options_known()
    if offered := _offered_now(request, session_id):
        return offered
    trusted = sessions.is_trusted(request.db, session)
    return (await request.catalog.ask(session.provider_id, session.cwd, trusted=trusted)).options


async def close_session(request: BoardRequest, session_id: str) -> shapes.Session:
    db = request.db
    sessions.require(db, session_id)
    async with request.manager.stopped(session_id):
        with db.transaction():
            sessions.require(db, session_id)
            auto_continue.halt(db, session_id)
            sessions.change(db, session_id, status="closed")
    closed = sessions.get(db, session_id)
    if closed.get("ephemeral"):
        await delete_session(request, session_id)
    return closed


async def _ask_agent(request: BoardRequest, provider_id: str, cwd: str, *, trusted: bool) -> None:
    """Has the catalog learn the agent's models and modes, so that a choice among them can be checked."""
    with suppress(ProviderError):  # The first turn will report what is wrong with the agent.
        await request.catalog.ask(provider_id, cwd, trusted=trusted)


def _offered_now(request: BoardRequest, session_id: str) -> shapes.SessionOptions | None:
    """Returns what the session's agent offers, if one is running, and notes that in the catalog."""
    if (live := request.manager.find(session_id)) and live.agent:
        provider_id = sessions.require(request.db, session_id).provider_id
        return request.catalog.learn(provider_id, session_id, live.agent.options())
    return None
