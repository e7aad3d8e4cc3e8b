"""Every stored path that has to follow a folder which was moved."""

import os
from collections.abc import Sequence
from typing import Final

import orjson

from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database

# Table, column, and the entity that clients see it on, with the column that has its id.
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


def is_within(column: str) -> str:
    """SQL for "it is the folder `?1`, or lies beneath it", as a range that an index can serve."""
    beneath = f"{column} > ?1 || '{os.sep}' AND {column} < ?1 || '{chr(ord(os.sep) + 1)}'"
    return f"({column} = ?1 OR ({beneath}))"


def move(db: Database, old: str, new: str) -> None:
    _replace(db, _OF_PROJECTS + _OF_WORK, old, new)
    in_options = (
        "UPDATE sessions SET options = replace(options, ?1, ?2) WHERE instr(options, ?1) RETURNING id"
    )
    starts = (orjson.dumps(folder + os.sep)[:-1].decode() for folder in (old, new))
    db.touch_all("session", rows.column(db, in_options, *starts))


def rename_project_folder(db: Database, old: str, new: str) -> None:
    _replace(db, _OF_PROJECTS, old, new)


def _replace(db: Database, columns: Sequence[_Column], old: str, new: str) -> None:
    """A row stays as it is if another has the new path already."""
    for table, column, shown_on in columns:
        update = f"""UPDATE OR IGNORE {table} SET {column} = ?2 || substr({column}, length(?1) + 1)
                     WHERE {is_within(column)} RETURNING {shown_on[1] if shown_on else 1}"""
        changed = rows.column(db, update, old, new)
        if shown_on:
            db.touch_all(shown_on[0], list(dict.fromkeys(changed)))
