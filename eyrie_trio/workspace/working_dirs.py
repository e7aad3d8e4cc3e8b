"""Working directories, checked twice: for their form, and then against this host."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from eyrie_trio.protocol.errors import EyrieError, invalid

_WIRE_FORM: Final = re.compile(r"(/|~$|~/|[A-Za-z]:[\\/])[^\0]*")


def host_path(field: str, text: str) -> str:
    """The absolute path that `text` names here, links resolved. The daemon's own directory never matters."""
    text = text.strip()
    if not _WIRE_FORM.fullmatch(text):
        raise invalid(field, f"must be an absolute path, or start with ~/, and {text!r} does not")
    path = os.path.expanduser(text)
    if not os.path.isabs(path):
        raise invalid(field, f"is not an absolute path on the daemon's machine: {text}")
    return os.path.realpath(path)


class WorkingDirs:
    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = roots

    def check(self, field: str, text: str) -> str:
        path = host_path(field, text)
        if not os.path.isdir(path):
            raise EyrieError(
                "workingDir.missing", f"{path} is not a directory. Create it, or choose another."
            )
        if self._roots and not any(Path(path).is_relative_to(os.path.realpath(root)) for root in self._roots):
            raise invalid(field, f"lies outside the roots in config.toml ({', '.join(self._roots)}): {path}")
        return path
