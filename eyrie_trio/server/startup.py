"""Starting a daemon: recovering from the last one's end, and running until it has shut down."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from eyrie_trio import host
from eyrie_trio.maintenance.compactor import RunBlocking
from eyrie_trio.processes.commands import jobs_ended
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.providers.common.process import TERMINATE_SECONDS
from eyrie_trio.providers.contract import Dialect
from eyrie_trio.server.config import Config
from eyrie_trio.server.daemon import Daemon
from eyrie_trio.server.methods import handler_of
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.log.append import appending
from eyrie_trio.store.log.recovery import recover
from eyrie_trio.store.tables.agents import ProcessLedger
from eyrie_trio.worktrees.fast_forward import settle_cut_off_merges
from eyrie_trio.worktrees.repair import follow_home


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
    db.even_if_full(lambda: recover(db))
    await follow_home(db, host.real_path(home / "worktrees"))
    await settle_cut_off_merges(db)
    async with trio.open_nursery() as nursery:
        daemon = Daemon(db, home, config, dialects, nursery, run_blocking, handler_of)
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
