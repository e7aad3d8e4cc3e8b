"""Reading the log: pages in either view, and snapshots. Events stay the bytes that were appended."""

from bisect import bisect_left
from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import accumulate
from typing import Any, Final, Literal

import msgpack

from eyrie_trio.protocol.errors import EyrieError, invalid
from eyrie_trio.protocol.events import EVENT_TYPES
from eyrie_trio.protocol.fold import Item, Timeline
from eyrie_trio.protocol.framing import Packed
from eyrie_trio.protocol.limits import (
    LIST_ITEMS_DEFAULT,
    PAGE_BYTES_MAX,
    PAGE_EVENTS_DEFAULT,
    SNAPSHOT_DELTA_BYTES_MAX,
)
from eyrie_trio.protocol.requests import REQUEST_KINDS
from eyrie_trio.protocol.scalars import without_absent
from eyrie_trio.protocol.shapes import Event, Listing, Page, Snapshot, View
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.db.rows import listing, read_cursor, require_given
from eyrie_trio.store.log.compression import unpacked
from eyrie_trio.store.log.tail import DELTA, SETTLING, OpenItems
from eyrie_trio.store.tables import runs, sessions
from eyrie_trio.store.tables.runs import rewound_in
from eyrie_trio.store.tables.sessions import SessionRow

_Rows = dict[int, bytes]  # Bodies by number.

_ARRAY_32: Final = b"\xdd"
_MAP_HEADERS: Final = frozenset([*range(0x81, 0x90), 0xDE])

_SHOWN: Final[dict[View, str]] = {
    "full": "",
    "settled": f"""AND (tier != {DELTA} OR NOT EXISTS (
        SELECT 1 FROM events AS ending INDEXED BY events_settling WHERE ending.tier = {SETTLING}
        AND ending.session_key = events.session_key AND ending.opened_seq = events.opened_seq))""",
}

_ENDINGS: Final = ("message.completed", "message.retracted", "tool.completed")


def list_events(
    db: Database,
    session_id: str,
    after_seq: int | None = None,
    before_seq: int | None = None,
    limit: int | None = None,
    view: View | None = None,
) -> Page:
    session, limit, view = sessions.require(db, session_id), limit or PAGE_EVENTS_DEFAULT, view or "settled"
    if before_seq is None:
        return page_after(db, session, after_seq or 0, session.last_seq, view, limit)
    if after_seq is not None:
        raise invalid("beforeSeq", "cannot be given together with afterSeq")
    return _page_before(db, session, before_seq, view, limit)


def check_cursor(session: SessionRow, after_seq: int) -> None:
    if after_seq > session.last_seq:
        raise EyrieError(
            "cursor.invalid",
            f"afterSeq is {after_seq}, but the log ends at {session.last_seq}. Start again from 0.",
        )


def page_after(
    db: Database,
    session: SessionRow,
    after_seq: int,
    until_seq: int,
    view: View,
    limit: int = PAGE_EVENTS_DEFAULT,
) -> Page:
    """Returns a page of the oldest events in (`after_seq`, `until_seq`]."""
    check_cursor(session, after_seq)
    events, full_at = _fill(db, session, after_seq, until_seq, view, limit, "ASC")
    return _page(session, events, after_seq, full_at or until_seq)


def _page_before(db: Database, session: SessionRow, before_seq: int, view: View, limit: int) -> Page:
    through_seq = max(0, min(before_seq - 1, session.last_seq))
    events, full_at = _fill(db, session, 0, through_seq, view, limit, "DESC")
    return _page(session, events, full_at - 1 if full_at else 0, through_seq)


def _fill(
    db: Database, session: SessionRow, after_seq: int, until_seq: int, view: View, limit: int, order: str
) -> tuple[Packed, int | None]:
    """Returns a page's events, oldest first, and the number of the last one taken if the page is full."""
    rows, is_full = _take(db, session, after_seq, until_seq, view, limit, order)
    if events := _as_list(list(rows.values() if order == "ASC" else reversed(rows.values()))):
        return events, next(reversed(rows)) if is_full else None
    whole, room = {}, PAGE_BYTES_MAX  # Only a page that has a packed or damaged row pays for this.
    for seq, body in rows.items():
        whole[seq] = unpacked(db, session.key, seq, body)
        room -= len(whole[seq])
        if room <= 0:
            break
    return _servable(session, dict(sorted(whole.items()))), seq if is_full or room <= 0 else None


