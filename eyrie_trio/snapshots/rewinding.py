"""`session.rewind`: a control run in which the daemon takes back the files, the conversation, or both."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Final, NamedTuple

import trio

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, conflict, invalid
from eyrie_trio.protocol.events import ControlRequested, FilesChanged, SessionRewound
from eyrie_trio.repositories import checkout_of
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.sessions.session import LiveSession
from eyrie_trio.snapshots import writing
from eyrie_trio.snapshots.blobs import Lease
from eyrie_trio.snapshots.diffs import as_event, changes_in
from eyrie_trio.snapshots.keeping import Keeper
from eyrie_trio.snapshots.planning import Plan, plan_undoing
from eyrie_trio.snapshots.records import Record, folders_above, lies_in
from eyrie_trio.snapshots.watching import Watcher
from eyrie_trio.store.db.listing import without_absent
from eyrie_trio.store.entities import runs, sessions
from eyrie_trio.store.entities.sessions import SessionRow
from eyrie_trio.store.log import lineage
from eyrie_trio.store.log.append import Log
from eyrie_trio.store.log.tail import OpenRun
from eyrie_trio.workspace.refusals import refusal
from eyrie_trio.workspace.tree_diffs import name_in, shown_path

_LEAVE_THE_FILES: Final = "Or rewind the conversation alone, with files: false."


class _Wish(NamedTuple):
    session_id: str
    before_run_id: str
    files: bool
    conversation: bool
    paths: Sequence[str] | None


class Rewinder:
    def __init__(self, manager: SessionManager, keeper: Keeper, watcher: Watcher) -> None:
        self._manager = manager
        self._db = manager.services.db
        self._keeper = keeper
        self._watcher = watcher

    async def rewind(
        self,
        session_id: str,
        before_run_id: str,
        files: bool | None = None,
        conversation: bool | None = None,
        paths: Sequence[str] | None = None,
        dry_run: bool | None = None,
    ) -> shapes.Rewound:
        """It is planned twice: so that a refusal leaves no run, and again once the session is claimed."""
        wish = _Wish(session_id, before_run_id, files is not False, conversation is not False, paths)
        if not wish.files and not wish.conversation:
            raise invalid("files", "and conversation cannot both be false")
        if not wish.files and paths is not None:
            raise invalid("paths", "cannot be given with files: false")
        await self._keeper.has_caught_up.wait()
        self._require_free(wish)
        result = shapes.Rewound(files=[])
        if wish.files:
            top, records = self._records(wish)
            with self._lease() as lease:
                result["files"], _ = await changes_in((await _plan(top, records, wish, lease)).record, lease)
        if dry_run:
            return result

        async def job(run_id: str) -> None:
            result["files"] = await self._carry_out(wish, live, run_id)

        def claim(log: Log) -> OpenRun:
            self._require_free(wish)
            args = without_absent(beforeRunId=before_run_id, files=files, conversation=conversation)
            log.begin(ControlRequested("rewind", args), job)
            assert log.run
            return log.run

        async with self._manager.get_or_start(session_id) as live:
            run = await live.inbox.submit(claim)
        await live.until_ended(run)
        if error := runs.get(self._db, run.id).get("error"):
            raise EyrieError.from_wire(error)
        result["runId"] = run.id
        return result

    def _require_free(self, wish: _Wish) -> None:
        session = sessions.require_shown(self._db, wish.session_id)
        runs.get_in_session(self._db, session.id, wish.before_run_id)
        if session.status == "active":
            raise conflict("The session has a run open. Wait for it, or interrupt it.")

    async def _carry_out(self, wish: _Wish, live: LiveSession, run_id: str) -> list[shapes.FileChange]:
        if wish.conversation:
            await live.provider.stop_agent()  # With the commands that those runs left running.
        events = await self._put_files_back(wish, run_id) if wish.files else []

        def finish(log: Log) -> None:
            log.append(events)
            if wish.conversation:
                after_seq = lineage.start_of_run(self._db, wish.before_run_id)
                log.append([SessionRewound(wish.before_run_id, after_seq)])
                self._set_memory(sessions.require(self._db, wish.session_id), log.tail.last_seq)

        await live.inbox.submit(finish)
        return events[0].files if events else []

    def _set_memory(self, session: SessionRow, last_seq: int) -> None:
        """The next agent starts as a fork's would. The old conversation stays, for forks at rewound runs."""
        can_branch = self._manager.services.catalog.known_info(session.provider_id).capabilities["fork"]
        can_branch &= not session.agent_options.ephemeral
        columns = lineage.memory_columns(self._db, session, last_seq, can_branch=can_branch)
        sessions.change(self._db, session.id, **columns)

    async def _put_files_back(self, wish: _Wish, run_id: str) -> list[FilesChanged]:
        top, records = self._records(wish)
        self._watcher.begin(wish.session_id, run_id, {top})
        with self._lease() as lease:
            plan = await _plan(top, records, wish, lease)
            events = await as_event(plan.record, lease)
            self._keeper.keep(run_id, plan.record)  # First, so that a kill cannot cost what is replaced.
            try:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(writing.write, plan.record, plan.kept_folders, lease)
            except (OSError, EyrieError):
                self._keeper.keep(run_id, plan.record._replace(changes=[]))
                raise
        return events

    @contextmanager
    def _lease(self) -> Iterator[Lease]:
        try:
            with self._keeper.blobs.lease() as lease:
                yield lease
        except OSError as error:
            raise EyrieError("storage.failed", f"The files were left as they are: {error}.") from None

    def _records(self, wish: _Wish) -> tuple[str, list[Record]]:
        """The session's checkout, and what the runs changed in it, or as much of that as `paths` chooses."""
        cwd = sessions.require(self._db, wish.session_id).cwd
        if not os.path.isdir(cwd) or not (top := checkout_of(cwd)):
            raise conflict(
                f"{cwd} is not in a git checkout. Rewind the conversation alone, with files: false."
            )
        records, unknown = [], ""
        for run in runs.from_here_on(self._db, wish.before_run_id):
            record = self._keeper.find(run)
            if isinstance(record, str):
                if run["kind"] == "turn":
                    unknown = f"What the run {run['id']} changed is not known. {record}"
            elif record.changes and record.top != top:
                unknown = f"The run {run['id']} worked in another checkout, {shown_path(record.top, '.')}."
            else:
                records.append(record)
        names = {change.name for record in records for change in record.changes}
        if wish.paths is not None:
            chosen = _chosen(top, wish.paths, names)
            return top, [r._replace(changes=[c for c in r.changes if c.name in chosen]) for r in records]
        if unknown and names:
            advice = f"Name those to put back in paths. {_LEAVE_THE_FILES}"
            raise refusal(top, sorted(names), f"{unknown} The others changed", advice)
        if unknown:
            raise conflict(f"{unknown} Rewind the conversation alone, with files: false.")
        return top, records


