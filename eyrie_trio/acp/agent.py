"""Serves an editor on stdio: the methods of an ACP agent, each carried out with calls to the daemon."""

import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Final, NoReturn

import attrs
import trio

from eyrie_trio import __version__, host
from eyrie_trio.acp import leftovers
from eyrie_trio.acp.content import mcp_server, required
from eyrie_trio.acp.editor import FAREWELL_SECONDS, Editor, Fields
from eyrie_trio.acp.thread import Thread
from eyrie_trio.acp.updates import EditorSettings
from eyrie_trio.client import Client, EyrieError, connect
from eyrie_trio.client.client import is_absent_preset
from eyrie_trio.protocol.shapes import McpServer, Provider, Session, SessionOptions

ACP_VERSION: Final = 1

_CatchUp = Callable[[Thread], Awaitable[None]] | None


def serve(provider_id: str, *, trusts: bool = False) -> int:
    """Speaks ACP on stdio until the editor hangs up. Returns the exit code."""
    return trio.run(_serve_stdio, provider_id, trusts)


async def _serve_stdio(provider_id: str, trusts: bool) -> int:
    editor = Editor(host.take_stdio())
    try:
        async with connect() as eyrie:
            await serve_editor(editor, eyrie, provider_id, trusts)
    except EyrieError as error:
        print(f"eyrie: {error.code}: {error.message}", file=sys.stderr)
        await editor.run(partial(_refuse, error))  # An editor shows an error reply, and hides stderr.
        return 1
    return 0


async def _refuse(error: EyrieError, _method: str, _params: Fields) -> NoReturn:
    raise error


async def serve_editor(editor: Editor, eyrie: Client, provider_id: str, trusts: bool = False) -> None:
    """Serves the editor until it hangs up. Its turns then go on in the daemon.

    With `trusts`, the project of each session that the editor opens is trusted from then on.
    """
    async with trio.open_nursery() as nursery:
        agent = _Agent(editor, eyrie, nursery, provider_id, trusts)
        await editor.run(agent.handle)
        nursery.cancel_scope.cancel()
    with trio.move_on_after(FAREWELL_SECONDS):
        await agent.archive_unused()


