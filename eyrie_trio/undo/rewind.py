"""`session.rewind`: a control run in which the daemon takes back the files, the conversation, or both."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Final

import attrs
import trio

from eyrie_trio.git import reflog
from eyrie_trio.git.diffs import name_in, refusal, shown_path
from eyrie_trio.git.layout import checkout_of, folders_above, lies_in
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, StorageError, invalid
from eyrie_trio.protocol.events import ControlRequested, FilesChanged, SessionRewound
from eyrie_trio.protocol.limits import CHANGED_FILES_MAX
from eyrie_trio.protocol.scalars import without_absent
from eyrie_trio.sessions.live.session import LiveSession
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.store.log import ancestry
from eyrie_trio.store.log.append import Log
from eyrie_trio.store.tables import runs, sessions
from eyrie_trio.store.tables.sessions import SessionRow
from eyrie_trio.undo import restore
from eyrie_trio.undo.blobs import Lease
from eyrie_trio.undo.plan import Plan, plan_undoing
from eyrie_trio.undo.record_store import RecordStore, as_event
from eyrie_trio.undo.recorder import Recorder
from eyrie_trio.undo.records import Kept, Record
from eyrie_trio.worktrees.manager import Worktrees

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
class _Asked:
    """A rewind that has been asked for and not yet answered."""

    session_id: str
    before_run_id: str
    files: bool
    conversation: bool
    paths: Sequence[str] | None
    error: EyrieError | None = None

    def require_success(self) -> None:
        """Refuses a prompt that waited behind a failed rewind, as it was meant for the rewound session."""
        if self.error:
            message = f"The prompt was not sent, because the rewind before it failed. {self.error}"
            raise _refused("rewindRefused", message)


class Rewinder:
    def __init__(
        self, manager: SessionManager, store: RecordStore, recorder: Recorder, worktrees: Worktrees
    ) -> None:
        self._manager = manager
        self._worktrees = worktrees
        self._db, self._catalog = manager.services.db, manager.services.catalog
        self._store = store
        self._recorder = recorder
        self._unanswered: list[_Asked] = []

    async def rewind(
        self,
        session_id: str,
        before_run_id: str,
        files: bool | None = None,
        conversation: bool | None = None,
        paths: Sequence[str] | None = None,
        dry_run: bool | None = None,
    ) -> shapes.Rewound:
        """Answers `session.rewind`. Later requests to the session wait, so a prompt cannot overtake it."""
        asked = _Asked(session_id, before_run_id, files is not False, conversation is not False, paths)
        if dry_run:
            return await self._preview(asked)
        self._unanswered.append(asked)
        try:
            async with self._manager.in_order(session_id):
                try:
                    args = without_absent(beforeRunId=before_run_id, files=files, conversation=conversation)
                    return await self._rewind(asked, args)
                except EyrieError as error:
                    asked.error = error
                    await trio.sleep(_TOGETHER_SECONDS)
                    raise
        finally:
            self._unanswered.remove(asked)

    def checks_for(self, session_id: str) -> list[Callable[[], None]]:
        """Returns a check for each of the session's unanswered rewinds, which raises if that has failed."""
        return [asked.require_success for asked in self._unanswered if asked.session_id == session_id]

    async def _preview(self, asked: _Asked) -> shapes.Rewound:
        if not asked.files and not asked.conversation:
            raise invalid("files", "and conversation cannot both be false")
        if not asked.files and asked.paths is not None:
            raise invalid("paths", "cannot be given with files: false")
        await self._store.has_caught_up.wait()
        self._require_free(asked)
        if not asked.files:
            return {"files": []}
        top, records = self._find_records(asked)
        with self._lease() as lease:
            plan = await _plan(top, records, asked, lease)
            return _result(top, records, await as_event(plan.record, lease))

    async def _rewind(self, asked: _Asked, args: dict[str, Any]) -> shapes.Rewound:
        """Plans the rewind before its run begins, so that a refusal leaves no run. The run plans it again."""
        result = await self._preview(asked)

        async def job(run_id: str) -> None:
            nonlocal result
            result = await self._carry_out(asked, live, run_id)

        live = await self._manager.open_in_order(asked.session_id)
        run = await live.begin_job(ControlRequested("rewind", args), partial(self._require_free, asked), job)
        await live.until_ended(run)
        if error := runs.get(self._db, run.id).get("error"):
            raise EyrieError.from_wire(error)
        result["runId"] = run.id
        return result

    def _require_free(self, asked: _Asked) -> None:
        session = sessions.require_shown(self._db, asked.session_id)
        runs.get_in_session(self._db, session.id, asked.before_run_id)
        if session.status == "active":
            raise _refused("runOpen", "The session has a run open. Wait for it, or interrupt it.")

    async def _carry_out(self, asked: _Asked, live: LiveSession, run_id: str) -> shapes.Rewound:
        await self._worktrees.wait_for_changes(asked.session_id)
        if asked.conversation:
            await live.stop_agent()  # This also ends the commands that those runs left running.
            self._recorder.forget_worktree(asked.session_id)
        top, records = self._find_records(asked) if asked.files else ("", [])
        events = await self._put_files_back(top, records, asked, run_id) if asked.files else []

        def finish(log: Log) -> None:
            log.append(events)
            if asked.conversation:
                after_seq = ancestry.start_of_run(self._db, asked.before_run_id)
                log.append([SessionRewound(asked.before_run_id, after_seq)])
                self._branch_conversation(sessions.require(self._db, asked.session_id), log.tail.last_seq)

        await live.submit(finish)
        return _result(top, records, events)

    def _branch_conversation(self, session: SessionRow, last_seq: int) -> None:
        """Makes the next agent start as a fork's would. The old conversation is kept for later forks."""
        can_branch = self._catalog.known_info(session.provider_id).capabilities["fork"]
        can_branch &= not session.agent_options.ephemeral
        columns = ancestry.memory_columns(self._db, session, last_seq, can_branch=can_branch)
        sessions.change(self._db, session.id, **columns)

    async def _put_files_back(
        self, top: str, records: list[Record], asked: _Asked, run_id: str
    ) -> list[FilesChanged]:
        self._recorder.begin_rewind(asked.session_id, run_id)
        with self._lease() as lease:
            plan = await _plan(top, records, asked, lease)
            events = await as_event(plan.record, lease)
            noted = await reflog.note(top, [*{prefix for record in records for prefix in record.heads}])
            # The record is stored first, so that a kill cannot cost what is replaced.
            self._store.keep(run_id, plan.record._replace(heads=noted))
            try:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(restore.write, plan.record, plan.kept_folders, lease)
            except (OSError, EyrieError) as error:
                left = error.changes if isinstance(error, restore.PartlyWrittenError) else []
                with suppress(StorageError):  # On a full disk, the user must still hear about the files.
                    self._store.keep(run_id, plan.record._replace(changes=left, heads=noted))
                raise
        return events

    @contextmanager
    def _lease(self) -> Iterator[Lease]:
        try:
            with self._store.blobs.lease() as lease:
                yield lease
        except OSError as error:
            raise EyrieError("storage.failed", f"The files were left as they are: {error}.") from None

    def _find_records(self, asked: _Asked) -> tuple[str, list[Record]]:
        """Returns the session's checkout and the runs' records, narrowed to `paths` if that is given."""
        cwd = sessions.require(self._db, asked.session_id).cwd
        if not os.path.isdir(cwd) or not (top := checkout_of(cwd)):
            raise _refused("noCheckout", f"{cwd} is not in a git checkout. {_ONLY_THE_CONVERSATION}")
        records, unknown = [], ""
        for run in runs.from_here_on(self._db, asked.before_run_id):
            record = self._store.find(run)
            if isinstance(record, str):
                if run["kind"] == "turn":
                    unknown = f"What the run {run['id']} changed is not known. {record}"
            elif record.changes and record.top != top:
                unknown = f"The run {run['id']} worked in another checkout, {shown_path(record.top, '.')}."
            else:
                records.append(record)
        names = {change.name for record in records for change in record.changes}
        if asked.paths is not None:
            chosen = _names_chosen_by(top, asked.paths, names.union(*(record.kept for record in records)))
            return top, [r._replace(changes=[c for c in r.changes if c.name in chosen]) for r in records]
        if unknown and names:
            advice = f"Name those to put back in paths. {_LEAVE_THE_FILES}"
            raise refusal(top, sorted(names), f"{unknown} The others changed", advice, "noSnapshot")
        if unknown:
            raise _refused("noSnapshot", f"{unknown} {_ONLY_THE_CONVERSATION}")
        return top, records


