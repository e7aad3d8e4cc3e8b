"""Moving a branch, and the checkout that is on it, to a later commit: all the way, or not at all.

Git does the writing, and it goes on if the daemon dies. A journal in the worktree's git folder says what the
files were like before, so that this daemon or the next can take back what a git that stopped has left.
"""

import json
import logging
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

import trio

from eyrie_trio.git import branches, layout, status
from eyrie_trio.git.command import Git, failure
from eyrie_trio.git.diffs import refusal, some_of
from eyrie_trio.processes.run import Roster
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.store.db.database import Database, storage_error
from eyrie_trio.store.tables import worktrees
from eyrie_trio.store.tables.worktrees import WorktreeRow
from eyrie_trio.worktrees import repair
from eyrie_trio.worktrees.checkout import checkout_on

MERGE_SETTINGS: Final = ("pull.twohead=ort", "submodule.recurse=false")

_JOURNAL: Final = "eyrie-merge"
# Git runs this hook while it has the refs locked, so nobody can commit or switch between check and move.
_GUARD: Final = b"""#!/bin/sh
[ "$1" = prepared ] || exit 0
case $(git rev-parse "$EYRIE_TARGET") in "$EYRIE_OLD" | "$EYRIE_NEW") ;; *) exit 1 ;; esac
if [ -n "$EYRIE_CHECKOUT" ]; then
    [ "$(git symbolic-ref HEAD)" = "$EYRIE_TARGET" ]
else # Git 2.34 would move a branch that another checkout is on, or is rebasing.
    shared=$(git rev-parse --git-common-dir)
    set -- "$shared"/rebase-*/head-name "$shared"/worktrees/*/rebase-*/head-name
    ! git worktree list --porcelain | grep -qsxF -e "branch $EYRIE_TARGET" -e "$EYRIE_TARGET" - "$@"
fi
"""
# Git's output goes to a file, because writing to the pipe of a dead daemon would end it.
_MERGE_ALIAS: Final = 'alias.eyrie-merge=!exec >"$EYRIE_JOURNAL/output" 2>&1; exec git merge'
_ONLY_FAST_FORWARD: Final = ("--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore")
_REFUSED_AT_ONCE: Final = re.compile(
    r"would be (overwritten|removed)|would lose untracked|index\.lock|ORIG_HEAD|Not possible to fast-forward"
)
_UNFINISHED: Final = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
_LOCKING_SECONDS: Final = 10  # Git locks the index within this time from its start.

_logger = logging.getLogger(__name__)


class Move(NamedTuple):
    branch: str
    old: str
    new: str


_Changes = dict[str, branches.ChangedFile]


async def fast_forward(git: Git, row: WorktreeRow, move: Move, roster: Roster) -> None:
    """Moves the branch, with its checkout if it has one. `git` runs in the worktree."""
    repo = Git(row.repo_path if os.path.isdir(row.repo_path) else row.path)
    checkout = await checkout_on(repo, move.branch)
    journal = Path(repair.require_git_dir(row), _JOURNAL)
    try:
        await _recover(journal)
        journal.mkdir()
        (journal / "reference-transaction").write_bytes(_GUARD)
        (journal / "reference-transaction").chmod(0o700)
        if checkout and os.path.isdir(checkout):
            await _fast_forward_checkout(git._replace(folder=checkout), move, journal, roster)
        else:
            await _move_branch(git, move, journal)
    except OSError as error:
        raise storage_error(error) from None
    finally:
        if not (journal / "plan").exists():
            await trio.to_thread.run_sync(shutil.rmtree, journal, True)


async def settle_cut_off_merges(db: Database) -> None:
    """Takes back the merges that the last daemon left half done. Its git must have been stopped."""
    for row in worktrees.every(db):
        git_dir = layout.git_dir_of(row.path)
        try:
            if git_dir and Path(git_dir, _JOURNAL).exists() and not await repair.original_of(row):
                await _recover(Path(git_dir, _JOURNAL))
        except (OSError, EyrieError) as error:
            _logger.warning("A merge of the worktree %s could not be taken back: %s", row.id, error)


