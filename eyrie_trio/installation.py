"""Keeping a daemon working when an upgrade replaces or removes the package's files under it.

Importing everything at the start would be slow, so a daemon only reads the files then, and later imports from
those bytes.
"""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import cache_from_source, spec_from_file_location
from pathlib import Path
from typing import Any, Final, NamedTuple

import trio

LIBRARIES: Final = (
    "msgspec",
    "psutil",
    "array",
    "difflib",
    "glob",
    "mimetypes",
    "_strptime",  # `datetime.strptime` imports it.
    "zipfile",
    "encodings.cp437",
    "encodings.utf_8_sig",
    "markdown_it",
)
"""The libraries that late imports need. `load_libraries` imports them soon after the start."""

ON_DEMAND: Final = (
    "jsonschema",
    "referencing",
    "regex",
    "fractions",
    "backports",
    "compression",
    "tree_sitter",
    "tomllib",
)
"""The libraries that are loaded only when used: for `outputSchema`, `.zst`, policies and `config.toml`."""

_PACKAGE: Final = os.path.dirname(__file__)
_ROOT: Final = os.path.dirname(_PACKAGE)
_NOT_THE_DAEMONS: Final = {os.path.join(_PACKAGE, name) for name in ("acp", "cli", "client", "testing")}
_PAUSE_SECONDS: Final = 0.01
_RUN_FROM: Final = (
    "import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); runpy.run_module({!r}, None, '__main__')"
)


class _File(NamedTuple):
    data: bytes
    modified: float


class _KeptCode:
    """Holds the package's files in memory, and finds its modules there for the import system."""

    def __init__(self, spare_root: Path) -> None:
        self.spare_root = spare_root
        self.sources: dict[str, _File] = {}
        self.bytecode: dict[str, bytes] = {}
        self._paths: dict[str, str] = {}
        self._read_folder(_PACKAGE, __package__)

    def _read_folder(self, folder: str, package: str) -> None:
        for entry in os.scandir(folder):
            if entry.name.endswith(".py"):
                module = f"{package}.{entry.name[:-3]}".removesuffix(".__init__")
                self._paths[module] = entry.path
                self.sources[entry.path] = _File(_read(entry.path), entry.stat().st_mtime)
                if module not in sys.modules:
                    with suppress(OSError):
                        cached = cache_from_source(entry.path)
                        self.bytecode[cached] = _read(cached)
            elif entry.name != "__pycache__" and entry.path not in _NOT_THE_DAEMONS and entry.is_dir():
                self._read_folder(entry.path, f"{package}.{entry.name}")

    def find_spec(self, name: str, _path: object = None, _target: object = None) -> ModuleSpec | None:
        path = self._paths.get(name)
        return spec_from_file_location(name, path, loader=_Loader(name, path, self)) if path else None

    def is_on_disk(self, path: str) -> bool:
        with suppress(OSError):
            return _read(path) == self.sources[path].data
        return False


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, kept: _KeptCode) -> None:
        super().__init__(name, path)
        self._kept = kept

    def get_data(self, path: str) -> bytes:
        return self._kept.sources[path].data if path == self.path else self._kept.bytecode.get(path, b"")

    def path_stats(self, path: str) -> dict[str, Any]:
        file = self._kept.sources[path]
        return {"mtime": file.modified, "size": len(file.data)}

    def set_data(self, path: str, data: Any, *, _mode: int = 0o666) -> None:
        if self._kept.is_on_disk(self.path):  # Our bytecode does not belong in another version's folder.
            super().set_data(path, data, _mode=_mode)


@contextmanager
def keeping_code(spare_root: Path) -> Iterator[None]:
    """Imports in the block get the code as it is now. A child that needs it gets a copy in `spare_root`."""
    kept = _KeptCode(spare_root)
    sys.meta_path.insert(0, kept)
    try:
        yield
    finally:
        sys.meta_path.remove(kept)
        shutil.rmtree(spare_root, ignore_errors=True)


async def load_libraries() -> None:
    """Imports `LIBRARIES` one at a time, so that the first requests do not wait for them."""
    for name in LIBRARIES:
        await trio.sleep(_PAUSE_SECONDS)
        with suppress(Exception):  # If it is gone already, only the requests that need it fail.
            import_module(name)


def python_arguments(module: str) -> Sequence[str]:
    """Returns the arguments with which `sys.executable` runs a module of the installed version."""
    return [_isolation(), "-m", module]


def own_python_arguments(module: str) -> Sequence[str]:
    """Returns the arguments with which `sys.executable` runs a module of this process's version."""
    root = _own_root(_PACKAGE)
    return python_arguments(module) if root == _ROOT else [_isolation(), "-c", _RUN_FROM.format(module), root]


def own_script(path: str) -> str:
    """Returns a path at which a file of the package has the content of this process's version."""
    return os.path.join(_own_root(path), os.path.relpath(path, _ROOT))


def _isolation() -> str:
    """Returns a flag that keeps Python from importing, say, a `trio.py` in the current directory."""
    return "-I" if sys.flags.isolated else "-P"


def _own_root(needed: str) -> str:
    """Returns the folder that has our version of the files under `needed`, writing a copy if they changed."""
    kept = next((finder for finder in sys.meta_path if isinstance(finder, _KeptCode)), None)
    paths = [path for path in kept.sources if path.startswith(needed)] if kept else []
    if kept is None or all(map(kept.is_on_disk, paths)):
        return _ROOT
    for path in paths:
        spare, data = kept.spare_root / os.path.relpath(path, _ROOT), kept.sources[path].data
        if not spare.exists() or spare.read_bytes() != data:
            spare.parent.mkdir(parents=True, exist_ok=True)
            spare.write_bytes(data)
    return str(kept.spare_root)


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