def _refused(reason: str, message: str) -> EyrieError:
    return EyrieError("resource.conflict", message, {"reason": reason})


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


def _names_chosen_by(top: str, paths: Sequence[str], names: set[str]) -> set[str]:
    """Returns the names that `paths` selects. A path is a folder, or a file as `files.changed` gave it."""
    by_spelling = {name: name_in(top, shown_path(top, name)) for name in names if not os.path.isabs(name)}
    known = {".", *by_spelling.values(), *(f for name in by_spelling.values() for f in folders_above(name))}
    wanted = {name_in(top, path, "paths") for path in paths}
    if unknown := sorted(wanted - known):
        raise invalid("paths", f"names {unknown[0]!r}, which those runs did not change")
    return {name for name, spelling in by_spelling.items() if "." in wanted or lies_in(spelling, wanted)}


async def _plan(top: str, records: list[Record], asked: _Asked, lease: Lease) -> Plan:
    """Plans the rewind, and refuses it if it would undo anyone else's work."""
    plan = await plan_undoing(top, records, lease)
    advice = f"Nothing was touched. Name the files to put back in paths. {_LEAVE_THE_FILES}"
    if plan.moved:
        problem = "A merge, pull, rebase, reset or switch has changed these too, and a rewind could undo that"
        advice = f"Nothing was touched. Use git for these, and name the others in paths. {_LEAVE_THE_FILES}"
        raise refusal(top, sorted(plan.moved), problem, advice, "headMoved")
    if asked.paths is None:
        shared = {change.name for record in records if record.is_shared for change in record.changes}
        if at_stake := shared & {*plan.conflicts, *(change.name for change in plan.record.changes)}:
            problem = "Another session, or someone while the daemon was down, may have changed these"
            raise refusal(top, sorted(at_stake), problem, advice, "shared")
    if plan.conflicts:
        problem = "Later work is in the way of putting these back"
        raise refusal(top, sorted(plan.conflicts), problem, advice, "laterWork")
    return plan
