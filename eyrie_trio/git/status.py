"""A checkout's status and index: finding uncommitted work, also where git does not look by itself.

Git records a repository inside a checkout as one commit id, so the files in it need care of their own.
"""

import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Final, NamedTuple

import trio

from eyrie_trio.git.command import Git, failure, require_success

SCRATCH_SETTINGS: Final = ("core.splitIndex=false", "core.ignoreStat=false", "core.safecrlf=false")
"""Settings for an index that is thrown away."""

_STATUS: Final = ("--no-optional-locks", "status", "--porcelain=v2", "-z", "--no-renames")
_NAMELESS_SHARED_INDEX: Final = re.compile(r"sharedindex\.0+$")
_GREP: Final = ("grep", "-azE", "--no-color", "--no-line-number", "--no-column", "--no-recurse-submodules")
_MARKER: Final = "^(<{7,}|>{7,}|[|]{7})( |\r?$)|^={7}\r?$"
_NAMES_PER_COMMAND: Final = 100  # A command line is short on Windows.
_NESTED_REPOSITORY: Final = re.compile(r"\x00160000 (\w+) \d\t([^\0]*)")


class Entry(NamedTuple):
    """One path in git's status. `kind` is "1" (changed), "u" (unmerged), "?" (untracked) or "!" (ignored).

    A changed path also has `states`, a letter for the index and one for the disk, and its entry in the index.
    """

    kind: str
    name: str
    states: str = ""
    mode: int = 0
    object_id: str = ""


async def read_status(git: Git, *options: str) -> tuple[list[Entry], str]:
    """Runs `git status`, and returns its entries and its warnings. A folder's name ends with a slash."""
    code, output, warnings = await git.execute((*_STATUS, *options))
    require_success(_STATUS, code, warnings)
    entries = []
    for line in os.fsdecode(output).split("\0")[:-1]:
        kind, rest = line[0], line[2:]
        if kind == "1":
            states, _, _, mode, _, _, object_id, name = rest.split(" ", 7)
            entries.append(Entry(kind, name, states, int(mode, 8), object_id))
        elif kind in "u?!":
            entries.append(Entry(kind, rest.split(" ", 9)[-1] if kind == "u" else rest))
    return entries, warnings


async def uncommitted(git: Git, *pathspec: str, submodules: str = "none") -> list[str]:
    """Returns the paths with uncommitted changes. `submodules` is git's `--ignore-submodules`."""
    entries, _warnings = await read_status(git, "-uall", f"--ignore-submodules={submodules}", "--", *pathspec)
    return list(dict.fromkeys(entry.name.rstrip("/") for entry in entries))


async def untracked(git: Git, *pathspec: str) -> list[str]:
    return await git.names("ls-files", "-z", "--others", "--exclude-standard", "--", *pathspec)


async def refuse_broken_index(git: Git) -> None:
    """Raises if the user's or an agent's git has broken the index, so that every file looks deleted.

    Git names the shared part of a split index by its hash. Under `index.skipHash`, which `feature.manyFiles`
    turns on, that name is all zeros, and git then reads the index as if it had no shared part.
    """
    shared = await git.try_run("rev-parse", "--shared-index-path") or ""
    if _NAMELESS_SHARED_INDEX.search(shared) and os.path.exists(os.path.join(git.folder, shared)):
        raise failure(
            f"Git's index in {git.folder} is broken: core.splitIndex does not work with feature.manyFiles or "
            "index.skipHash. No file is lost. Run `git config core.splitIndex false && git reset` there."
        )


def copy_index(index: Path, copy: Path) -> os.stat_result | None:
    """Copies an index with its modification time, which tells git the entries that are too recent to trust.

    Returns the original's status, or None if there is no index.
    """
    try:
        with index.open("rb") as source, copy.open("wb") as target:
            found = os.fstat(source.fileno())
            shutil.copyfileobj(source, target)
    except FileNotFoundError:
        return None
    os.utime(copy, ns=(found.st_atime_ns, found.st_mtime_ns))
    return found


