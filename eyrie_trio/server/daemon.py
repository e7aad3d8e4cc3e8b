"""The daemon itself, on whatever streams it is given: start-up, its parts wired together, and shutdown."""

import logging
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio import __version__, host
from eyrie_trio.board.places import WorkingDirs
from eyrie_trio.board.service import Workspace
from eyrie_trio.concurrency import Pulse
from eyrie_trio.history.search import Search
from eyrie_trio.maintenance.compactor import Compactor, RunBlocking
from eyrie_trio.processes.commands import jobs_ended
from eyrie_trio.protocol import PROTOCOL_VERSION, shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import LIMITS
from eyrie_trio.protocol.methods import METHODS
from eyrie_trio.providers.common.process import TERMINATE_SECONDS
from eyrie_trio.providers.contract import Dialect
from eyrie_trio.server.config import Config
from eyrie_trio.server.connection import FAREWELL_SECONDS, ClientConnection
from eyrie_trio.server.request import Parts
from eyrie_trio.sessions.auto_continue import Continuer
from eyrie_trio.sessions.catalog import Catalog
from eyrie_trio.sessions.live.pacing import Pacer
from eyrie_trio.sessions.live.services import Hooks, Services
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.sessions.subscriptions import Subscriptions
from eyrie_trio.store.db.database import Commit, Database
from eyrie_trio.store.files.raw import RawFiles
from eyrie_trio.store.files.uploads import Uploads
from eyrie_trio.store.log import auto_continue
from eyrie_trio.store.log.append import appending
from eyrie_trio.store.log.recovery import recover
from eyrie_trio.store.tables import runs
from eyrie_trio.store.tables.agents import ProcessLedger
from eyrie_trio.undo.service import Snapshots
from eyrie_trio.worktrees.fast_forward import settle_cut_off_merges
from eyrie_trio.worktrees.repair import follow_home

SHUTDOWN_SECONDS: Final = 15.0
_IDLE_POLL_SECONDS: Final = 0.2

_logger = logging.getLogger(__name__)


@asynccontextmanager
async def open_daemon(
    db: Database,
    home: Path,
    config: Config,
    dialects: Mapping[str, Dialect],
    run_blocking: RunBlocking = trio.to_thread.run_sync,
) -> AsyncIterator["Daemon"]:
    """Recovers the home and runs a daemon on it. Leaving the block shuts it down in good order."""
    _stop_orphaned_agents(db)
    db.even_if_full(lambda: recover(db))
    await follow_home(db, host.real_path(home / "worktrees"))
    await settle_cut_off_merges(db)
    async with trio.open_nursery() as nursery:
        daemon = Daemon(db, home, config, dialects, nursery, run_blocking)
        yield daemon
        await daemon.shut_down()
        nursery.cancel_scope.cancel()


def _stop_orphaned_agents(db: Database) -> None:
    """A copy of a home remembers the agents of the original, whose daemon may be alive."""
    ledger = ProcessLedger(db)
    remembered = [(session_id, host.ProcessTree(*row)) for session_id, row in ledger.remembered()]
    orphans = [(session_id, tree) for session_id, tree in remembered if host.is_abandoned(tree)]
    ended = host.stop_abandoned([tree for _session_id, tree in orphans], TERMINATE_SECONDS)
    for (session_id, _tree), jobs in zip(orphans, ended, strict=True):
        if session_id and jobs:
            with suppress(EyrieError), appending(db, session_id) as log:  # It may have been deleted.
                log.append([jobs_ended(jobs)])
    for _session_id, tree in remembered:
        ledger.forget(tree.tag)


