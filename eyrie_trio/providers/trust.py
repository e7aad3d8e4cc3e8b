"""Telling the user what an untrusted project's repository was not allowed to do."""

import os
from collections.abc import Sequence
from pathlib import Path

from eyrie_trio.protocol.events import Notice


def skipped_notices(cwd: str, settings: Sequence[str], instructions: Sequence[str]) -> list[Notice]:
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


def project_folders(cwd: str) -> list[Path]:
    """`cwd` and the folders above it within its repository. The user's own home is not the project's."""
    above = [Path(cwd), *Path(cwd).parents]
    depth = next((index for index, folder in enumerate(above) if os.path.exists(folder / ".git")), 0)
    return [folder for folder in above[: depth + 1] if folder != Path.home()]
