"""What the next process of an agent must be told: the user's grants, and its dialect's memo."""

from typing import Any

from eyrie_trio.protocol.limits import GRANTS_MAX
from eyrie_trio.store.db.database import Database, from_json, to_json
from eyrie_trio.store.entities.sessions import SessionRow


def grant(db: Database, session: SessionRow, rule: Any | None) -> None:
    if rule is not None:
        db.execute("REPLACE INTO grants VALUES (?, ?, ?)", (session.key, session.cwd, to_json(rule)))
        db.execute(
            """DELETE FROM grants WHERE rowid IN (
               SELECT rowid FROM grants WHERE session_key = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)""",
            (session.key, GRANTS_MAX),
        )


def grants(db: Database, session: SessionRow) -> list[Any]:
    query = "SELECT rule FROM grants WHERE session_key = ? AND cwd = ? ORDER BY rowid"
    return [from_json(rule) for (rule,) in db.execute(query, (session.key, session.cwd))]


def memo(db: Database, session_key: int) -> dict[str, Any]:
    values: dict[str, Any] = from_json(
        db.execute("SELECT memo FROM sessions WHERE key = ?", (session_key,)).get
    )
    return values


def remember(db: Database, session_key: int, name: str, value: Any | None) -> None:
    kept = {key: each for key, each in (memo(db, session_key) | {name: value}).items() if each is not None}
    db.execute("UPDATE sessions SET memo = ? WHERE key = ?", (to_json(kept), session_key))
