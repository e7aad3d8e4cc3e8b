"""The files by which git marks a checkout and ties it to its repository. No process is started to read them.

A linked worktree's `.git` file names a folder in the repository, whose `gitdir` file names the worktree.
"""

import os
from collections.abc import Collection, Iterator, Set
from contextlib import suppress
from pathlib import Path
from typing import Final

from eyrie_trio import host

_ON_BRANCH: Final = "ref: refs/heads/"


def top_above(folder: str) -> str | None:
    """Finds the top of a folder's checkout as git would. An empty `.git` folder is no repository."""
    here = Path(host.real_path(folder))
    for each in (here, *here.parents):
        if os.path.isfile(each / ".git" / "HEAD") or os.path.isfile(each / ".git"):
            return str(each)
    return None


def checkout_of(folder: str) -> str | None:
    """Finds the top of a folder's checkout. A dotfiles repository in `~` does not own the folders below."""
    top = top_above(folder)
    return None if top == _home() != host.real_path(folder) else top


def project_folders(folder: str) -> list[Path]:
    """Returns the folder and its parents within its repository, but not `~`, whose files are the user's."""
    here = Path(host.real_path(folder))
    top, home = top_above(folder) or here, Path(_home())
    return [each for each in (here, *here.parents) if each.is_relative_to(top) and each != home]


def repository_of(top: str) -> str:
    """Returns a linked worktree's main checkout or bare repository if that links back, or else `top`."""
    git_dir = git_dir_of(top)
    if git_dir and folder_of(git_dir) == top and (common_dir := _named_in(git_dir, "commondir")):
        is_in_checkout = os.path.basename(common_dir) == ".git"
        holder = os.path.dirname(common_dir)
        return holder if is_in_checkout or git_dir_of(holder) == common_dir else common_dir
    return top


def git_dir_of(folder: str) -> str | None:
    """Returns the git folder that the folder's `.git` file names."""
    link = _read(Path(folder, ".git")).removeprefix("gitdir: ")
    return host.real_path(os.path.join(folder, link)) if link else None


def folder_of(git_dir: str) -> str | None:
    """Returns the folder that the repository has recorded for a linked worktree."""
    link = _named_in(git_dir, "gitdir")
    return link and os.path.dirname(link)


def branch_of(folder: str) -> str | None:
    """Returns a linked worktree's branch, or None if `HEAD` is detached or cannot be read without git."""
    git_dir = git_dir_of(folder)
    head = _read(Path(git_dir, "HEAD")) if git_dir else ""
    is_named = head.startswith(_ON_BRANCH) and not head.endswith("/.invalid")  # As it is with reftable.
    return os.fsencode(head.removeprefix(_ON_BRANCH)).decode(errors="replace") if is_named else None


def folders_above(name: str) -> Iterator[str]:
    """Yields the folders that contain a name in a checkout, the nearest first."""
    while name := name.rpartition("/")[0]:
        yield name


def with_folders(names: Collection[str]) -> set[str]:
    return {*names, *(folder for name in names for folder in folders_above(name))}


def lies_in(name: str, names: Set[str]) -> bool:
    return name in names or not names.isdisjoint(folders_above(name))


def point_at(folder: str, git_dir: str) -> None:
    _write(Path(folder, ".git"), f"gitdir: {git_dir}")


def point_back(git_dir: str, folder: str) -> None:
    _write(Path(git_dir, "gitdir"), Path(folder, ".git").as_posix())  # Git looks for "/.git".


def _home() -> str:
    return host.real_path(os.path.expanduser("~"))


def _named_in(git_dir: str, name: str) -> str | None:
    link = _read(Path(git_dir, name))
    return os.path.normpath(os.path.join(git_dir, link)) if link else None


def _read(path: Path) -> str:
    """Returns a file's first line, or "" if there is no such file."""
    if os.path.isfile(path):
        with suppress(OSError), path.open("rb") as file:
            return os.fsdecode(file.readline(2**16).rstrip(b"\r\n").partition(b"\0")[0])
    return ""


def _write(path: Path, line: str) -> None:
    with path.open("ab") as file:  # Windows refuses "w" for a hidden file, as `.git` is.
        file.truncate(0)
        file.write(os.fsencode(line) + b"\n")