class Daemon:
    def __init__(
        self,
        db: Database,
        home: Path,
        config: Config,
        dialects: Mapping[str, Dialect],
        nursery: trio.Nursery,
        run_blocking: RunBlocking,
    ) -> None:
        self.stop_requested = trio.Event()
        self._idle_stop_requested = trio.Event()
        self._db = db
        self._home = home
        self._config = config
        self._nursery = nursery
        self._connections: dict[ClientConnection, trio.Event] = {}
        self._need_changed = Pulse()
        self._subscriptions = Subscriptions(db)
        working_dirs = WorkingDirs(config.roots, home / "worktrees")
        services = Services(
            db,
            Catalog(db, dialects, home, working_dirs.check),
            Uploads(db, home),
            RawFiles(db, home),
            config.idle_seconds,
            Pacer(self._subscriptions.window_seconds),
            Hooks([], [], []),
            agent_idle=Pulse(),
        )
        self._manager = SessionManager(services, nursery, config.idle_agents_max)
        self._workspace = Workspace(self._manager, working_dirs, config.raw_bytes_max, nursery)
        self._search = Search(db)
        self._snapshots = Snapshots(self._workspace, home, nursery, is_on=config.snapshots)
        self._continuer = Continuer(self._manager)
        self._compactor = Compactor(self._manager, run_blocking, self._need_changed)
        self._parts = Parts(
            self._manager,
            self._workspace,
            self._search,
            self._snapshots,
            self._compactor,
            self._subscriptions,
            self._describe,
            self.stop_requested.set,
            self._idle_stop_requested.set,
        )
        db.after_commit = self._after_commit
        nursery.start_soon(services.pacer.run)
        nursery.start_soon(self._workspace.reap)
        nursery.start_soon(self._search.keep_up)
        nursery.start_soon(self._continuer.run)
        nursery.start_soon(self._compactor.run)
        nursery.start_soon(self._stop_when_idle)

    def accept(
        self, stream: trio.abc.Stream, *, is_owner: bool = False, greeting: Mapping[str, object] | None = None
    ) -> None:
        """Serves a client. When the owner's input ends, the daemon is asked to stop."""
        connection = ClientConnection(stream, self._parts, greeting)
        self._connections[connection] = trio.Event()
        self._nursery.start_soon(self._serve, connection, is_owner)
        self._need_changed.fire()

    async def _serve(self, connection: ClientConnection, is_owner: bool) -> None:
        def on_end_of_input() -> None:
            if is_owner:
                self.stop_requested.set()
            elif not self.stop_requested.is_set():
                connection.drop_subscriptions()

        try:
            await connection.run(on_end_of_input)
        except Exception:
            _logger.exception("A connection failed")
            on_end_of_input()
        self._connections.pop(connection).set()
        self._need_changed.fire()

    async def stop_when_unneeded(self, linger_seconds: float) -> None:
        """Asks the daemon to stop once it has had no client and no work, now or due, for that long."""

        def is_needed() -> bool:
            has_callers = bool(self._connections or self._workspace.setups.running)
            is_at_work = runs.any_open(self._db) or self._compactor.is_at_work
            return has_callers or is_at_work or auto_continue.has_work_ahead(self._db)

        while is_needed():
            await self._need_changed.until(lambda: not is_needed())
            with trio.move_on_after(linger_seconds):
                await self._need_changed.until(is_needed)
        self.stop_requested.set()

    async def _stop_when_idle(self) -> None:
        """It looks twice, since the client of a run that has just ended usually has a request to make."""
        await self._idle_stop_requested.wait()
        idle_looks = 0
        while idle_looks < 2:
            await trio.sleep(_IDLE_POLL_SECONDS)
            has_callers = self._workspace.setups.running or any(it.awaits_replies for it in self._connections)
            idle_looks = 0 if has_callers or runs.any_open(self._db) else idle_looks + 1
        self.stop_requested.set()
        await self._manager.shut_down()  # Without yielding first, so that no run begins in between.

    async def shut_down(self) -> None:
        """Runs are interrupted and drained first, so that subscribers are sent their ends."""
        self.stop_requested.set()
        with trio.move_on_after(SHUTDOWN_SECONDS):
            await self._manager.shut_down()
        self._subscriptions.close()
        self._workspace.changes.close()
        for connection in self._connections:
            connection.stop_reading()
        with trio.move_on_after(FAREWELL_SECONDS):
            for closed in list(self._connections.values()):
                await closed.wait()

    def _after_commit(self, commit: Commit) -> None:
        for listener in (
            self._subscriptions,
            self._workspace,
            self._search,
            self._continuer,
            self._compactor,
            self._snapshots.watcher,
        ):
            try:
                listener.after_commit(commit)
            except Exception:  # The write stands, and must not be taken for one that failed.
                _logger.exception("A commit could not be announced")
        if not self._connections:
            self._need_changed.fire()

    def _describe(self) -> shapes.DaemonInfo:
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "version": __version__,
            "pid": os.getpid(),
            "home": str(self._home),
            "defaultProvider": self._config.default_provider,
            "limits": {name: limit.value for name, limit in LIMITS.items()},
            "methods": sorted(METHODS),
        }
