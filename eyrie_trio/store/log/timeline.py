"""Reading a stored log item by item, in bounded memory: for search, transcripts and Markdown."""

from collections.abc import Generator
from contextlib import closing
from typing import Final, Literal

from eyrie_trio.protocol.events import EVENT_TYPES
from eyrie_trio.protocol.fold import Item, Timeline
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.entities.sessions import SessionRow
from eyrie_trio.store.log.pages import event_at
from eyrie_trio.store.log.rewinds import rewound_in
from eyrie_trio.store.log.tail import DELTA, SETTLING

_ENDINGS: Final = ("message.completed", "message.retracted", "tool.completed")


def entries(
    db: Database,
    session: SessionRow,
    after_seq: int,
    through_seq: int,
    order: Literal["ASC", "DESC"] = "ASC",
    *,
    include_rewound: bool = False,
) -> Generator[Item, None, None]:
    """What began in (`after_seq`, `through_seq`]: messages and tool calls folded, other events as stored.

    What has been rewound is left out. With `include_rewound` it is there, and has the field `rewound`.
    """
    is_rewound = rewound_in(db, session.id, session.last_seq)
    query = f"""SELECT seq, type, opened_seq FROM events WHERE session_key = ? AND seq > ? AND seq <= ?
                AND (opened_seq IS NULL OR opened_seq = seq) ORDER BY seq {order}"""
    with closing(db.execute(query, (session.key, after_seq, through_seq))) as rows:
        for seq, event_type, opened_seq in rows:
            if event_type not in EVENT_TYPES or (is_rewound(seq) and not include_rewound):
                continue
            if item := event_at(db, session, seq) if opened_seq is None else item_at(db, session, opened_seq):
                yield {**item, "rewound": True} if is_rewound(seq) else item


def item_at(db: Database, session: SessionRow, opened_seq: int) -> Item | None:
    """A message or tool call as the timeline shows it. None if it was retracted."""
    settling = db.execute(
        f"""SELECT max(seq) FROM events INDEXED BY events_settling
            WHERE tier = {SETTLING} AND session_key = ? AND opened_seq = ?""",
        (session.key, opened_seq),
    ).get
    seqs = {settling} if settling else set()
    query = """SELECT seq, type, tier FROM events WHERE session_key = ?1 AND seq >= ?2 AND opened_seq = ?2
               ORDER BY seq"""
    with closing(db.execute(query, (session.key, opened_seq))) as rows:
        for seq, event_type, tier in rows:
            if tier != DELTA or not settling:
                seqs.add(seq)
            if event_type in _ENDINGS:
                break
    items = Timeline(event_at(db, session, seq) for seq in seqs).items
    return items[0] if items else None
