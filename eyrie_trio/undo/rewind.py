"""`session.rewind`: a control run in which the daemon takes back the files, the conversation, or both."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Final, NamedTuple

import attrs
import trio

from eyrie_trio.git import reflog
from eyrie_trio.git.diffs import name_in, refusal, shown_path
from eyrie_trio.git.layout import checkout_of
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, StorageError, conflict, invalid
from eyrie_trio.protocol.events import ControlRequested, FilesChanged, SessionRewound
from eyrie_trio.protocol.limits import CHANGED_FILES_MAX
from eyrie_trio.sessions.live.session import LiveSession
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.store.db.rows import without_absent
from eyrie_trio.store.log import ancestry
from eyrie_trio.store.log.append import Log
from eyrie_trio.store.tables import runs, sessions
from eyrie_trio.store.tables.sessions import SessionRow
from eyrie_trio.undo import restore
from eyrie_trio.undo.blobs import Lease
from eyrie_trio.undo.plan import Plan, plan_undoing
from eyrie_trio.undo.record_store import RecordStore, as_event
from eyrie_trio.undo.recorder import Recorder
from eyrie_trio.undo.records import Kept, Record, folders_above, lies_in

_LEAVE_THE_FILES: Final = "Or rewind the conversation alone, with files: false."
_ONLY_THE_CONVERSATION: Final = "Rewind the conversation alone, with files: false."
_TOGETHER_SECONDS: Final = 0.05  # A refusal waits this long for the prompt that was sent with the rewind.
_WHY_KEPT: Final = {
    Kept.UNCOVERED: "There is no earlier copy: it is ignored, another repository, or outside the checkout.",
    Kept.MOVED_IN: "It was moved in from a place of which there is no copy, so this may be the only one.",
    Kept.DOUBTFUL: "A change to it may be yours, so that change stays.",
    Kept.BROUGHT: "A merge, pull, rebase, reset or switch brought this change.",
}


@attrs.define(eq=False)
class Attempt:
    """A rewind that has been asked for."""

    session_id: str
    error: EyrieError | None = None

    def require_success(self) -> None:
        """For a prompt that waited behind it, and was written for the session as it would be afterwards."""
        if self.error:
            message = f"The prompt was not sent, because the rewind before it failed. {self.error}"
            raise _refused("rewindRefused", conflict(message))


class _RewindRequest(NamedTuple):
    session_id: str
    before_run_id: str
    files: bool
    conversation: bool
    paths: Sequence[str] | None


class Rewinder:
    def __init__(self, manager: SessionManager, keeper: RecordStore, watcher: Recorder) -> None:
        self._manager = manager
        self._db = manager.services.db
        self._keeper = keeper
        self._watcher = watcher
        self._attempts: list[Attempt] = []

    async def rewind(
        self,
        session_id: str,
        before_run_id: str,
        files: bool | None = None,
        conversation: bool | None = None,
        paths: Sequence[str] | None = None,
        dry_run: bool | None = None,
    ) -> shapes.Rewound:
        """Later requests to the session wait for it, so that a prompt sent with it cannot overtake it."""
        wish = _RewindRequest(session_id, before_run_id, files is not False, conversation is not False, paths)
        if dry_run:
            return await self._preview(wish)
        attempt = Attempt(session_id)
        self._attempts.append(attempt)
        try:
            async with self._manager.in_order(session_id):
                try:
                    args = without_absent(beforeRunId=before_run_id, files=files, conversation=conversation)
                    return await self._rewind(wish, args)
                except EyrieError as error:
                    attempt.error = error
                    await trio.sleep(_TOGETHER_SECONDS)
                    raise
        finally:
            self._attempts.remove(attempt)

    def under_way(self, session_id: str) -> list["Attempt"]:
        """The session's rewinds that have been asked for and not yet answered."""
        return [attempt for attempt in self._attempts if attempt.session_id == session_id]

    async def _preview(self, wish: _RewindRequest) -> shapes.Rewound:
        if not wish.files and not wish.conversation:
            raise invalid("files", "and conversation cannot both be false")
        if not wish.files and wish.paths is not None:
            raise invalid("paths", "cannot be given with files: false")
        await self._keeper.has_caught_up.wait()
        self._require_free(wish)
        if not wish.files:
            return {"files": []}
        top, records = self._records(wish)
        with self._lease() as lease:
            plan = await _plan(top, records, wish, lease)
            return _result(top, records, await as_event(plan.record, lease))

    async def _rewind(self, wish: _RewindRequest, args: dict[str, Any]) -> shapes.Rewound:
        """It is planned twice: so that a refusal leaves no run, and again once the session is claimed."""
        result = await self._preview(wish)

        async def job(run_id: str) -> None:
            nonlocal result
            result = await self._carry_out(wish, live, run_id)

        live = await self._manager.open_in_order(wish.session_id)
        run = await live.begin_job(ControlRequested("rewind", args), partial(self._require_free, wish), job)
        await live.until_ended(run)
        if error := runs.get(self._db, run.id).get("error"):
            raise EyrieError.from_wire(error)
        result["runId"] = run.id
        return result

    def _require_free(self, wish: _RewindRequest) -> None:
        session = sessions.require_shown(self._db, wish.session_id)
        runs.get_in_session(self._db, session.id, wish.before_run_id)
        if session.status == "active":
            raise _refused("runOpen", conflict("The session has a run open. Wait for it, or interrupt it."))

    async def _carry_out(self, wish: _RewindRequest, live: LiveSession, run_id: str) -> shapes.Rewound:
        if wish.conversation:
            await live.stop_agent()  # With the commands that those runs left running.
            self._watcher.forget_worktree(wish.session_id)
        top, records = self._records(wish) if wish.files else ("", [])
        events = await self._put_files_back(top, records, wish, run_id) if wish.files else []

        def finish(log: Log) -> None:
            log.append(events)
            if wish.conversation:
                after_seq = ancestry.start_of_run(self._db, wish.before_run_id)
                log.append([SessionRewound(wish.before_run_id, after_seq)])
                self._set_memory(sessions.require(self._db, wish.session_id), log.tail.last_seq)

        await live.submit(finish)
        return _result(top, records, events)

    def _set_memory(self, session: SessionRow, last_seq: int) -> None:
        """The next agent starts as a fork's would. The old conversation stays, for forks at rewound runs."""
        can_branch = self._manager.services.catalog.known_info(session.provider_id).capabilities["fork"]
        can_branch &= not session.agent_options.ephemeral
        columns = ancestry.memory_columns(self._db, session, last_seq, can_branch=can_branch)
        sessions.change(self._db, session.id, **columns)

    async def _put_files_back(
        self, top: str, records: list[Record], wish: _RewindRequest, run_id: str
    ) -> list[FilesChanged]:
        self._watcher.begin_rewind(wish.session_id, run_id)
        with self._lease() as lease:
            plan = await _plan(top, records, wish, lease)
            events = await as_event(plan.record, lease)
            noted = await reflog.note(top, [*{prefix for record in records for prefix in record.heads}])
            # The record is stored first, so that a kill cannot cost what is replaced.
            self._keeper.keep(run_id, plan.record._replace(heads=noted))
            try:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(restore.write, plan.record, plan.kept_folders, lease)
            except (OSError, EyrieError) as error:
                left = error.changes if isinstance(error, restore.PartlyWrittenError) else []
                with suppress(StorageError):  # On a full disk, the user must still hear about the files.
                    self._keeper.keep(run_id, plan.record._replace(changes=left, heads=noted))
                if isinstance(error, EyrieError) and error.code == "resource.conflict":
                    raise _refused("laterWork", error) from None
                raise
        return events

    @contextmanager
    def _lease(self) -> Iterator[Lease]:
        try:
            with self._keeper.blobs.lease() as lease:
                yield lease
        except OSError as error:
            raise EyrieError("storage.failed", f"The files were left as they are: {error}.") from None

    def _records(self, wish: _RewindRequest) -> tuple[str, list[Record]]:
        """The session's checkout, and what the runs changed in it, or as much of that as `paths` chooses."""
        cwd = sessions.require(self._db, wish.session_id).cwd
        if not os.path.isdir(cwd) or not (top := checkout_of(cwd)):
            raise _refused(
                "noCheckout", conflict(f"{cwd} is not in a git checkout. {_ONLY_THE_CONVERSATION}")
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
            chosen = _chosen(top, wish.paths, names.union(*(record.kept for record in records)))
            return top, [r._replace(changes=[c for c in r.changes if c.name in chosen]) for r in records]
        if unknown and names:
            advice = f"Name those to put back in paths. {_LEAVE_THE_FILES}"
            raise _refused("noSnapshot", refusal(top, sorted(names), f"{unknown} The others changed", advice))
        if unknown:
            raise _refused("noSnapshot", conflict(f"{unknown} {_ONLY_THE_CONVERSATION}"))
        return top, records


def _refused(reason: str, error: EyrieError) -> EyrieError:
    return EyrieError(error.code, error.message, {**(error.data or {}), "reason": reason})


def _result(top: str, records: list[Record], events: list[FilesChanged]) -> shapes.Rewound:
    result = shapes.Rewound(files=events[0].files if events else [])
    kept = sorted({name: reason for record in records for name, reason in record.kept.items()}.items())
    if kept:
        result["kept"] = [
            {"path": shown_path(top, name), "reason": _WHY_KEPT[reason]}
            for name, reason in kept[:CHANGED_FILES_MAX]
        ]
    if len(kept) > CHANGED_FILES_MAX or any(event.truncated for event in events):
        result["truncated"] = True
    return result


def _chosen(top: str, paths: Sequence[str], names: set[str]) -> set[str]:
    """A path is a file as `files.changed` gave it, or a folder."""
    by_spelling = {name: name_in(top, shown_path(top, name)) for name in names if not os.path.isabs(name)}
    known = {".", *by_spelling.values(), *(f for name in by_spelling.values() for f in folders_above(name))}
    wanted = {name_in(top, path, "paths") for path in paths}
    if strangers := sorted(wanted - known):
        raise invalid("paths", f"names {strangers[0]!r}, which those runs did not change")
    return {name for name, spelling in by_spelling.items() if "." in wanted or lies_in(spelling, wanted)}


async def _plan(top: str, records: list[Record], wish: _RewindRequest, lease: Lease) -> Plan:
    """Raises if it would cost anyone else's work."""
    plan = await plan_undoing(top, records, lease)
    advice = f"Nothing was touched. Name the files to put back in paths. {_LEAVE_THE_FILES}"
    if plan.moved:
        problem = "A merge, pull, rebase, reset or switch has changed these too, and a rewind could undo that"
        advice = f"Nothing was touched. Use git for these, and name the others in paths. {_LEAVE_THE_FILES}"
        raise _refused("headMoved", refusal(top, sorted(plan.moved), problem, advice))
    if wish.paths is None:
        shared = {change.name for record in records if record.is_shared for change in record.changes}
        if at_stake := shared & {*plan.conflicts, *(change.name for change in plan.record.changes)}:
            problem = "Another session, or someone while the daemon was down, may have changed these"
            raise _refused("shared", refusal(top, sorted(at_stake), problem, advice))
    if plan.conflicts:
        problem = "Later work is in the way of putting these back"
        raise _refused("laterWork", refusal(top, sorted(plan.conflicts), problem, advice))
    return plan