async def unmerged(git: Git, *options: str) -> list[str]:
    entries = await git.names("ls-files", "--unmerged", "-z", *options)
    return list(dict.fromkeys(entry.partition("\t")[2] for entry in entries))


async def staged(git: Git) -> list[str]:
    return await git.names("diff-index", "--cached", "--name-only", "-z", "HEAD", "--")


async def is_merging(git: Git) -> bool:
    return bool(await git.try_run("rev-parse", "--verify", "--quiet", "MERGE_HEAD"))


async def merged_files(git: Git) -> list[str]:
    """The files that the open merge has written. Only git's default strategy records its result."""
    result = await git.try_run("rev-parse", "--verify", "--quiet", "AUTO_MERGE") or "MERGE_HEAD"
    return await git.names("diff-tree", "-r", "--name-only", "-z", "HEAD", result, "--")


async def marked(git: Git) -> list[str]:
    """The files on disk, staged or not, that have conflict markers which neither side of the merge had."""
    # A sync's last marker names its commit, so it is found in a file that was moved, and at any length.
    last_marker = f"^>+ {await git.run('rev-parse', 'MERGE_HEAD')}"
    found = set((await git.try_run(*_GREP, "-l", "--untracked", last_marker) or "").split("\0")[:-1])
    names = await unmerged(git, "--resolve-undo")
    for start in range(0, len(names), _NAMES_PER_COMMAND):
        some = names[start : start + _NAMES_PER_COMMAND]
        ours, theirs = await _markers(git, some, "HEAD"), await _markers(git, some, "MERGE_HEAD")
        # Each side may have added titles that are underlined with the separator, so those add up.
        titles = Counter({key: count for key, count in (ours + theirs).items() if key[1].startswith("=")})
        found.update(name for name, _line in await _markers(git, some) - (ours | theirs | titles))
    return sorted(found)


async def _markers(git: Git, names: list[str], *commit: str) -> Counter[tuple[str, str]]:
    """Counts the lines that look like conflict markers, by file and text, in a commit or else on disk."""
    code, output, problem = await git.execute(("--literal-pathspecs", *_GREP, _MARKER, *commit, "--", *names))
    require_success(_GREP, code > 1, problem)
    lines = re.findall(r"([^\0]*)\0(.*?)\r?\n", os.fsdecode(output))
    return Counter((name.partition(":")[2] if commit else name, line) for name, line in lines)


async def undecided(git: Git) -> set[str]:
    """The conflicts without markers, as in binary files, in which the checkout still has its own version."""
    both_changed = await git.names("ls-files", "--unmerged", "-z")
    names = {entry.partition("\t")[2] for entry in both_changed if entry.split()[2] == "3"}
    edited = await git.names("diff", "--name-only", "--no-renames", "-z", "HEAD", "--")
    present = {name for name in names if os.path.lexists(os.path.join(git.folder, name))}
    return present.difference(edited, await merged_files(git))


async def nested_repositories(git: Git) -> list[tuple[str, str]]:
    """Returns the commit and the name of each nested repository in the index."""
    return _NESTED_REPOSITORY.findall("\0" + await git.run("ls-files", "--stage", "-z"))


async def run_on(git: Git, files: Iterable[str], *args: str) -> None:
    from_stdin = ("--pathspec-from-file=-", "--pathspec-file-nul")
    await git.run("--literal-pathspecs", *args, *from_stdin, stdin="\0".join(files))


async def unhide(git: Git) -> None:
    """Clears the marks by which a sparse checkout or `core.ignoreStat` hides edits to files on disk."""
    marks = {
        "core.sparseCheckout": ("Ss", "--no-skip-worktree"),
        "core.ignoreStat": ("hs", "--no-assume-unchanged"),
    }
    for setting, (tags, option) in marks.items():
        if await git.is_enabled(setting):
            marked = [entry[2:] for entry in await git.names("ls-files", "-v", "-z") if entry[0] in tags]
            present = "\0".join(name for name in marked if os.path.lexists(os.path.join(git.folder, name)))
            unmarking = ("update-index", option, "-z", "--stdin")
            await git.with_settings(*SCRATCH_SETTINGS).run(*unmarking, stdin=present)


