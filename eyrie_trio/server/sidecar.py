"""`eyrie serve`: the daemon on its own stdio, for the one client that started it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

import trio

from eyrie_trio import host
from eyrie_trio.providers.registry import DIALECTS
from eyrie_trio.server.config import check_default_provider, read_config
from eyrie_trio.server.daemon import Daemon, open_daemon
from eyrie_trio.server.home import log_to
from eyrie_trio.store.database import open_database


async def run_sidecar(stdio: trio.abc.Stream, home: Path) -> None:
    async with daemon_at(home) as daemon:
        daemon.accept(stdio, is_owner=True)
        await daemon.stop_requested.wait()


@asynccontextmanager
async def daemon_at(home: Path) -> AsyncIterator[Daemon]:
    """The real daemon of a home whose lock is held. The usual signals ask it to stop."""
    host.raise_open_file_limit()
    log_to(home)
    with host.stop_signals() as signals:
        config = read_config(home)
        with closing(
            open_database(str(home / "eyrie.db"), survives_power_loss=config.survives_power_loss)
        ) as db:
            check_default_provider(config, home, db, DIALECTS)
            async with open_daemon(db, home, config, DIALECTS) as daemon, trio.open_nursery() as nursery:
                nursery.start_soon(_stop_on_signal, signals, daemon)
                yield daemon
                nursery.cancel_scope.cancel()


async def _stop_on_signal(signals: AsyncIterator[int], daemon: Daemon) -> None:
    await anext(signals)
    daemon.stop_requested.set()
