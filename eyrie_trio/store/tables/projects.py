"""Projects, and their links to repos."""

from eyrie_trio.protocol import shapes
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.tables import visibility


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
    project_id: str | None = db.execute(made_for_it, (directory,)).get
    return project_id or db.execute(linked_to_it, (directory,)).get


def folders(db: Database, project_id: str) -> list[str]:
    """Returns the folder that the project was made for, and those of its repos."""
    query = """SELECT directory FROM projects WHERE id = ?1 AND directory NOT NULL UNION
               SELECT path FROM repos JOIN project_repos ON repo_id = id WHERE project_id = ?1"""
    return rows.column(db, query, project_id)


def link_repo(db: Database, project_id: str, repo_id: str) -> None:
    change(db, project_id)
    rows.require(db, "repo", repo_id)
    db.execute("INSERT OR IGNORE INTO project_repos VALUES (?, ?)", (project_id, repo_id))
    db.touch("repo", repo_id)  # A client that follows only this project has not seen the repo yet.


def unlink_repo(db: Database, project_id: str, repo_id: str) -> None:
    change(db, project_id)
    rows.require(db, "repo", repo_id)
    db.execute("DELETE FROM project_repos WHERE project_id = ? AND repo_id = ?", (project_id, repo_id))