async def submodules_in(git: Git, commit: str | None = None) -> set[str]:
    """The folders that `.gitmodules` names, in a commit or on disk."""
    source = f"--blob={commit}:.gitmodules" if commit else "--file=.gitmodules"
    found = await git.try_run("config", source, "-z", "--get-regexp", r"^submodule\..*\.path$")
    return {entry.partition("\n")[2] for entry in (found or "").split("\0")[:-1]}


async def stage_submodules(git: Git, *pathspec: str) -> set[str]:
    """Stages and returns the submodules that are at a new commit. Settings can hide those from `git add`."""
    submodules = await submodules_in(git)
    if moved := submodules and submodules.intersection(await uncommitted(git, *pathspec)):
        await git.with_settings(*SCRATCH_SETTINGS).try_run("update-index", "--", *moved)
    return moved


async def nested_work(git: Git) -> list[str]:
    """The submodules with uncommitted files, and all other folders that git takes for repositories."""
    nested = [name for _commit, name in await nested_repositories(git)]
    nested += [name[:-1] for name in await untracked(git) if name.endswith("/")]
    submodules, found = await submodules_in(git) if nested else set(), []
    for name in nested:
        folder = Path(git.folder, name)
        if name in submodules and (folder / ".git").exists():
            found += [name] if await uncommitted(Git.only_in(str(folder))) else []
        elif folder.is_dir() and not folder.is_symlink() and any(folder.iterdir()):
            found.append(name)
    return found


@asynccontextmanager
async def scratch_git(folder: str, git_dir: Path) -> AsyncIterator[Git]:
    """Gives a git with a throwaway index and objects, so that looking writes nothing to the repository."""
    with tempfile.TemporaryDirectory(prefix="eyrie-") as scratch:
        index, objects = Path(scratch, "index"), Path(scratch, "objects")
        (objects / "info").mkdir(parents=True)
        await trio.to_thread.run_sync(copy_index, git_dir / "index", index)
        git = Git.only_in(folder).with_env(GIT_INDEX_FILE=str(index), GIT_OBJECT_DIRECTORY=str(objects))
        await refuse_broken_index(git)
        _borrow_objects(git, git_dir.parent.parent / "objects")
        await unhide(git)
        yield git.with_settings(*SCRATCH_SETTINGS)


async def trees_to_compare(git: Git, base: str) -> tuple[str, str]:
    """Writes trees of `base` and of the disk with a `scratch_git`. Nested work is in both as plain files."""
    opened: list[str] = []
    while nested := [name for name in await nested_work(git) if name not in opened]:
        opened += nested
        empty = await git.run("hash-object", "--stdin")
        for name in nested:
            inner = Git.only_in(os.path.join(git.folder, name))
            if objects := await inner.try_run("rev-parse", "--git-path", "objects"):
                _borrow_objects(git, Path(inner.folder, objects))
            await _expand_nested(git, name)
            # Git looks inside a nested repository once the index has a file there. `add` drops this one.
            placeholder = f"100644,{empty},{name}/.eyrie"
            await git.run("update-index", "--add", "--replace", "--cacheinfo", placeholder)
    await stage_submodules(git)
    code, _output, problem = await git.execute(("add", "--all", "--sparse", "--ignore-errors"))
    if code not in (0, 1):  # With 1, it has added all but some files that cannot be read.
        raise failure(problem)
    on_disk = await git.run("write-tree")
    if opened:
        await git.run("read-tree", base)
        for name in opened:
            await _expand_nested(git, name)
        base = await git.run("write-tree")
    return base, on_disk


async def _expand_nested(git: Git, name: str) -> None:
    """Replaces a nested repository's commit in the index with that commit's files."""
    for commit, nested in await nested_repositories(git):
        if nested == name:
            await git.run("update-index", "--force-remove", "--", name)
            await git.try_run("read-tree", f"--prefix={name}/", commit)


def _borrow_objects(git: Git, objects: Path) -> None:
    with Path(git.env["GIT_OBJECT_DIRECTORY"], "info/alternates").open("ab") as alternates:
        alternates.write(os.fsencode(objects) + b"\n")
