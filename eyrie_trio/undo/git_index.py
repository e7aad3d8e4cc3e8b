"""A copy of a checkout's index, in a git folder of our own, and how the files on disk differ from it.

That folder has none of the repository's settings, so git runs none of its programs and converts nothing. No
command here writes an object: git would then touch the repository's copy of it.
"""

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple

import trio

from eyrie_trio import host
from eyrie_trio.concurrency import both
from eyrie_trio.git.command import Git, failure
from eyrie_trio.git.layout import folders_above
from eyrie_trio.git.status import copy_index, read_status
from eyrie_trio.protocol.limits import MIB
from eyrie_trio.undo.blobs import Content, chunks_of, require_room
from eyrie_trio.undo.disk import Stamp, check_size, stamp_of

# With these attributes git converts more than line endings, so a file's size proves nothing.
_BEYOND_LINE_ENDINGS: Final = re.compile(rb"filter|ident|working-tree-encoding")
_FILES_BEYOND_LINE_ENDINGS: Final = ":(exclude,attr:!filter !ident !working-tree-encoding)"

_READ_SIZES: Final = ("cat-file", "--buffer", "--batch-check=%(objectsize)")
_BATCH_BYTES: Final = 16 * MIB
_ENTRY: Final = re.compile(r"100\d+ (\w+) 0\t([^\0]*)\0(?:.*\n){4}  size: (\d+)")

_TAKEN_OVER: Final = (
    r"^(index\.sparse|core\.(excludesfile|attributesfile|autocrlf|filemode|symlinks|ignorecase"
    r"|precomposeunicode|longpaths|sparsecheckout|sparsecheckoutcone))$"
)
_NO_CONVERSION: Final = b"\n* -text\n"
_FALSE: Final = ("false", "no", "off", "0")
_USUAL_PERMISSIONS: Final = {0o644, 0o664, 0o666, 0o755, 0o775, 0o777}  # The umask brings these back.

# In `ls-files --stage -v`, where a small letter or an S marks a file that git was told not to look at.
_UNWATCHED: Final = re.compile(r"\0[a-zS] 1[02]\d+ [^\t]*\t([^\0]*)")
_STAGED: Final = re.compile(r"(\d+) (\w+) \d\t([^\0]*)")
_REGULAR: Final = re.compile(r"\0. 100\d+ [^\t]*\t([^\0]*)")
_INODE: Final = re.compile(r"[0-9a-f]{40} \d\t([^\0]*)\0  ctime: .*\n.*\n  dev: \d+\tino: (\d+)")
_ATTRIBUTES: Final = re.compile(r"\t([^\0]*/\.gitattributes)\0")
_SUBMODULE: Final = re.compile(r" 160000 [0-9a-f]{40,} 0\t([^\0]*)")


class Sized(NamedTuple):
    """An entry of the index. Git may hold the file converted: in line endings, encoding, or by a filter.

    If the size on disk is the object's own, or the object's with every line ending as CRLF, the file's bytes
    follow from the object. Any other file has to be copied.
    """

    object_id: str
    size_on_disk: int


async def _with_other_size(git: Git, listing: str) -> dict[str, tuple[Sized, int]]:
    """Finds the files whose object has another size, and gives that size, or 0 if the object is missing."""
    entries = _ENTRY.findall(listing)  # They are many, so they stay plain text.
    sizes = await git.run(*_READ_SIZES, stdin="".join([f"{entry[0]}\n" for entry in entries]))
    return {
        name: (Sized(object_id, int(on_disk)), int(stored) if stored.isdigit() else 0)
        for (object_id, name, on_disk), stored in zip(entries, sizes.splitlines(), strict=True)
        if on_disk != stored
    }


async def _only_crlf(git: Git, stored_sizes: dict[Sized, int]) -> set[Sized]:
    """Returns the files that differ from their object only in having CRLF throughout."""
    possible = [file for file, size in stored_sizes.items() if size < file.size_on_disk <= 2 * size]
    found: set[Sized] = set()
    for batch in _batches(possible):
        object_ids = "".join(f"{file.object_id}\n" for file in batch).encode()
        output, end = await git.read("cat-file", "--buffer", "--batch", stdin=object_ids), -1
        for file in batch:
            start = output.index(b"\n", end + 1) + 1
            end = start + stored_sizes[file]
            if stored_sizes[file] + output.count(b"\n", start, end) == file.size_on_disk:
                found.add(file)
    return found


