"""The daemon: its parts and how they are wired together, its clients, and its shutdown."""

import logging
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Final, Literal

import attrs
import trio

from eyrie_trio import __version__
from eyrie_trio.board.changes import Changes
from eyrie_trio.board.places import BoardRequest, Places
from eyrie_trio.concurrency import Bell, Pulse
from eyrie_trio.history.search import Search
from eyrie_trio.maintenance.compactor import Compactor, RunBlocking
from eyrie_trio.maintenance.reaper import Reaper
from eyrie_trio.protocol import PROTOCOL_VERSION, shapes
from eyrie_trio.protocol.limits import LIMITS, SNAPSHOT_SECONDS_MAX
from eyrie_trio.protocol.methods import METHODS
from eyrie_trio.providers.common.pacing import Pacer
from eyrie_trio.providers.contract import Dialect
from eyrie_trio.server.backup import write_backup
from eyrie_trio.server.config import Config
from eyrie_trio.server.connection import FAREWELL_SECONDS, ClientConnection
from eyrie_trio.sessions.answers import release_claims
from eyrie_trio.sessions.catalog import Catalog
from eyrie_trio.sessions.live.context import Hook, Hooks, Services
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.sessions.scheduler import Scheduler
from eyrie_trio.sessions.subscriptions import Subscriptions
from eyrie_trio.store.db.database import Commit, Database, home_lost
from eyrie_trio.store.db.rows import IdempotencyKey
from eyrie_trio.store.files.raw import RawFiles
from eyrie_trio.store.files.uploads import Uploads
from eyrie_trio.store.tables import purge, runs
from eyrie_trio.undo.record_store import RecordStore
from eyrie_trio.undo.recorder import CATCH_UP_SECONDS, Recorder
from eyrie_trio.undo.rewind import Rewinder
from eyrie_trio.worktrees.manager import Worktrees
from eyrie_trio.worktrees.setup import Setups

SHUTDOWN_SECONDS: Final = 15.0
_IDLE_POLL_SECONDS: Final = 0.2
# This is longer than a snapshot's own deadline, whose error says more.
_SNAPSHOT_HOOK_SECONDS: Final = CATCH_UP_SECONDS + 2 * SNAPSHOT_SECONDS_MAX + 5

_logger = logging.getLogger(__name__)


