"""What is kept of a run: for each file that it changed, the two versions. No I/O."""

import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

import msgpack


class Version(NamedTuple):
    """A file or a link: its `st_mode`, and the id of its bytes."""

    mode: int
    blob: str

    @property
    def git_mode(self) -> int:
        if stat.S_ISLNK(self.mode):
            return stat.S_IFLNK
        return 0o100755 if self.mode & stat.S_IXUSR else 0o100644


def same(one: Version | None, other: Version | None) -> bool:
    """Of the permissions, only the executable bit counts."""
    if one is None or other is None:
        return one is other
    return (one.git_mode, one.blob) == (other.git_mode, other.blob)


class Change(NamedTuple):
    """`name` is relative to the checkout, with `/`. None is no file."""

    name: str
    old: Version | None
    new: Version | None


class Record(NamedTuple):
    """`folders` were there before, perhaps empty, so they stay when the files added to them go."""

    top: str
    changes: list[Change]
    folders: list[str]
    is_shared: bool = False

    def blobs(self) -> set[str]:
        return {version.blob for change in self.changes for version in (change.old, change.new) if version}

    def pack(self) -> bytes:
        changes = [(os.fsencode(name), old, new) for name, old, new in self.changes]
        folders = [os.fsencode(name) for name in self.folders]
        return msgpack.packb([os.fsencode(self.top), changes, folders, self.is_shared])

    @classmethod
    def unpack(cls, data: bytes) -> "Record":
        top, rows, folders, is_shared = msgpack.unpackb(data)
        changes = [
            Change(os.fsdecode(name), old and Version(*old), new and Version(*new)) for name, old, new in rows
        ]
        return cls(os.fsdecode(top), changes, [os.fsdecode(name) for name in folders], is_shared)


def folders_above(name: str) -> Iterator[str]:
    """The nearest first."""
    while name := name.rpartition("/")[0]:
        yield name


def lies_in(name: str, names: set[str]) -> bool:
    return name in names or not names.isdisjoint(folders_above(name))
