"""A run's record: the old and the new version of each file that it changed. There is no I/O here."""

import os
import stat
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

import msgpack

from eyrie_trio.git.reflog import Head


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
    """Whether two versions are equal. Of the permissions, only the executable bit counts."""
    if one is None or other is None:
        return one is other
    return (one.git_mode, one.blob) == (other.git_mode, other.blob)


def blob_of(version: Version | None) -> str | None:
    return version.blob if version else None


class VersionChange(NamedTuple):
    """A file's two versions, where None means no file. `name` is relative to the checkout, with `/`."""

    name: str
    old: Version | None
    new: Version | None


class Kept(StrEnum):
    """Why a rewind leaves a path as it is, although the run may have changed it."""

    UNCOVERED = "uncovered"
    MOVED_IN = "movedIn"
    DOUBTFUL = "doubtful"
    BROUGHT = "brought"


class Record(NamedTuple):
    """What one run changed in the checkout at `top`.

    `folders` existed before the run, so they stay when the files added to them go. `heads` says where each
    repository stood before the run. `private` has the modes of the files' folders that were closed to other
    users, so that a rewind restores them closed.
    """

    top: str
    changes: list[VersionChange]
    folders: list[str]
    is_shared: bool = False
    kept: Mapping[str, Kept] = {}
    heads: Mapping[str, Head] = {}
    private: Mapping[str, int] = {}

    def blobs(self) -> set[str]:
        return {version.blob for change in self.changes for version in (change.old, change.new) if version}

    def pack(self) -> bytes:
        changes = [(os.fsencode(name), old, new) for name, old, new in self.changes]
        folders = [os.fsencode(name) for name in self.folders]
        kept = {os.fsencode(name): reason for name, reason in self.kept.items()}
        heads = {os.fsencode(prefix): head for prefix, head in self.heads.items()}
        private = {os.fsencode(name): mode for name, mode in self.private.items()}
        return msgpack.packb([os.fsencode(self.top), changes, folders, self.is_shared, kept, heads, private])

    @classmethod
    def unpack(cls, data: bytes) -> "Record":
        top, rows, folders, is_shared, *more = msgpack.unpackb(data)
        kept, heads, private = more + [{}] * (3 - len(more))  # Version 0.2 stored none of them.
        changes = [
            VersionChange(os.fsdecode(name), old and Version(*old), new and Version(*new))
            for name, old, new in rows
        ]
        return cls(
            os.fsdecode(top),
            changes,
            [os.fsdecode(name) for name in folders],
            is_shared,
            {os.fsdecode(name): Kept(reason) for name, reason in kept.items()},
            {os.fsdecode(prefix): Head(*head) for prefix, head in heads.items()},
            {os.fsdecode(name): mode for name, mode in private.items()},
        )
