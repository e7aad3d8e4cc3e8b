"""`debug.storage`. It reads no event and walks no folder, so it can be polled."""

import os

from eyrie_trio.protocol.shapes import StorageInfo
from eyrie_trio.sessions.services import Services
from eyrie_trio.store import reaping
from eyrie_trio.workspace.reaper import Reaper


async def describe_storage(services: Services, reaper: Reaper) -> StorageInfo:
    await reaper.has_swept.wait()  # Until then the raw files' size is not known.
    db = services.db
    return {
        "dbBytes": _size(db.connection.filename),
        "walBytes": _size(db.connection.filename_wal),
        "rawBytes": services.raw_files.total_bytes,
        "events": reaping.event_count(db),
        "backlog": reaping.backlog(db),
        "slowAppends": db.counters.slow_appends,
        "lateEventsDropped": db.counters.late_events_dropped,
        "rawFailures": db.counters.raw_failures,
    }


def _size(path: str | None) -> int:
    return os.path.getsize(path) if path and os.path.exists(path) else 0