async def refuse_if_unfinished(git: Git) -> None:
    git_dir = Path(await git.git_dir())
    unmerged = await status.unmerged(git)
    if unmerged or any((git_dir / name).exists() for name in _UNFINISHED):
        problem = f"{git.folder} is in the middle of a merge, a rebase or a cherry-pick"
        raise refusal(git.folder, unmerged, problem, "Finish that first.", "unfinished")


# Moving


async def _move_branch(git: Git, move: Move, journal: Path) -> None:
    """Moves a branch that is not checked out. Git or `_GUARD` refuses if a checkout is using it by then."""
    command = ("branch", "--force", "--no-track", "--", move.branch, move.new)
    code, _output, problem = await _guarded(git, move, journal).execute(command)
    if code:
        await _refuse_if_moved(git, move, is_checked_out=False)
        problem = f"{move.branch} cannot be moved ({problem})"
        raise refusal(git.folder, [], problem, "A checkout may be in the middle of a rebase.", "unfinished")


async def _fast_forward_checkout(git: Git, move: Move, journal: Path, roster: Roster) -> None:
    await status.refuse_broken_index(git)
    await refuse_if_unfinished(git)
    changes = await branches.changed_files(git, move.old, move.new)
    # A link changes a file's times, which git takes for an edit if it was told to assume the file unchanged.
    unmarked = {entry[2:] for entry in await git.names("ls-files", "-v", "-z") if entry[0] == "H"}
    await trio.to_thread.run_sync(_link_files, git.folder, changes, unmarked, journal)
    before = await trio.to_thread.run_sync(_stamps, git.folder, layout.with_folders(changes))
    await refuse_if_in_the_way(git, changes)
    await _refuse_if_moved(git, move, is_checked_out=True)
    with trio.CancelScope(shield=True):  # Cut off, it would leave the user's checkout half way.
        (journal / "plan.new").write_text(json.dumps([git.folder, move, before]))
        (journal / "plan.new").replace(journal / "plan")
        problem = await _run_merge(git._replace(roster=roster), move, journal)
        is_merged = await _conclude(git, move, before, journal)
    if not is_merged:
        await _refuse_if_moved(git, move, is_checked_out=True)
        await refuse_if_in_the_way(git, changes)
        raise failure(problem or "git merge was stopped. Merge again.")


async def _run_merge(git: Git, move: Move, journal: Path) -> str:
    """Returns git's error, if any. It overrides the settings that could do more than fast-forward."""
    own_options = f"branch.{move.branch}.mergeOptions"
    options = (await git.try_run("config", own_options) or "").split()
    kept = " ".join(option for option in options if "verify-signatures" in option)
    git = _guarded(git, move, journal).with_settings(f"{own_options}={kept}", *MERGE_SETTINGS)
    git = git.with_env(EYRIE_JOURNAL=str(journal), EYRIE_CHECKOUT="1", LANGUAGE="en")
    try:
        command = ("eyrie-merge", "--quiet", "--no-progress", *_ONLY_FAST_FORWARD, move.new)
        await git.with_settings("maintenance.auto=false", _MERGE_ALIAS).run(*command)
    except EyrieError as error:
        return _output_in(journal) or error.message
    return ""


def _guarded(git: Git, move: Move, journal: Path) -> Git:
    """Returns a git whose only hook is `_GUARD`."""
    git = git.with_settings(f"core.hooksPath={journal}")
    return git.with_env(EYRIE_TARGET=f"refs/heads/{move.branch}", EYRIE_OLD=move.old, EYRIE_NEW=move.new)


async def _refuse_if_moved(git: Git, move: Move, *, is_checked_out: bool) -> None:
    has_switched = is_checked_out and await branches.current(git) != move.branch
    if has_switched or await branches.tip(git, move.branch) != move.old:
        problem = f"{move.branch}, or its checkout, has moved meanwhile"
        raise refusal(git.folder, [], problem, "Merge again.", "targetMoved")


