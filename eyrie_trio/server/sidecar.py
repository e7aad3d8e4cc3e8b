"""`eyrie serve`: the daemon on its own stdio, for the one client that started it."""

import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Final

import trio

from eyrie_trio import host, installation
from eyrie_trio.providers.registry import DIALECTS
from eyrie_trio.server.config import check_default_provider, read_config
from eyrie_trio.server.daemon import Daemon
from eyrie_trio.server.home import DATABASE_NAME, Lock, log_to, shows_sessions
from eyrie_trio.server.home_watch import HomeKeeper
from eyrie_trio.server.startup import open_daemon
from eyrie_trio.store.db.database import Database, open_database, reporting_failures
from eyrie_trio.store.db.upgrade import Reserve

_ALLOCATIONS_PER_COLLECTION: Final = 20_000  # More than a batch holds, so it is gone before one begins.


async def run_sidecar(stdio: trio.abc.Stream, home: Path, lock: Lock) -> None:
    async with daemon_at(HomeKeeper(home, lock, "sidecar")) as daemon:
        daemon.accept(stdio, is_owner=True)
        await daemon.stop_requested.wait()


@asynccontextmanager
async def daemon_at(keeper: HomeKeeper) -> AsyncIterator[Daemon]:
    """The real daemon of a home. It stops when its process is asked to, or when it loses the home."""
    home = keeper.home
    gc.freeze()  # What was imported stays for good, so no collection need walk it.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    host.keep_freed_memory()
    host.raise_open_file_limit()
    log_to(home, keeper.is_in_place)
    with host.stop_requests() as requests, installation.keeping_code(home / "eyrie.code"):
        config = read_config(home)
        db = open_database(
            str(home / DATABASE_NAME),
            survives_power_loss=config.survives_power_loss,
            reserve=Reserve(home / "eyrie.reserve", keeper.is_in_place),
            may_be_new=not shows_sessions(home),
        )
        keeper.note_database()
        db.has_its_files, db.is_in_place = keeper.has_database, keeper.is_in_place
        with closing(db), reporting_failures():
            check_default_provider(config, home, db, DIALECTS)
            async with open_daemon(db, home, config, DIALECTS) as daemon, trio.open_nursery() as nursery:
                nursery.start_soon(_stop_on_request, requests, daemon)
                nursery.start_soon(_stop_on_loss, keeper, db, daemon)
                nursery.start_soon(installation.load_libraries)
                yield daemon
                nursery.cancel_scope.cancel()


async def _stop_on_request(requests: AsyncIterator[object], daemon: Daemon) -> None:
    await anext(requests)
    daemon.stop_requested.set()


async def _stop_on_loss(keeper: HomeKeeper, db: Database, daemon: Daemon) -> None:
    await keeper.keep()
    db.checkpoint()  # The database's file may have been parted from its WAL.
    daemon.stop_requested.set()