def _take(
    db: Database, session: SessionRow, after_seq: int, until_seq: int, view: View, limit: int, order: str
) -> tuple[_Rows, bool]:
    """Returns as many rows as a page holds, and whether the page is full."""
    query = f"""SELECT seq, body FROM events WHERE session_key = ? AND seq > ? AND seq <= ? {_SHOWN[view]}
                ORDER BY seq {order} LIMIT ?"""
    rows, room = {}, PAGE_BYTES_MAX
    with closing(db.execute(query, (session.key, after_seq, until_seq, limit))) as cursor:
        for seq, body in cursor:
            rows[seq] = body
            room -= len(body)
            if room <= 0:
                return rows, True
    return rows, len(rows) == limit


def _page(session: SessionRow, packed: Packed, after_seq: int, through_seq: int) -> Page:
    events: Any = packed  # On the wire it is the list that a `Page` has.
    return {"events": events, "afterSeq": after_seq, "throughSeq": through_seq, "lastSeq": session.last_seq}


def snapshot(db: Database, session_id: str, limit: int | None = None) -> Snapshot:
    session = sessions.require(db, session_id)
    page = _page_before(db, session, session.last_seq + 1, "settled", limit or PAGE_EVENTS_DEFAULT)
    items = OpenItems(db, session.key).values()
    unfinished = [item.opened_seq for item in items if item.kind in ("message", "tool")]
    run_id = runs.open_run_id(db, session_id)
    entity: Snapshot = without_absent(
        session=sessions.get(db, session_id),
        run=run_id and runs.get(db, run_id),
        **{
            f"{name}s": _events_at(db, session, [item.opened_seq for item in items if item.kind == name])
            for name in REQUEST_KINDS
        },
        page=page,
        open=_events_at(db, session, _needed_before(db, session, page["afterSeq"], unfinished)),
    )
    return entity


def list_requests(
    db: Database, project_id: str | None = None, limit: int | None = None, cursor: str | None = None
) -> Listing[Event]:
    """Lists what waits for a person. An event's rowid orders it among the events of all sessions."""
    require_given(db, project=project_id)
    found = db.execute(
        """SELECT sessions.id, events.seq, events.rowid, length(body) FROM open_items
           CROSS JOIN live_sessions AS sessions ON sessions.key = open_items.session_key
           CROSS JOIN events ON events.session_key = sessions.key AND events.seq = open_items.opened_seq
           WHERE kind IN ('approval', 'input') AND (?1 IS NULL OR project_id = ?1) AND events.rowid > ?2
           ORDER BY events.rowid""",
        (project_id, *read_cursor(cursor, [0])),
    ).fetchall()
    fitting = 1 + bisect_left(list(accumulate(size for *_, size in found)), PAGE_BYTES_MAX)
    return listing(
        (((session_id, seq), rowid) for session_id, seq, rowid, _size in found),
        min(limit or LIST_ITEMS_DEFAULT, fitting),
        lambda place: event_at(db, sessions.require(db, place[0]), place[1]),
    )


def _needed_before(db: Database, session: SessionRow, through_seq: int, unfinished: list[int]) -> list[int]:
    """Finds the events before a snapshot's page that it needs: unfinished items, plan and context."""
    rows = db.execute(
        """SELECT seq, opened_seq, tier, length(body) FROM events
           WHERE session_key = ? AND seq BETWEEN ? AND ? ORDER BY seq DESC""",
        (session.key, min(unfinished, default=through_seq + 1), through_seq),
    )
    needed, room = [], SNAPSHOT_DELTA_BYTES_MAX
    for seq, opened_seq, tier, size in rows:
        if opened_seq in unfinished and (tier != DELTA or room > 0):
            needed.append(seq)
            room -= size
    latest = db.execute("SELECT plan_seq, context_seq FROM sessions WHERE key = ?", (session.key,)).get
    return sorted(needed + [seq for seq in latest if 0 < seq <= through_seq])


