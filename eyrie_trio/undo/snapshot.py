"""A checkout at one moment: a copy of its index, and of each file that differs from the last commit.

Taking one costs one `git status`. Other files are not copied. If a turn changes one, its old content is
copied out of git then, so a record needs nothing but the home.
"""

import os
import stat
from collections.abc import Iterable
from typing import Any

import attrs
import trio

from eyrie_trio import host
from eyrie_trio.concurrency import both
from eyrie_trio.git.layout import checkout_of, folders_above, lies_in, with_folders
from eyrie_trio.protocol.errors import EyrieError, conflict
from eyrie_trio.undo.blobs import Content, Lease
from eyrie_trio.undo.disk import Disk, Known
from eyrie_trio.undo.git_index import BlindSpots, IndexCopy, Indexed, Status
from eyrie_trio.undo.records import Kept, Record, Version, VersionChange, same


@attrs.define
class Cache:
    """What one snapshot of a checkout learns that makes the next cheaper."""

    known: Known = attrs.Factory(dict)
    blind_spots: BlindSpots | None = None
    nested: dict[str, "Cache"] = attrs.Factory(dict)


class Snapshot:
    def __init__(self, index: IndexCopy, lease: Lease, cache: Cache) -> None:
        self.top = index.top
        self._left_out: set[str] = set()
        self._unseen: set[str] = set()  # What is ignored, or is another repository, at the latest look.
        self._ignored: dict[str, int] = {}  # When each ignored file last changed. A folder has 0.
        self._inodes: dict[str, int] = {}  # Of the files that were copied.
        self._private: dict[str, int] = {}  # The permissions of the folders that are closed to others.
        self._index = index
        self._lease = lease
        self._cache = cache
        self._copied: dict[str, Version | None] = {}
        self._bare_folders: set[str] = set()  # Folders that may hold no tracked file.
        self._nested: dict[str, Snapshot] = {}

    @classmethod
    async def take(cls, top: str, lease: Lease, cache: Cache) -> "Snapshot":
        """Takes the snapshot. Raises `git.failed`, `limit.exceeded` or `OSError`."""
        snapshot = cls(await IndexCopy.of(top, lease.folder), lease, cache)
        await snapshot._fill()
        return snapshot

    def as_json(self) -> list[Any]:
        """All that `changes_since` needs besides the files in the lease's folder."""
        nested = {name: snapshot.as_json() for name, snapshot in self._nested.items()}
        sets = [[*self._left_out], [], [*self._bare_folders]]
        more = [self._ignored, self._inodes, self._private]
        return [self._index.as_json(), self._copied, sets, nested, *more]

    @classmethod
    def from_json(cls, data: list[Any], lease: Lease) -> "Snapshot":
        index, copied, sets, nested, *more = data
        snapshot = cls(IndexCopy.from_json(index, lease.folder), lease, Cache())
        snapshot._copied = {name: version and Version(*version) for name, version in copied.items()}
        snapshot._left_out, _, snapshot._bare_folders = map(set, sets)
        snapshot._ignored, snapshot._inodes, snapshot._private = more or ({}, {}, {})  # Not in version 0.2.
        snapshot._nested = {name: cls.from_json(each, lease) for name, each in nested.items()}
        return snapshot

    def tops(self) -> set[str]:
        """The top folders of the checkout, and of the submodules and other repositories in it."""
        return {self.top}.union(*(nested.tops() for nested in self._nested.values()))

    def repositories(self) -> list[str]:
        """The names of the submodules and other repositories in the checkout."""
        inner = [f"{name}/{each}" for name, nested in self._nested.items() for each in nested.repositories()]
        return [*self._nested, *inner]

    def covers(self, name: str) -> bool:
        """Whether a change to this file would be found."""
        for prefix, nested in self._nested.items():
            if name.startswith(f"{prefix}/"):
                return nested.covers(name.removeprefix(f"{prefix}/"))
        return not lies_in(name, self._left_out) and not lies_in(name, self._unseen | {".git"})

    async def inodes_of(self, names: set[str]) -> set[int]:
        """The inodes that these files had, by which they are still known after a move."""
        if not names:
            return set()
        known = await self._index.inodes() | self._inodes
        inodes = {known[name] for name in names & known.keys()}
        for prefix, nested in self._nested.items():
            inner = {name.removeprefix(f"{prefix}/") for name in names if name.startswith(f"{prefix}/")}
            inodes |= await nested.inodes_of(inner)
        return inodes

    def leaves_out(self, folder: str) -> bool:
        name = os.path.relpath(host.real_path(folder), self.top).replace(os.sep, "/")
        return lies_in(name, self._left_out)

    async def _fill(self) -> None:
        index, earlier = self._index, self._cache.blind_spots

        async def beside_status() -> tuple[BlindSpots, list[str]]:
            return await both(lambda: index.blind_spots(earlier), index.untracked_folders)

        status, beside = await both(index.status, beside_status)
        blind_spots, folders = beside
        self._cache.blind_spots = blind_spots
        self._left_out = status.ignored | self._home_inside()
        await trio.to_thread.run_sync(self._copy, status, blind_spots, folders)
        # A linked worktree that happens to lie in here is someone else's checkout.
        inner = [name for name in status.repositories if os.path.isdir(os.path.join(self.top, name, ".git"))]
        for name in [*blind_spots.submodules, *inner]:
            top = os.path.normpath(os.path.join(self.top, name))
            if checkout_of(top) == top and not lies_in(name, self._left_out):
                cache = self._cache.nested.setdefault(name, Cache())
                self._nested[name] = await Snapshot.take(top, self._lease, cache)
        self._left_out |= status.repositories

    def _copy(self, status: Status, blind_spots: BlindSpots, folders: list[str]) -> None:
        # What is only staged is copied too: nothing but the index keeps it from `git gc`.
        names = {*status.differing, *status.staged, *blind_spots.files}
        self._copied = self._store(names)
        self._left_out |= names - self._copied.keys()
        disk = Disk(self.top)
        self._ignored = _times_of(disk, status.ignored)
        self._inodes = {name: found.st_ino for name, found in disk.statuses(self._copied)}
        self._bare_folders = disk.folders_in(folders, self._left_out | status.repositories)
        deleted = [name for name, file in self._copied.items() if not file]
        self._bare_folders.update(disk.folders_holding(deleted))
        files = [*os.fsdecode(blind_spots.tracked).split("\0"), *self._copied]
        self._private = disk.private_folders(with_folders({name.rpartition("/")[0] for name in files} - {""}))

    def _store(self, names: set[str]) -> dict[str, Version | None]:
        home = self._home_inside()
        wanted = [name for name in names if not (home and lies_in(name, home))]
        return Disk(self.top, stashes=True).store(wanted, self._lease, self._cache.known)

    def _home_inside(self) -> set[str]:
        home, top = host.real_path(self._lease.blobs.root.parent), os.path.join(self.top, "")
        if home == self.top:
            raise conflict("The checkout is the daemon's own home.")
        return {home.removeprefix(top).replace(os.sep, "/")} if home.startswith(top) else set()

    async def changes_since(self) -> Record:
        """Returns all that has changed since the snapshot. `kept` has the changed paths that have no copy.

        An edit to `.gitignore` does not make a file that was there count as added or deleted.
        """
        await self._index.follow()
        status = await self._index.status()
        differing, self._unseen = status.differing, status.ignored | status.repositories
        names = {name for name, indexed in differing.items() if indexed or not lies_in(name, self._left_out)}
        uncovered = await trio.to_thread.run_sync(self._uncovered, status)
        now = await trio.to_thread.run_sync(self._store, names | self._copied.keys())
        if os.path.islink(self.top):
            now = dict.fromkeys(now)
        if uncopied := {name: file for name in now.keys() - self._copied.keys() if (file := differing[name])}:
            contents = await self._index.contents(uncopied)
            # The copies are kept, so that the next look need not ask git again.
            self._copied |= await trio.to_thread.run_sync(self._store_from_git, contents, uncopied, now)
        changes = [VersionChange(name, self._copied.get(name), new) for name, new in now.items()]
        changes = [change for change in changes if not same(change.old, change.new)]
        above_added = {folder for name, old, _new in changes if old is None for folder in folders_above(name)}
        folders = list(above_added & self._bare_folders)
        above = {folder for change in changes if change.old for folder in folders_above(change.name)}
        private = {name: self._private[name] for name in above & self._private.keys()}
        for prefix, nested in self._nested.items():
            try:
                record = await nested.changes_since()
            except EyrieError:
                if os.path.exists(os.path.join(nested.top, ".git")):
                    raise
                uncovered.add(prefix)  # The repository has gone, and with it the files that were not copied.
                continue
            uncovered.update(f"{prefix}/{name}" for name in record.kept)
            changes += [change._replace(name=f"{prefix}/{change.name}") for change in record.changes]
            folders += [f"{prefix}/{name}" for name in record.folders]
            private |= {f"{prefix}/{name}": mode for name, mode in record.private.items()}
        changes.sort(key=lambda change: change.name)
        kept = dict.fromkeys(uncovered, Kept.UNCOVERED)
        record = Record(self.top, changes, folders, kept=kept, private=private)
        await trio.to_thread.run_sync(self._lease.unstash, record.blobs())
        return record

    def _uncovered(self, status: Status) -> set[str]:
        """Finds the changes that have no earlier copy: new repositories, and ignored files and folders."""
        new = {name for name in status.ignored if not lies_in(name, self._left_out)} - self._copied.keys()
        now = _times_of(Disk(self.top), new | self._ignored.keys())
        changed = {name for name, time in self._ignored.items() if now.get(name) != time}
        made = {name for name in status.repositories if not lies_in(name, self._left_out)}
        return changed | made | set(filter(now.get, new))

    def _store_from_git(
        self, contents: dict[str, Content], files: dict[str, Indexed], now: dict[str, Version | None]
    ) -> dict[str, Version]:
        versions = {}
        for name, data in contents.items():
            trio.from_thread.check_cancelled()
            mode, new = files[name].mode, now[name]
            if new and stat.S_IFMT(mode) == stat.S_IFMT(new.mode) and not self._index.knows_executables:
                mode = new.mode
            versions[name] = Version(mode, self._lease.put(data))
        return versions


def _times_of(disk: Disk, names: Iterable[str]) -> dict[str, int]:
    return {
        name: 0 if stat.S_ISDIR(status.st_mode) else max(status.st_ctime_ns, status.st_mtime_ns)
        for name, status in disk.statuses(names)
    }
