"""Runs that a daemon's death cut short. The next daemon finds what they changed.

Each open run's snapshot is noted in its lease's folder. So is its ledger, after each look. The note's time is
the last moment at which a call of the run is known to have had the checkout to itself. Whatever has changed
since may be anyone's work.
"""

import json
import os
from contextlib import suppress
from typing import Any, Final

import trio

from eyrie_trio.snapshots.blobs import Lease
from eyrie_trio.snapshots.disk import Disk
from eyrie_trio.snapshots.ledger import Ledger
from eyrie_trio.snapshots.records import Record, folders_above
from eyrie_trio.snapshots.snapshot import Snapshot

_NOTE: Final = "snapshot.json"
_LEDGER: Final = "ledger.json"


def note(run_id: str, snapshot: Snapshot, lease: Lease) -> None:
    (lease.folder / _NOTE).write_text(json.dumps([run_id, snapshot.as_json(), lease.stashed]))


async def note_ledger(ledger: Ledger) -> None:
    def write(data: list[Any]) -> None:
        unfinished = ledger.lease.folder / f"{_LEDGER}.new"
        unfinished.write_text(json.dumps(data))
        unfinished.replace(ledger.lease.folder / _LEDGER)

    await trio.to_thread.run_sync(write, ledger.as_json())


def note_the_time(lease: Lease) -> None:
    with suppress(OSError):
        os.utime(lease.folder / _NOTE)


def noted(lease: Lease) -> tuple[str, Snapshot]:
    """Raises `ValueError` if the note is not whole."""
    run_id, snapshot, *stashed = json.loads((lease.folder / _NOTE).read_text())
    lease.stashed.update(*stashed)  # Version 0.2 had no stash.
    return run_id, Snapshot.from_json(snapshot, lease)


async def changes_since(snapshot: Snapshot, lease: Lease) -> Record:
    path = lease.folder / _LEDGER
    ledger = Ledger.from_json(json.loads(path.read_text()) if path.exists() else None, snapshot, lease)
    record, noted_at = await ledger.close(), (lease.folder / _NOTE).stat().st_mtime_ns
    return record._replace(is_shared=await trio.to_thread.run_sync(_is_touched_after, record, noted_at))


def _is_touched_after(record: Record, time_ns: int) -> bool:
    """Deleting a file, or moving its folder, shows only in the folders above it."""
    names = {name for change in record.changes for name in (".", change.name, *folders_above(change.name))}
    found = filter(None, map(Disk(record.top).status, names))
    return any(max(status.st_ctime_ns, status.st_mtime_ns) > time_ns for status in found)
