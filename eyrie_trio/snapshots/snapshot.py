"""A checkout at one moment: the index, and a copy of each file that the index does not vouch for.

It costs one `git status`. What it borrows from the repository is copied once a file turns out to have
changed, so a record needs nothing but the home.
"""

import os
import stat
from typing import Any

import attrs
import trio

from eyrie_trio import host
from eyrie_trio.concurrency import both
from eyrie_trio.protocol.errors import conflict
from eyrie_trio.repositories import checkout_of
from eyrie_trio.snapshots.baseline import Baseline, Exceptions, Indexed, Status
from eyrie_trio.snapshots.blobs import Lease
from eyrie_trio.snapshots.disk import Disk, Known
from eyrie_trio.snapshots.records import Change, Record, Version, folders_above, lies_in, same


@attrs.define
class Cache:
    """What one snapshot of a checkout learns that makes the next cheaper."""

    known: Known = attrs.Factory(dict)
    exceptions: Exceptions | None = None
    nested: dict[str, "Cache"] = attrs.Factory(dict)


class Snapshot:
    def __init__(self, baseline: Baseline, lease: Lease, cache: Cache) -> None:
        self.top = baseline.top
        self._left_out: set[str] = set()
        self._ignored: set[str] = set()  # Their identities.
        self._baseline = baseline
        self._lease = lease
        self._cache = cache
        self._copied: dict[str, Version | None] = {}
        self._bare_folders: set[str] = set()  # Those that no tracked file may be keeping.
        self._nested: dict[str, Snapshot] = {}

    @classmethod
    async def take(cls, top: str, lease: Lease, cache: Cache) -> "Snapshot":
        """Raises `git.failed`, `limit.exceeded` or `OSError`."""
        snapshot = cls(await Baseline.of(top, lease.folder), lease, cache)
        await snapshot._fill()
        return snapshot

    def as_json(self) -> list[Any]:
        """With the lease's folder, all that `changes_since` needs."""
        nested = {name: snapshot.as_json() for name, snapshot in self._nested.items()}
        sets = [[*self._left_out], [*self._ignored], [*self._bare_folders]]
        return [self._baseline.as_json(), self._copied, sets, nested]

    @classmethod
    def from_json(cls, data: list[Any], lease: Lease) -> "Snapshot":
        baseline, copied, sets, nested = data
        snapshot = cls(Baseline.from_json(baseline, lease.folder), lease, Cache())
        snapshot._copied = {name: version and Version(*version) for name, version in copied.items()}
        snapshot._left_out, snapshot._ignored, snapshot._bare_folders = map(set, sets)
        snapshot._nested = {name: cls.from_json(each, lease) for name, each in nested.items()}
        return snapshot

    def tops(self) -> set[str]:
        """Its own, and those of the submodules and other repositories in it."""
        return {self.top}.union(*(nested.tops() for nested in self._nested.values()))

    def leaves_out(self, folder: str) -> bool:
        name = os.path.relpath(host.real_path(folder), self.top).replace(os.sep, "/")
        return lies_in(name, self._left_out)

    async def _fill(self) -> None:
        status, beside = await both(self._baseline.status, self._beside_status)
        exceptions, folders = beside
        self._left_out = status.ignored | self._home_inside()
        await trio.to_thread.run_sync(self._copy, status, exceptions, folders)
        # A linked worktree that happens to lie in here is someone else's checkout.
        inner = [name for name in status.repositories if os.path.isdir(os.path.join(self.top, name, ".git"))]
        for name in [*exceptions.submodules, *inner]:
            top = os.path.normpath(os.path.join(self.top, name))
            if checkout_of(top) == top and not lies_in(name, self._left_out):
                cache = self._cache.nested.setdefault(name, Cache())
                self._nested[name] = await Snapshot.take(top, self._lease, cache)
        self._left_out |= status.repositories

    def _copy(self, status: Status, exceptions: Exceptions, folders: list[str]) -> None:
        # What is only staged is copied too: nothing but the index keeps it from `git gc`.
        names = {*status.differing, *status.staged, *exceptions.files}
        self._copied = self._store(names)
        self._left_out |= names - self._copied.keys()
        disk = Disk(self.top)
        self._ignored = set(disk.identities(status.ignored).values())
        self._bare_folders = disk.folders_in(folders, self._left_out | status.repositories)
        self._bare_folders.update(
            disk.folders_holding(name for name, file in self._copied.items() if not file)
        )

    def _store(self, names: set[str]) -> dict[str, Version | None]:
        home = self._home_inside()
        wanted = [name for name in names if not (home and lies_in(name, home))]
        return Disk(self.top).store(wanted, self._lease, self._cache.known)

    def _home_inside(self) -> set[str]:
        home, top = host.real_path(self._lease.blobs.root.parent), os.path.join(self.top, "")
        if home == self.top:
            raise conflict("The checkout is the daemon's own home.")
        return {home.removeprefix(top).replace(os.sep, "/")} if home.startswith(top) else set()

    async def _beside_status(self) -> tuple[Exceptions, list[str]]:
        baseline = self._baseline
        found = await both(lambda: baseline.exceptions(self._cache.exceptions), baseline.untracked_folders)
        self._cache.exceptions = found[0]
        return found

    async def changes_since(self) -> Record:
        """An edit to `.gitignore` does not make a file that was there count as added or deleted."""
        await self._baseline.follow()
        differing = (await self._baseline.status()).differing
        names = {name for name, indexed in differing.items() if indexed or not lies_in(name, self._left_out)}
        added = {name for name in names if not differing[name] and not self._copied.get(name)}
        names -= await trio.to_thread.run_sync(self._once_ignored, added)
        now = await trio.to_thread.run_sync(self._store, names | self._copied.keys())
        if os.path.islink(self.top):
            now = dict.fromkeys(now)
        borrowed = {
            name: indexed for name in now.keys() - self._copied.keys() if (indexed := differing[name])
        }
        before = self._copied | await self._borrow(borrowed, now)
        changes = [Change(name, before.get(name), new) for name, new in now.items()]
        changes = [change for change in changes if not same(change.old, change.new)]
        above_added = {folder for name, old, _new in changes if old is None for folder in folders_above(name)}
        folders = list(above_added & self._bare_folders)
        for prefix, nested in self._nested.items():
            record = await nested.changes_since()
            changes += [change._replace(name=f"{prefix}/{change.name}") for change in record.changes]
            folders += [f"{prefix}/{name}" for name in record.folders]
        return Record(self.top, sorted(changes, key=lambda change: change.name), folders)

    def _once_ignored(self, added: set[str]) -> set[str]:
        """Those moved here from an ignored name. It cannot be put back, so a rewind must not delete them."""
        places = added.union(*map(folders_above, added)) if self._ignored else set()
        moved = {name for name, each in Disk(self.top).identities(places).items() if each in self._ignored}
        return {name for name in added if lies_in(name, moved)}

    async def _borrow(self, files: dict[str, Indexed], now: dict[str, Version | None]) -> dict[str, Version]:
        if not files:
            return {}
        contents = await self._baseline.contents(files)

        def store() -> dict[str, Version]:
            versions = {}
            for name, data in contents.items():
                trio.from_thread.check_cancelled()
                mode, new = files[name].mode, now[name]
                if (
                    new
                    and stat.S_IFMT(mode) == stat.S_IFMT(new.mode)
                    and not self._baseline.knows_executables
                ):
                    mode = new.mode
                versions[name] = Version(mode, self._lease.put(data))
            return versions

        return await trio.to_thread.run_sync(store)
