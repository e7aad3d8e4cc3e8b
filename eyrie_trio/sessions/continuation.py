"""The rules by which a session continues a turn that a usage limit or a restart cut short."""

from typing import Final

from eyrie_trio.protocol.events import Notice, RunCompleted
from eyrie_trio.protocol.limits import AUTOMATIC_TURNS_MAX
from eyrie_trio.protocol.shapes import ContinueCause
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.log import auto_continue
from eyrie_trio.store.tables import sessions
from eyrie_trio.store.tables.queue import UserPrompt

_CARRY_ON: Final = (
    "Your last turn was cut short by a usage limit or a restart, not by the user. "
    "Carry on from where it stopped, and do not repeat what is already done."
)
_BACKOFF_MS: Final = 5000  # For each limit met in a row, in case its time to reset was wrong.
_GIVING_UP: Final = f"After {AUTOMATIC_TURNS_MAX} automatic prompts in a row, the session waits for you."


def plan_continuation(db: Database, session_id: str, ending: RunCompleted) -> Notice | None:
    """Schedules an automatic prompt if the turn's ending calls for one. Returns a notice if it gives up."""
    cause = _cause(ending)
    session = sessions.find(db, session_id) if cause else None
    if session is None or cause not in session.agent_options.auto_continue:
        return None
    if (count := auto_continue.turns_in_a_row(db, session_id)) is None:
        return None
    if count >= AUTOMATIC_TURNS_MAX:
        return Notice("warning", "autoContinue.stopped", _GIVING_UP)
    resets_at = _resets_at(ending)
    due = db.now() if resets_at is None else max(resets_at, db.now() + count * _BACKOFF_MS)
    sessions.change(db, session_id, resumes_at=due, resumes_queue=not session.queue_held)
    return None


def take_prompt(db: Database, session_id: str) -> UserPrompt | None:
    """Returns the session's automatic prompt, if one is still due."""
    options = auto_continue.take_due(db, session_id)
    return None if options is None else UserPrompt(_CARRY_ON, options=options, is_automatic=True)


def _cause(ending: RunCompleted) -> ContinueCause | None:
    if ending.interrupted_by == "shutdown" or (ending.error and ending.error["code"] == "daemon.crashed"):
        return "restart"
    return None if _resets_at(ending) is None else "limit"


def _resets_at(ending: RunCompleted) -> int | None:
    match ending.error:
        case {"code": "provider.rateLimited", "data": {"resetsAt": int(resets_at)}}:
            return resets_at
    return None