async def refuse_if_in_the_way(git: Git, changes: _Changes) -> None:
    """Refuses if an uncommitted or ignored file lies at, above or beneath a path that the merge changes."""
    added = [name for name, change in changes.items() if change.status == "A"]
    present = _joined(f"./{name}" for name in added if os.path.lexists(os.path.join(git.folder, name)))
    _code, ignored, _problem = await git.execute(("check-ignore", "-z", "--stdin"), present)
    own = {name[2:] for name in os.fsdecode(ignored).split("\0")[:-1]}
    own.update(await status.uncommitted(git, submodules="dirty"))
    places = layout.with_folders(changes)
    if names := [name for name in own if name in places or layout.lies_in(name, changes.keys())]:
        problem = f"The merge would touch uncommitted work in {git.folder}"
        raise refusal(git.folder, sorted(names), problem, "Commit it, or put it aside.", "inTheWay")


# Saves that come too late for git to notice


def _link_files(top: str, changes: _Changes, only: set[str], journal: Path) -> None:
    """Hard-links the files, which keeps what the user saves between git's check for edits and its writing."""
    for number, name in enumerate(changes):
        with suppress(OSError):  # It is missing, or the disk has no hard links.
            if name in only and not os.path.islink(path := os.path.join(top, name)):
                os.link(path, journal / str(number))


