"""The daemon as a whole: providers, subscriptions, storage and debugging."""

import os
from typing import Literal

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.methods import Api
from eyrie_trio.protocol.methods.daemon import (
    DaemonMethods,
    DebugMethods,
    ProviderMethods,
    StorageMethods,
    SubscriptionMethods,
)
from eyrie_trio.server.handlers.table import handles
from eyrie_trio.server.request import Request
from eyrie_trio.store.tables import purge

handles(ProviderMethods.list).by(lambda request: request.catalog.list_providers)
handles(ProviderMethods.get).by(lambda request: request.catalog.get)
handles(ProviderMethods.add).by(lambda request: request.catalog.add)
handles(ProviderMethods.update).by(lambda request: request.catalog.update)
handles(ProviderMethods.remove).by(lambda request: request.catalog.remove)
handles(DebugMethods.raw).by(lambda request: request.services.raw_files.page)


@handles(Api.initialize)
def _initialize(request: Request, client_name: str | None = None) -> shapes.DaemonInfo:
    return request.parts.describe()


@handles(DaemonMethods.shutdown)
def _shut_down(request: Request, when: Literal["now", "idle"] | None = None) -> shapes.Empty:
    if when == "idle":
        request.parts.request_stop_when_idle()
    else:
        request.parts.request_stop()
    return {}


@handles(SubscriptionMethods.cancel)
def _cancel_subscription(request: Request, subscription_id: str) -> shapes.Empty:
    request.caller.unsubscribe(subscription_id)
    return {}


async def _describe_storage(request: Request) -> shapes.StorageInfo:
    """It reads no event and walks no folder, so it can be polled."""
    await request.workspace.reaper.has_swept.wait()  # Until then the raw files' size is not known.
    snapshot_bytes = await request.parts.snapshots.keeper.stored_bytes()
    db = request.db
    return {
        "dbBytes": _size(db.connection.filename),
        "walBytes": _size(db.connection.filename_wal),
        "rawBytes": request.services.raw_files.total_bytes,
        "snapshotBytes": snapshot_bytes,
        "events": purge.event_count(db),
        "backlog": purge.backlog(db),
        "slowAppends": db.counters.slow_appends,
        "lateEventsDropped": db.counters.late_events_dropped,
        "rawFailures": db.counters.raw_failures,
    }


handles(DebugMethods.storage)(_describe_storage)


@handles(StorageMethods.compact)
async def _compact_storage(request: Request) -> shapes.StorageInfo:
    await request.parts.compactor.compact_all()
    return await _describe_storage(request)


def _size(path: str | None) -> int:
    return os.path.getsize(path) if path and os.path.exists(path) else 0
