"""What is stored about agents: providers, running processes, grants and each dialect's memo."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import GRANTS_MAX
from eyrie_trio.protocol.shapes import ProviderConfig
from eyrie_trio.store.db.database import Database, from_json, setting_to_json, to_json
from eyrie_trio.store.db.rows import commit
from eyrie_trio.store.tables.sessions import SessionRow

TreeRow = tuple[str, int | None, float | None, Sequence[tuple[int, float, float]] | None]


class ProviderRow(NamedTuple):
    id: str
    kind: str
    name: str | None
    config: ProviderConfig


def stored_providers(db: Database) -> dict[str, ProviderRow]:
    rows = db.execute("SELECT id, kind, name, config FROM providers ORDER BY id")
    return {row_id: ProviderRow(row_id, kind, name, from_json(config)) for row_id, kind, name, config in rows}


def save_provider(db: Database, row: ProviderRow) -> None:
    config = setting_to_json("config", row.config)
    commit(db, "REPLACE INTO providers VALUES (?, ?, ?, ?)", row.id, row.kind, row.name, config)


def remove_provider(db: Database, provider_id: str) -> None:
    commit(db, "DELETE FROM providers WHERE id = ?", provider_id)


class ProcessRoster(NamedTuple):
    """Records running processes, so that the next daemon can stop those that a crash leaves behind."""

    db: Database
    session_id: str | None = None  # The session whose agents are recorded. A probe has none.

    def announce(self, tag: str) -> None:
        commit(self.db, "INSERT INTO agent_processes (tag, session_id) VALUES (?, ?)", tag, self.session_id)

    def record(self, tree: TreeRow) -> None:
        # The tag alone finds the process too, so a failure here is no reason to abandon it.
        query = "UPDATE agent_processes SET pid = ?2, started_at = ?3, sightings = ?4 WHERE tag = ?1"
        self._try_write(query, *tree[:3], to_json(tree[3]))

    def forget(self, tag: str) -> None:
        # A row that stays matches no process, and the next start removes it.
        self._try_write("DELETE FROM agent_processes WHERE tag = ?", tag)

    def remembered(self) -> list[tuple[str | None, TreeRow]]:
        """Returns each recorded process with its session's id, except the jobs that worktrees own."""
        return self._where("NOT EXISTS (SELECT 1 FROM worktrees WHERE id = session_id)")

    def _try_write(self, query: str, *params: object) -> None:
        with suppress(EyrieError), self.db.transaction():
            self.db.execute(query, params)

    def _where(self, condition: str, *params: object) -> list[tuple[str | None, TreeRow]]:
        query = f"SELECT session_id, tag, pid, started_at, sightings FROM agent_processes WHERE {condition}"
        rows = self.db.execute(query, params)
        return [(owner, (tag, pid, started, from_json(seen))) for owner, tag, pid, started, seen in rows]


class WorktreeRoster(ProcessRoster):
    """Records a worktree's set-up and teardown. `session_id` holds the worktree's id.

    A command that is running has no owner, so the next daemon stops it. One that has ended passes to the
    worktree, since it may have left jobs that are to live as long as the worktree does.
    """

    def announce(self, tag: str) -> None:
        ProcessRoster(self.db).announce(tag)

    def forget(self, tag: str) -> None:
        self._try_write("UPDATE agent_processes SET session_id = ? WHERE tag = ?", self.session_id, tag)

    def ended(self) -> list[TreeRow]:
        return [tree for _owner, tree in self._where("session_id = ?", self.session_id)]

    def clear(self) -> None:
        self._try_write("DELETE FROM agent_processes WHERE session_id = ?", self.session_id)


# What an agent's next process must be told: what the user has allowed, and its dialect's memo.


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
    return dict(from_json(db.execute("SELECT memo FROM sessions WHERE key = ?", (session_key,)).get))


def remember(db: Database, session_key: int, name: str, value: Any | None) -> None:
    kept = {key: each for key, each in (memo(db, session_key) | {name: value}).items() if each is not None}
    db.execute("UPDATE sessions SET memo = ? WHERE key = ?", (to_json(kept), session_key))
