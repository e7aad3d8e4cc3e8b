"""Automatic prompts, by which a session continues a turn that a usage limit or a restart cut short."""

from typing import Final

from eyrie_trio.protocol.events import Notice, RunCompleted
from eyrie_trio.protocol.limits import AUTOMATIC_TURNS_MAX
from eyrie_trio.protocol.options import TurnOptions
from eyrie_trio.protocol.shapes import ContinueCause
from eyrie_trio.store.db.database import Database, from_json, to_json
from eyrie_trio.store.tables import queue, sessions
from eyrie_trio.store.tables.queue import UserPrompt

_CARRY_ON: Final = (
    "Your last turn was cut short by a usage limit or a restart, not by the user. "
    "Carry on from where it stopped, and do not repeat what is already done."
)
_BACKOFF_MS: Final = 5000  # For each limit met in a row, in case its time to reset was wrong.
_GIVING_UP: Final = f"After {AUTOMATIC_TURNS_MAX} automatic prompts in a row, the session waits for you."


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


def halt(db: Database, *session_ids: str) -> None:
    """Keeps sessions that the user has stopped from starting again, by a queued or an automatic prompt."""
    queue.hold(db, *session_ids)
    for session_id in session_ids:
        note_stop(db, session_id)


def plan(db: Database, session_id: str, ending: RunCompleted) -> Notice | None:
    """Schedules an automatic prompt if the turn's ending calls for one. Returns a notice if it gives up."""
    cause = _cause(ending)
    session = sessions.find(db, session_id) if cause else None
    if session is None or cause not in session.agent_options.auto_continue:
        return None
    in_a_row = "SELECT automatic_turns FROM sessions WHERE id = ? AND turn_options NOT NULL"
    if (count := db.execute(in_a_row, (session_id,)).get) is None:  # The user has stopped the turn.
        return None
    if count >= AUTOMATIC_TURNS_MAX:
        return Notice("warning", "autoContinue.stopped", _GIVING_UP)
    resets_at = _resets_at(ending)
    due = db.now() if resets_at is None else max(resets_at, db.now() + count * _BACKOFF_MS)
    sessions.change(db, session_id, resumes_at=due, resumes_queue=not session.queue_held)
    return None


def _cause(ending: RunCompleted) -> ContinueCause | None:
    if ending.interrupted_by == "shutdown" or (ending.error and ending.error["code"] == "daemon.crashed"):
        return "restart"
    return None if _resets_at(ending) is None else "limit"


def _resets_at(ending: RunCompleted) -> int | None:
    match ending.error:
        case {"code": "provider.rateLimited", "data": {"resetsAt": int(resets_at)}}:
            return resets_at
    return None


def cancel(db: Database, session_id: str) -> None:
    db.execute("UPDATE sessions SET resumes_at = NULL WHERE id = ? AND resumes_at NOT NULL", (session_id,))
    if db.connection.changes():
        db.touch("session", session_id)


def take_prompt(db: Database, session_id: str) -> UserPrompt | None:
    """Returns the automatic prompt if it is still due, and releases a queue that the cut-short turn held."""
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
    return UserPrompt(_CARRY_ON, options=TurnOptions(**from_json(options)), is_automatic=True)
