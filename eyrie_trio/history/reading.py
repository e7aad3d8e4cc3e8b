"""Reading a whole log, batch by batch."""

from collections.abc import Iterable, Iterator
from typing import Final

from eyrie_trio.protocol.shapes import Event
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.entities import sessions
from eyrie_trio.store.log import pages

BATCH_EVENTS: Final = 250


def batches(db: Database, session_id: str, through_seq: int) -> Iterator[list[Event]]:
    """The full view. The caller may yield between batches: if the session is deleted meanwhile, it raises."""
    after_seq = 0
    while after_seq < through_seq:
        session = sessions.require(db, session_id)
        page = pages.page_after(db, session, after_seq, through_seq, "full", BATCH_EVENTS)
        yield pages.decoded(page["events"])
        after_seq = page["throughSeq"]


def uploads_in(events: Iterable[Event]) -> Iterator[dict[str, str]]:
    """Each `uploadId`, with its `mimeType`, where it is: changing one changes its event."""
    for event in events:
        if event["type"] == "message.user":
            yield from (part for part in event.get("parts", ()) if part["type"] in ("image", "file"))
        elif event["type"] == "tool.completed":
            yield from event.get("images", ())