def _chosen(top: str, paths: Sequence[str], names: set[str]) -> set[str]:
    """A path is a file as `files.changed` gave it, or a folder."""
    by_spelling = {name: name_in(top, shown_path(top, name)) for name in names}
    known = {".", *by_spelling.values(), *(f for name in by_spelling.values() for f in folders_above(name))}
    wanted = {name_in(top, path, "paths") for path in paths}
    if strangers := sorted(wanted - known):
        raise invalid("paths", f"names {strangers[0]!r}, which those runs did not change")
    return {name for name, spelling in by_spelling.items() if "." in wanted or lies_in(spelling, wanted)}


async def _plan(top: str, records: list[Record], wish: _Wish, lease: Lease) -> Plan:
    """Raises if it would cost anyone else's work."""
    plan = await plan_undoing(top, records, lease)
    advice = f"Nothing was touched. Name the files to put back in paths. {_LEAVE_THE_FILES}"
    if wish.paths is None:
        shared = {change.name for record in records if record.is_shared for change in record.changes}
        if at_stake := shared & {*plan.conflicts, *(change.name for change in plan.record.changes)}:
            problem = "Another session, or someone while the daemon was down, may have changed these"
            raise refusal(top, sorted(at_stake), problem, advice)
    if plan.conflicts:
        raise refusal(top, sorted(plan.conflicts), "Later work is in the way of putting these back", advice)
    return plan
