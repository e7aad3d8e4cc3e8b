"""Finding a checkout's uncommitted work, also where git does not look by itself.

Git records a repository inside a checkout as one commit id, so the files in it need care of their own.
"""

import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio.git.command import Git, failure

SCRATCH_INDEX: Final = (
    "-c",
    "core.splitIndex=false",
    "-c",
    "core.ignoreStat=false",
    "-c",
    "core.safecrlf=false",
)
"""Settings for an index that is thrown away."""
_NESTED_REPOSITORY: Final = re.compile(r"\x00160000 (\w+) \d\t([^\0]*)")


async def names(git: Git, *pathspec: str, submodules: str = "none") -> list[str]:
    """`submodules` says which of their changes to ignore, as in `git status --ignore-submodules`."""
    options = ("--porcelain", "-z", "--no-renames", "-uall", f"--ignore-submodules={submodules}")
    entries = await git.names("--no-optional-locks", "status", *options, "--", *pathspec)
    return list(dict.fromkeys(entry[3:].rstrip("/") for entry in entries))


async def unmerged(git: Git) -> list[str]:
    entries = await git.names("ls-files", "--unmerged", "-z")
    return list(dict.fromkeys(entry.partition("\t")[2] for entry in entries))


async def nested_repositories(git: Git) -> list[tuple[str, str]]:
    """The commit and the name of each in the index."""
    return _NESTED_REPOSITORY.findall("\0" + await git.run("ls-files", "--stage", "-z"))


async def run_on(git: Git, files: Iterable[str], *args: str) -> None:
    from_stdin = ("--pathspec-from-file=-", "--pathspec-file-nul")
    await git.run("--literal-pathspecs", *args, *from_stdin, stdin="\0".join(files))


async def unhide(git: Git) -> None:
    """Takes off the marks by which a sparse checkout or `core.ignoreStat` hides edits to files on disk."""
    marks = {
        "core.sparseCheckout": ("Ss", "--no-skip-worktree"),
        "core.ignoreStat": ("hs", "--no-assume-unchanged"),
    }
    for setting, (tags, option) in marks.items():
        if await git.ask("config", "--type=bool", setting) == "true":
            marked = [entry[2:] for entry in await git.names("ls-files", "-v", "-z") if entry[0] in tags]
            present = "\0".join(name for name in marked if os.path.lexists(os.path.join(git.folder, name)))
            await git.run(*SCRATCH_INDEX, "update-index", option, "-z", "--stdin", stdin=present)


async def submodules_in(git: Git, commit: str | None = None) -> set[str]:
    """The folders that `.gitmodules` names, in a commit or on disk."""
    source = f"--blob={commit}:.gitmodules" if commit else "--file=.gitmodules"
    found = await git.ask("config", source, "-z", "--get-regexp", r"^submodule\..*\.path$")
    return {entry.partition("\n")[2] for entry in (found or "").split("\0")[:-1]}


async def stage_submodules(git: Git, *pathspec: str) -> set[str]:
    """Stages and returns those at a new commit, which `add` and `commit` can be set to overlook."""
    submodules = await submodules_in(git)
    if moved := submodules and submodules.intersection(await names(git, *pathspec)):
        await git.ask(*SCRATCH_INDEX, "update-index", "--", *moved)
    return moved


async def nested_work(git: Git) -> list[str]:
    """The submodules with uncommitted files, and all other folders that git takes for repositories."""
    untracked = await git.names("ls-files", "-z", "--others", "--exclude-standard")
    nested = [name for _commit, name in await nested_repositories(git)]
    nested += [name[:-1] for name in untracked if name.endswith("/")]
    submodules, found = await submodules_in(git) if nested else set(), []
    for name in nested:
        folder = Path(git.folder, name)
        if name in submodules and (folder / ".git").exists():
            found += [name] if await names(Git.only_in(str(folder))) else []
        elif folder.is_dir() and not folder.is_symlink() and any(folder.iterdir()):
            found.append(name)
    return found


@asynccontextmanager
async def scratch_git(folder: str, git_dir: Path) -> AsyncIterator[Git]:
    """Git with a throwaway index and objects, so that looking writes nothing to the repository."""
    with tempfile.TemporaryDirectory(prefix="eyrie-") as scratch:
        index, objects = Path(scratch, "index"), Path(scratch, "objects")
        (objects / "info").mkdir(parents=True)
        with suppress(FileNotFoundError):
            await trio.to_thread.run_sync(shutil.copy2, git_dir / "index", index)
        git = Git.only_in(folder)
        git = git._replace(
            env={**git.env, "GIT_INDEX_FILE": str(index), "GIT_OBJECT_DIRECTORY": str(objects)}
        )
        _borrow_objects(git, git_dir.parent.parent / "objects")
        await unhide(git)
        yield git


async def trees_to_compare(git: Git, base: str) -> tuple[str, str]:
    """For a `scratch_git`: the base, and the files on disk. In both, nested work is ordinary files."""
    opened: list[str] = []
    while nested := [name for name in await nested_work(git) if name not in opened]:
        opened += nested
        empty = await git.run("hash-object", "--stdin")
        for name in nested:
            inner = Git.only_in(os.path.join(git.folder, name))
            if objects := await inner.ask("rev-parse", "--git-path", "objects"):
                _borrow_objects(git, Path(inner.folder, objects))
            await _open_up(git, name)
            # Git looks inside a nested repository once the index has a file there. `add` drops this one.
            await git.run(
                *SCRATCH_INDEX,
                "update-index",
                "--add",
                "--replace",
                "--cacheinfo",
                f"100644,{empty},{name}/.eyrie",
            )
    await stage_submodules(git)
    code, _output, problem = await git.execute(
        (*SCRATCH_INDEX, "add", "--all", "--sparse", "--ignore-errors")
    )
    if code not in (0, 1):  # With 1, it has added all but some files that cannot be read.
        raise failure(problem)
    on_disk = await git.run(*SCRATCH_INDEX, "write-tree")
    if opened:
        await git.run(*SCRATCH_INDEX, "read-tree", base)
        for name in opened:
            await _open_up(git, name)
        base = await git.run(*SCRATCH_INDEX, "write-tree")
    return base, on_disk


async def _open_up(git: Git, name: str) -> None:
    """Replaces a nested repository's commit in the index with that commit's files."""
    for commit, nested in await nested_repositories(git):
        if nested == name:
            await git.run(*SCRATCH_INDEX, "update-index", "--force-remove", "--", name)
            await git.ask(*SCRATCH_INDEX, "read-tree", f"--prefix={name}/", commit)


def _borrow_objects(git: Git, objects: Path) -> None:
    with Path(git.env["GIT_OBJECT_DIRECTORY"], "info/alternates").open("ab") as alternates:
        alternates.write(os.fsencode(objects) + b"\n")
