"""Where a new session goes: its directory, task and project."""

from eyrie_trio.protocol.errors import EyrieError, invalid
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.entities import projects, tasks, visibility
from eyrie_trio.workspace.working_dirs import WorkingDirs, host_path


class Places:
    def __init__(self, db: Database, working_dirs: WorkingDirs) -> None:
        self._db = db
        self._working_dirs = working_dirs

    def settle(
        self, task_id: str | None, cwd: str | None, session_id: str, title: str | None
    ) -> dict[str, str]:
        """The columns that place a new session. Call it in a transaction: it may add a project and a task."""
        directory = self.locate(task_id, cwd)
        task_id = task_id or self._add_task(directory, session_id, title)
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

    def _add_task(self, directory: str, session_id: str, title: str | None) -> str:
        name = tasks.title_of_folder(directory)
        project_id = projects.of_directory(self._db, directory)
        project_id = project_id or projects.insert(self._db, name, directory=directory)
        task_id = tasks.insert(self._db, project_id, title or name, titled_after=title and session_id)
        tasks.bind(self._db, task_id, directory)
        return task_id
