"""The rows of managed worktrees, and the stored paths that follow a folder when it moves.

A worktree's row is added before its folder is made, and removed after its folder, so every folder has a row.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

import orjson

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import conflict
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database, from_json, to_json
from eyrie_trio.store.tables import tasks, visibility

# A column of paths: its table, its name, and the entity and id column under which clients see it.
_Column = tuple[str, str, tuple[str, str] | None]

_OF_PROJECTS: Final = (
    ("projects", "directory", None),
    ("repos", "path", ("repo", "id")),
    ("worktrees", "repo_path", None),
    ("removed_worktrees", "repo_path", None),
)
_OF_WORK: Final = (
    ("working_dirs", "path", ("task", "task_id")),
    ("worktrees", "path", ("worktree", "id")),
    ("removed_worktrees", "path", None),
    ("sessions", "cwd", ("session", "id")),
)
_HOLDS = "path IN (SELECT value FROM json_each(?))"


def is_within(column: str) -> str:
    """Returns SQL that is true if the path is the folder `?1` or lies beneath it. An index can serve it."""
    beneath = f"{column} > ?1 || '{os.sep}' AND {column} < ?1 || '{chr(ord(os.sep) + 1)}'"
    return f"({column} = ?1 OR ({beneath}))"


def move_folder(db: Database, old: str, new: str) -> None:
    _replace(db, _OF_PROJECTS + _OF_WORK, old, new)
    update = "UPDATE sessions SET options = replace(options, ?1, ?2) WHERE instr(options, ?1) RETURNING id"
    starts = (orjson.dumps(folder + os.sep)[:-1].decode() for folder in (old, new))
    db.touch_all("session", rows.column(db, update, *starts))


def rename_project_folder(db: Database, old: str, new: str) -> None:
    _replace(db, _OF_PROJECTS, old, new)


def _replace(db: Database, columns: Sequence[_Column], old: str, new: str) -> None:
    """Replaces the start of each path. A row stays as it is if another already has the new path."""
    for table, column, shown_on in columns:
        update = f"""UPDATE OR IGNORE {table} SET {column} = ?2 || substr({column}, length(?1) + 1)
                     WHERE {is_within(column)} RETURNING {shown_on[1] if shown_on else 1}"""
        changed = rows.column(db, update, old, new)
        if shown_on:
            db.touch_all(shown_on[0], list(dict.fromkeys(changed)))


class WorktreeRow(NamedTuple):
    id: str
    task_id: str
    project_id: str
    repo_id: str
    repo_path: str
    path: str
    branch: str
    base_ref: str | None = None
    base_commit: str | None = None
    is_in_use: bool = False
    purge_requested_at: int | None = None


class Predecessor(NamedTuple):
    """What is remembered of a task's last worktree of a repository."""

    path: str
    branch: str
    base_ref: str | None
    saved_ref: str | None


_COLUMNS = ", ".join(WorktreeRow._fields)


def get(db: Database, worktree_id: str) -> shapes.Worktree:
    return rows.load(db, "worktree", worktree_id, shapes.Worktree)


def find(db: Database, worktree_id: str) -> WorktreeRow | None:
    """Finds a worktree's row, even if the worktree is deleted or not yet made."""
    return next(iter(_where(db, "id = ?", worktree_id)), None)


def require(db: Database, worktree_id: str) -> WorktreeRow:
    return WorktreeRow(*rows.require(db, "worktree", worktree_id, _COLUMNS))


def every(db: Database) -> list[WorktreeRow]:
    return _where(db, "1")


def holding(db: Database, directory: str) -> WorktreeRow | None:
    """Finds the worktree, in any state, that is or contains this directory."""
    return next(iter(_where(db, _HOLDS, _at_or_above(directory))), None)


def removed_at(db: Database, directory: str) -> tuple[str, str] | None:
    """Returns the task id and repository path of a removed worktree that contained this directory."""
    query = f"SELECT task_id, repo_path FROM removed_worktrees WHERE {_HOLDS} LIMIT 1"
    return rows.value(db, query, _at_or_above(directory))


def _at_or_above(directory: str) -> str | None:
    return to_json([directory, *map(str, Path(directory).parents)])


def _where(db: Database, condition: str, *params: object) -> list[WorktreeRow]:
    query = f"SELECT {_COLUMNS} FROM worktrees WHERE {condition}"
    return [WorktreeRow(*row) for row in db.execute(query, params)]


def unwanted_ids(db: Database) -> list[str]:
    return rows.column(db, "SELECT id FROM worktrees WHERE purge_requested_at NOT NULL OR NOT is_in_use")


