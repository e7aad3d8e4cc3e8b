"""What a run in a managed worktree waits for, and what the worktree learns from it."""

import math
import os
import shlex
from contextlib import suppress
from typing import Final

from eyrie_trio.protocol.errors import EyrieError, RefusalError
from eyrie_trio.protocol.events import Body, Notice, RunCompleted
from eyrie_trio.sessions.live.services import Hook
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.tables import sessions, worktrees
from eyrie_trio.store.tables.worktrees import WorktreeRow
from eyrie_trio.worktrees import repair
from eyrie_trio.worktrees.manager import Worktrees
from eyrie_trio.worktrees.setup import Setups

_NOTICE_OUTPUT_CHARS: Final = 1000


def add_hooks(manager: SessionManager, managed: Worktrees, setups: Setups) -> None:
    services, db = manager.services, manager.services.db

    def worktree_of(session_id: str) -> WorktreeRow | None:
        session = sessions.find(db, session_id)
        return (
            worktrees.holding(db, session.cwd) if session and session.cwd.startswith(managed.root) else None
        )

    async def wait_for_setup(session_id: str, _run_id: str) -> list[Body]:
        try:
            if (row := worktree_of(session_id)) is None:
                if session := sessions.find(db, session_id):
                    _require_not_removed(db, session.cwd)
                return []
            await repair.require_own(row)
        except RefusalError as error:
            return [RunCompleted("failed", error=error.to_wire())]
        await managed.wait_until_made(row)
        live = manager.find(session_id)
        await managed.repeat_cut_off_setup(row, live.memory.environment if live else None)
        await setups.wait(row.id)
        setup = worktrees.setup_of(db, row.id)
        if setup is None or setup["status"] != "failed":
            return []
        code = f" with exit code {setup['exitCode']}" if "exitCode" in setup else ""
        text = f"The worktree's set-up failed{code}. To run it again: `eyrie worktree setup {row.id[:8]}`."
        output = setup.get("output", "")[-_NOTICE_OUTPUT_CHARS:]
        return [Notice("warning", "worktree.setupFailed", f"{text}\n{output}".strip())]

    async def announce_branch(session_id: str, _run_id: str) -> list[Body]:
        if row := worktree_of(session_id):
            with suppress(RefusalError):  # It is being deleted.
                await managed.get(row.id)
        return []

    # Set-up and git have deadlines of their own.
    services.hooks.before_start.insert(0, Hook("wait for the worktree", math.inf, wait_for_setup))
    services.hooks.before_ending.append(Hook("read the worktree's branch", math.inf, announce_branch))


def _require_not_removed(db: Database, cwd: str) -> None:
    if not os.path.exists(cwd) and (removed := worktrees.removed_at(db, cwd)):
        task_id, repo_path = removed
        command = shlex.join(["eyrie", "worktree", "create", task_id[:8], "--repo", repo_path, "--restore"])
        raise EyrieError(
            "workingDir.missing", f"The session's worktree was removed. Make it again: `{command}`."
        )