def _objects_in(output: Path) -> Iterator[Content | None]:
    """Reads the objects from a file of `cat-file --batch` output. A missing object gives None."""

    def chunks(start: int, size: int) -> Iterator[bytes]:
        with output.open("rb", buffering=0) as file:
            yield from chunks_of(file, start, size)

    with output.open("rb") as file:
        while header := file.readline():
            if (size := header.split()[-1]).isdigit():
                yield Content(int(size), partial(chunks, file.tell(), int(size)))
                file.seek(file.tell() + int(size) + 1)
            else:
                yield None


def _batches(files: list[Sized]) -> Iterator[list[Sized]]:
    batch: list[Sized] = []
    room = _BATCH_BYTES
    for file in files:
        if file.size_on_disk <= _BATCH_BYTES:  # A larger one is copied instead.
            batch.append(file)
            room -= file.size_on_disk
        if room <= 0:
            yield batch
            batch, room = [], _BATCH_BYTES
    if batch:
        yield batch


def own_git(scratch: Path, work_tree: str | None = None, object_format: str = "sha1") -> Git:
    """Returns a git with none of the user's settings and an empty repository. By default it runs there."""
    git_dir = Path(tempfile.mkdtemp(dir=scratch))
    work_tree = work_tree or str(git_dir)
    for name in ("refs", "info", "objects"):
        (git_dir / name).mkdir()
    (git_dir / "HEAD").write_bytes(b"ref: refs/heads/none\n")
    config = f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {object_format}\n"
    (git_dir / "config").write_text(config)
    env = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_OPTIONAL_LOCKS": "0"}
    return Git(work_tree, {**env, "GIT_DIR": str(git_dir), "GIT_WORK_TREE": work_tree})


class Indexed(NamedTuple):
    """A file as the index has it. Unless its permissions were unusual, `mode` leaves them to the umask."""

    mode: int
    object_id: str


class Status(NamedTuple):
    """A checkout's status. `differing` has the index's entries, `repositories` the untracked repositories."""

    differing: dict[str, Indexed | None]
    staged: set[str]
    ignored: set[str]
    repositories: set[str]


class BlindSpots(NamedTuple):
    """What a status does not cover: submodules, and files whose bytes on disk the index may not tell."""

    index_stamp: Stamp
    submodules: list[str]
    files: list[str]
    only_crlf: set[Sized]  # The files that were read, and differ from their objects only in having CRLF.
    tracked: bytes  # The names of all regular files, joined by NUL, which takes far less memory than a list.


