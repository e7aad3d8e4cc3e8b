"""The stored state of automatic prompts, by which a session continues a turn that was cut short."""

from eyrie_trio.protocol.options import TurnOptions
from eyrie_trio.store.db.database import Database, from_json, to_json
from eyrie_trio.store.tables import queue, sessions
from eyrie_trio.store.tables.queue import UserPrompt


def note_prompt(db: Database, session_id: str, prompt: UserPrompt) -> None:
    db.execute(
        """UPDATE sessions SET automatic_turns = iif(?, automatic_turns + 1, 0), turn_options = ?,
           is_prompt_given = 0 WHERE id = ?""",
        (prompt.is_automatic, to_json(prompt.options._asdict()), session_id),
    )


def note_prompt_given(db: Database, session_id: str) -> None:
    db.execute("UPDATE sessions SET is_prompt_given = 1 WHERE id = ?", (session_id,))


def note_stop(db: Database, session_id: str) -> None:
    """Notes that the user stopped the turn, which is not continued even if the daemon dies before its end."""
    if (session := sessions.find(db, session_id)) and session.agent_options.auto_continue:
        db.execute("UPDATE sessions SET turn_options = NULL WHERE id = ?", (session_id,))
        cancel(db, session_id)


def turns_in_a_row(db: Database, session_id: str) -> int | None:
    """Counts the automatic turns since the user's last prompt. Returns None if the user has said stop."""
    query = "SELECT automatic_turns FROM sessions WHERE id = ? AND turn_options NOT NULL"
    count: int | None = db.execute(query, (session_id,)).get
    return count


def cancel(db: Database, session_id: str) -> None:
    db.execute("UPDATE sessions SET resumes_at = NULL WHERE id = ? AND resumes_at NOT NULL", (session_id,))
    if db.connection.changes():
        db.touch("session", session_id)


def take_due(db: Database, session_id: str) -> TurnOptions | None:
    """Returns the cut-short turn's options if its prompt is still due, and releases a queue that it held."""
    due = db.execute(
        """SELECT turn_options, resumes_queue, is_prompt_given AND provider_session_id NOT NULL
           FROM sessions WHERE id = ? AND resumes_at <= ? AND visibility = 'shown'""",
        (session_id, db.now()),
    ).get
    if due is None:
        return None
    options, resumes_queue, agent_has_prompt = due
    if not agent_has_prompt:  # The agent needs a transcript to know what to continue.
        db.execute("UPDATE sessions SET inherited_seq = last_seq WHERE id = ?", (session_id,))
    if resumes_queue:
        queue.release(db, session_id)
    return TurnOptions(**from_json(options))
