"""Making and listing sessions."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, invalid
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.sessions.settings import DEFAULT_CONFIG
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import setting_to_json
from eyrie_trio.store.db.idempotency import IdempotencyKey, once
from eyrie_trio.store.entities import projects, sessions, tasks, visibility
from eyrie_trio.workspace.working_dirs import WorkingDirs, host_path


class Sessions:
    def __init__(self, manager: SessionManager, working_dirs: WorkingDirs) -> None:
        self._db = manager.services.db
        self._catalog = manager.services.catalog
        self._working_dirs = working_dirs

    def create(self, idempotency_key: IdempotencyKey | None = None, **params: Any) -> shapes.Session:
        with self._db.transaction():
            return sessions.get(self._db, once(self._db, idempotency_key, lambda: self._insert(**params)))

    def _insert(
        self,
        provider_id: str,
        task_id: str | None = None,
        cwd: str | None = None,
        title: str | None = None,
        model: str | None = None,
        session_config: Mapping[str, shapes.ConfigValue] = {},
        mcp_servers: Sequence[shapes.McpServer] = (),
    ) -> str:
        """Makes a session inside the caller's transaction, and returns its id."""
        self._catalog.entry(provider_id)
        self.locate(task_id, cwd)
        self._catalog.check_config(provider_id, session_config)
        self._catalog.check_mcp_servers(provider_id, mcp_servers)
        now = self._db.now()
        return rows.insert(
            self._db,
            "session",
            **self.settle(task_id, cwd, title),
            provider_id=provider_id,
            title=title,
            model=model,
            config=setting_to_json("sessionConfig", {**DEFAULT_CONFIG, **session_config}),
            mcp_servers=setting_to_json("mcpServers", mcp_servers),
            created_at=now,
            updated_at=now,
        )

    def list_sessions(self, cwd: str | None = None, **params: Any) -> shapes.Listing[shapes.Session]:
        return sessions.list_sessions(self._db, cwd=cwd and host_path("cwd", cwd), **params)

    def settle(self, task_id: str | None, cwd: str | None, title: str | None) -> dict[str, str]:
        """The columns that place a new session. Call it in a transaction: it may add a project and a task."""
        directory = self.locate(task_id, cwd)
        task_id = task_id or self._add_task(directory, title)
        (project_id,) = rows.require(self._db, "task", task_id, "project_id")
        return {"task_id": task_id, "project_id": project_id, "cwd": directory}

    def locate(self, task_id: str | None, cwd: str | None) -> str:
        """The directory that a new session would work in. It writes nothing."""
        if task_id:
            return self._working_dirs.check_stored("cwd", self._directory_of_task(task_id, cwd))
        if cwd is None:
            raise invalid("cwd", "or taskId is required")
        return self._working_dirs.check("cwd", cwd)

    def _directory_of_task(self, task_id: str, cwd: str | None) -> str:
        visibility.require_shown(self._db, "task", task_id)
        paths = [bound["path"] for bound in tasks.working_dirs(self._db, task_id)]
        if not paths:
            raise EyrieError(
                "task.noWorkingDir",
                "The task has no working directory. Give it one with task.bind or worktree.create.",
            )
        if cwd is not None:
            if (chosen := host_path("cwd", cwd)) not in paths:
                raise invalid("cwd", f"must be one of the task's working directories: {', '.join(paths)}")
            return chosen
        if len(paths) > 1:
            raise EyrieError(
                "task.ambiguousWorkingDir",
                f"The task has several working directories. Choose one with cwd: {', '.join(paths)}.",
                {"workingDirs": paths},
            )
        return paths[0]

    def _add_task(self, directory: str, title: str | None) -> str:
        name = os.path.basename(directory) or directory
        project_id = projects.of_directory(self._db, directory)
        project_id = project_id or projects.insert(self._db, name, directory=directory)
        task_id = tasks.insert(self._db, project_id, title or name)
        tasks.bind(self._db, task_id, directory)
        return task_id