class IndexCopy:
    def __init__(self, top: str, git: Git, settings: dict[str, str], index_stamp: Stamp) -> None:
        self.top = top
        self._index_stamp = index_stamp
        self.knows_executables = settings.get("core.filemode") not in _FALSE
        self._git = git
        self._git_dir = Path(git.env["GIT_DIR"])
        self._settings = settings
        self._modes: dict[str, int] = {}  # Of the tracked files whose permissions are unusual, such as 0600.

    @classmethod
    async def of(cls, top: str, scratch: Path) -> "IndexCopy":
        theirs = Git(top, {"GIT_DIR": ".git"})  # If that is broken, git must not look further up.
        paths = [word for name in ("index", "objects", "info") for word in ("--git-path", name)]
        places, config = await both(
            lambda: theirs.run("rev-parse", "--show-object-format", *paths, "--revs-only", "HEAD"),
            lambda: theirs.try_run("config", "-z", "--get-regexp", _TAKEN_OVER),
        )
        object_format, index, objects, info, *head = places.split("\n")
        git = own_git(scratch, top, object_format)
        git_dir = Path(git.env["GIT_DIR"])
        settings = {}
        for entry in (config or "").split("\0")[:-1]:
            key, has_value, value = entry.partition("\n")
            settings[key] = value if has_value else "true"
        env = {**git.env, "GIT_OBJECT_DIRECTORY": os.path.join(top, objects)}
        env["GIT_CONFIG_COUNT"] = str(len(settings))
        for number, (key, value) in enumerate(settings.items()):
            env[f"GIT_CONFIG_KEY_{number}"], env[f"GIT_CONFIG_VALUE_{number}"] = key, value
        _copy_rules(Path(top, info), git_dir / "info")
        copy = cls(top, git._replace(env=env), settings, _copy_index(Path(top, index), git_dir))
        copy._set_head("".join(head))
        return copy

    def as_json(self) -> list[Any]:
        return [self.top, self._git.env, self._settings, self._modes]

    @classmethod
    def from_json(cls, data: list[Any], scratch: Path) -> "IndexCopy":
        top, env, settings, *modes = data  # Version 0.2 noted no modes.
        git_dir = scratch / os.path.basename(env["GIT_DIR"])  # The home may have been moved.
        copy = cls(top, Git(top, {**env, "GIT_DIR": str(git_dir)}), settings, ())
        copy._modes.update(*modes)
        return copy

    async def follow(self) -> None:
        """Prepares for a later status, since the first one's commit, or the whole folder, may have gone."""
        if os.path.isdir(self.top) and not os.path.islink(self.top):
            self._set_head(await Git.only_in(self.top).try_run("rev-parse", "--verify", "HEAD"))
        else:
            self._set_head(None)
            empty = str(self._git_dir / "refs")
            self._git = Git(empty, {**self._git.env, "GIT_WORK_TREE": empty})

    def _set_head(self, commit: str | None) -> None:
        """Chooses a commit to compare with. The nearer it is to the index, the less a status prints."""
        (self._git_dir / "HEAD").write_bytes(f"{commit or 'ref: refs/heads/none'}\n".encode())

    async def status(self) -> Status:
        status = Status({}, set(), set(), set())
        options = ("--ignore-submodules=all", "-uall", "--ignored=matching")
        entries, warnings = await read_status(self._git, *options)
        for kind, name, states, mode, object_id in entries:
            if kind == "!":
                status.ignored.add(name.removesuffix("/"))
            elif kind == "?" and name.endswith("/"):
                status.repositories.add(name[:-1])
            elif kind in "?u":
                status.differing.setdefault(name, None)
            elif states[1] != ".":
                status.differing[name] = self._indexed(name, mode, object_id)
            elif states[0] != "D":
                status.staged.add(name)
        if warnings:  # Git skips a tracked file whose folder has become a link that leads in a circle.
            replaced = {name for name, indexed in status.differing.items() if indexed is None}
            for octal, object_id, name in _STAGED.findall(await self._list("--stage")):
                if not replaced.isdisjoint(folders_above(name)):
                    status.differing[name] = self._indexed(name, int(octal, 8), object_id)
        return status

    def _indexed(self, name: str, mode: int, object_id: str) -> Indexed | None:
        if stat.S_ISLNK(mode) and self._settings.get("core.symlinks") not in _FALSE:
            return Indexed(mode, object_id)
        if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            return Indexed(self._modes.get(name, 0o100777 if mode & stat.S_IXUSR else 0o100666), object_id)
        return None

    async def untracked_folders(self) -> list[str]:
        """The topmost untracked folders, empty or not."""
        names = await self._list("--others", "--directory", "--exclude-standard")
        return [name[:-1] for name in names.split("\0") if name.endswith("/")]

    async def blind_spots(self, earlier: BlindSpots | None) -> BlindSpots:
        """Finds what a status does not cover. `earlier` is the result for an earlier copy of this index."""
        if not (found := earlier) or found.index_stamp != self._index_stamp:
            found = await self._find_blind_spots(earlier)
        await trio.to_thread.run_sync(self._note_modes, found.tracked)
        return found

    def _note_modes(self, names: bytes) -> None:
        """Notes unusual permissions before a file can be deleted. Git keeps only the executable bit."""
        top = os.fsencode(os.path.join(self.top, ""))
        for name in names.split(b"\0"):
            try:
                mode = os.lstat(top + name).st_mode
            except OSError:
                continue
            if mode & 0o777 not in _USUAL_PERMISSIONS and stat.S_ISREG(mode):
                self._modes[os.fsdecode(name)] = mode

    async def _find_blind_spots(self, earlier: BlindSpots | None) -> BlindSpots:
        listing = "\0" + await self._list("--stage", "-v")
        submodules, tracked = _SUBMODULE.findall(listing), os.fsencode("\0".join(_REGULAR.findall(listing)))
        found = BlindSpots(self._index_stamp, submodules, _UNWATCHED.findall(listing), set(), tracked)
        rules = self._attribute_rules(listing)
        if _BEYOND_LINE_ENDINGS.search(rules):
            found.files.extend((await self._list("--", _FILES_BEYOND_LINE_ENDINGS)).split("\0")[:-1])
        if rules or self._settings.get("core.autocrlf", "false") not in _FALSE:
            resized = await _with_other_size(self._git, await self._list("--stage", "--debug"))
            sizes, known = dict(resized.values()), earlier.only_crlf if earlier else set()
            unread = {file: size for file, size in sizes.items() if file not in known}
            found.only_crlf.update(known.intersection(sizes), await _only_crlf(self._git, unread))
            found.files.extend([name for name, (file, _) in resized.items() if file not in found.only_crlf])
        return found

    def _attribute_rules(self, listing: str) -> bytes:
        """All the files of attributes that git may read, joined."""
        config_home = os.environ.get("XDG_CONFIG_HOME") or host.user_home(os.environ) / ".config"
        users = self._settings.get("core.attributesfile", os.path.join(config_home, "git", "attributes"))
        inner = _ATTRIBUTES.findall(listing) if "/.gitattributes\0" in listing else []
        paths = [Path(self.top, name) for name in (os.path.expanduser(users), ".gitattributes", *inner)]
        rules = (self._git_dir / "info" / "attributes").read_bytes().removesuffix(_NO_CONVERSION)
        return rules + b"".join([path.read_bytes() for path in paths if os.path.isfile(path)])

    async def inodes(self) -> dict[str, int]:
        """The inode that each tracked file had when git last looked at it."""
        return {name: int(inode) for name, inode in _INODE.findall(await self._list("--stage", "--debug"))}

    async def _list(self, *args: str) -> str:
        """Lists the index with `ls-files`. A sparse index stays folded, or git would write its trees."""
        is_sparse = self._settings.get("index.sparse", "false") not in _FALSE
        return await self._git.run("ls-files", "-z", *["--sparse"] * is_sparse, *args)

    async def contents(self, files: dict[str, Indexed]) -> dict[str, Content]:
        """Recovers the bytes that these files had when they matched the index, for the lease's duration."""
        object_ids = "".join(f"{file.object_id}\n" for file in files.values()).encode()
        read_sizes = partial(self._git.read, *_READ_SIZES, stdin=object_ids)
        sizes, listing = await both(read_sizes, partial(self._list, "--stage", "--debug"))
        total = sum(int(size) for size in sizes.splitlines() if size.isdigit())
        check_size(len(files), total)
        require_room(self._git_dir, total)
        descriptor, output = tempfile.mkstemp(dir=self._git_dir)
        with os.fdopen(descriptor, "wb") as file:
            await self._git.read_into(file, "cat-file", "--buffer", "--batch", stdin=object_ids)
        return await trio.to_thread.run_sync(_as_on_disk, list(files), Path(output), listing)


