"""Prompts that wait for their session to be free, for their time, or for a place among the open turns."""

from typing import Final, NamedTuple

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import not_found, over_limit
from eyrie_trio.protocol.events import UserMessage
from eyrie_trio.protocol.limits import MIB, QUEUE_BYTES_MAX, QUEUE_LENGTH_MAX
from eyrie_trio.protocol.options import TurnOptions
from eyrie_trio.protocol.scalars import new_id, without_absent
from eyrie_trio.store.db.database import Database, from_json, to_json
from eyrie_trio.store.db.rows import column, value

_IN_ORDER: Final = "ORDER BY position NULLS LAST, queued.key"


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
    query = f"""SELECT id, text, client_message_id, not_before FROM queued_prompts AS queued
                WHERE session_id = ? {_IN_ORDER}"""
    return [
        without_absent(id=queued_id, text=text, clientMessageId=client_message_id, notBefore=not_before)
        for queued_id, text, client_message_id, not_before in db.execute(query, (session_id,))
    ]


def require(db: Database, session_id: str, queued_id: str) -> None:
    if db.execute("SELECT session_id FROM queued_prompts WHERE id = ?", (queued_id,)).get != session_id:
        raise not_found("queued", queued_id)


def _size(text: str, parts: list[shapes.Part] | None) -> int:
    """Counts a prompt's bytes. `text` repeats the parts, except for a resource's address and content."""
    resources = [part["uri"] + part.get("text", "") for part in parts or () if part["type"] == "resource"]
    return sum(len(piece.encode()) for piece in (text, *resources))


def add(db: Database, session_id: str, prompt: UserPrompt, not_before: int | None = None) -> str:
    length = db.execute("SELECT count(*) FROM queued_prompts WHERE session_id = ?", (session_id,)).get
    if length >= QUEUE_LENGTH_MAX:
        raise over_limit(f"The queue is full, at {QUEUE_LENGTH_MAX} prompts. Remove one or wait.")
    queued_id = new_id()
    db.execute(
        """INSERT INTO queued_prompts (id, session_id, text, client_message_id, options, queued_at)
           VALUES (?, ?, '', ?, ?, ?)""",
        (queued_id, session_id, prompt.client_message_id, to_json(prompt.options._asdict()), db.now()),
    )
    set_content(db, session_id, queued_id, prompt)
    set_time(db, session_id, queued_id, not_before)
    return queued_id


def set_content(db: Database, session_id: str, queued_id: str, prompt: UserPrompt) -> None:
    query = "UPDATE queued_prompts SET text = ?, parts = ? WHERE id = ?"
    db.execute(query, (prompt.text, to_json(prompt.parts), queued_id))
    queued = db.execute("SELECT text, parts FROM queued_prompts WHERE session_id = ?", (session_id,))
    if sum(_size(text, from_json(parts)) for text, parts in queued) > QUEUE_BYTES_MAX:
        raise over_limit(
            f"A queue holds at most {QUEUE_BYTES_MAX // MIB} MiB of content. Wait, and use turn.start."
        )
    db.touch("session", session_id)


def set_time(db: Database, session_id: str, queued_id: str, not_before: int | None) -> None:
    db.execute("UPDATE queued_prompts SET not_before = ? WHERE id = ?", (not_before or None, queued_id))
    _update_line(db, session_id)


def move(db: Database, session_id: str, queued_id: str, position: int) -> None:
    query = f"SELECT id FROM queued_prompts AS queued WHERE session_id = ? AND id != ? {_IN_ORDER}"
    order = column(db, query, session_id, queued_id)
    order.insert(position, queued_id)
    db.connection.executemany("UPDATE queued_prompts SET position = ? WHERE id = ?", enumerate(order))
    db.touch("session", session_id)


def remove(db: Database, session_id: str, queued_id: str) -> None:
    require(db, session_id, queued_id)
    db.execute("DELETE FROM queued_prompts WHERE id = ?", (queued_id,))
    if not value(db, "SELECT 1 FROM queued_prompts WHERE session_id = ? LIMIT 1", session_id):
        release(db, session_id)
    _update_line(db, session_id)


def take_next(db: Database, session_id: str) -> tuple[str, UserPrompt] | None:
    """Removes and returns the first prompt that is due, with its id, unless the queue has to wait."""
    row = db.execute(
        f"""SELECT queued.id, text, parts, client_message_id, queued.options
            FROM queued_prompts AS queued JOIN live_sessions ON live_sessions.id = session_id
            WHERE session_id = ? AND NOT queue_held AND resumes_at IS NULL AND ifnull(not_before, 0) <= ?
            {_IN_ORDER} LIMIT 1""",
        (session_id, db.now()),
    ).fetchone()
    if row is None:
        return None
    queued_id, text, parts, client_message_id, options = row
    remove(db, session_id, queued_id)
    return queued_id, UserPrompt(text, from_json(parts), client_message_id, TurnOptions(**from_json(options)))


def hold(db: Database, *session_ids: str) -> None:
    """Stops queued prompts from starting. An empty queue is never held, so a later prompt starts."""
    query = """SELECT id FROM live_sessions WHERE id IN (SELECT value FROM json_each(?))
               AND queue_key NOT NULL AND NOT queue_held"""
    if waiting := column(db, query, to_json(session_ids)):
        db.touch_all("session", waiting, queue_held=True)


def release(db: Database, session_id: str) -> None:
    db.execute("UPDATE sessions SET queue_held = 0 WHERE id = ?", (session_id,))
    db.touch("session", session_id)


def _update_line(db: Database, session_id: str) -> None:
    """Updates a session's rank among those that wait to start. The longest-waiting prompt comes first."""
    db.execute(
        """UPDATE sessions SET (queue_since, queue_key) = (
               SELECT max(queued_at, ifnull(not_before, 0)), key FROM queued_prompts
               WHERE session_id = ?1 ORDER BY 1, 2 LIMIT 1
           ) WHERE id = ?1""",
        (session_id,),
    )
    db.touch("session", session_id)


def first_in_line(db: Database) -> tuple[str, int] | None:
    """Returns the session whose queued or automatic prompt starts next, and the earliest time for that."""
    query = """SELECT sessions.id, coalesce(resumes_at, not_before, 0)
               FROM sessions INDEXED BY sessions_in_line
               LEFT JOIN queued_prompts ON queued_prompts.key = queue_key
               WHERE in_line_since NOT NULL ORDER BY in_line_since, queue_key LIMIT 1"""
    return value(db, query)


def has_free_place(db: Database, running_max: int | None) -> bool:
    """Whether fewer than `running_max` turns are open, leaving out those that wait for a client tool."""
    taken = """SELECT count(*) FROM runs INDEXED BY runs_open CROSS JOIN sessions ON sessions.id = session_id
               WHERE runs.status = 'running' AND kind = 'turn' AND NOT is_draft AND NOT EXISTS (
                   SELECT 1 FROM open_items WHERE session_key = sessions.key AND kind = 'clientTool'
               )"""
    return running_max is None or db.execute(taken).get < running_max


def has_its_turn(db: Database, session_id: str, running_max: int | None) -> bool:
    """Whether `running_max` lets the session start a prompt: it is first in line, and a place is free."""
    first = first_in_line(db)
    return running_max is None or bool(first and first[0] == session_id and has_free_place(db, running_max))