async def _keep_late_saves(git: Git, changes: _Changes, before: dict[str, str], journal: Path) -> None:
    """Makes each save during the merge an uncommitted edit, as if it had come a moment after the merge."""
    links = {name: str(number) for number, name in enumerate(changes) if name in before}
    now = await trio.to_thread.run_sync(_stamps, str(journal), links.values())
    mtimes = {link: stamp.split()[-1] for link, stamp in now.items()}
    saved = [name for name, link in links.items() if link in now and mtimes[link] != before[name].split()[-1]]
    if present := {name: changes[name] for name in _stamps(git.folder, saved)}:
        saved_again = present.keys() - set(await _written_by_git(git, present, journal))
        saved = [name for name in saved if name not in saved_again]
    for name in saved:
        Path(git.folder, name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(journal / links[name], Path(git.folder, name))


# Taking back


async def _recover(journal: Path) -> None:
    """Concludes an earlier merge from its journal, unless the user has since gone on in that checkout."""
    if (journal / "plan").exists():
        folder, fields, before = json.loads((journal / "plan").read_text())
        git, move = Git(folder), Move(*fields)
        if await branches.current(git) == move.branch:
            git_dir = Path(await git.git_dir())
            if not any((git_dir / name).exists() for name in (*_UNFINISHED, "SQUASH_MSG")):
                await _conclude(git, move, before, journal)
    shutil.rmtree(journal, ignore_errors=True)


async def _remove_dead_lock(git: Git, journal: Path) -> None:
    """Removes a killed merge's `index.lock`, which is empty and as old as the merge. Any other lock stays."""
    lock = Path(await git.git_dir(), "index.lock")
    with suppress(FileNotFoundError):
        found = lock.stat()
        is_of_that_time = 0 <= found.st_mtime - (journal / "plan").stat().st_mtime < _LOCKING_SECONDS
        if is_of_that_time and not found.st_size and not re.search("fatal:|error:", _output_in(journal)):
            await trio.sleep(1)  # A lock that a living git has just taken is gone by then.
            if lock.stat() == found:
                lock.unlink()


async def _conclude(git: Git, move: Move, before: dict[str, str], journal: Path) -> bool:
    """Returns whether the merge is done. If git stopped half way, as when LFS fails, it is taken back."""
    is_merged = await branches.is_ancestor(git, move.new, f"refs/heads/{move.branch}")
    if is_merged or not _REFUSED_AT_ONCE.search(_output_in(journal)):
        try:
            touched = await branches.changed_files(git, move.old, move.new)
            await _keep_late_saves(git, touched, before, journal)
            if not is_merged:
                await _remove_dead_lock(git, journal)
                await _put_back_files(git, move, touched, before, journal)
        except (OSError, EyrieError) as error:
            state = "without a file that you saved during the merge" if is_merged else "half merged"
            raise failure(f"{git.folder} is left {state}. Put this right and merge again: {error}") from None
    (journal / "plan").unlink()
    return is_merged


async def _put_back_files(
    git: Git, move: Move, touched: _Changes, before: dict[str, str], journal: Path
) -> None:
    """Undoes what git wrote. A file with anything but the merge's text was saved by the user, and stays."""
    top, unmerged = git.folder, await branches.changed_files(git, "HEAD", move.new)
    changes = {name: it for name, it in unmerged.items() if name in touched}
    not_as_merged = await git.names("diff-index", "--cached", "--name-only", "-z", move.new, "--")
    if staged := changes.keys() - set(not_as_merged):
        await status.run_on(git, staged, "reset", "--quiet")
    after = await trio.to_thread.run_sync(_stamps, top, changes)
    changed = {name: it for name, it in changes.items() if after.get(name) != before.get(name)}
    written = await _written_by_git(git, {name: changed[name] for name in changed.keys() & after}, journal)
    for name in written:
        if _stamps(top, [name]).get(name) == after[name]:
            os.unlink(os.path.join(top, name))
    for name in sorted(changed.keys() | (layout.with_folders(changes) - before.keys()), reverse=True):
        with suppress(OSError):
            os.rmdir(os.path.join(top, name))
    gone = [name for name, it in changed.items() if it.status != "A" and not _stamps(top, [name])]
    # Without `--force`, git does not write over a file that has appeared in the meantime.
    _code, _output, problem = await git.execute(("checkout-index", "-z", "--stdin"), _joined(gone))
    if missing := sorted(set(gone) - _stamps(top, gone).keys()):
        raise failure(f"These are missing: {some_of(missing)}. {problem}")


async def _written_by_git(git: Git, changes: _Changes, journal: Path) -> list[str]:
    """The files that hold the merge's text, or the start of it if git stopped while it wrote one."""
    (journal / "index").unlink(missing_ok=True)
    apart = git.with_env(GIT_INDEX_FILE=str(journal / "index")).with_settings(*status.SCRATCH_SETTINGS)
    entries = {name: it for name, it in changes.items() if it.mode.startswith(("10", "12"))}
    listing = _joined(f"{entry.mode} {entry.id}\t{name}" for name, entry in entries.items())
    await apart.read("update-index", "-z", "--index-info", stdin=listing)
    await apart.try_run("update-index", "-q", "--refresh")
    differing = set(await apart.names("diff-files", "--name-only", "-z"))
    written = []
    for name, entry in entries.items():
        path = Path(git.folder, name)
        if name not in differing:
            written.append(name)
        elif path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1:  # Git's are new files.
            start = await trio.to_thread.run_sync(path.read_bytes)
            show = ("cat-file", "--filters", f"--path={name}", entry.id)
            if not start or (await git.execute(show, bytes_max=len(start)))[1] == start:
                written.append(name)
    return written


def _output_in(journal: Path) -> str:
    output = journal / "output"
    return output.read_bytes()[-4096:].decode(errors="replace").strip() if output.exists() else ""


def _stamps(top: str, names: Iterable[str]) -> dict[str, str]:
    """Returns for each existing file a text that changes with every write. Its last word is the mtime."""
    stamps = {}
    for name in names:
        with suppress(OSError):
            found = os.lstat(os.path.join(top, name))
            stamps[name] = f"{found.st_ino} {found.st_ctime_ns} {found.st_mtime_ns}"
    return stamps


def _joined(names: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{name}\0" for name in names))
