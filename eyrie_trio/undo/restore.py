"""Writes a rewind's plan to the checkout. This code blocks, so it runs in a thread and is never cancelled.

Each file is replaced in one step, and both its versions are stored first. So a kill leaves every file whole,
and the same rewind can be asked for again.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final

from eyrie_trio.git.diffs import refusal, shown_path, some_of
from eyrie_trio.git.layout import folders_above
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import CHANGED_FILES_MAX
from eyrie_trio.text import repaired
from eyrie_trio.undo.blobs import Lease
from eyrie_trio.undo.disk import Disk
from eyrie_trio.undo.records import Record, Version, VersionChange, same

_JOURNAL: Final = "rewind"  # In the lease's folder, which outlasts a kill.
_UP_TO_THE_UMASK: Final = (0o666, 0o777)
_FOR_OTHERS: Final = stat.S_IRWXG | stat.S_IRWXO


class PartlyWrittenError(EyrieError):
    """A rewind failed, and so did its roll-back. `changes` are those that stay on disk."""

    def __init__(self, top: str, changes: list[VersionChange], cause: Exception) -> None:
        names = sorted(change.name for change in changes)
        reason = cause if isinstance(cause, OSError) else "a file changed meanwhile, or there was no room"
        message = (
            f"The rewind failed ({reason}), and these files stay rewound, as they could not be put back:"
            f" {some_of(names)}. The others are as they were. Fix the cause, and ask for the rewind again."
        )
        paths = [shown_path(top, name) for name in names[:CHANGED_FILES_MAX]]
        super().__init__("storage.failed", repaired(message), {"paths": paths})
        self.changes = changes


def write(record: Record, kept_folders: set[str], lease: Lease) -> None:
    """Writes the files. If one cannot be written, or has changed since the plan, the others are put back."""
    top, done = Path(record.top), list[VersionChange]()
    (lease.folder / _JOURNAL).write_bytes(record.pack())
    deletions_first = sorted(record.changes, key=lambda change: change.new is not None)
    try:
        for change in deletions_first:
            _require_unchanged(record.top, change, lease)
            _put(record, change.name, change.new, lease)
            done.append(change)
    except (OSError, EyrieError) as error:
        if stuck := [change for change in reversed(done) if not _roll_back(record, change, lease)]:
            raise PartlyWrittenError(record.top, stuck, error) from error
        raise
    emptied = {folder for change in done if change.new is None for folder in folders_above(change.name)}
    disk = Disk(record.top)
    for folder in sorted(filter(disk.is_folder, emptied - kept_folders), reverse=True):
        with suppress(OSError):
            (top / folder).rmdir()


def _roll_back(record: Record, change: VersionChange, lease: Lease) -> bool:
    """Puts one file back, unless someone has changed it since it was written. Returns whether it worked."""
    try:
        _require_unchanged(record.top, change._replace(old=change.new), lease)
        _put(record, change.name, change.old, lease)
    except (OSError, EyrieError):
        return False
    return True


def remove_unfinished(lease_folder: Path) -> None:
    """Removes the half-written file that a killed rewind may have left in its checkout."""
    with suppress(OSError, ValueError):
        record = Record.unpack((lease_folder / _JOURNAL).read_bytes())
        for folder in {Path(record.top, change.name).parent for change in record.changes}:
            with suppress(OSError):
                (folder / _unfinished_name(lease_folder)).unlink()


def _unfinished_name(lease_folder: Path) -> str:
    return f".eyrie-{lease_folder.name}"


def _require_unchanged(top: str, change: VersionChange, lease: Lease) -> None:
    now = Disk(top).store([change.name], lease, {})
    if change.name not in now or not same(now[change.name], change.old):
        advice = "Nothing was touched. Try again."
        raise refusal(top, [change.name], "This changed during the rewind", advice, "laterWork")


def _put(record: Record, name: str, version: Version | None, lease: Lease) -> None:
    path = Path(record.top, name)
    if version is None:
        path.unlink()
        return
    unfinished = path.with_name(_unfinished_name(lease.folder))
    for above in reversed([*folders_above(name)]):
        Path(record.top, above).mkdir(record.private.get(above, 0o777) | stat.S_IRWXU, exist_ok=True)
    try:
        if stat.S_ISLNK(version.mode):
            unfinished.symlink_to(os.fsdecode(lease.blobs.read(version.blob)))
        else:
            chunks = lease.blobs.chunks(version.blob)
            _write_file(unfinished, chunks, version.mode, _permissions(path, version.mode))
        if not path.is_symlink():
            for folder, _subfolders, _files in os.walk(path, topdown=False):  # Only empty ones are left.
                os.rmdir(folder)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _permissions(replaced: Path, mode: int) -> int | None:
    """Returns the permissions for a restored file, or None to leave them to the umask.

    An existing file keeps its own, except for the executable bit, and unless the old version was private.
    """
    if replaced.is_symlink() or not replaced.is_file():
        return None if stat.S_IMODE(mode) in _UP_TO_THE_UMASK else stat.S_IMODE(mode)
    own = stat.S_IMODE(replaced.stat().st_mode)
    if not mode & _FOR_OTHERS:
        own &= ~_FOR_OTHERS
    if (own ^ mode) & stat.S_IXUSR:
        return own | (own & 0o444) >> 2 if mode & stat.S_IXUSR else own & ~0o111
    return own


def _write_file(path: Path, chunks: Iterable[bytes], mode: int, permissions: int | None) -> None:
    at_most = stat.S_IMODE(mode) if permissions is None else 0o600
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, at_most)) as file:
        file.writelines(chunks)
    if permissions is not None:
        path.chmod(permissions)
