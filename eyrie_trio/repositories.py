"""Finding the git checkout round a folder. No process is started, and every package may import this."""

import os
from pathlib import Path


def top_above(folder: str) -> str | None:
    """As git would answer. An empty `.git` folder, such as a sandbox leaves behind, is no repository."""
    here = Path(os.path.realpath(folder))
    for each in (here, *here.parents):
        if os.path.isfile(each / ".git" / "HEAD") or os.path.isfile(each / ".git"):
            return str(each)
    return None


def checkout_of(folder: str) -> str | None:
    """The same, but a repository of dotfiles does not own all the folders in the user's home."""
    top = top_above(folder)
    return None if top == _home() != os.path.realpath(folder) else top


def project_folders(folder: str) -> list[Path]:
    """It and those above it within its repository, less the user's home, whose files are the user's own."""
    here = Path(os.path.realpath(folder))
    top, home = top_above(folder) or here, Path(_home())
    return [each for each in (here, *here.parents) if each.is_relative_to(top) and each != home]


def _home() -> str:
    return os.path.realpath(os.path.expanduser("~"))
