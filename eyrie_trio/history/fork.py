"""`session.fork`. It copies the log and starts nothing: the agent catches up at the fork's first turn."""

from functools import partial
from typing import Any

from eyrie_trio.board.places import BoardRequest, Place, host_path
from eyrie_trio.history import draft
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, conflict
from eyrie_trio.protocol.events import Notice
from eyrie_trio.sessions import options
from eyrie_trio.store.db.database import Database, to_json
from eyrie_trio.store.db.rows import require_given
from eyrie_trio.store.log import ancestry, copy
from eyrie_trio.store.log.copy import BrokenLogError
from eyrie_trio.store.tables import runs, sessions, tasks, visibility
from eyrie_trio.store.tables.sessions import SessionRow


async def fork(
    request: BoardRequest,
    session_id: str,
    through_run_id: str | None = None,
    provider_id: str | None = None,
    task_id: str | None = None,
    cwd: str | None = None,
    include_rewound: bool | None = None,
) -> shapes.Session:
    db, catalog, uploads, *_ = request.services
    original = sessions.require(db, session_id)
    require_given(db, task=task_id)
    provider_id = provider_id or original.provider_id
    can_branch = catalog.known_info(provider_id).capabilities["fork"] and provider_id == original.provider_id
    can_branch = can_branch and not original.agent_options.ephemeral  # Its agent has kept no conversation.
    through_seq = _fork_point(db, original, through_run_id)

    kept, refused = original.agent_options, list[str]()
    if provider_id != original.provider_id:
        kept, refused = options.for_other_provider(catalog, provider_id, kept)
    if "ephemeral" in refused:
        raise EyrieError("provider.unsupported", f"{provider_id} cannot keep a session out of its history.")
    if "policy" in refused:
        message = f"{provider_id} cannot keep the policy's deny rules. Clear the policy, or fork to another."
        raise EyrieError("provider.unsupported", message)
    if kept.policy:
        catalog.entry(provider_id).dialect.check_options(kept)
    columns: dict[str, Any] = ancestry.memory_columns(db, original, through_seq, can_branch=can_branch)
    columns |= {"title": original.title, "suggested_title": original.suggested_title}
    columns |= {"options": to_json(kept.stored()), "read_seq": sessions.get(db, session_id)["readSeq"]}

    place: Place = partial(_beside, db, original)
    if task_id or cwd:
        own_dirs = [bound["path"] for bound in tasks.working_dirs(db, original.task_id)]
        if cwd and not task_id and host_path("cwd", cwd) in own_dirs:
            task_id = original.task_id
        place = request.places.choose(task_id, cwd, is_ephemeral=kept.ephemeral)

    def after_run(original_run_id: str, run_id: str) -> None:
        runs.copy(db, original_run_id, run_id)
        if can_branch:
            ancestry.copy_checkpoint(db, original_run_id, run_id)

    def read_upload(upload_id: str) -> bytes:
        return uploads.get(session_id, upload_id)["data"]

    excerpt = draft.Excerpt(db, original, through_seq, include_rewound=bool(include_rewound))
    with draft.begin(request, provider_id) as draft_id:
        try:
            await draft.copy_log(request, draft_id, excerpt.batches(), read_upload, after_run)
        except BrokenLogError as error:
            message = f"The session's log is damaged: {error}. Fork an earlier run."
            raise EyrieError("storage.failed", message) from None
        if refused:
            text = f"These options were left behind, as {provider_id} cannot take them: {', '.join(refused)}."
            with copy.writing_draft(db, draft_id) as log:
                log.append([Notice("warning", "options.dropped", text)])
        for name in ("read_seq", "inherited_seq"):
            columns[name] = columns[name] and excerpt.new_seq(columns[name])
        request.manager.share_secrets(session_id, draft_id)
        return draft.reveal(request, draft_id, place, forked_from=session_id, updated_at=db.now(), **columns)


def _beside(db: Database, original: SessionRow, _id: str, _title: str | None) -> dict[str, str | None]:
    """Places a fork in the original's task and directory, even if the task no longer has that directory."""
    if original.task_id:
        visibility.require_shown(db, "task", original.task_id)
    elif original.project_id:
        visibility.require_shown(db, "project", original.project_id)
    return {
        "task_id": original.task_id or None,
        "project_id": original.project_id or None,
        "cwd": original.cwd,
    }


def _fork_point(db: Database, original: SessionRow, run_id: str | None) -> int:
    run_id = run_id or ancestry.last_finished_run_id(db, original)
    if run_id is None:
        raise conflict("The session has no finished run to fork at. Wait for one, or create a new session.")
    if runs.get_in_session(db, original.id, run_id)["status"] == "running":
        raise conflict(f"The run {run_id!r} has not finished. Wait for it, or fork at an earlier one.")
    return ancestry.end_of_run(db, original, run_id)
