"""Reading a session's log, its runs and its uploads."""

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.methods.log import EventsMethods, RunMethods, UploadMethods
from eyrie_trio.server.handlers.table import handles
from eyrie_trio.server.request import Request
from eyrie_trio.store.log import read
from eyrie_trio.store.tables import runs

handles(RunMethods.get).from_store(runs.get)
handles(RunMethods.diff).by(lambda request: request.parts.snapshots.keeper.diff)
handles(RunMethods.list).from_store(runs.list_runs)
handles(UploadMethods.create).by(lambda request: request.services.uploads.create)
handles(UploadMethods.get).by(lambda request: request.services.uploads.get)
handles(EventsMethods.list).from_store(read.list_events)


@handles(EventsMethods.subscribe)
def _subscribe(
    request: Request,
    session_id: str,
    after_seq: int | None = None,
    view: shapes.View | None = None,
    window_ms: int | None = None,
) -> shapes.Subscribed:
    following = request.parts.subscriptions.subscribe(
        session_id, after_seq or 0, view or "settled", window_ms
    )
    return request.caller.subscribe(following)
