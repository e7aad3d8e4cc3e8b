"""Reading from git's reflog which files were changed by moves: merges, pulls, rebases, resets, switches."""

import os
import re
import time
from contextlib import suppress
from typing import Final, NamedTuple

from eyrie_trio.concurrency import both
from eyrie_trio.git.branches import changed_files
from eyrie_trio.git.command import Git
from eyrie_trio.git.layout import git_dir_of
from eyrie_trio.protocol.errors import EyrieError

Brought = dict[str, tuple[str | None, str | None]]
"""For each file, the id of its bytes before the first move and after the last. None is no file."""

_ENTRIES_READ_MAX: Final = 10_000
_ENTRIES_NOTED: Final = 3  # One entry alone may be repeated within a second.
_OWN_WORK: Final = re.compile(r"(commit( \((initial|amend|cherry-pick)\))?|cherry-pick|revert|am):")
_SQUASHED: Final = re.compile(rb"\ncommit ([0-9a-f]{40,})")


class Head(NamedTuple):
    """A repository's HEAD, MERGE_HEAD and ORIG_HEAD at some `time`, and its reflog's newest `entries`."""

    commit: str
    merging: str
    before_move: str
    entries: list[str]
    time: int


async def note(top: str, prefixes: list[str]) -> dict[str, Head]:
    """Notes where HEAD is in each repository of the checkout. The checkout's own has the empty prefix."""
    return {prefix: await _head(_git(top, prefix), _ENTRIES_NOTED) for prefix in prefixes}


async def brought_since(top: str, heads: dict[str, Head], *, only_sure: bool = False) -> Brought:
    """Returns what moves changed. `only_sure` skips a move that the reflog lacks: it may include commits."""
    brought: Brought = {}
    for prefix, head in heads.items():
        git = _git(top, prefix)
        for old, new in await _moves_since(git, head, only_sure=only_sure):
            old = old or await git.run("hash-object", "-t", "tree", "--stdin")
            with suppress(EyrieError):  # One of the commits has been pruned.
                for name, file in (await changed_files(git, old, new)).items():
                    before, after = (blob if blob.strip("0") else None for blob in (file.old_id, file.id))
                    brought[prefix + name] = brought.get(prefix + name, (before, None))[0], after
    return {name: blobs for name, blobs in brought.items() if blobs[0] != blobs[1]}


def _git(top: str, prefix: str) -> Git:
    return Git.only_in(os.path.join(top, prefix))


async def _head(git: Git, entries_max: int) -> Head:
    walk = ("log", "-g", "--no-show-signature", "--date=unix", "--format=%H%x09%P%x09%gd%x09%gs")
    answer, log = await both(
        lambda: git.execute(("cat-file", "--batch-check=%(objectname)"), b"HEAD\nMERGE_HEAD\nORIG_HEAD\n"),
        lambda: git.try_run(*walk, f"-{entries_max}", "HEAD", "--"),
    )
    commits = [line if line.isalnum() else "" for line in answer[1].decode().splitlines()] or [""] * 3
    entries = log.encode(errors="replace").decode().split("\n") if log else []
    merging = commits[1] or _squashed(git.folder)
    return Head(commits[0], merging, commits[2], entries, int(time.time()))


def _squashed(top: str) -> str:
    """The commit of a `merge --squash` that is not yet committed. Only the drafted message names it."""
    with suppress(OSError), open(os.path.join(top, git_dir_of(top) or ".git", "SQUASH_MSG"), "rb") as file:
        if found := _SQUASHED.search(file.read(1024)):
            return found[1].decode()
    return ""


async def _moves_since(git: Git, then: Head, *, only_sure: bool) -> list[tuple[str, str]]:
    """Returns each move's old and new commit. Consecutive moves, such as a rebase's steps, count as one."""
    now = await _head(git, _ENTRIES_READ_MAX)
    moves: list[tuple[str, str]] = []
    at = then.commit
    for entry in reversed(_entries_since(then, now)):
        commit, parents, _date, action = entry.split("\t", 3)
        ends_earlier_merge = action.startswith("commit") and then.merging in parents.split()
        if not _OWN_WORK.match(action) and not ends_earlier_merge:
            moves.append((moves.pop()[0] if moves and moves[-1][1] == at else at, commit))
        at = commit
    if not only_sure and now.commit not in ("", at) and not await _has_only_commits(git, at, then, now):
        moves.append((at, now.commit))
    is_merging = now.merging not in ("", then.merging)  # The merge has stopped short of its commit.
    if is_merging and (base := await git.try_run("merge-base", now.commit, now.merging)):
        moves.append((base, now.merging))
    return [(old, new) for old, new in moves if old != new]


def _entries_since(then: Head, now: Head) -> list[str]:
    if not then.entries:
        return now.entries
    places = (n for n in range(len(now.entries)) if now.entries[n : n + len(then.entries)] == then.entries)
    return now.entries[: next(places, 0)]


async def _has_only_commits(git: Git, start: str, then: Head, now: Head) -> bool:
    """Whether HEAD has only gained new commits. This stands in for a reflog that is off or has expired."""
    commits = f"{start}...{now.commit}" if start else now.commit
    listing = await git.try_run("rev-list", "--left-right", "--timestamp", commits, "--")
    rows = [line.split() for line in (listing or "").splitlines()]
    are_new = all(int(made) >= then.time and commit.startswith(">") for made, commit in rows)
    return are_new and now.before_move == then.before_move
