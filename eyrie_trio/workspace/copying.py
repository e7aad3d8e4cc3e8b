"""Bringing ignored files, such as `.env`, from the user's checkout into a worktree. It overwrites nothing."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import trio

from eyrie_trio.protocol.limits import COPY_BYTES_MAX
from eyrie_trio.store.tables.worktrees import WorktreeRow
from eyrie_trio.workspace.git import Git
from eyrie_trio.workspace.refusals import some_of


async def copy_ignored(row: WorktreeRow, patterns: Sequence[str]) -> list[str]:
    """Returns warnings about what was asked for and not copied."""
    rules = [f"--exclude={pattern}" for pattern in patterns]
    lists = (os.path.join(top, ".worktreeinclude") for top in (row.repo_path, row.path))
    if included := next(filter(os.path.isfile, lists), None):
        rules.append(f"--exclude-from={included}")
    git = Git(row.repo_path)
    if not rules or await git.ask("rev-parse", "--is-inside-work-tree") != "true":
        return []
    untracked = ("ls-files", "-z", "--others")
    wanted = await git.names(*untracked, "--ignored", *rules)
    not_ignored = set(await git.names(*untracked, "--exclude-standard")).intersection(wanted)
    names = [name for name in wanted if name not in not_ignored]
    copied, left_out = await trio.to_thread.run_sync(_copy, row.repo_path, row.path, names)
    # The worktree's rules may be others: those of an older commit, or without an edit to `.gitignore`.
    for name in copied.intersection(await Git.only_in(row.path).names(*untracked, "--exclude-standard")):
        Path(row.path, name).unlink(missing_ok=True)
        not_ignored.add(name)
    if not_ignored:
        left_out["git does not ignore them in the worktree, so they would be committed"] = sorted(not_ignored)
    return [f"Not copied, since {reason}: {some_of(names)}." for reason, names in left_out.items()]


def _copy(source_top: str, top: str, names: list[str]) -> tuple[set[str], dict[str, list[str]]]:
    """Those that it copied, and by the reason those that it could not."""
    copied: set[str] = set()
    left_out: dict[str, list[str]] = {}
    room = COPY_BYTES_MAX
    for name in names:
        trio.from_thread.check_cancelled()
        source, target = Path(source_top, name), Path(top, name)
        if os.path.lexists(target):
            continue
        try:
            if name.endswith("/"):
                reason = "they are repositories of their own"
            elif target.parent.resolve() != target.parent:
                reason = "their folder is a link in the worktree"
            elif (size := source.lstat().st_size) > room:
                reason = f"the copies would pass {COPY_BYTES_MAX:,} bytes"
            else:
                room -= size
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, target, follow_symlinks=False)
                copied.add(name)
                continue
        except OSError as error:
            reason = f"of an error ({error.strerror})"
        left_out.setdefault(reason, []).append(name)
    return copied, left_out