@attrs.define
class _Agent:
    _editor: Editor
    _eyrie: Client
    _nursery: trio.Nursery
    _provider_id: str
    _trusts: bool
    _takes_files: bool = False
    _threads: dict[str, Thread] = attrs.Factory(dict)

    async def handle(self, method: str, params: Fields) -> Fields:
        methods: dict[str, Callable[[Fields], Awaitable[Fields | None]]] = {
            "initialize": self._initialize,
            "session/new": self._new,
            "session/load": lambda params: self._reopen(params, Thread.replay),
            "session/resume": lambda params: self._reopen(params, Thread.skip_history),
            "session/list": self._list,
            "session/close": self._close,
            "session/delete": self._delete,
            "session/prompt": self._prompt,
            "session/cancel": lambda params: self._thread(params).cancel(),
            "session/set_mode": lambda it: self._thread(it).configure("mode", required(it, "modeId", str)),
            "session/set_config_option": self._set_config_option,
        }
        if method not in methods:
            raise EyrieError("method.notFound", f"There is no method {method[:100]!r}.")
        return await methods[method](params) or {}

    async def archive_unused(self) -> None:
        for thread in self._threads.values():
            # This check spares a call that would start a stopped daemon again.
            if thread.following and leftovers.is_unused(thread.settings.session):
                await leftovers.leave(self._eyrie, thread.id)

    async def _initialize(self, params: Fields) -> Fields:
        self._editor.introduction, provider = params, await self._provider()
        self._takes_files = provider["capabilities"].get("files", False)
        return {
            "protocolVersion": ACP_VERSION,
            "agentInfo": {"name": "eyrie", "title": provider["name"], "version": __version__},
            "agentCapabilities": {
                "loadSession": True,
                "promptCapabilities": {"image": provider["capabilities"]["images"], "embeddedContext": True},
                "mcpCapabilities": {"http": provider["capabilities"]["mcp"]},
                "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "delete": {}},
            },
            "authMethods": [],  # Agents are logged in with their own commands.
        }

    async def _new(self, params: Fields) -> Fields:
        cwd, provider = required(params, "cwd", str), await self._provider()
        if not provider["available"]:
            raise EyrieError("provider.unavailable", provider["problem"])
        servers = _usable_servers(params, provider)
        session = await self._eyrie.session.create(
            provider["id"], cwd=cwd, mcp_servers=servers, metadata=leftovers.NEW_METADATA
        )
        self._nursery.start_soon(leftovers.sweep, self._eyrie)
        return {"sessionId": session["id"], **await self._open(session, provider, params, None)}

    async def _reopen(self, params: Fields, catch_up: _CatchUp) -> Fields:
        session, provider = await self._stored(params), await self._provider()
        session = await leftovers.take_back(self._eyrie, session)
        if servers := _usable_servers(params, provider):
            session = await self._eyrie.session.update(session["id"], mcp_servers=servers)
        await self._forget(session["id"])
        return await self._open(session, provider, params, catch_up)

    async def _list(self, params: Fields) -> Fields:
        """Returns the next page with a session of this provider, since an editor stops at an empty one."""
        cursor = params.get("cursor")
        while True:
            listing = await self._eyrie.session.list(cwd=params.get("cwd"), cursor=cursor)
            sessions = [it for it in listing["items"] if it["providerId"] == self._provider_id]
            ours = [_info(session) for session in sessions if await self._is_listed(session)]
            cursor = listing.get("nextCursor")
            if ours or cursor is None:
                return {"sessions": ours, "nextCursor": cursor}

    async def _is_listed(self, session: Session) -> bool:
        return session["id"] in self._threads or not await leftovers.is_disposable(self._eyrie, session)

    async def _close(self, params: Fields) -> None:
        session_id = self._thread(params).id
        await self._forget(session_id)
        await self._eyrie.session.close(session_id)
        await leftovers.leave(self._eyrie, session_id)

    async def _delete(self, params: Fields) -> None:
        """Deleting a session that is already gone succeeds, as ACP asks."""
        session_id = required(params, "sessionId", str)
        try:
            session = await self._stored(params)
            await self._forget(session_id)
            if await leftovers.is_disposable(self._eyrie, session):  # Its empty task goes too.
                await self._eyrie.task.delete(session["taskId"])
            else:
                await self._eyrie.session.delete(session_id)
        except EyrieError as error:
            if error.code != "session.notFound" or "providerId" in (error.data or {}):
                raise
            await self._forget(session_id)

    async def _prompt(self, params: Fields) -> Fields:
        thread, blocks = self._thread(params), required(params, "prompt", list)
        return {"stopReason": await thread.prompt(blocks, takes_files=self._takes_files)}

    async def _set_config_option(self, params: Fields) -> Fields:
        thread = self._thread(params)
        await thread.configure(required(params, "configId", str), required(params, "value", str))
        return {"configOptions": thread.settings.config_options()}

    async def _provider(self) -> Provider:
        """Finds the provider by its id or a unique prefix. Reading the list starts no agent."""
        known = self._eyrie.each(self._eyrie.provider.list)
        providers = {
            it["id"]: it async for it in known if it["id"] == self._provider_id or not is_absent_preset(it)
        }
        matches = [name for name in providers if name.startswith(self._provider_id)]
        if len(matches) == 1:
            [self._provider_id] = matches
        if self._provider_id not in providers:
            advice = f"Give --provider one of {', '.join(matches or providers)}."
            raise EyrieError("provider.notFound", f"There is no provider {self._provider_id!r}. {advice}")
        return providers[self._provider_id]

    async def _stored(self, params: Fields) -> Session:
        session = await self._eyrie.session.get(required(params, "sessionId", str))
        if (owner := session["providerId"]) != self._provider_id:
            message = f"The session belongs to another provider. Open it with `eyrie acp --provider {owner}`."
            raise EyrieError("session.notFound", message, {"providerId": owner})
        return session

    def _thread(self, params: Fields) -> Thread:
        session_id = required(params, "sessionId", str)
        if session_id not in self._threads:
            message = f"The session {session_id[:100]!r} is not open. Load it first."
            raise EyrieError("session.notFound", message)
        return self._threads[session_id]

    async def _open(self, session: Session, provider: Provider, params: Fields, catch_up: _CatchUp) -> Fields:
        if self._trusts:  # This comes first, since the options include the repository's own commands.
            await self._eyrie.project.update(session["projectId"], trusted=True)
        options: SessionOptions = provider
        with suppress(EyrieError):  # History is readable without the agent. A prompt will say what is wrong.
            options = await self._eyrie.session.options(session["id"])
        thread = Thread(self._editor, self._eyrie, self._nursery, EditorSettings(session, options))
        if catch_up:
            await catch_up(thread)
        await self._forget(thread.id)  # It may have been opened twice at once.
        self._threads[thread.id] = thread
        thread.follow()
        lacks_servers = params.get("mcpServers") and not provider["capabilities"]["mcp"]
        warning = f"{provider['name']} cannot use MCP servers, so it has none of the editor's."
        self._nursery.start_soon(thread.warm, warning if lacks_servers else "")  # It follows our reply.
        return thread.settings.describe()

    async def _forget(self, session_id: str) -> None:
        if thread := self._threads.pop(session_id, None):
            await thread.close()


def _usable_servers(params: Fields, provider: Provider) -> list[McpServer]:
    """Returns the editor's MCP servers. An agent that cannot use them gets none, so that it still works."""
    is_usable = params.get("mcpServers") and provider["capabilities"]["mcp"]
    return list(map(mcp_server, required(params, "mcpServers", list))) if is_usable else []


def _info(session: Session) -> Fields:
    at = datetime.fromtimestamp(session["updatedAt"] / 1000, UTC).isoformat()
    return {"sessionId": session["id"], "cwd": session["cwd"], "title": session.get("title"), "updatedAt": at}
