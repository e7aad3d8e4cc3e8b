"""Where a session goes: checking its directory, and finding or making its task and project."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Final

import attrs

from eyrie_trio import host
from eyrie_trio.git import layout
from eyrie_trio.protocol.errors import EyrieError, conflict, invalid
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.tables import projects, sessions, tasks, visibility, worktrees
from eyrie_trio.store.tables.sessions import SessionRow
from eyrie_trio.text import repaired
from eyrie_trio.worktrees.manager import WorktreeRequest

Place = Callable[[str, str | None], dict[str, str | None]]
"""Takes a new session's id and title, and returns its task, project and directory, in a transaction."""

_WIRE_FORM: Final = re.compile(r"(/|~$|~[\\/]|[A-Za-z]:[\\/]|\\\\)[^\0]*")


def host_path(field: str, text: str) -> str:
    """Resolves a client's path, with `~` and links. A relative path is refused."""
    text = text.strip()
    if not _WIRE_FORM.fullmatch(text):
        raise invalid(field, f"must be an absolute path, or start with ~/, and {text!r} does not")
    path = os.path.expanduser(text)
    if not Path(path).is_absolute():  # On Windows it needs a drive.
        raise invalid(field, f"is not an absolute path on the daemon's machine: {text}")
    return host.real_path(path)


