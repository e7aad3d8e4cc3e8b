"""What an agent remembers of a log that was forked, imported or rewound.

The agent either branches its own conversation at a checkpoint, or is sent a transcript with a prompt.
"""

from collections.abc import Sequence
from contextlib import closing

from eyrie_trio.store.db.database import Database, to_json
from eyrie_trio.store.db.rows import value
from eyrie_trio.store.log.read import event_at
from eyrie_trio.store.tables.runs import rewound_in
from eyrie_trio.store.tables.sessions import SessionRow


def owes_transcript(db: Database, session: SessionRow, through_seq: int) -> bool:
    """Whether the agent still needed a transcript of the inherited conversation at `through_seq`.

    The agent needs one until it has answered a turn. That is read from the log, so neither a failed start nor
    a restart can lose it.
    """
    first_turn_seq, has_completed = db.execute(
        """SELECT min(after_seq), max(status = 'completed') FROM runs
           WHERE session_id = ?1 AND kind = 'turn' AND after_seq < ?2
           AND after_seq >= (SELECT inherited_seq FROM sessions WHERE id = ?1)""",
        (session.id, through_seq),
    ).get
    if first_turn_seq is None:
        return inherited_seq(db, session) is not None
    return not has_completed and not has_answer(db, session, first_turn_seq, through_seq)


def has_answer(db: Database, session: SessionRow, after_seq: int, through_seq: int) -> bool:
    """Whether the agent said or did anything in that part of the log."""
    query = """SELECT 1 FROM events WHERE session_key = ? AND seq > ? AND seq <= ?
               AND opened_seq IS NOT NULL LIMIT 1"""
    return bool(db.execute(query, (session.key, after_seq, through_seq)).get)


def start_afresh(db: Database, session_id: str) -> bool:
    """Drops the agent's conversation, so that its next prompt comes with a transcript.

    Returns whether the session was a fork that had not branched yet.
    """
    is_new_fork = db.execute("SELECT fork_at NOT NULL FROM sessions WHERE id = ?", (session_id,)).get
    db.execute(
        """UPDATE sessions SET provider_session_id = NULL, fork_at = NULL, inherited_seq =
           ifnull((SELECT after_seq FROM runs WHERE id = last_run_id AND status = 'running'), last_seq)
           WHERE id = ?""",
        (session_id,),
    )
    db.touch("session", session_id)
    return bool(is_new_fork)


def memory_columns(
    db: Database, session: SessionRow, through_seq: int, *, can_branch: bool
) -> dict[str, str | int | None]:
    """Returns the columns that make a session's next agent remember this log up to `through_seq`."""
    if can_branch and (branch := _branch_point(db, session, through_seq)):
        earlier = inherited_seq(db, session)  # A later fork at an early run still needs this.
        return {"provider_session_id": branch[0], "fork_at": branch[1], "inherited_seq": earlier}
    return {"provider_session_id": None, "fork_at": None, "inherited_seq": through_seq}


def _branch_point(db: Database, session: SessionRow, through_seq: int) -> tuple[str, str] | None:
    """Finds the conversation and checkpoint at which the agent knows exactly the log to `through_seq`."""
    is_rewound = rewound_in(db, session.id, through_seq)
    query = """SELECT after_seq, id, provider_session_id, checkpoint FROM runs
               WHERE session_id = ? AND after_seq < ?
               AND checkpoint IS NOT NULL AND provider_session_id IS NOT NULL ORDER BY key DESC"""
    with closing(db.execute(query, (session.id, through_seq))) as rows:
        latest = next((row for after_seq, *row in rows if not is_rewound(after_seq + 1)), None)
    if latest is None:
        return None
    run_id, provider_session_id, checkpoint = latest
    end_seq = end_of_run(db, session, run_id)
    if owes_transcript(db, session, end_seq):
        return None
    # Later runs without a checkpoint do no harm if nothing was said in them, as when a command ran on.
    query = """SELECT seq FROM events WHERE session_key = ? AND seq > ? AND seq <= ?
               AND type IN ('message.user', 'message.completed')"""
    with closing(db.execute(query, (session.key, end_seq, through_seq))) as rows:
        said = (event_at(db, session, seq) for (seq,) in rows if not is_rewound(seq))
        if any("parentToolCallId" not in message for message in said):
            return None
    return provider_session_id, checkpoint


def start_of_context(db: Database, session: SessionRow, through_seq: int) -> int:
    """Returns the number of the event at which the user last cleared the agent's context, or 0."""
    is_rewound = rewound_in(db, session.id, through_seq)
    query = "SELECT seq FROM events WHERE session_key = ? AND seq <= ? AND type = 'notice' ORDER BY seq DESC"
    with closing(db.execute(query, (session.key, through_seq))) as rows:
        kept = (seq for (seq,) in rows if not is_rewound(seq))
        return next((seq for seq in kept if event_at(db, session, seq)["code"] == "context.cleared"), 0)


def inherited_seq(db: Database, session: SessionRow) -> int | None:
    """Returns the number of the last event that the agent learns of only through a transcript."""
    return value(db, "SELECT inherited_seq FROM sessions WHERE key = ?", session.key)


def start_of_run(db: Database, run_id: str) -> int:
    """Returns the number of the last event before a run."""
    after_seq: int = db.execute("SELECT after_seq FROM runs WHERE id = ?", (run_id,)).get
    return after_seq


def end_of_run(db: Database, session: SessionRow, run_id: str) -> int:
    """Returns the number of a run's last event."""
    next_run = """SELECT after_seq FROM runs WHERE session_id = ?
                  AND key > (SELECT key FROM runs WHERE id = ?) ORDER BY key LIMIT 1"""
    return value(db, next_run, session.id, run_id) or session.last_seq


def last_finished_run_id(db: Database, session: SessionRow) -> str | None:
    query = "SELECT id FROM runs WHERE session_id = ? AND status != 'running' ORDER BY key DESC LIMIT 1"
    return value(db, query, session.id)


def save_checkpoint(db: Database, run_id: str, token: str) -> None:
    db.execute(
        """UPDATE runs SET checkpoint = ?, provider_session_id = sessions.provider_session_id
           FROM sessions WHERE runs.id = ? AND sessions.id = session_id""",
        (token, run_id),
    )


def copy_checkpoint(db: Database, from_run_id: str, to_run_id: str) -> None:
    db.execute(
        """UPDATE runs SET (provider_session_id, checkpoint) =
           (SELECT provider_session_id, checkpoint FROM runs WHERE id = ?) WHERE id = ?""",
        (from_run_id, to_run_id),
    )


def sessions_continuing(db: Database, provider_id: str, conversation_ids: Sequence[str]) -> dict[str, str]:
    """Maps each of an agent's conversations to the first session that began or imported it.

    That includes a conversation which the session has since left, as it does at a rewind.
    """
    query = """WITH wanted (id) AS (SELECT value FROM json_each(?2)),
               known (conversation_id, id, key) AS (
                   SELECT imported_from, id, key FROM live_sessions WHERE provider_id = ?1
                   UNION ALL SELECT provider_session_id, id, key FROM live_sessions
                   WHERE provider_id = ?1 AND fork_at IS NULL
                   UNION ALL SELECT runs.provider_session_id, owner.id, owner.key
                   FROM runs CROSS JOIN live_sessions AS owner ON owner.id = session_id
                   WHERE runs.provider_session_id IN wanted AND provider_id = ?1 AND after_seq >= copied_seq)
               SELECT conversation_id, id FROM known WHERE conversation_id IN wanted ORDER BY key DESC"""
    return dict(db.execute(query, (provider_id, to_json(conversation_ids))))
