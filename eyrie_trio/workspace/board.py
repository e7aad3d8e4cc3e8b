"""The methods that edit projects, tasks, labels and repos. Each is one transaction."""

from collections.abc import Sequence

from eyrie_trio.protocol import shapes
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.entities import labels, projects, repos, tasks
from eyrie_trio.workspace import git
from eyrie_trio.workspace.working_dirs import WorkingDirs, host_path


class Projects:
    def __init__(self, db: Database) -> None:
        self._db = db

    def create(self, name: str, trusted: bool = False) -> shapes.Project:
        with self._db.transaction():
            return projects.get(self._db, projects.insert(self._db, name, trusted=trusted))

    def update(self, project_id: str, clear: Sequence[str] = (), **columns: object) -> shapes.Project:
        if "trusted" in clear:
            columns.setdefault("trusted", False)
        with self._db.transaction():
            projects.change(self._db, project_id, **columns)
            return projects.get(self._db, project_id)

    def add_repo(self, project_id: str, repo_id: str) -> shapes.Project:
        with self._db.transaction():
            projects.link_repo(self._db, project_id, repo_id)
            return projects.get(self._db, project_id)

    def remove_repo(self, project_id: str, repo_id: str) -> shapes.Project:
        with self._db.transaction():
            projects.unlink_repo(self._db, project_id, repo_id)
            return projects.get(self._db, project_id)


class Repos:
    def __init__(self, db: Database, working_dirs: WorkingDirs) -> None:
        self._db = db
        self._working_dirs = working_dirs

    async def create(self, path: str) -> shapes.Repo:
        top = await git.top_of_repository(self._working_dirs.check("path", path))
        top = self._working_dirs.check_stored("path", top)
        with self._db.transaction():
            return repos.get(self._db, repos.register(self._db, top))

    def delete(self, repo_id: str) -> shapes.Deleted:
        with self._db.transaction():
            repos.delete(self._db, repo_id)
        return {"id": repo_id}


class Tasks:
    def __init__(self, db: Database, working_dirs: WorkingDirs) -> None:
        self._db = db
        self._working_dirs = working_dirs

    def create(
        self,
        project_id: str,
        title: str,
        parent_id: str | None = None,
        working_dir: str | None = None,
        **columns: object,
    ) -> shapes.Task:
        with self._db.transaction():
            task_id = tasks.insert(self._db, project_id, title, parent_id, **columns)
            if working_dir:
                self._bind(task_id, working_dir)
            return tasks.get(self._db, task_id)

    def update(
        self, task_id: str, working_dir: str | None = None, clear: Sequence[str] = (), **columns: object
    ) -> shapes.Task:
        if "description" in clear:
            columns.setdefault("description", None)
        with self._db.transaction():
            tasks.change(self._db, task_id, **columns)
            if working_dir or "workingDir" in clear:
                tasks.unbind_all_but_worktrees(self._db, task_id)
            if working_dir:
                self._bind(task_id, working_dir)
            return tasks.get(self._db, task_id)

    def move(
        self, task_id: str, parent_id: str | None = None, before_task_id: str | None = None
    ) -> shapes.Task:
        with self._db.transaction():
            tasks.move(self._db, task_id, parent_id, before_task_id)
            return tasks.get(self._db, task_id)

    def bind(self, task_id: str, working_dir: str, repo_id: str | None = None) -> shapes.Task:
        with self._db.transaction():
            rows.require_given(self._db, task=task_id, repo=repo_id)
            self._bind(task_id, working_dir, repo_id)
            return tasks.get(self._db, task_id)

    def unbind(self, task_id: str, working_dir: str, repo_id: str | None = None) -> shapes.Task:
        """The directory need not exist any more. With `repo_id`, only a binding to that repo goes."""
        with self._db.transaction():
            rows.require_given(self._db, task=task_id, repo=repo_id)
            spellings = (working_dir, host_path("workingDir", working_dir))  # It may have become a link.
            for bound in tasks.working_dirs(self._db, task_id):
                if bound["path"] in spellings and repo_id in (None, bound.get("repoId")):
                    tasks.unbind(self._db, task_id, bound["path"])
            return tasks.get(self._db, task_id)

    def add_label(self, task_id: str, label_id: str) -> shapes.Task:
        with self._db.transaction():
            labels.attach(self._db, task_id, label_id)
            return tasks.get(self._db, task_id)

    def remove_label(self, task_id: str, label_id: str) -> shapes.Task:
        with self._db.transaction():
            labels.detach(self._db, task_id, label_id)
            return tasks.get(self._db, task_id)

    def _bind(self, task_id: str, working_dir: str, repo_id: str | None = None) -> None:
        tasks.bind(self._db, task_id, self._working_dirs.check("workingDir", working_dir), repo_id)


class Labels:
    def __init__(self, db: Database) -> None:
        self._db = db

    def create(self, project_id: str, name: str, color: str | None = None) -> shapes.Label:
        with self._db.transaction():
            rows.require(self._db, "project", project_id)
            labels.require_free_name(self._db, project_id, name)
            label_id = rows.insert(self._db, "label", project_id=project_id, name=name, color=color)
            return labels.get(self._db, label_id)

    def update(
        self, label_id: str, name: str | None = None, color: str | None = None, clear: Sequence[str] = ()
    ) -> shapes.Label:
        with self._db.transaction():
            label = labels.get(self._db, label_id)
            if name and name != label["name"]:
                labels.require_free_name(self._db, label["projectId"], name)
            kept_color = None if "color" in clear else label.get("color")
            rows.change(self._db, "label", label_id, name=name or label["name"], color=color or kept_color)
            return labels.get(self._db, label_id)
