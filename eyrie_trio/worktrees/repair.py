"""A worktree's links to its repository: following them, and mending them after either has been moved.

Git's own link back to a worktree says whose it is. A copy of a home leaves that link to the original.
"""

import logging
import os
import shlex

from eyrie_trio import host
from eyrie_trio.git import layout
from eyrie_trio.git.command import Git, failure
from eyrie_trio.protocol.errors import EyrieError, conflict
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.tables import worktrees
from eyrie_trio.store.tables.worktrees import WorktreeRow

_logger = logging.getLogger(__name__)


def require_git_dir(row: WorktreeRow) -> str:
    """Returns the worktree's git folder. Raises if the worktree is no longer tied to its repository."""
    git_dir = layout.git_dir_of(row.path)
    if git_dir is None:
        raise failure(f"{row.path} is no longer a worktree. Move it away, or delete it, and then remove it.")
    if not os.path.isdir(git_dir):
        raise failure(
            f"{row.path} is tied to {git_dir}, which is not a git repository any more. If the repository was "
            f"moved, run `git worktree repair {shlex.quote(row.path)}` in it. If not, move the folder away."
        )
    return git_dir


async def git_dir_left_behind(row: WorktreeRow) -> str | None:
    """Returns a deleted worktree's git folder, unless git has forgotten it or knows it in another place."""
    git_dir = await git_dir_in_repo(row, os.path.basename(row.path))
    known = git_dir and layout.folder_of(git_dir)
    return git_dir if known and not os.path.exists(known) else None


async def git_dir_in_repo(row: WorktreeRow, name: str) -> str | None:
    common_dir = await Git(row.repo_path).try_run("rev-parse", "--git-common-dir")
    return common_dir and host.real_path(os.path.join(row.repo_path, common_dir, "worktrees", name))


def submodule_git_dirs(git_dir: str) -> list[str]:
    """Finds the submodules' git folders, which lie in the worktree's own and are removed with it."""
    found = []
    for folder, subfolders, files in os.walk(os.path.join(git_dir, "modules")):
        if "HEAD" in files and "objects" in subfolders:
            found.append(folder)
            subfolders[:] = ["modules"]
    return found


async def follow_home(db: Database, root: str) -> None:
    """Points stored paths into this home at start-up, so a copy never uses the original's folders."""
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
    git_dir = named if os.path.isdir(named) else await git_dir_in_repo(row, os.path.basename(named))
    known = git_dir and layout.folder_of(git_dir)
    if not git_dir or not known or (git_dir, known) == (named, row.path):
        return
    if os.path.exists(known) and not os.path.samefile(known, row.path):
        return
    for module in submodule_git_dirs(git_dir):
        await _relink_submodule(module, os.path.basename(row.path), row.path)
    layout.point_at(row.path, git_dir)
    layout.point_back(git_dir, row.path)  # Last, so that a repair that is cut off is taken up again.


async def _relink_submodule(module: str, name: str, folder: str) -> None:
    """Mends a submodule's two links, which are relative and lead through the worktree's `name`."""
    git, setting = Git(folder), ("config", "--file", os.path.join(module, "config"), "core.worktree")
    _before, found, inside = (await git.try_run(*setting) or "").partition(f"/{name}/")
    if found and layout.git_dir_of(files := os.path.join(folder, inside)):
        layout.point_at(files, module)
        await git.run(*setting, files)


async def original_of(row: WorktreeRow) -> str | None:
    """Returns the folder that git knows in the worktree's place, if this home is a copy of another."""
    git_dir = layout.git_dir_of(row.path)
    if git_dir is None or not os.path.isdir(git_dir):
        git_dir = await git_dir_in_repo(row, os.path.basename(row.path))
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
