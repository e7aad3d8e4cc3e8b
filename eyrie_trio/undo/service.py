"""The package's parts, wired together and into the daemon."""

from pathlib import Path
from typing import Final

import trio

from eyrie_trio.board.service import Workspace
from eyrie_trio.protocol.limits import SNAPSHOT_SECONDS_MAX
from eyrie_trio.sessions.live.services import Hook
from eyrie_trio.undo.record_store import Keeper
from eyrie_trio.undo.recorder import CATCH_UP_SECONDS, Watcher
from eyrie_trio.undo.rewind import Rewinder

# The snapshot's own deadline comes first, and says more.
_HOOK_SECONDS: Final = CATCH_UP_SECONDS + 2 * SNAPSHOT_SECONDS_MAX + 5


class Snapshots:
    def __init__(self, workspace: Workspace, home: Path, nursery: trio.Nursery, *, is_on: bool) -> None:
        db, hooks = workspace.manager.services.db, workspace.manager.services.hooks
        self.keeper = Keeper(db, home, workspace.reaper.wake, is_on=is_on)
        self.watcher = Watcher(db, self.keeper, nursery)
        self.rewinder = Rewinder(workspace.manager, self.keeper, self.watcher)
        workspace.reaper.sweeps += [lambda _: self.watcher.catch_up(is_on=is_on), self.keeper.sweep]
        if is_on:
            hooks.before_prompt.append(Hook("take a snapshot", _HOOK_SECONDS, self.watcher.before_prompt))
            hooks.before_ending.append(Hook("find what changed", _HOOK_SECONDS, self.watcher.before_ending))
