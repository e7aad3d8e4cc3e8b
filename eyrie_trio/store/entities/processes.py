"""The agents that are running, so that the next daemon can stop them if this one dies."""

from contextlib import suppress

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.store.db.database import Database

TreeRow = tuple[str, int | None, float | None]


class ProcessLedger:
    def __init__(self, db: Database) -> None:
        self._db = db

    def announce(self, tag: str) -> None:
        with self._db.transaction():
            self._db.execute("INSERT INTO agent_processes (tag) VALUES (?)", (tag,))

    def record(self, tree: TreeRow) -> None:
        # The tag alone finds the process too, so a failure here is no reason to abandon it.
        with suppress(EyrieError), self._db.transaction():
            self._db.execute("REPLACE INTO agent_processes VALUES (?, ?, ?)", tree)

    def forget(self, tag: str) -> None:
        # A row that stays matches no process, and the next start removes it.
        with suppress(EyrieError), self._db.transaction():
            self._db.execute("DELETE FROM agent_processes WHERE tag = ?", (tag,))

    def remembered(self) -> list[TreeRow]:
        return list(self._db.execute("SELECT tag, pid, started_at FROM agent_processes"))
