"""What a load shows of a session: its settled log, without what was withdrawn or taken back."""

from collections.abc import Awaitable, Callable

from eyrie_trio.client import Client
from eyrie_trio.protocol.limits import LIST_ITEMS_MAX
from eyrie_trio.protocol.shapes import Event


async def replay(eyrie: Client, session_id: str, show: Callable[[Event], Awaitable[None]]) -> int:
    """Returns the number to follow on from."""
    rewound, cursor = await _rewound_run_ids(eyrie, session_id), 0
    while True:
        page = await eyrie.events.list(session_id, after_seq=cursor)
        retracted = {it["openedSeq"] for it in page["events"] if it["type"] == "message.retracted"}
        for event in page["events"]:
            # The settled view hides a retracted message's deltas, but not its completion.
            is_retracted = event["type"] == "message.completed" and event["openedSeq"] in retracted
            if not is_retracted and not _has_left(event, rewound):
                await show(event)
        if (cursor := page["throughSeq"]) == page["lastSeq"]:
            return cursor


async def _rewound_run_ids(eyrie: Client, session_id: str) -> set[str]:
    run_ids, cursor = set[str](), None
    while True:
        listing = await eyrie.run.list(session_id, limit=LIST_ITEMS_MAX, cursor=cursor)
        run_ids.update(run["id"] for run in listing["items"] if run.get("rewound"))
        if (cursor := listing.get("nextCursor")) is None:
            return run_ids


def _has_left(event: Event, rewound_run_ids: set[str]) -> bool:
    """What a rewound run closed may have been opened before it, and must not be left open."""
    closes = event["type"] in ("tool.completed", "approval.resolved", "input.resolved")
    return not closes and event.get("beforeRunId", event["runId"]) in rewound_run_ids