class Daemon:
    def __init__(
        self,
        db: Database,
        home: Path,
        config: Config,
        dialects: Mapping[str, Dialect],
        nursery: trio.Nursery,
        run_blocking: RunBlocking,
        handler_of: Callable[[str], Callable[..., Any]],
    ) -> None:
        self.stop_requested = trio.Event()
        self._idle_stop_requested = trio.Event()
        self.db = db = db.with_listener(self._after_commit)
        self._home = home
        self._config = config
        self._nursery = nursery
        self._connections: dict[ClientConnection, trio.Event] = {}
        self._need_changed = Pulse()
        self._handler_of = handler_of
        reaper_bell, compactor_bell = Bell(), Bell()
        self.subscriptions = Subscriptions(db)
        self.changes = Changes(db)
        self.search = Search(db)
        self.records = RecordStore(db, home, reaper_bell.ring, is_on=config.snapshots)
        self._recorder = Recorder(db, self.records, nursery)
        self._places = Places(db, config.roots, home / "worktrees")
        self._services = Services(
            db,
            Catalog(db, dialects, home, self._places.check),
            Uploads(db, home),
            RawFiles(db, home),
            config.idle_seconds,
            Pacer(self.subscriptions.window_seconds),
            self._hooks(),
            agent_idle=Pulse(),
            running_max=config.running_max,
        )
        self._manager = SessionManager(self._services, nursery, config.idle_agents_max, compactor_bell.ring)
        self._setups = Setups(db, nursery)
        self._worktrees = Worktrees(self._manager, home / "worktrees", self._setups, reaper_bell.ring)
        self.rewinder = Rewinder(self._manager, self.records, self._recorder, self._worktrees)
        self._scheduler = Scheduler(self._manager)
        self._compactor = Compactor(self._manager, run_blocking, compactor_bell, self._need_changed)
        self._reaper = Reaper(
            self._manager,
            self._worktrees,
            reaper_bell,
            config.raw_bytes_max,
            sweeps=[lambda _: self._recorder.catch_up(is_on=config.snapshots), self.records.sweep],
        )
        nursery.start_soon(self._manager.limit_idle_agents)
        nursery.start_soon(self._services.pacer.run)
        nursery.start_soon(self._reaper.run)
        nursery.start_soon(self.search.run)
        nursery.start_soon(self._scheduler.run)
        nursery.start_soon(self._compactor.run)
        nursery.start_soon(self._stop_when_idle)

    def _hooks(self) -> Hooks:
        """Lists all that is awaited around a run. `Worktrees` is made later, since it needs the manager."""
        wait_for_setup = Hook(
            "wait for the worktree", math.inf, lambda *ids: self._worktrees.wait_for_setup(*ids)
        )
        announce_branch = Hook(
            "read the worktree's branch", math.inf, lambda *ids: self._worktrees.announce_branch(*ids)
        )
        take_snapshot = Hook("take a snapshot", _SNAPSHOT_HOOK_SECONDS, self._recorder.before_prompt)
        find_changes = Hook("find what changed", _SNAPSHOT_HOOK_SECONDS, self._recorder.before_ending)
        return Hooks(
            before_start=[wait_for_setup],
            before_prompt=[take_snapshot] if self._config.snapshots else [],
            before_ending=[announce_branch, find_changes] if self._config.snapshots else [announce_branch],
        )

    def _after_commit(self, commit: Commit) -> None:
        for listener in (
            self.subscriptions.after_commit,
            self.changes.after_commit,
            self._reaper.after_commit,
            self.search.after_commit,
            self._scheduler.after_commit,
            self._compactor.after_commit,
            self._recorder.after_commit,
        ):
            try:
                listener(commit)
            except Exception:  # The write has succeeded, so its caller must not see an error.
                _logger.exception("A commit could not be announced")
        if not self._connections:
            self._need_changed.fire()

    async def _before_answer(self, session_id: str) -> None:
        await self._recorder.before_answer(session_id)
        await self._worktrees.wait_for_changes(session_id)

    # Clients

    def accept(
        self, stream: trio.abc.Stream, *, is_owner: bool = False, greeting: Mapping[str, object] | None = None
    ) -> None:
        """Serves a client. When the owner's input ends, the daemon is asked to stop."""
        connection = ClientConnection(stream, self._handle, greeting)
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
        await release_claims(self._manager, connection)

    def _handle(self, connection: ClientConnection, method: str, params: dict[str, Any]) -> Any:
        if not self.db.is_in_place():
            raise home_lost()
        key = params.get("idempotency_key")
        request = DaemonRequest(
            self._manager,
            self._services,
            self.db,
            self._services.catalog.for_client(connection.environment),
            connection.environment,
            IdempotencyKey.of_request(key, method, params) if key else None,
            self._before_answer,
            self.rewinder.checks_for,
            self._worktrees,
            self._recorder.syncing,
            self._places,
            self._reaper.wake,
            daemon=self,
            connection=connection,
        )
        return self._handler_of(method)(request, **params)

    # Stopping

    async def stop_when_unneeded(self, linger_seconds: float) -> None:
        """Asks the daemon to stop once it has had no client and no work, now or due, for that long."""

        def is_needed() -> bool:
            has_callers = bool(self._connections or self._setups.running)
            is_at_work = runs.any_open(self.db) or self._compactor.is_at_work
            return has_callers or is_at_work or self._scheduler.has_work_ahead()

        while is_needed():
            await self._need_changed.until(lambda: not is_needed())
            with trio.move_on_after(linger_seconds):
                await self._need_changed.until(is_needed)
        self.stop_requested.set()

    async def _stop_when_idle(self) -> None:
        """Stops once found idle twice in a row, since a client usually makes a request when its run ends."""
        await self._idle_stop_requested.wait()
        idle_looks = 0
        while idle_looks < 2:
            await trio.sleep(_IDLE_POLL_SECONDS)
            has_callers = self._setups.running or any(it.awaits_replies for it in self._connections)
            idle_looks = 0 if has_callers or runs.any_open(self.db) else idle_looks + 1
        self.stop_requested.set()
        await self._manager.shut_down()  # Nothing has yielded since the last look, so no run began.

    async def shut_down(self) -> None:
        """Ends the runs, then the subscriptions, then the connections, so that clients see each run's end."""
        self.stop_requested.set()
        with trio.move_on_after(SHUTDOWN_SECONDS):
            await self._manager.shut_down()
        self.subscriptions.close()
        self.changes.close()
        for connection in self._connections:
            connection.stop_reading()
        with trio.move_on_after(FAREWELL_SECONDS):
            for closed in list(self._connections.values()):
                await closed.wait()

    # The methods that are about the daemon itself

    def initialize(self, client_name: str | None = None) -> shapes.DaemonInfo:
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "version": __version__,
            "pid": os.getpid(),
            "home": str(self._home),
            "defaultProvider": self._config.default_provider,
            "limits": {name: limit.value for name, limit in LIMITS.items()},
            "methods": sorted(METHODS),
        }

    def request_shutdown(self, when: Literal["now", "idle"] | None = None) -> shapes.Empty:
        (self._idle_stop_requested if when == "idle" else self.stop_requested).set()
        return {}

    async def compact_storage(self) -> shapes.StorageInfo:
        await self._compactor.compact_all()
        return await self.describe_storage()

    async def back_up(self, path: str) -> shapes.Backup:
        async with self._reaper.lock, self._compactor.lock:
            return await write_backup(self.db, self._home, path)

    async def describe_storage(self) -> shapes.StorageInfo:
        """Reports the home's sizes. Clients can poll this, since it reads no event and walks no folder."""
        await self._reaper.has_swept.wait()  # The first sweep measures the raw files.
        snapshot_bytes = await self.records.stored_bytes()
        db = self.db
        return {
            "dbBytes": _size(db.connection.filename),
            "walBytes": _size(db.connection.filename_wal),
            "rawBytes": self._services.raw_files.total_bytes,
            "snapshotBytes": snapshot_bytes,
            "events": purge.event_count(db),
            "backlog": purge.backlog(db),
            "slowAppends": db.counters.slow_appends,
            "lateEventsDropped": db.counters.late_events_dropped,
            "rawFailures": db.counters.raw_failures,
        }


@attrs.define
class DaemonRequest(BoardRequest):
    daemon: Daemon
    connection: ClientConnection = attrs.field(kw_only=True)

    def subscribe_to_events(
        self,
        session_id: str,
        after_seq: int | None = None,
        view: shapes.View | None = None,
        window_ms: int | None = None,
    ) -> shapes.Subscribed:
        feed = self.daemon.subscriptions.subscribe(session_id, after_seq or 0, view or "settled", window_ms)
        return self.connection.subscribe(feed)

    def subscribe_to_changes(self, project_id: str | None = None) -> shapes.Subscribed:
        return self.connection.subscribe(self.daemon.changes.subscribe(project_id))


def _size(path: str | None) -> int:
    return os.path.getsize(path) if path and os.path.exists(path) else 0
