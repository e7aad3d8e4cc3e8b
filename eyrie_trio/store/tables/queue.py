"""Prompts that wait for their session to be free."""

from typing import NamedTuple

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import not_found, over_limit
from eyrie_trio.protocol.events import UserMessage
from eyrie_trio.protocol.limits import MIB, QUEUE_BYTES_MAX, QUEUE_LENGTH_MAX
from eyrie_trio.protocol.options import TurnOptions
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.store.db.database import Database, from_json, to_json


class UserPrompt(NamedTuple):
    """A prompt that has been checked. If it has `parts`, `text` was built from them."""

    text: str
    parts: list[shapes.Part] | None = None
    client_message_id: str | None = None
    options: TurnOptions = TurnOptions()
    is_automatic: bool = False

    def as_event(self) -> UserMessage:
        parts = self.parts and [_as_logged(part) for part in self.parts]
        return UserMessage(self.text, parts, self.client_message_id, automatic=self.is_automatic or None)


def _as_logged(part: shapes.Part) -> shapes.Part:
    if part["type"] != "resource":
        return part
    by_name = part.copy()
    by_name.pop("text", None)
    return by_name


def items(db: Database, session_id: str) -> list[shapes.QueuedPrompt]:
    rows = db.execute("SELECT id, text FROM queued_prompts WHERE session_id = ? ORDER BY key", (session_id,))
    return [{"id": queued_id, "text": text} for queued_id, text in rows]


def _length(db: Database, session_id: str) -> int:
    length: int = db.execute("SELECT count(*) FROM queued_prompts WHERE session_id = ?", (session_id,)).get
    return length


def _size(text: str, parts: list[shapes.Part] | None) -> int:
    """Counts a prompt's bytes. `text` repeats the parts, except for a resource's address and content."""
    resources = [part["uri"] + part.get("text", "") for part in parts or () if part["type"] == "resource"]
    return sum(len(piece.encode()) for piece in (text, *resources))


def add(db: Database, session_id: str, prompt: UserPrompt) -> str:
    if _length(db, session_id) >= QUEUE_LENGTH_MAX:
        raise over_limit(f"The queue is full, at {QUEUE_LENGTH_MAX} prompts. Remove one or wait.")
    queued = db.execute("SELECT text, parts FROM queued_prompts WHERE session_id = ?", (session_id,))
    queued_bytes = sum(_size(text, from_json(parts)) for text, parts in queued)
    if queued_bytes + _size(prompt.text, prompt.parts) > QUEUE_BYTES_MAX:
        raise over_limit(
            f"A queue holds at most {QUEUE_BYTES_MAX // MIB} MiB of content. Wait, and use turn.start."
        )
    queued_id = new_id()
    parts, options = to_json(prompt.parts), to_json(prompt.options._asdict())
    db.execute(
        """INSERT INTO queued_prompts (id, session_id, text, parts, client_message_id, options)
           VALUES (?, ?, ?, ?, ?, ?)""",
        (queued_id, session_id, prompt.text, parts, prompt.client_message_id, options),
    )
    db.touch("session", session_id)
    return queued_id


def remove(db: Database, session_id: str, queued_id: str) -> None:
    db.execute("DELETE FROM queued_prompts WHERE session_id = ? AND id = ?", (session_id, queued_id))
    if not db.connection.changes():
        raise not_found("queued", queued_id)
    if not _length(db, session_id):
        release(db, session_id)
    db.touch("session", session_id)


def take_next(db: Database, session_id: str) -> tuple[str, UserPrompt] | None:
    """Removes and returns the first prompt, with its id, unless the queue is held."""
    row = db.execute(
        """SELECT queued.id, text, parts, client_message_id, queued.options
           FROM queued_prompts AS queued JOIN live_sessions ON live_sessions.id = session_id
           WHERE session_id = ? AND NOT queue_held ORDER BY queued.key LIMIT 1""",
        (session_id,),
    ).fetchone()
    if row is None:
        return None
    queued_id, text, parts, client_message_id, options = row
    remove(db, session_id, queued_id)
    return queued_id, UserPrompt(text, from_json(parts), client_message_id, TurnOptions(**from_json(options)))


def hold(db: Database, session_id: str) -> None:
    """Stops queued prompts from starting. An empty queue is never held, so a later prompt starts."""
    if _length(db, session_id):
        db.execute("UPDATE sessions SET queue_held = 1 WHERE id = ?", (session_id,))
        db.touch("session", session_id)


def release(db: Database, session_id: str) -> None:
    db.execute("UPDATE sessions SET queue_held = 0 WHERE id = ?", (session_id,))
    db.touch("session", session_id)