def _events_at(db: Database, session: SessionRow, seqs: Iterable[int]) -> Packed:
    query = "SELECT seq, body FROM events WHERE session_key = ? AND seq = ?"
    rows = dict(db.connection.executemany(query, [(session.key, seq) for seq in seqs]))
    return _as_list(list(rows.values())) or _servable(
        session, {seq: unpacked(db, session.key, seq, body) for seq, body in rows.items()}
    )


def event_at(db: Database, session: SessionRow, seq: int) -> Event:
    return decoded(_events_at(db, session, [seq]))[0]


def events_where(
    db: Database, session: SessionRow, condition: str, after_seq: int, through_seq: int
) -> Generator[tuple[Event, int], None, None]:
    """Yields each event in (`after_seq`, `through_seq`] whose row meets the SQL `condition`, and its size."""
    query = f"""SELECT seq, body FROM events WHERE session_key = ? AND seq > ? AND seq <= ? AND {condition}
                ORDER BY seq"""
    with closing(db.execute(query, (session.key, after_seq, through_seq))) as rows:
        for seq, stored in rows:
            body = unpacked(db, session.key, seq, stored)
            try:
                event = msgpack.unpackb(body)
            except (TypeError, ValueError, msgpack.UnpackException):
                event = None
            yield (event, len(body)) if type(event) is dict else (event_at(db, session, seq), 0)


def _servable(session: SessionRow, rows: _Rows) -> Packed:
    """Joins the rows' bodies into a list. A damaged body is replaced by a notice with the same number."""
    if packed := _as_list(list(rows.values())):
        return packed
    bodies = [body if _as_list([body]) else _damage_notice(session, seq) for seq, body in rows.items()]
    mended = _as_list(bodies)
    assert mended
    return mended


def _as_list(bodies: list[bytes]) -> Packed | None:
    """Joins bodies into a MessagePack list, or returns None if any is not a whole map. Nothing is decoded."""
    unpacker = msgpack.Unpacker(max_buffer_size=0, read_size=4096)
    try:
        data = b"".join([_ARRAY_32, len(bodies).to_bytes(4, "big"), *bodies])
        unpacker.feed(data)
        unpacker.skip()
        is_whole = unpacker.tell() == len(data) and {body[0] for body in bodies} <= _MAP_HEADERS
    except (IndexError, TypeError, ValueError, msgpack.UnpackException):
        return None
    return Packed(data) if is_whole else None


def decoded(events: Packed | list[Event]) -> list[Event]:
    """Decodes the events of a page that this module has read."""
    assert isinstance(events, Packed)
    values: list[Event] = msgpack.unpackb(events.data, unicode_errors="replace")
    return values


def _damage_notice(session: SessionRow, seq: int) -> bytes:
    notice = {
        "type": "notice",
        "level": "error",
        "code": "event.damaged",
        "text": f"Event {seq} is damaged on disk and cannot be read.",
        "sessionId": session.id,
        "runId": "",
        "providerId": session.provider_id,
        "sessionSeq": seq,
        "seq": 0,
        "createdAt": session.created_at,
    }
    return msgpack.packb(notice)


# Reading a stored log item by item, in bounded memory: for search, transcripts and Markdown.


def entries(
    db: Database,
    session: SessionRow,
    after_seq: int,
    through_seq: int,
    order: Literal["ASC", "DESC"] = "ASC",
    *,
    include_rewound: bool = False,
) -> Generator[Item, None, None]:
    """Yields what began in (`after_seq`, `through_seq`]. Messages and tool calls come as whole items.

    Rewound entries are left out. With `include_rewound` they are kept, and have the field `rewound`.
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
    """Returns a message or tool call as the timeline shows it, or None if it was retracted."""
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
