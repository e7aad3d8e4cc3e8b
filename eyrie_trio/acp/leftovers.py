"""Sessions that an editor opened and nobody used. Zed opens one whenever it shows its agent panel.

Such a session is archived when its editor leaves, and deleted a week later. It is not deleted at once,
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
from eyrie_trio.protocol.shapes import Session

KEPT_SECONDS: Final = 7 * 24 * 3600

_HOLDER: Final = "acpPid"  # The key in a session's metadata of the `eyrie acp` that has it open.
_EXIT_SECONDS: Final = 0.02


def mark() -> dict[str, int]:
    """The metadata of a session that this process opens for its editor."""
    return {_HOLDER: os.getpid()}


def is_unused(session: Session) -> bool:
    pid = session.get("metadata", {}).get(_HOLDER)
    is_marked = isinstance(pid, int) and 0 < pid < 2**31
    return is_marked and not (session.get("lastRunId") or session.get("title") or session["queue"]["items"])


async def is_abandoned(session: Session) -> bool:
    """Whether the session is unused and its `eyrie acp` is gone. Zed ends that process with a kill."""
    if is_unused(session):
        with trio.move_on_after(_EXIT_SECONDS):
            await host.wait_for_exit(session["metadata"][_HOLDER])
            return True
    return False


async def put_away(eyrie: Client, session_id: str) -> None:
    """Archives the session with its task, unless somebody has used either."""
    with suppress(EyrieError):  # It is gone, or the daemon is. A later sweep tries again.
        if await _is_disposable(eyrie, session := await eyrie.session.get(session_id)):
            await eyrie.task.archive(session["taskId"])


async def take_back(eyrie: Client, session: Session) -> Session:
    """Undoes `put_away` for a session that the editor opens again."""
    if not is_unused(session):
        return session
    if "archivedAt" in session:
        await eyrie.task.restore(session["taskId"])
    return await eyrie.session.update(session["id"], metadata=mark())


async def sweep(eyrie: Client) -> None:
    """Puts away the sessions of an `eyrie acp` that was killed, and deletes those put away long ago."""
    with suppress(EyrieError):
        listing = await eyrie.session.list(include_archived=True, limit=LIST_ITEMS_MAX)
        for session in filter(is_unused, listing["items"]):
            if "archivedAt" not in session:
                if await is_abandoned(await eyrie.session.get(session["id"])):  # As it is by now.
                    await put_away(eyrie, session["id"])
            elif time.time() - session["archivedAt"] / 1000 > KEPT_SECONDS:
                await _delete(eyrie, session["id"])


async def _delete(eyrie: Client, session_id: str) -> None:
    session = await eyrie.session.get(session_id)
    if await _is_disposable(eyrie, session) and "archivedAt" in session:
        await eyrie.task.delete(session["taskId"])


async def _is_disposable(eyrie: Client, session: Session) -> bool:
    """Whether the session is unused, and its task is still as `session.create` made it."""
    if not is_unused(session):
        return False
    task = await eyrie.task.get(session["taskId"])
    sessions = await eyrie.session.list(task_id=task["id"], include_archived=True, limit=2)
    subtasks = await eyrie.task.list(parent_id=task["id"], include_archived=True, limit=1)
    return (
        len(sessions["items"]) == 1
        and task["title"] == (os.path.basename(session["cwd"]) or session["cwd"])
        and [folder["path"] for folder in task["workingDirs"]] == [session["cwd"]]
        and not (subtasks["items"] or task["labelIds"] or task.get("description") or task.get("metadata"))
    )
