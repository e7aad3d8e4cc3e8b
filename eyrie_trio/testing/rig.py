"""A daemon that is started, stopped and killed inside one Trio run, with clients on in-memory streams."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any, Final

import trio
from trio.testing import MockClock, lockstep_stream_pair, wait_all_tasks_blocked

from eyrie_trio.concurrency import Pulse
from eyrie_trio.maintenance.compactor import RunBlocking
from eyrie_trio.server.config import Config
from eyrie_trio.server.daemon import Daemon
from eyrie_trio.server.startup import open_daemon
from eyrie_trio.store.db.database import Clock, Database
from eyrie_trio.testing.agent import PROVIDER_ID, ScriptedProvider

_EPOCH_MS: Final = 1_767_225_600_000  # 2026-01-01: a test's times are the same on every run.


async def _run_without_a_thread(work: Callable[[], Any]) -> Any:
    await trio.lowlevel.checkpoint()
    return work()


class Rig:
    def __init__(self, home: Path, config: Config, open_db: Callable[[Clock], Database]) -> None:
        self.home = home
        is_virtual = isinstance(trio.lowlevel.current_clock(), MockClock)  # It waits for no git or thread.
        self.config = config._replace(snapshots=False) if is_virtual else config
        self.provider = ScriptedProvider(self.now)
        self.db: Database
        self.daemon: Daemon | None = None
        self._open_db = open_db
        self._run_blocking: RunBlocking = _run_without_a_thread if is_virtual else trio.to_thread.run_sync
        self._began = trio.current_time()
        self._life = trio.CancelScope()
        self._changed = Pulse()

    def now(self) -> int:
        return _EPOCH_MS + round((trio.current_time() - self._began) * 1000)

    async def run(self) -> None:
        """Runs one daemon after another, as clients of a shared daemon would start them."""
        dialects = {PROVIDER_ID: self.provider.dialect}
        while True:
            self.db, self._life = self._open_db(self.now), trio.CancelScope()
            with closing(self.db), self._life:
                async with open_daemon(
                    self.db, self.home, self.config, dialects, self._run_blocking
                ) as self.daemon:
                    self._changed.fire()
                    await self.daemon.stop_requested.wait()
            self.daemon = None

    async def restart(self, *, crash: bool) -> None:
        daemon = await self.ready_daemon()
        if crash:
            self.db.connection.pragma("query_only", True)  # Like a killed process, it writes nothing more.
            self._life.cancel()
        daemon.stop_requested.set()
        await self.ready_daemon()
        await wait_all_tasks_blocked()  # Clients have then seen the old one go, and will reconnect.

    async def ready_daemon(self) -> Daemon:
        while self.daemon is None or self.daemon.stop_requested.is_set():
            await self._changed.wait()
        return self.daemon

    @asynccontextmanager
    async def open_stream(self) -> AsyncIterator[trio.abc.Stream]:
        """It has no buffer, so a client that stops reading is felt at once."""
        ours, theirs = lockstep_stream_pair()
        (await self.ready_daemon()).accept(theirs)
        async with ours:
            yield ours