def roots(db: Database) -> set[str]:
    """Returns the folders that hold or held worktrees. There are several only if the home has moved."""
    paths = rows.column(db, "SELECT path FROM worktrees UNION SELECT path FROM removed_worktrees")
    return set(map(os.path.dirname, paths))


def predecessor(db: Database, task_id: str, repo_path: str) -> Predecessor | None:
    query = f"""SELECT {", ".join(Predecessor._fields)} FROM removed_worktrees
                WHERE task_id = ? AND repo_path = ?"""
    row = db.execute(query, (task_id, repo_path)).fetchone()
    return None if row is None else Predecessor(*row)


def unrecorded_folders(db: Database, task_id: str) -> list[str]:
    """Returns the folders of the task's sessions, latest first, except present and removed worktrees."""
    query = """SELECT cwd FROM live_sessions WHERE task_id = ?
               AND cwd NOT IN (SELECT path FROM worktrees UNION ALL SELECT path FROM removed_worktrees)
               GROUP BY cwd ORDER BY max(key) DESC"""
    return rows.column(db, query, task_id)


def require_vacancy(db: Database, task_id: str, repo_id: str) -> None:
    visibility.require_shown(db, "task", task_id)
    taken = "SELECT id FROM worktrees WHERE task_id = ? AND repo_id = ? AND purge_requested_at IS NULL"
    if worktree_id := db.execute(taken, (task_id, repo_id)).get:
        raise conflict(f"The task has a worktree of this repo already ({worktree_id}). Use it, or remove it.")


def reserve(db: Database, row: WorktreeRow) -> None:
    """Claims the task's one worktree of this repo. Clients hear of it only at `put_to_use`."""
    require_vacancy(db, row.task_id, row.repo_id)
    db.execute(f"INSERT INTO worktrees ({_COLUMNS}) VALUES ({', '.join('?' * len(row))})", row)


def put_to_use(db: Database, row: WorktreeRow, warnings: list[str], *, is_restored: bool) -> None:
    tasks.bind(db, row.task_id, row.path, row.repo_id)
    made = {"branch": row.branch, "base_ref": row.base_ref, "base_commit": row.base_commit}
    rows.change(db, "worktree", row.id, is_in_use=True, **made)
    set_warnings(db, row.id, warnings)
    if is_restored:
        db.execute("UPDATE removed_worktrees SET saved_ref = NULL WHERE path = ?", (row.path,))


def set_warnings(db: Database, worktree_id: str, warnings: list[str]) -> None:
    rows.change(db, "worktree", worktree_id, warnings=to_json(warnings) if warnings else None)


def set_setup(db: Database, worktree_id: str, result: shapes.CommandResult | None) -> None:
    rows.change(db, "worktree", worktree_id, setup=result and to_json(result))


def setup_of(db: Database, worktree_id: str) -> shapes.CommandResult | None:
    stored = db.execute("SELECT setup FROM worktrees WHERE id = ?", (worktree_id,)).get
    result: shapes.CommandResult | None = stored and from_json(stored)
    return result


def being_set_up(db: Database) -> list[str]:
    return rows.column(db, "SELECT id FROM worktrees WHERE setup ->> 'status' = 'running'")


def retire(db: Database, worktree_id: str, saved_ref: str | None = None) -> None:
    """Marks a worktree as removed. Call this once its work is saved: its folder may then be deleted."""
    row = find(db, worktree_id)
    assert row
    if row.is_in_use and row.purge_requested_at is None:
        tasks.unbind(db, row.task_id, row.path)
        db.touch("worktree", row.id)
        db.execute(
            """INSERT INTO removed_worktrees VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
               SET path = ?3, branch = ?4, base_ref = ?5, saved_ref = coalesce(?6, saved_ref)""",
            (row.task_id, row.repo_path, row.path, row.branch, row.base_ref, saved_ref),
        )
    db.execute("UPDATE worktrees SET is_in_use = 0, purge_requested_at = ? WHERE id = ?", (db.now(), row.id))


def forget(db: Database, worktree_id: str) -> None:
    db.execute("DELETE FROM worktrees WHERE id = ?", (worktree_id,))


def sessions_in_turns(db: Database) -> list[str]:
    return rows.column(db, "SELECT session_id FROM runs WHERE status = 'running' AND kind != 'background'")


def sessions_inside(db: Database, path: str) -> list[str]:
    """Returns the sessions, deleted ones too, that work in this folder or beneath it."""
    return rows.column(db, f"SELECT id FROM sessions WHERE {is_within('cwd')}", path)
