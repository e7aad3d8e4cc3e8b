"""What a run in a managed worktree waits for, and what the worktree learns from it."""

import os
import shlex
from contextlib import suppress
from typing import Final

from eyrie_trio.protocol.errors import EyrieError, RefusalError
from eyrie_trio.protocol.events import Body, Notice, RunCompleted
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.tables import sessions, worktrees
from eyrie_trio.store.tables.worktrees import WorktreeRow
from eyrie_trio.worktrees import repair
from eyrie_trio.worktrees.manager import Worktrees
from eyrie_trio.worktrees.setup import Setups

_NOTICE_OUTPUT_CHARS: Final = 1000


class WorktreeHooks:
    def __init__(self, manager: SessionManager, managed: Worktrees, setups: Setups) -> None:
        self._manager = manager
        self._db = manager.services.db
        self._managed = managed
        self._setups = setups

    def _worktree_of(self, session_id: str) -> WorktreeRow | None:
        session = sessions.find(self._db, session_id)
        return (
            worktrees.holding(self._db, session.cwd)
            if session and session.cwd.startswith(self._managed.root)
            else None
        )

    async def wait_for_setup(self, session_id: str, _run_id: str) -> list[Body]:
        try:
            if (row := self._worktree_of(session_id)) is None:
                if session := sessions.find(self._db, session_id):
                    _require_not_removed(self._db, session.cwd)
                return []
            await repair.require_own(row)
        except RefusalError as error:
            return [RunCompleted("failed", error=error.to_wire())]
        await self._managed.wait_until_made(row)
        live = self._manager.find(session_id)
        await self._managed.repeat_cut_off_setup(row, live.memory.environment if live else None)
        await self._setups.wait(row.id)
        setup = worktrees.setup_of(self._db, row.id)
        if setup is None or setup["status"] != "failed":
            return []
        code = f" with exit code {setup['exitCode']}" if "exitCode" in setup else ""
        text = f"The worktree's set-up failed{code}. To run it again: `eyrie worktree setup {row.id[:8]}`."
        output = setup.get("output", "")[-_NOTICE_OUTPUT_CHARS:]
        return [Notice("warning", "worktree.setupFailed", f"{text}\n{output}".strip())]

    async def announce_branch(self, session_id: str, _run_id: str) -> list[Body]:
        if row := self._worktree_of(session_id):
            with suppress(RefusalError):  # It is being deleted.
                await self._managed.get(row.id)
        return []


def _require_not_removed(db: Database, cwd: str) -> None:
    if not os.path.exists(cwd) and (removed := worktrees.removed_at(db, cwd)):
        task_id, repo_path = removed
        command = shlex.join(["eyrie", "worktree", "create", task_id[:8], "--repo", repo_path, "--restore"])
        raise EyrieError(
            "workingDir.missing", f"The session's worktree was removed. Make it again: `{command}`."
        )
