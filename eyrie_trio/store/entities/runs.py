"""Reading runs. Only the log writes them."""

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import not_found
from eyrie_trio.store.db.database import Database, from_json
from eyrie_trio.store.db.listing import listing, read_cursor, without_absent
from eyrie_trio.store.db.rows import column
from eyrie_trio.store.entities import sessions


def is_rewound(session_id: str, seq: str) -> str:
    """SQL for whether an event has left the conversation, given SQL for its session and its number."""
    return f"""EXISTS (SELECT 1 FROM runs AS rewind WHERE rewind.session_id = {session_id}
                       AND rewind.rewound_to_seq < {seq} AND {seq} <= rewind.after_seq)"""


def get(db: Database, run_id: str) -> shapes.Run:
    row = db.execute(
        f"""SELECT after_seq, after_seq < copied_seq, session_id, kind, runs.status, started_at, completed_at,
                  error, runs.usage, output, interrupted_by,
                  {is_rewound("runs.session_id", "runs.after_seq + 1")}
           FROM runs JOIN live_sessions ON live_sessions.id = session_id WHERE runs.id = ?""",
        (run_id,),
    ).fetchone()
    if row is None:
        raise not_found("run", run_id)
    (
        after_seq,
        is_inherited,
        session_id,
        kind,
        status,
        started_at,
        completed_at,
        error,
        usage,
        output,
        interrupted_by,
        rewound,
    ) = row
    run: shapes.Run = without_absent(
        id=run_id,
        sessionId=session_id,
        kind=kind,
        status=status,
        afterSeq=after_seq,
        inherited=bool(is_inherited) or None,
        rewound=bool(rewound) or None,
        startedAt=started_at,
        completedAt=completed_at,
        error=from_json(error),
        usage=from_json(usage),
        output=from_json(output),
        interruptedBy=interrupted_by,
    )
    return run


def get_in_session(db: Database, session_id: str, run_id: str) -> shapes.Run:
    sessions.require(db, session_id)
    run = get(db, run_id)
    if run["sessionId"] != session_id:
        raise not_found("run", run_id)
    return run


def from_here_on(db: Database, run_id: str) -> list[shapes.Run]:
    """That run and its session's later ones."""
    query = """SELECT later.id FROM runs JOIN runs AS later USING (session_id)
               WHERE runs.id = ? AND later.key >= runs.key ORDER BY later.key"""
    return [get(db, later_id) for later_id in column(db, query, run_id)]


def in_background(db: Database) -> list[tuple[str, str]]:
    """The sessions that have a background run open, each with that run's id."""
    return list(
        db.execute("SELECT session_id, id FROM runs WHERE status = 'running' AND kind = 'background'")
    )


def open_run_id(db: Database, session_id: str) -> str | None:
    run_id: str | None = db.execute(
        "SELECT id FROM runs WHERE session_id = ? AND status = 'running'", (session_id,)
    ).get
    return run_id


def any_open(db: Database) -> bool:
    return bool(db.execute("SELECT EXISTS (SELECT 1 FROM runs WHERE status = 'running')").get)


def list_runs(
    db: Database, session_id: str, limit: int | None = None, cursor: str | None = None
) -> shapes.Listing[shapes.Run]:
    sessions.require(db, session_id)
    rows = db.execute(
        "SELECT id, key FROM runs WHERE session_id = ? AND key > ? ORDER BY key",
        (session_id, *read_cursor(cursor, [0])),
    )
    return listing(rows, limit, lambda run_id: get(db, run_id))
