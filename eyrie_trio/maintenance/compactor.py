"""The compactor: it compresses finished runs' events and raw files, in steps that no session waits for.

The database records which runs are done, so a pass that is cut off goes on at the next start.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Final

import trio

from eyrie_trio.concurrency import Bell, Chore, Pulse, yield_to_others
from eyrie_trio.protocol.errors import StorageError
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.store.db.database import STORAGE_ERRORS, Commit, storage_error
from eyrie_trio.store.files import xz
from eyrie_trio.store.files.raw import RawCompression
from eyrie_trio.store.log import compression
from eyrie_trio.store.log.compression import FinishedRun, Packer
from eyrie_trio.store.tables import purge

AGE_SECONDS: Final = 3600

_RAW_ROUNDS_MAX: Final = 3  # If an agent keeps printing, its raw file stays uncompressed for now.
_DISK_ERRORS: Final = (OSError, STORAGE_ERRORS, ImportError)  # The last is from a Python without lzma.

RunBlocking = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Runs a function that would hold up the sessions. A real daemon runs it in a thread."""

_logger = logging.getLogger(__name__)


class Compactor(Chore):
    def __init__(
        self, manager: SessionManager, run_blocking: RunBlocking, bell: Bell, pass_ended: Pulse
    ) -> None:
        super().__init__(self._compact_old_runs, partial(_log_failure, "the home"), bell)
        self.pass_ended = pass_ended
        self._manager = manager
        self._db, self._raw_files = manager.services.db, manager.services.raw_files
        self._run_blocking = run_blocking
        self.lock = trio.Lock()  # It is held for one run at a time, or by a backup.
        self._failed_run_ids: set[str] = set()  # Only `compact_all` tries these again.

    def after_commit(self, commit: Commit) -> None:
        """Wakes for a fork or an import, which bring old runs. A live session's runs wait until it ends."""
        if commit.revisions and not all(map(self._manager.find, commit.appended_to)):
            self.wake()

    async def _compact_old_runs(self) -> float | None:
        """Compacts the runs that are old enough, and returns the seconds until the next one is."""
        run, has_compacted = None, False
        while (run := compression.next_run(self._db, run)) and not self._seconds_until_old(run):
            if run.id not in self._failed_run_ids and not self._manager.find(run.session_id):
                await self._compact(run)
                has_compacted = True
            await yield_to_others()
        if has_compacted:
            await self._give_back_pages()
        return self._seconds_until_old(run) if run else None

    def _seconds_until_old(self, run: FinishedRun) -> float:
        return max((run.completed_at - self._db.now()) / 1000 + AGE_SECONDS, 0)

    async def compact_all(self) -> None:
        """Compacts every run that has ended, however recently. A failure is raised after the rest is done."""
        run, failure, began_at = None, None, self._db.now()
        while run := compression.next_run(self._db, run):
            if run.completed_at <= began_at or not self._manager.find(run.session_id):
                failure = await self._compact(run) or failure
            await yield_to_others()
        await self._give_back_pages()
        self._db.checkpoint()
        if failure:
            raise storage_error(failure) if isinstance(failure, _DISK_ERRORS) else failure

    async def _compact(self, run: FinishedRun) -> Exception | None:
        """Compacts a run, and returns any error. A live session's run is not marked done, as it may grow."""
        async with self.lock:
            is_at_rest = not self._manager.find(run.session_id)
            try:
                await self._pack_events(run)
                with suppress(FileNotFoundError):
                    await self._compress_raw(run)
                if is_at_rest:
                    compression.mark_compacted(self._db, run)
            except Exception as error:
                self._failed_run_ids.add(run.id)
                _log_failure(f"run {run.id}", error)
                return error
        return None

    async def _pack_events(self, run: FinishedRun) -> None:
        packer, after_seq = Packer(), run.after_seq
        while batch := compression.next_batch(self._db, run, after_seq):
            if batch.large:
                packed = await self._run_blocking(partial(packer.pack, batch.large))
                compression.store_packed(self._db, run, batch, packed)
            after_seq = batch.through_seq
            await yield_to_others()

    async def _compress_raw(self, run: FinishedRun) -> None:
        raw = RawCompression(self._raw_files, run.session_id, run.id)
        if not raw.begin():
            return
        is_finished = False
        try:
            for block in raw.compressed_so_far():
                raw.write(block)
                await yield_to_others()
            for _ in range(_RAW_ROUNDS_MAX):
                for block in raw.plain_blocks():
                    raw.write(await self._run_blocking(partial(xz.compress, block)))
                await self._run_blocking(raw.sync)
                if is_finished := raw.finish():
                    break
        finally:
            if not is_finished:
                raw.abandon()

    async def _give_back_pages(self) -> None:
        while purge.vacuum_some(self._db):
            await yield_to_others()


def _log_failure(what: str, error: Exception) -> None:
    level = logging.WARNING if isinstance(error, (*_DISK_ERRORS, StorageError)) else logging.ERROR
    _logger.log(level, "Could not compact %s: %s", what, error, exc_info=level == logging.ERROR)