@attrs.define
class Places:
    _db: Database
    _roots: Sequence[str]
    _worktrees_root: Path

    def check(self, field: str, text: str) -> str:
        return self.check_stored(field, host_path(field, text))

    def check_stored(self, field: str, path: str) -> str:
        """Checks that agents may work at an absolute path. Its links may have changed, so it is resolved."""
        path = host.real_path(path)
        if path != repaired(path):
            raise invalid(field, f"leads to a name that is not UTF-8: {path}")
        if not os.path.isdir(path):
            message = f"{path} is not a directory. Create it, or choose another."
            raise EyrieError("workingDir.missing", message)
        allowed = map(host.real_path, [*self._roots, str(self._worktrees_root)])
        if self._roots and not any(map(Path(path).is_relative_to, allowed)):
            raise invalid(field, f"lies outside the roots in config.toml ({', '.join(self._roots)}): {path}")
        return path

    def choose(self, task_id: str | None, cwd: str | None, *, is_ephemeral: bool) -> Place:
        """Refuses a bad place now, and returns the function that will put a new session there."""
        self.locate(task_id, cwd)
        return partial(self.place_session, task_id, cwd, is_ephemeral=is_ephemeral)

    def place_session(
        self, task_id: str | None, cwd: str | None, session_id: str, title: str | None, *, is_ephemeral: bool
    ) -> dict[str, str | None]:
        """Returns the columns that place a new session. Call it in a transaction.

        It may add a task and a project, unless the session is ephemeral.
        """
        directory = self.locate(task_id, cwd)
        if not task_id and is_ephemeral:
            return {"task_id": None, "project_id": self._project_of(directory), "cwd": directory}
        task_id = task_id or self._add_task(directory, session_id, title)
        (project_id,) = rows.require(self._db, "task", task_id, "project_id")
        return {"task_id": task_id, "project_id": project_id, "cwd": directory}

    def locate(self, task_id: str | None, cwd: str | None) -> str:
        """Returns the directory that a new session would work in, and writes nothing."""
        if task_id:
            return self.check_stored("cwd", self._directory_of_task(task_id, cwd))
        if cwd is None:
            raise invalid("cwd", "or taskId is required")
        return self.check("cwd", cwd)

    def _directory_of_task(self, task_id: str, cwd: str | None) -> str:
        visibility.require_shown(self._db, "task", task_id)
        paths = [bound["path"] for bound in tasks.working_dirs(self._db, task_id)]
        if not paths:
            message = "The task has no working directory. Give it one with task.bind or worktree.create."
            raise EyrieError("task.noWorkingDir", message)
        if cwd is not None:
            if (chosen := host_path("cwd", cwd)) not in paths:
                raise invalid("cwd", f"must be one of the task's working directories: {', '.join(paths)}")
            return chosen
        if len(paths) > 1:
            message = f"The task has several working directories. Choose one with cwd: {', '.join(paths)}."
            raise EyrieError("task.ambiguousWorkingDir", message, {"workingDirs": paths})
        return paths[0]

    def _add_task(self, directory: str, session_id: str, title: str | None) -> str:
        root = _project_roots(directory)[0]
        project_id = self._project_of(directory)
        project_id = project_id or projects.insert(self._db, tasks.title_of_folder(root), directory=root)
        name = title or tasks.title_of_folder(directory)
        task_id = tasks.insert(self._db, project_id, name, titled_after=title and session_id)
        tasks.bind(self._db, task_id, directory)
        return task_id

    def _project_of(self, directory: str) -> str | None:
        """Finds the directory's project. A trusted one comes first, and then that of its repository."""
        if (managed := worktrees.holding(self._db, directory)) and managed.purge_requested_at is None:
            is_shown = rows.require(self._db, "project", managed.project_id, "visibility") == ("shown",)
            if is_shown and layout.checkout_of(directory) == managed.path:
                return managed.project_id
        found = [it for root in _project_roots(directory) if (it := projects.of_directory(self._db, root))]
        return next(filter(self._is_trusted, found), found[0] if found else None)

    def _is_trusted(self, project_id: str) -> bool:
        return projects.get(self._db, project_id)["trusted"]

    def move(self, session: SessionRow, cwd: str) -> None:
        """Points a session at another folder. Call it in a transaction.

        The session keeps its task, unless the folder is another project's or would gain trust by the move.
        """
        db, directory = self._db, self.check("cwd", cwd)
        if directory == session.cwd:
            return
        if session.status == "active":
            raise conflict("A session cannot change its folder during a turn. Wait for it, or interrupt it.")
        sessions.change(db, session.id, cwd=directory)
        if any(bound["path"] == directory for bound in tasks.working_dirs(db, session.task_id)):
            return
        place = partial(self.place_session, None, cwd, session.id, session.title or session.suggested_title)
        if session.agent_options.ephemeral:
            sessions.change(db, session.id, **place(is_ephemeral=True))
            return
        owner = self._project_of(directory)
        is_renamed = owner is None and self._follow_rename(session, directory)
        if is_renamed or owner == session.project_id or not (owner or self._is_trusted(session.project_id)):
            is_needed = os.path.isdir(session.cwd) and sessions.any_at(db, session.task_id, session.cwd)
            if not is_needed and not worktrees.holding(db, session.cwd):
                tasks.unbind(db, session.task_id, session.cwd)
            tasks.bind(db, session.task_id, directory)
        else:
            visibility.require_shown(db, "session", session.id)
            if rows.require(db, "task", session.task_id, "titled_after") == (session.id,):
                tasks.change(db, session.task_id, title=tasks.title_of_folder(session.cwd), titled_after=None)
            sessions.change(db, session.id, **place(is_ephemeral=False))

    def _follow_rename(self, session: SessionRow, directory: str) -> bool:
        """If the project's folder has gone, records that it was renamed and returns True."""
        if os.path.lexists(session.cwd) and host.real_path(session.cwd) != directory:
            return False
        if Path(session.cwd).is_relative_to(host.real_path(self._worktrees_root)):
            return False
        known = filter(Path(session.cwd).is_relative_to, projects.folders(self._db, session.project_id))
        old = max(known, key=len, default=session.cwd)
        if old != session.cwd and os.path.isdir(old) and not os.path.islink(old):
            return False  # The project's folder is still there, and only a folder in it has gone.
        inside = Path(session.cwd).relative_to(old).parts
        new = Path(directory)
        if inside and new.parts[-len(inside) :] == inside:
            new = new.parents[len(inside) - 1]
        worktrees.rename_project_folder(self._db, old, str(new))
        return True


@attrs.define
class BoardRequest(WorktreeRequest):
    """A request whose handler may place sessions, or delete things."""

    places: Places
    wake_reaper: Callable[[], None]


def _project_roots(directory: str) -> list[str]:
    """Lists the folders that the directory's project may belong to: its repository, its checkout, itself."""
    top = layout.checkout_of(directory) or directory
    return list(dict.fromkeys([layout.repository_of(top), top, directory]))