def _as_on_disk(names: list[str], objects: Path, listing: str) -> dict[str, Content]:
    """Gives each file its object, or the object's form with CRLF, whichever has the size in the listing."""
    sizes = {name: int(size) for _object_id, name, size in _ENTRY.findall(listing)}
    contents = {}
    for name, stored in zip(names, list(_objects_in(objects)), strict=True):
        if stored is None:
            raise failure(f"The repository no longer has what {name!r} held before.")
        size = sizes.get(name) or stored.size  # Git puts 0 if it has to compare bytes.
        contents[name] = stored if size == stored.size else _with_crlf(name, stored, size)
    return contents


def _with_crlf(name: str, stored: Content, size: int) -> Content:
    if size != stored.size + sum(chunk.count(b"\n") for chunk in stored.chunks()):
        raise failure(f"Git converted {name!r} in a way that its settings no longer tell.")
    return Content(size, lambda: (chunk.replace(b"\n", b"\r\n") for chunk in stored.chunks()))


def _copy_rules(theirs: Path, ours: Path) -> None:
    for name, more in (("exclude", b""), ("sparse-checkout", b""), ("attributes", _NO_CONVERSION)):
        rules = (theirs / name).read_bytes() if (theirs / name).is_file() else b""
        (ours / name).write_bytes(rules + more)


def _copy_index(index: Path, git_dir: Path) -> Stamp:
    """Copies an index into our git folder, with the shared parts of a split one."""
    with suppress(FileNotFoundError):
        require_room(git_dir, index.stat().st_size)
    if (status := copy_index(index, git_dir / "index")) is None:
        return ()
    for part in index.parent.glob("sharedindex.*"):
        with suppress(FileNotFoundError):
            shutil.copyfile(part, git_dir / part.name)
    return stamp_of(status)
