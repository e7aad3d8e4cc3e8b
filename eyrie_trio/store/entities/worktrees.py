"""The rows of managed worktrees. A row comes before its folder and goes after it, so no folder is lost."""

from typing import NamedTuple

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import conflict
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.entities import tasks, visibility


class WorktreeRow(NamedTuple):
    id: str
    task_id: str
    project_id: str
    repo_id: str
    repo_path: str
    path: str
    branch: str
    is_in_use: bool = False
    purge_requested_at: int | None = None


_COLUMNS = ", ".join(WorktreeRow._fields)


def get(db: Database, worktree_id: str) -> shapes.Worktree:
    task_id, repo_id, path, branch, revision = rows.require(
        db, "worktree", worktree_id, "task_id, repo_id, path, branch, revision"
    )
    return shapes.Worktree(
        id=worktree_id, taskId=task_id, repoId=repo_id, path=path, branch=branch, revision=revision
    )


def list_worktrees(
    db: Database,
    task_id: str | None = None,
    repo_id: str | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> shapes.Listing[shapes.Worktree]:
    rows.require_given(db, task=task_id, repo=repo_id)
    return rows.page(db, "live_worktrees", get, {"task_id": task_id, "repo_id": repo_id}, limit, cursor)


def find(db: Database, worktree_id: str) -> WorktreeRow | None:
    """Also one that is deleted, or not yet made."""
    row = db.execute(f"SELECT {_COLUMNS} FROM worktrees WHERE id = ?", (worktree_id,)).fetchone()
    return None if row is None else WorktreeRow(*row)


def unwanted_ids(db: Database) -> list[str]:
    return rows.column(db, "SELECT id FROM worktrees WHERE purge_requested_at NOT NULL OR NOT is_in_use")


def reserve(db: Database, row: WorktreeRow) -> None:
    """Claims the task's one worktree of this repo. Clients hear of it only at `put_to_use`."""
    visibility.require_shown(db, "task", row.task_id)
    taken = "SELECT id FROM worktrees WHERE task_id = ? AND repo_id = ? AND purge_requested_at IS NULL"
    if worktree_id := db.execute(taken, (row.task_id, row.repo_id)).get:
        raise conflict(f"The task has a worktree of this repo already ({worktree_id}). Use it, or remove it.")
    db.execute(f"INSERT INTO worktrees ({_COLUMNS}) VALUES ({', '.join('?' * len(row))})", row)


def put_to_use(db: Database, row: WorktreeRow) -> None:
    tasks.bind(db, row.task_id, row.path, row.repo_id)
    rows.change(db, "worktree", row.id, is_in_use=True)


def retire(db: Database, worktree_id: str) -> None:
    """Nothing in it is left to save, so its folder may go."""
    row = find(db, worktree_id)
    assert row
    if row.is_in_use and row.purge_requested_at is None:
        tasks.unbind(db, row.task_id, row.path)
        db.touch("worktree", row.id)
    db.execute("UPDATE worktrees SET is_in_use = 0, purge_requested_at = ? WHERE id = ?", (db.now(), row.id))


def forget(db: Database, worktree_id: str) -> None:
    db.execute("DELETE FROM worktrees WHERE id = ?", (worktree_id,))


def sessions_inside(db: Database, path: str) -> list[str]:
    """The sessions, deleted ones too, that work in this folder or beneath it. "0" is what follows "/"."""
    query = "SELECT id FROM sessions WHERE cwd = ?1 OR (cwd > ?1 || '/' AND cwd < ?1 || '0')"
    return rows.column(db, query, path)
