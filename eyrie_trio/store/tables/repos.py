"""The git repositories that the board knows."""

from typing import Final, Literal

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import conflict
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database

_USERS: Final = {
    "project": "SELECT id FROM project_repos JOIN live_projects ON id = project_id WHERE repo_id = ?",
    "worktree": "SELECT id FROM worktrees WHERE repo_id = ? AND purge_requested_at IS NULL",
    "task": "SELECT id FROM working_dirs JOIN live_tasks ON id = task_id WHERE repo_id = ?",
}


def get(db: Database, repo_id: str) -> shapes.Repo:
    return rows.load(db, "repo", repo_id, shapes.Repo)


def command(db: Database, repo_id: str, name: Literal["setup", "teardown"]) -> str | None:
    """Returns the repo's command, or None if it has none or the repo has been deleted."""
    found: str | None = db.execute(f"SELECT {name} FROM repos WHERE id = ?", (repo_id,)).get
    return found


def list_repos(
    db: Database, project_id: str | None = None, limit: int | None = None, cursor: str | None = None
) -> shapes.Listing[shapes.Repo]:
    rows.require_given(db, project=project_id)
    source = "repos JOIN project_repos ON repo_id = id" if project_id else "repos"
    return rows.page(db, source, get, {"project_id": project_id}, limit, cursor)


def register(db: Database, path: str) -> str:
    """Returns the id of the repo at this path, and adds the repo if it is new."""
    known: str | None = db.execute("SELECT id FROM repos WHERE path = ?", (path,)).get
    return known or rows.insert(db, "repo", path=path, created_at=db.now())


def delete(db: Database, repo_id: str) -> None:
    rows.require(db, "repo", repo_id)
    for entity, query in _USERS.items():
        if user_id := db.execute(f"{query} LIMIT 1", (repo_id,)).get:
            raise conflict(f"The {entity} {user_id} uses this repo. Unlink or remove it first.")
    db.touch("repo", repo_id)
    db.execute("DELETE FROM repos WHERE id = ?", (repo_id,))
