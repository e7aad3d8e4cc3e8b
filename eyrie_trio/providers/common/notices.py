"""The notices and other events that every dialect builds alike, and a guard against repeating a notice."""

import os
from collections.abc import Collection, Sequence
from typing import Any, Literal

from eyrie_trio.git.layout import project_folders
from eyrie_trio.protocol.events import Body, Native, Notice, RunCompleted
from eyrie_trio.providers.contract import Launch


class ToldOnce:
    """Keeps a notice from being repeated, for a cause that an agent reports again and again."""

    def __init__(self) -> None:
        self._told: set[tuple[str, str]] = set()

    def tell(self, notice: Notice, subject: str = "") -> list[Body]:
        """Returns the notice, unless one with its code has been told about this subject."""
        is_new = (notice.code, subject) not in self._told
        self._told.add((notice.code, subject))
        return [notice] if is_new else []


def remark(text: str, level: Literal["info", "warning", "error"] = "warning") -> Notice:
    """Passes on something that the agent has to tell the user, for which there is no other code."""
    return Notice(level, "provider.message", text)


def failed_run(message: str) -> RunCompleted:
    return RunCompleted("failed", error={"code": "provider.failed", "message": message})


def untrusted_project_notices(
    launch: Launch, settings: Sequence[str], instructions: Sequence[str]
) -> list[Body]:
    """Names the agent's files that an untrusted project has. The paths are relative to a project folder."""
    folders, skipped = [] if launch.trusted else project_folders(launch.cwd), []
    for what, names in [("settings, hooks and MCP servers", settings), ("instructions", instructions)]:
        if found := [name for name in names if any(os.path.exists(folder / name) for folder in folders)]:
            skipped.append(f"{what} ({', '.join(found)})")
    text = (
        f"This project is not trusted, so the repository's own {' and '.join(skipped)} were skipped. "
        "To trust it, use `eyrie run --trust`, or project.update with trusted: true."
    )
    return [Notice("warning", "project.untrusted", text)] if skipped else []


def native_events(names: Sequence[Any], wanted: Collection[str], params: object) -> list[Body]:
    """Passes a message on untranslated, under the first of its names that the session wants."""
    name = next((name for name in names if name in wanted), None)
    return [Native(name, params)] if name else []
