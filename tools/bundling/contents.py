"""What a platform package holds, as bytes by path. Nothing is a symlink, since npm drops those."""

import email
import io
import json
import marshal
import re
import sys
import warnings
import zipfile
from functools import cache
from importlib.util import MAGIC_NUMBER, cache_from_source, source_hash
from pathlib import PurePosixPath

from eyrie_trio import __version__
from tools.bundling import binaries, downloads
from tools.bundling.platforms import PYTHON

_UNUSED = re.compile(
    r"(^|/)(_?tests?|__pycache__|fts_test_strings|sqlite_extra_binaries|site-packages|config-3[^/]*)/"
    r"|^(curses|dbm|ensurepip|idlelib|lib2to3|pydoc_data|sqlite3|tkinter|turtle|turtledemo|venv)[/.]"
    r"|\.(pyi|pyx|pxd|c|h)$"
)
_UNUSED_EXTENSION = re.compile(
    r"_?(audioop|bz2|crypt|ctypes_test|curses|dbm|gdbm|msi|nis|ossaudio"
    r"|readline|sqlite3|test|tkinter|uuid|xx)"
)
_LIBRARY = re.compile(r"(lib/|Library/bin/)?(?!api-ms|ucrtbase)[^/]+\.(dll|dylib|so[.\d]+)")
_LICENCE = re.compile(r"LICEN[CS]E|COPYING|NOTICE", re.IGNORECASE)
_EXTENSIONS = (".so", ".pyd")


class Contents:
    def __init__(self, platform):
        self.files = {}
        self._platform = platform
        self._is_windows = platform.os == "win32"
        self._zipped = {}  # Bytecode. One file is quicker to install, to sign and to import from.
        self._credits = {}
        self._add_python()
        for wheel in downloads.wheels(platform):
            self._add_wheel(wheel)
        self._add_daemon()
        self._add_search_path()
        self._add_description()

    def _add_python(self):
        offered = {
            file.relative_to(package.folder).as_posix(): package
            for package in downloads.conda_packages(self._platform)
            for file in sorted(package.folder.rglob("*"))
            if file.is_file()
        }
        standard = "Lib/" if self._is_windows else f"lib/python{PYTHON}/"
        wanted = [(f"bin/python{PYTHON}", "bin/python3")]
        if self._is_windows:
            wanted = [("python.exe", "python.exe"), ("python3.dll", "python3.dll")]
        for path, package in offered.items():
            name, module = PurePosixPath(path).name, path.removeprefix(standard)
            if path.startswith((f"{standard}lib-dynload/", "DLLs/")):
                if name.endswith(_EXTENSIONS) and not _UNUSED_EXTENSION.match(name):
                    wanted.append((path, path))
            elif path.startswith(standard) and path.endswith(".py") and not _UNUSED.search(module):
                self._zipped[f"{module}c"] = _bytecode((package.folder / path).read_bytes(), module)

        libraries = {PurePosixPath(path).name: path for path in offered if _LIBRARY.fullmatch(path)}
        for path, place in wanted:  # It grows by the libraries that each binary names.
            package = offered[path]
            binary = self.files[f"python/{place}"] = binaries.stripped((package.folder / path).read_bytes())
            text = binary.lower()
            for name in [name for name in libraries if self._names(text, name)]:
                wanted.append((libraries.pop(name), name if self._is_windows else f"lib/{name}"))
            texts = [file for file in (package.folder / "info/licenses").rglob("*") if file.is_file()]
            self._credit(*package[:3], {file.name: file.read_bytes() for file in texts})

    def _names(self, text, library):
        prefix = "@rpath/" if self._platform.os == "darwin" else ""
        return f"{prefix}{library.lower()}\0".encode() in text

    def _add_wheel(self, wheel):
        with zipfile.ZipFile(wheel) as archive:
            held = {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
        about = {path: data for path, data in held.items() if path.split("/")[0].endswith("-info")}
        [fields] = [email.message_from_bytes(about[path]) for path in about if path.endswith("/METADATA")]
        classifiers = [line for line in fields.get_all("Classifier", []) if line.startswith("License")]
        licence = fields["License-Expression"] or fields["License"] or classifiers[0].split(" :: ")[-1]
        texts = {PurePosixPath(path).name: data for path, data in about.items() if _LICENCE.search(path)}
        self._credit(fields["Name"], fields["Version"], licence.splitlines()[0], texts)

        is_pure = not any(path.endswith(_EXTENSIONS) for path in held)
        for path, data in held.items():
            if path in about or path.split("/")[0].endswith(".data") or _UNUSED.search(path):
                continue
            if not is_pure:
                self._add_loose(path, binaries.stripped(data))
            elif path.endswith(".py"):
                self._zipped[f"{path}c"] = _bytecode(data, path)
            else:
                self._zipped[path] = data

    def _add_daemon(self):
        for file in sorted((downloads.CHECKOUT / "eyrie_trio").rglob("*")):
            path = file.relative_to(downloads.CHECKOUT).as_posix()
            if file.is_file() and not _UNUSED.search(path) and not path.startswith("eyrie_trio/testing/"):
                self._add_loose(path, file.read_bytes())

    def _add_loose(self, path, data):
        self.files[f"python/packages/{path}"] = data
        if path.endswith(".py"):
            self.files[f"python/packages/{cache_from_source(path)}"] = _bytecode(data, path)

    def _add_search_path(self):
        """With a `._pth` file, Python looks nowhere else, whatever PYTHONHOME and PYTHONPATH say."""
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as modules:
            for path, data in sorted(self._zipped.items()):
                modules.writestr(zipfile.ZipInfo(path), data)
        self.files["python/modules.zip"] = archive.getvalue()
        if self._is_windows:
            self.files["python/python._pth"] = b"modules.zip\nDLLs\npackages\n"
        else:
            folders = f"../modules.zip\n../lib/python{PYTHON}/lib-dynload\n../packages\n"
            self.files["python/bin/python3._pth"] = folders.encode()

    def _credit(self, name, version, licence, texts):
        if not texts:
            sys.exit(f"{name} {version} comes without the text of its licence.")
        self._credits[name] = f"{name} {version}: {licence}\n"
        self.files |= {f"licenses/{name}/{file}": text for file, text in texts.items()}

    def _add_description(self):
        platform = self._platform
        credits = "".join(self._credits[name] for name in sorted(self._credits, key=str.lower))
        self.files["licenses/INDEX.txt"] = credits.encode()
        manifest = {
            "name": f"eyrie-trio-{platform.name}",
            "version": __version__,
            "description": f"The eyrie-trio daemon, with Python {platform.python}, for {platform.name}",
            "license": "SEE LICENSE IN licenses/INDEX.txt",
            "os": [platform.os],
            "cpu": [platform.cpu],
            **({"libc": ["glibc"]} if platform.os == "linux" else {}),
            "preferUnplugged": True,
        }
        self.files["package.json"] = f"{json.dumps(manifest, indent=2)}\n".encode()


@cache
def _bytecode(source, path):
    """It is tied to its source by a hash and not by a time, which npm and installers change."""
    with warnings.catch_warnings(action="ignore"):
        code = compile(source, path, "exec", dont_inherit=True)
    return MAGIC_NUMBER + (0b11).to_bytes(4, "little") + source_hash(source) + marshal.dumps(code)
