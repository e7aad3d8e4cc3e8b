"""Archiving, restoring and deleting.

The stamp is committed before a method returns its awaitable, so a client's very next request meets it.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.db.rows import Entity
from eyrie_trio.store.tables import labels, tasks, visibility
from eyrie_trio.store.tables.visibility import Owner
from eyrie_trio.worktrees.manager import Worktrees

_Value = TypeVar("_Value")


class Archiving:
    def __init__(self, manager: SessionManager) -> None:
        self._manager = manager
        self._db = manager.services.db

    def archive(
        self, entity: Owner, entity_id: str, load: Callable[[Database, str], _Value]
    ) -> Awaitable[_Value]:
        with self._db.transaction():
            session_ids = visibility.archive(self._db, entity, entity_id)

        async def finish() -> _Value:
            await self._manager.stop_many(session_ids)
            return load(self._db, entity_id)

        return finish()

    def restore(self, entity: Owner, entity_id: str, load: Callable[[Database, str], _Value]) -> _Value:
        with self._db.transaction():
            visibility.restore(self._db, entity, entity_id)
            return load(self._db, entity_id)


class Deleting:
    def __init__(
        self, manager: SessionManager, worktrees: Worktrees, wake_reaper: Callable[[], None]
    ) -> None:
        self._manager = manager
        self._db = manager.services.db
        self._worktrees = worktrees
        self._wake_reaper = wake_reaper

    def project(self, project_id: str) -> Awaitable[shapes.Deleted]:
        return self._finish(self._tombstone("project", project_id), shapes.Deleted(id=project_id))

    def task(self, task_id: str) -> Awaitable[shapes.DeletedTasks]:
        deleted = self._tombstone("task", task_id)
        return self._finish(deleted, shapes.DeletedTasks(id=task_id, deletedTaskIds=deleted["task"]))

    def session(self, session_id: str) -> Awaitable[shapes.Deleted]:
        return self._finish(self._tombstone("session", session_id), shapes.Deleted(id=session_id))

    def label(self, label_id: str) -> shapes.Deleted:
        with self._db.transaction():
            labels.delete(self._db, label_id)
        self._wake_reaper()
        return {"id": label_id}

    def _tombstone(self, entity: Owner, entity_id: str) -> dict[Entity, list[str]]:
        def stamp() -> dict[Entity, list[str]]:
            with self._db.transaction():
                deleted = visibility.tombstone(self._db, entity, entity_id)
                if entity == "session":
                    tasks.give_back_title(self._db, entity_id)
                return deleted

        return self._db.even_if_full(stamp)

    async def _finish(self, deleted: dict[Entity, list[str]], reply: _Value) -> _Value:
        self._worktrees.abandon(deleted["worktree"])
        await self._manager.stop_many(deleted["session"])
        for worktree_id in deleted["worktree"]:
            with suppress(EyrieError, OSError):  # The reaper tries again, and logs why it stays.
                await self._worktrees.purge(worktree_id, stops_agents=True)
        self._wake_reaper()
        return reply
