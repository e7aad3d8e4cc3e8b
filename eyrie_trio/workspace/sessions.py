"""Making sessions."""

import os
from collections.abc import Mapping, Sequence

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import invalid
from eyrie_trio.protocol.ids import new_id
from eyrie_trio.sessions.runtimes import Runtimes
from eyrie_trio.sessions.settings import DEFAULT_CONFIG
from eyrie_trio.store import sessions
from eyrie_trio.store.database import to_json
from eyrie_trio.store.idempotency import IdempotencyKey, once
from eyrie_trio.workspace.working_dirs import WorkingDirs


class Sessions:
    def __init__(self, runtimes: Runtimes, working_dirs: WorkingDirs) -> None:
        self._db = runtimes.services.db
        self._catalog = runtimes.services.catalog
        self._working_dirs = working_dirs

    def create(
        self,
        provider_id: str,
        cwd: str | None = None,
        title: str | None = None,
        model: str | None = None,
        session_config: Mapping[str, shapes.ConfigValue] = {},
        mcp_servers: Sequence[shapes.McpServer] = (),
        idempotency_key: IdempotencyKey | None = None,
    ) -> shapes.Session:
        def insert() -> str:
            self._catalog.entry(provider_id)
            if cwd is None:
                raise invalid("cwd", "or taskId is required")
            directory = self._working_dirs.check("cwd", cwd)
            self._catalog.check_config(provider_id, session_config)
            self._catalog.check_mcp_servers(provider_id, mcp_servers)
            project_id, task_id, session_id, now = new_id(), new_id(), new_id(), self._db.now()
            name = os.path.basename(directory)
            self._db.execute(
                "INSERT INTO projects (id, name, directory, created_at, updated_at) VALUES (?, ?, ?, ?, ?)",
                (project_id, name, directory, now, now),
            )
            self._db.execute(
                "INSERT INTO tasks (id, project_id, title, created_at, updated_at) VALUES (?, ?, ?, ?, ?)",
                (task_id, project_id, title or name, now, now),
            )
            config = to_json({**DEFAULT_CONFIG, **session_config})
            self._db.execute(
                """INSERT INTO sessions (id, task_id, project_id, provider_id, cwd, title, model, config,
                   mcp_servers, created_at, updated_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
                (
                    session_id,
                    task_id,
                    project_id,
                    provider_id,
                    directory,
                    title,
                    model,
                    config,
                    to_json(mcp_servers),
                    now,
                    now,
                ),
            )
            self._db.touch("session", session_id)
            return session_id

        with self._db.transaction():
            return sessions.get(self._db, once(self._db, idempotency_key, insert))
