"""Runs that a daemon's death cut short. The next daemon finds what they changed.

Each open run's snapshot is noted in its lease's folder. The note's time is the last moment at which the run
is known to have had its checkout to itself. Whatever has changed since may be anyone's work.
"""

import json
import os
from contextlib import suppress
from typing import Final

import trio

from eyrie_trio.snapshots.blobs import Lease
from eyrie_trio.snapshots.disk import Disk
from eyrie_trio.snapshots.records import Record, folders_above
from eyrie_trio.snapshots.snapshot import Snapshot

_NOTE: Final = "snapshot.json"


def note(run_id: str, snapshot: Snapshot, lease: Lease) -> None:
    (lease.folder / _NOTE).write_text(json.dumps([run_id, snapshot.as_json()]))


def note_the_time(lease: Lease) -> None:
    with suppress(OSError):
        os.utime(lease.folder / _NOTE)


def noted(lease: Lease) -> tuple[str, Snapshot]:
    """Raises `ValueError` if the note is not whole."""
    run_id, snapshot = json.loads((lease.folder / _NOTE).read_text())
    return run_id, Snapshot.from_json(snapshot, lease)


async def changes_since(snapshot: Snapshot, lease: Lease) -> Record:
    record, noted_at = await snapshot.changes_since(), (lease.folder / _NOTE).stat().st_mtime_ns
    return record._replace(is_shared=await trio.to_thread.run_sync(_is_touched_after, record, noted_at))


def _is_touched_after(record: Record, time_ns: int) -> bool:
    """Deleting a file, or moving its folder, shows only in the folders above it."""
    names = {name for change in record.changes for name in (".", change.name, *folders_above(change.name))}
    found = filter(None, map(Disk(record.top).status, names))
    return any(max(status.st_ctime_ns, status.st_mtime_ns) > time_ns for status in found)
