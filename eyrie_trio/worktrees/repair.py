"""Keeping worktrees tied to their repositories when the home, or a repository, has been moved.

Git's own link back to a worktree says whose it is. A copy of a home leaves that link to the original.
"""

import logging
import os

from eyrie_trio.git import layout
from eyrie_trio.git.command import Git
from eyrie_trio.protocol.errors import EyrieError, conflict
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.tables import worktrees
from eyrie_trio.store.tables.worktrees import WorktreeRow
from eyrie_trio.worktrees import saved_work

_logger = logging.getLogger(__name__)


async def follow_home(db: Database, root: str) -> None:
    """At start-up. Stored paths lead into this home, so a copy never works in the original's folders."""
    stored = worktrees.every(db)
    await relink_all([row._replace(path=os.path.join(root, os.path.basename(row.path))) for row in stored])

    def move_stored_paths() -> None:
        for old_root in worktrees.roots(db) - {root}:
            with db.transaction():
                worktrees.move_folder(db, old_root, root)

    db.even_if_full(move_stored_paths)


async def relink_all(rows: list[WorktreeRow]) -> None:
    for row in rows:
        try:
            await relink(row)
        except (OSError, EyrieError) as error:
            _logger.warning("Git's links to the worktree %s could not be mended: %s", row.id, error)


async def relink(row: WorktreeRow) -> None:
    """Mends the links of a worktree that git knows only in a place where it no longer is."""
    if os.path.islink(row.path) or not (named := layout.git_dir_of(row.path)):
        return
    git_dir = (
        named if os.path.isdir(named) else await saved_work.git_dir_in_repo(row, os.path.basename(named))
    )
    known = git_dir and layout.folder_of(git_dir)
    if not git_dir or not known or (git_dir, known) == (named, row.path):
        return
    if os.path.exists(known) and not os.path.samefile(known, row.path):
        return
    for module in saved_work.submodule_git_dirs(git_dir):
        await _relink_submodule(module, os.path.basename(row.path), row.path)
    layout.point_at(row.path, git_dir)
    layout.point_back(git_dir, row.path)  # Last, so that a repair that is cut off is taken up again.


async def _relink_submodule(module: str, name: str, folder: str) -> None:
    """Its two links are relative, and lead through the worktree's own name."""
    git, setting = Git(folder), ("config", "--file", os.path.join(module, "config"), "core.worktree")
    _before, found, inside = (await git.ask(*setting) or "").partition(f"/{name}/")
    if found and layout.git_dir_of(files := os.path.join(folder, inside)):
        layout.point_at(files, module)
        await git.run(*setting, files)


async def original_of(row: WorktreeRow) -> str | None:
    """If this home is a copy, the folder that git knows in the worktree's place."""
    git_dir = layout.git_dir_of(row.path)
    if git_dir is None or not os.path.isdir(git_dir):
        git_dir = await saved_work.git_dir_in_repo(row, os.path.basename(row.path))
    known = git_dir and layout.folder_of(git_dir)
    if not known or not os.path.exists(known):
        return None
    if os.path.exists(row.path):
        return None if os.path.samefile(known, row.path) else known
    # Unless it is another home's, the user has taken it with `git worktree move`.
    return known if known.split(os.sep)[-2:] == row.path.split(os.sep)[-2:] else None


async def require_own(row: WorktreeRow) -> None:
    await relink(row)
    if original := await original_of(row):
        raise conflict(
            f"This home is a copy, and the worktree belongs to the original, at {original}. "
            "Use it from that home. Once that folder is gone, this home takes over."
        )
