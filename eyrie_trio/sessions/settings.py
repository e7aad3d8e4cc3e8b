"""The methods that change a session or ask about its agent, without writing to its log."""

from collections.abc import Mapping, Sequence
from typing import Any

from eyrie_trio.protocol import shapes
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.store.db.database import from_json, setting_to_json
from eyrie_trio.store.entities import queue, sessions

DEFAULT_CONFIG: Mapping[str, shapes.ConfigValue] = {"mode": "ask"}


class SessionSettings:
    def __init__(self, manager: SessionManager) -> None:
        self._manager = manager
        self._db = manager.services.db
        self._catalog = manager.services.catalog

    def update(
        self,
        session_id: str,
        title: str | None = None,
        model: str | None = None,
        session_config: Mapping[str, shapes.ConfigValue] | None = None,
        mcp_servers: Sequence[shapes.McpServer] | None = None,
        clear: Sequence[str] = (),
    ) -> shapes.Session:
        with self._db.transaction():
            session = sessions.require(self._db, session_id)
            columns: dict[str, Any] = {"updated_at": self._db.now()}
            if title or "title" in clear:
                columns |= {"title": title, "suggested_title": None}
            if model or "model" in clear:
                columns["model"] = model
            if session_config or "sessionConfig" in clear:
                self._catalog.check_config(session.provider_id, session_config or {})
                kept = DEFAULT_CONFIG if "sessionConfig" in clear else from_json(session.config)
                columns["config"] = setting_to_json("sessionConfig", {**kept, **(session_config or {})})
            if mcp_servers is not None or "mcpServers" in clear:
                self._catalog.check_mcp_servers(session.provider_id, mcp_servers or [])
                columns["mcp_servers"] = setting_to_json("mcpServers", mcp_servers or [])
            sessions.change(self._db, session_id, **columns)
        if columns.keys() & {"model", "config"} and (live := self._manager.find(session_id)):
            live.driver.reconfigure()
        return sessions.get(self._db, session_id)

    async def options(self, session_id: str) -> shapes.SessionOptions:
        session = sessions.require(self._db, session_id)
        if (live := self._manager.find(session_id)) and live.driver.agent:
            return live.driver.agent.options()
        trusted = sessions.is_trusted(self._db, session)
        return (await self._catalog.ask(session.provider_id, session.cwd, trusted=trusted)).options

    async def close(self, session_id: str) -> shapes.Session:
        sessions.require(self._db, session_id)
        await self._manager.stop(session_id)
        with self._db.transaction():
            sessions.require(self._db, session_id)
            queue.hold(self._db, session_id)
            sessions.change(self._db, session_id, status="closed")
        return sessions.get(self._db, session_id)
