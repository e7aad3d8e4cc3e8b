"""Archiving, restoring and deleting.

Each handler commits its change before it returns an awaitable, so the client's next request sees the change.
The awaitable then stops the agents.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from eyrie_trio.board.places import BoardRequest
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.db.rows import Entity
from eyrie_trio.store.log import auto_continue
from eyrie_trio.store.tables import projects, sessions, tasks, visibility, worktrees
from eyrie_trio.store.tables.visibility import Owner

_Value = TypeVar("_Value")


def archive_project(request: BoardRequest, project_id: str) -> Awaitable[shapes.Project]:
    return _archive(request, "project", project_id, projects.get)


def archive_task(request: BoardRequest, task_id: str) -> Awaitable[shapes.Task]:
    return _archive(request, "task", task_id, tasks.get)


def archive_session(request: BoardRequest, session_id: str) -> Awaitable[shapes.Session]:
    return _archive(request, "session", session_id, sessions.get)


def restore_project(db: Database, project_id: str) -> shapes.Project:
    visibility.restore(db, "project", project_id)
    return projects.get(db, project_id)


def restore_task(db: Database, task_id: str) -> shapes.Task:
    visibility.restore(db, "task", task_id)
    return tasks.get(db, task_id)


def restore_session(db: Database, session_id: str) -> shapes.Session:
    visibility.restore(db, "session", session_id)
    return sessions.get(db, session_id)


def delete_project(request: BoardRequest, project_id: str) -> Awaitable[shapes.Deleted]:
    deleted = _mark_deleted(request.db, "project", project_id)
    return _clean_up(request, deleted, shapes.Deleted(id=project_id))


def delete_task(request: BoardRequest, task_id: str) -> Awaitable[shapes.DeletedTasks]:
    deleted = _mark_deleted(request.db, "task", task_id)
    return _clean_up(request, deleted, shapes.DeletedTasks(id=task_id, deletedTaskIds=deleted["task"]))


def delete_session(request: BoardRequest, session_id: str) -> Awaitable[shapes.Deleted]:
    deleted = _mark_deleted(request.db, "session", session_id)
    return _clean_up(request, deleted, shapes.Deleted(id=session_id))


def delete_label(request: BoardRequest, label_id: str) -> shapes.Deleted:
    tasks.delete_label(request.db, label_id)
    request.wake_reaper()
    return {"id": label_id}


def _archive(
    request: BoardRequest, entity: Owner, entity_id: str, load: Callable[[Database, str], _Value]
) -> Awaitable[_Value]:
    with request.db.transaction():
        session_ids = visibility.archive(request.db, entity, entity_id)
        auto_continue.halt(request.db, *session_ids)  # The daemon may die before it has stopped them.

    async def stop_agents() -> _Value:
        await request.manager.stop_many(session_ids)
        return load(request.db, entity_id)

    return stop_agents()


def _mark_deleted(db: Database, entity: Owner, entity_id: str) -> dict[Entity, list[str]]:
    """Marks the entity and all beneath it as deleted, even on a full disk, and returns their ids."""

    def mark() -> dict[Entity, list[str]]:
        with db.transaction():
            deleted = visibility.tombstone(db, entity, entity_id)
            if entity == "session":
                tasks.give_back_title(db, entity_id)
            for worktree_id in deleted["worktree"]:  # Sessions of other tasks may work in it too.
                if worktree := worktrees.find(db, worktree_id):
                    auto_continue.halt(db, *worktrees.sessions_inside(db, worktree.path))
            return deleted

    return db.even_if_full(mark)


async def _clean_up(request: BoardRequest, deleted: dict[Entity, list[str]], reply: _Value) -> _Value:
    """Stops the agents and removes the worktrees. The reaper removes the rest after the reply."""
    request.worktrees.abandon(deleted["worktree"])
    await request.manager.stop_many(deleted["session"])
    for worktree_id in deleted["worktree"]:
        with suppress(EyrieError, OSError):  # The reaper tries again, and logs why the worktree stays.
            await request.worktrees.purge(worktree_id, stops_agents=True)
    request.wake_reaper()
    return reply
