"""The stretches of a log that have left the conversation. Each rewind's run says which."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Final

from eyrie_trio.protocol.shapes import Event
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.log.tail import Tail
from eyrie_trio.store.tables import sessions

_LATEST: Final = {"plan_seq": "plan.updated", "context_seq": "context.updated"}


def rewound_in(db: Database, session_id: str, through_seq: int) -> Callable[[int], bool]:
    """Returns a function that tells, from an event's number, whether it was rewound by `through_seq`."""
    stretches = db.execute(
        """SELECT rewound_to_seq, after_seq FROM runs
           WHERE session_id = ? AND rewound_to_seq NOT NULL AND after_seq < ?""",
        (session_id, through_seq),
    ).fetchall()
    return lambda seq: any(start < seq <= end for start, end in stretches)


def undone_stretches(db: Database, session: sessions.SessionRow, through_seq: int) -> list[tuple[int, int]]:
    """Returns the range of events, (after, through], that each rewind took back, with its own run."""
    query = """SELECT rewound_to_seq, ifnull((
                   SELECT after_seq FROM runs AS later WHERE session_id = ?1 AND later.key > runs.key
                   ORDER BY later.key LIMIT 1
               ), ?2) FROM runs WHERE session_id = ?1 AND rewound_to_seq NOT NULL AND after_seq < ?2"""
    return list(db.execute(query, (session.id, through_seq)))


def runs_before(db: Database, session_id: str, seq: int) -> Generator[tuple[int, str, bool], None, None]:
    """Yields the start and kind of each earlier run, newest first, and whether it was a rewind."""
    query = """SELECT after_seq, kind, rewound_to_seq NOT NULL FROM runs
               WHERE session_id = ? AND after_seq < ? ORDER BY key DESC"""
    with closing(db.execute(query, (session_id, seq))) as rows:
        yield from rows


def apply_rewound(tail: Tail, event: Event, _is_background: bool) -> None:
    """Stores `session.rewound`. A copied run has a new id, so the target run is found by its position."""
    assert tail.run
    db, after_seq = tail.db, event["afterSeq"]
    query = "SELECT id FROM runs WHERE session_id = ? AND after_seq = ? AND status != 'running'"
    if not (run_id := db.execute(query, (tail.session_id, after_seq)).get):
        return
    event["beforeRunId"] = run_id
    tail.write(event)
    db.execute(
        "UPDATE runs SET rewound_to_seq = min(?1, ifnull(rewound_to_seq, ?1)) WHERE id = ?2",
        (after_seq, tail.run.id),
    )
    is_rewound = rewound_in(db, tail.session_id, tail.last_seq)
    for column, event_type in _LATEST.items():
        if db.execute(f"SELECT {column} FROM sessions WHERE key = ?", (tail.key,)).get > after_seq:
            query = "SELECT seq FROM events WHERE session_key = ? AND seq <= ? AND type = ? ORDER BY seq DESC"
            with closing(db.execute(query, (tail.key, after_seq, event_type))) as rows:
                latest = next((seq for (seq,) in rows if not is_rewound(seq)), 0)
            db.execute(f"UPDATE sessions SET {column} = ? WHERE key = ?", (latest, tail.key))
    turns = db.execute(
        "SELECT after_seq + 1 FROM runs WHERE session_id = ? AND kind = 'turn'", (tail.session_id,)
    )
    if all(is_rewound(seq) for (seq,) in turns.fetchall()):  # The next prompt is the first again.
        sessions.change(db, tail.session_id, suggested_title=None)
