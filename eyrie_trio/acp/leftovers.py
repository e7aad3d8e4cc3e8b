"""Sessions that an editor opened and nobody used. Zed opens one whenever it shows its agent panel.

Such a session is archived when its last editor leaves, and deleted a week later. It is not deleted at once,
because some clients, such as acpx, make a session in one process and send its first prompt from the next.
"""

import os
import time
from contextlib import suppress
from typing import Final

import trio

from eyrie_trio import host
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.protocol.limits import LIST_ITEMS_MAX
from eyrie_trio.protocol.option_shapes import ShownOptions
from eyrie_trio.protocol.shapes import Session

KEPT_SECONDS: Final = 7 * 24 * 3600

# These two are keys in a session's metadata.
_HOLDERS: Final = "eyrie.acpPids"  # The pid of each `eyrie acp` that has the session open.
_PUT_AWAY: Final = "eyrie.putAwayAt"  # The `archivedAt` that we gave it, or 0 while we are archiving it.
_NOT_FROM_EDITORS: Final = ShownOptions.__annotations__.keys() - {"model", "sessionConfig", "mcpServers"}
_EXIT_SECONDS: Final = 0.02
NEW_METADATA: Final = {_HOLDERS: [os.getpid()]}


def is_unused(session: Session) -> bool:
    """Whether an editor made the session, and nobody has used, set up, archived or restored it."""
    metadata = session.get("metadata", {})
    pids = metadata.get(_HOLDERS)
    return (
        isinstance(pids, list)
        and all(isinstance(pid, int) and 0 < pid < 2**31 for pid in pids)
        and metadata.keys() == ({_HOLDERS, _PUT_AWAY} if "archivedAt" in session else {_HOLDERS})
        and metadata.get(_PUT_AWAY, 0) in (0, session.get("archivedAt"))
        and not any(map(session.get, ("lastRunId", "title", *_NOT_FROM_EDITORS)))
        and not session["queue"]["items"]
    )


async def is_abandoned(eyrie: Client, session: Session) -> bool:
    """Whether the session is disposable and no editor has it open."""
    return await is_disposable(eyrie, session) and not await _holders(session)


async def leave(eyrie: Client, session_id: str) -> None:
    """Archives an unused session with its task, unless another editor has it open."""
    with suppress(EyrieError):  # It is gone, or the daemon is. A later sweep tries again.
        if is_unused(session := await eyrie.session.get(session_id)):
            others = [pid for pid in await _holders(session) if pid != os.getpid()]
            await eyrie.session.update(session_id, metadata={_HOLDERS: others})
            await _archive_if_abandoned(eyrie, session_id)


async def take_back(eyrie: Client, session: Session) -> Session:
    """Undoes `leave` for a session that the editor opens again."""
    if not is_unused(session):
        return session
    if "archivedAt" in session:
        await eyrie.task.restore(session["taskId"])
    holders = sorted({*await _holders(session), os.getpid()})
    return await eyrie.session.update(session["id"], metadata={_HOLDERS: holders, _PUT_AWAY: None})


async def sweep(eyrie: Client) -> None:
    """Archives what an `eyrie acp` left when Zed killed it, and deletes what was archived a week ago."""
    with suppress(EyrieError):
        listing = await eyrie.session.list(include_archived=True, limit=LIST_ITEMS_MAX)
        for session in filter(is_unused, listing["items"]):
            if "archivedAt" not in session:
                await _archive_if_abandoned(eyrie, session["id"])
            elif time.time() - session["archivedAt"] / 1000 > KEPT_SECONDS:
                latest = await eyrie.session.get(session["id"])
                if await is_disposable(eyrie, latest) and latest["metadata"].get(_PUT_AWAY):
                    await eyrie.task.delete(session["taskId"])


async def _archive_if_abandoned(eyrie: Client, session_id: str) -> None:
    session = await eyrie.session.get(session_id)
    if "archivedAt" not in session and await is_abandoned(eyrie, session):
        # A first mark lets the next editor take the session back, even if we are killed before the second.
        await eyrie.session.update(session_id, metadata={_PUT_AWAY: 0})
        task = await eyrie.task.archive(session["taskId"])
        await eyrie.session.update(session_id, metadata={_PUT_AWAY: task["archivedAt"]})


async def _holders(session: Session) -> list[int]:
    """The processes that have this unused session open and still run."""
    running = []
    for pid in session["metadata"][_HOLDERS]:
        with trio.move_on_after(_EXIT_SECONDS) as waiting:
            await host.wait_for_exit(pid)
        if waiting.cancelled_caught:
            running.append(pid)
    return running


async def is_disposable(eyrie: Client, session: Session) -> bool:
    """Whether the session is unused, and its task is still as `session.create` made it."""
    if not is_unused(session):
        return False
    task = await eyrie.task.get(session["taskId"])
    sessions = await eyrie.session.list(task_id=task["id"], include_archived=True, limit=2)
    subtasks = await eyrie.task.list(parent_id=task["id"], include_archived=True, limit=1)
    return (
        len(sessions["items"]) == 1
        and not subtasks["items"]
        and task["title"] == (os.path.basename(session["cwd"]) or session["cwd"])
        and task["status"] == "todo"
        and [folder["path"] for folder in task["workingDirs"]] == [session["cwd"]]
        and not any(map(task.get, ("parentId", "priority", "labelIds", "description", "metadata")))
    )
