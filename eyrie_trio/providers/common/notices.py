"""Telling the user what an untrusted project's repository was not allowed to do."""

import os
from collections.abc import Sequence

from eyrie_trio.git.layout import project_folders
from eyrie_trio.protocol.events import Notice


def untrusted_project_notices(cwd: str, settings: Sequence[str], instructions: Sequence[str]) -> list[Notice]:
    """One notice naming those of the agent's files, given relative to a project folder, that are there."""
    folders, skipped = project_folders(cwd), []
    for what, names in [("settings, hooks and MCP servers", settings), ("instructions", instructions)]:
        if found := [name for name in names if any(os.path.exists(folder / name) for folder in folders)]:
            skipped.append(f"{what} ({', '.join(found)})")
    if not skipped:
        return []
    text = (
        f"This project is not trusted, so the repository's own {' and '.join(skipped)} were skipped. "
        "To trust it, use `eyrie run --trust`, or project.update with trusted: true."
    )
    return [Notice("warning", "project.untrusted", text)]
