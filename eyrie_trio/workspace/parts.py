"""The workspace's parts, wired together."""

from eyrie_trio.sessions.runtimes import Runtimes
from eyrie_trio.store.database import Commit
from eyrie_trio.workspace.changes import Changes
from eyrie_trio.workspace.reaper import Reaper
from eyrie_trio.workspace.sessions import Sessions
from eyrie_trio.workspace.working_dirs import WorkingDirs
from eyrie_trio.workspace.worktrees import Worktrees


class Workspace:
    def __init__(self, runtimes: Runtimes, working_dirs: WorkingDirs, raw_bytes_max: int) -> None:
        self.runtimes = runtimes
        self.working_dirs = working_dirs
        self.sessions = Sessions(runtimes, working_dirs)
        self.changes = Changes(runtimes.services.db)
        self.reaper = Reaper(runtimes, raw_bytes_max)
        self.worktrees = Worktrees(runtimes, working_dirs.worktrees_root, self.reaper.wake)

    async def reap(self) -> None:
        await self.reaper.run(self.worktrees)

    def after_commit(self, commit: Commit) -> None:
        self.changes.after_commit(commit)
        self.reaper.after_commit(commit)
