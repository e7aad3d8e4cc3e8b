"""Starting a daemon: preparing the process, opening the database, and recovering from the last one's end."""

import gc
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Final

import trio

from eyrie_trio import host, installation
from eyrie_trio.maintenance.compactor import RunBlocking
from eyrie_trio.processes.jobs import jobs_ended
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import MIB
from eyrie_trio.providers.common.process import TERMINATE_SECONDS
from eyrie_trio.providers.contract import Dialect
from eyrie_trio.providers.registry import DIALECTS
from eyrie_trio.server.config import Config, check_default_provider, read_config
from eyrie_trio.server.daemon import Daemon
from eyrie_trio.server.home import DATABASE_NAME, LOG_NAME, HomeWatch, shows_sessions
from eyrie_trio.server.methods import handler_of
from eyrie_trio.store.db.database import Database, Home, open_database, reporting_failures
from eyrie_trio.store.db.upgrade import Reserve
from eyrie_trio.store.log.append import appending, recover
from eyrie_trio.store.tables import agents
from eyrie_trio.store.tables.agents import ProcessRoster
from eyrie_trio.store.tables.usage import set_prices
from eyrie_trio.worktrees.fast_forward import settle_cut_off_merges
from eyrie_trio.worktrees.repair import follow_home
from eyrie_trio.worktrees.setup import fail_cut_off_setups

# This is more than a batch of events allocates, so a batch is freed before the collector has to walk it.
_ALLOCATIONS_PER_COLLECTION: Final = 20_000
_LOG_BYTES_MAX: Final = 2 * MIB


async def run_sidecar(stdio: trio.abc.Stream, home: Path, lock: host.FileLock) -> None:
    """Runs the daemon on its own stdio, for the one client that started it."""
    async with daemon_at(HomeWatch(home, lock, "sidecar")) as daemon:
        daemon.accept(stdio, is_owner=True)
        await daemon.stop_requested.wait()


@asynccontextmanager
async def daemon_at(watch: HomeWatch) -> AsyncIterator[Daemon]:
    """Runs a daemon with the real agents. A signal to stop, or the loss of the home, asks it to stop."""
    home = watch.home
    gc.freeze()  # What was imported stays for good, so no collection need walk it.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    host.keep_freed_memory()
    host.raise_open_file_limit()
    _log_to(home, watch.is_in_place)
    with host.stop_requests() as requests, installation.keeping_code(home / "eyrie.code"):
        config = read_config(home)
        reserve = Reserve(home / "eyrie.reserve", watch.is_in_place)
        db = open_database(
            str(home / DATABASE_NAME),
            survives_power_loss=config.survives_power_loss,
            home=Home(watch.has_database, watch.is_in_place, reserve),
            may_be_new=not shows_sessions(home),
        )
        watch.note_database()
        with closing(db), reporting_failures():
            builtins = (name for dialect in DIALECTS.values() for name in dialect.builtins)
            check_default_provider(config, home, builtins, agents.stored_providers(db))
            async with open_daemon(db, home, config, DIALECTS) as daemon, trio.open_nursery() as nursery:
                nursery.start_soon(_stop_on_request, requests, daemon)
                nursery.start_soon(_stop_on_loss, watch, db, daemon)
                nursery.start_soon(installation.load_libraries)
                yield daemon
                nursery.cancel_scope.cancel()


@asynccontextmanager
async def open_daemon(
    db: Database,
    home: Path,
    config: Config,
    dialects: Mapping[str, Dialect],
    run_blocking: RunBlocking = trio.to_thread.run_sync,
) -> AsyncIterator[Daemon]:
    """Recovers the home and runs a daemon on it. Leaving the block shuts it down in good order."""
    _stop_orphaned_agents(db)
    db.even_if_full(lambda: set_prices(db, config.prices))
    db.even_if_full(lambda: recover(db))
    await follow_home(db, host.real_path(home / "worktrees"))
    await settle_cut_off_merges(db)
    fail_cut_off_setups(db)
    async with trio.open_nursery() as nursery:
        daemon = Daemon(db, home, config, dialects, nursery, run_blocking, handler_of)
        yield daemon
        await daemon.shut_down()
        nursery.cancel_scope.cancel()


def _stop_orphaned_agents(db: Database) -> None:
    """Stops the agents of a daemon that died. Those of a live daemon, whose home was copied, are spared."""
    roster = ProcessRoster(db)
    remembered = [(session_id, host.ProcessTree(*row)) for session_id, row in roster.remembered()]
    orphans = [(session_id, tree) for session_id, tree in remembered if host.is_abandoned(tree)]
    ended = host.stop_abandoned([tree for _session_id, tree in orphans], TERMINATE_SECONDS)
    for (session_id, _tree), jobs in zip(orphans, ended, strict=True):
        if session_id and jobs:
            with suppress(EyrieError), appending(db, session_id) as log:  # It may have been deleted.
                log.append([jobs_ended(jobs)])
    for _session_id, tree in remembered:
        roster.forget(tree.tag)


async def _stop_on_request(requests: AsyncIterator[object], daemon: Daemon) -> None:
    await anext(requests)
    daemon.stop_requested.set()


async def _stop_on_loss(watch: HomeWatch, db: Database, daemon: Daemon) -> None:
    await watch.wait_until_lost()
    db.checkpoint()  # The database's file may have been parted from its WAL.
    daemon.stop_requested.set()


def _log_to(home: Path, is_in_place: Callable[[], bool]) -> None:
    logging.raiseExceptions = False  # Nobody may be reading stderr, and a full pipe would stall the daemon.
    handler = RotatingFileHandler(
        home / LOG_NAME, maxBytes=_LOG_BYTES_MAX, backupCount=1, encoding="utf-8", delay=True
    )
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    handler.addFilter(lambda _record: is_in_place())
    logging.getLogger("eyrie_trio").addHandler(handler)
