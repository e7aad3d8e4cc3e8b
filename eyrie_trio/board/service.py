"""The workspace's parts, wired together."""

import trio

from eyrie_trio.board.changes import Changes
from eyrie_trio.board.deletion import Archiving, Deleting
from eyrie_trio.board.places import Places, WorkingDirs
from eyrie_trio.maintenance.reaper import Reaper
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.store.db.database import Commit
from eyrie_trio.worktrees.hooks import add_hooks
from eyrie_trio.worktrees.manager import Worktrees
from eyrie_trio.worktrees.setup import Setups


class Workspace:
    def __init__(
        self, manager: SessionManager, working_dirs: WorkingDirs, raw_bytes_max: int, nursery: trio.Nursery
    ) -> None:
        self.manager = manager
        self.working_dirs = working_dirs
        self.places = Places(manager.services.db, working_dirs)
        self.changes = Changes(manager.services.db)
        self.reaper = Reaper(manager, raw_bytes_max)
        self.setups = Setups(manager.services.db, nursery)
        self.worktrees = Worktrees(manager, working_dirs.worktrees_root, self.setups, self.reaper.wake)
        add_hooks(manager, self.worktrees, self.setups)
        self.archiving = Archiving(manager)
        self.deleting = Deleting(manager, self.worktrees, self.reaper.wake)

    async def reap(self) -> None:
        await self.reaper.run(self.worktrees)

    def after_commit(self, commit: Commit) -> None:
        self.changes.after_commit(commit)
        self.reaper.after_commit(commit)
