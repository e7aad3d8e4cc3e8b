"""Projects, the git repositories that the board knows, and the links between them."""

from typing import Final, Literal

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import conflict
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.tables import visibility

_REPO_USERS: Final = {
    "project": "SELECT id FROM project_repos JOIN live_projects ON id = project_id WHERE repo_id = ?",
    "worktree": "SELECT id FROM worktrees WHERE repo_id = ? AND purge_requested_at IS NULL",
    "task": "SELECT id FROM working_dirs JOIN live_tasks ON id = task_id WHERE repo_id = ?",
}


def get(db: Database, project_id: str) -> shapes.Project:
    linked = "SELECT repo_id FROM project_repos WHERE project_id = ? ORDER BY rowid"
    return rows.load(db, "project", project_id, shapes.Project, repoIds=rows.column(db, linked, project_id))


def list_projects(
    db: Database, include_archived: bool | None = None, limit: int | None = None, cursor: str | None = None
) -> shapes.Listing[shapes.Project]:
    return rows.page(db, "projects", get, {}, limit, cursor, visibilities=visibility.listed(include_archived))


def insert(db: Database, name: str, *, trusted: bool = False, directory: str | None = None) -> str:
    now = db.now()
    return rows.insert(
        db, "project", name=name, trusted=trusted, directory=directory, created_at=now, updated_at=now
    )


def change(db: Database, project_id: str, **columns: object) -> None:
    rows.require(db, "project", project_id)
    rows.change(db, "project", project_id, updated_at=db.now(), **columns)


def of_directory(db: Database, directory: str) -> str | None:
    """Finds the project that was made for this directory, or else the oldest that has it as a repo."""
    made_for_it = "SELECT id FROM projects WHERE directory = ? AND visibility = 'shown' ORDER BY key LIMIT 1"
    linked_to_it = """SELECT projects.id FROM repos
                      CROSS JOIN project_repos ON repo_id = repos.id
                      CROSS JOIN projects ON projects.id = project_id
                      WHERE path = ? AND visibility = 'shown' ORDER BY projects.key LIMIT 1"""
    return rows.value(db, made_for_it, directory) or rows.value(db, linked_to_it, directory)


def folders(db: Database, project_id: str) -> list[str]:
    """Returns the folder that the project was made for, and those of its repos."""
    query = """SELECT directory FROM projects WHERE id = ?1 AND directory NOT NULL UNION
               SELECT path FROM repos JOIN project_repos ON repo_id = id WHERE project_id = ?1"""
    return rows.column(db, query, project_id)


def add_repo(db: Database, project_id: str, repo_id: str) -> shapes.Project:
    change(db, project_id)
    rows.require(db, "repo", repo_id)
    db.execute("INSERT OR IGNORE INTO project_repos VALUES (?, ?)", (project_id, repo_id))
    db.touch("repo", repo_id)  # A client that follows only this project has not seen the repo yet.
    return get(db, project_id)


def remove_repo(db: Database, project_id: str, repo_id: str) -> shapes.Project:
    change(db, project_id)
    rows.require(db, "repo", repo_id)
    db.execute("DELETE FROM project_repos WHERE project_id = ? AND repo_id = ?", (project_id, repo_id))
    return get(db, project_id)


# Repos


def get_repo(db: Database, repo_id: str) -> shapes.Repo:
    return rows.load(db, "repo", repo_id, shapes.Repo)


def repo_command(db: Database, repo_id: str, name: Literal["setup", "teardown"]) -> str | None:
    """Returns the repo's command, or None if it has none or the repo has been deleted."""
    return rows.value(db, f"SELECT {name} FROM repos WHERE id = ?", repo_id)


def list_repos(
    db: Database, project_id: str | None = None, limit: int | None = None, cursor: str | None = None
) -> shapes.Listing[shapes.Repo]:
    rows.require_given(db, project=project_id)
    source = "repos JOIN project_repos ON repo_id = id" if project_id else "repos"
    return rows.page(db, source, get_repo, {"project_id": project_id}, limit, cursor)


def register_repo(db: Database, path: str) -> str:
    """Returns the id of the repo at this path, and adds the repo if it is new."""
    known: str | None = db.execute("SELECT id FROM repos WHERE path = ?", (path,)).get
    return known or rows.insert(db, "repo", path=path, created_at=db.now())


def delete_repo(db: Database, repo_id: str) -> shapes.Deleted:
    rows.require(db, "repo", repo_id)
    for entity, query in _REPO_USERS.items():
        if user_id := db.execute(f"{query} LIMIT 1", (repo_id,)).get:
            raise conflict(f"The {entity} {user_id} uses this repo. Unlink or remove it first.")
    db.touch("repo", repo_id)
    db.execute("DELETE FROM repos WHERE id = ?", (repo_id,))
    return {"id": repo_id}
