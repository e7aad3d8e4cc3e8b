"""Working directories, checked twice: for their form, and then against this host."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from eyrie_trio import host
from eyrie_trio.protocol.errors import EyrieError, invalid

_WIRE_FORM: Final = re.compile(r"(/|~$|~[\\/]|[A-Za-z]:[\\/]|\\\\)[^\0]*")


def host_path(field: str, text: str) -> str:
    """The absolute path that `text` names here, links resolved. The daemon's own directory never matters."""
    text = text.strip()
    if not _WIRE_FORM.fullmatch(text):
        raise invalid(field, f"must be an absolute path, or start with ~/, and {text!r} does not")
    path = os.path.expanduser(text)
    if not Path(path).is_absolute():  # On Windows it needs a drive.
        raise invalid(field, f"is not an absolute path on the daemon's machine: {text}")
    return host.real_path(path)


class WorkingDirs:
    def __init__(self, roots: Sequence[str], worktrees_root: Path) -> None:
        self.worktrees_root = worktrees_root
        self._roots = roots

    def check(self, field: str, text: str) -> str:
        return self.check_stored(field, host_path(field, text))

    def check_stored(self, field: str, path: str) -> str:
        """For a path that is not from the wire. It is resolved again, since a link may have changed."""
        path = host.real_path(path)
        if path != path.encode(errors="replace").decode():
            raise invalid(field, f"leads to a name that is not UTF-8: {path}")
        if not os.path.isdir(path):
            message = f"{path} is not a directory. Create it, or choose another."
            raise EyrieError("workingDir.missing", message)
        allowed = map(host.real_path, [*self._roots, str(self.worktrees_root)])
        if self._roots and not any(map(Path(path).is_relative_to, allowed)):
            raise invalid(field, f"lies outside the roots in config.toml ({', '.join(self._roots)}): {path}")
        return path
