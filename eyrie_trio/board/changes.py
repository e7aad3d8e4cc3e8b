"""`changes.subscribe`. A subscription remembers only which entities changed, and reads each to send it."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, Final
from weakref import WeakSet

from eyrie_trio.concurrency import Pulse
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import UNSENT_CHANGES_MAX
from eyrie_trio.protocol.shapes import EndReason
from eyrie_trio.sessions.subscriptions import Subscriber, Subscription
from eyrie_trio.store.db import rows
from eyrie_trio.store.db.database import Commit, Database
from eyrie_trio.store.tables import projects, sessions, tasks, worktrees

_BATCH_CHANGES: Final = 100

_LOADERS: Final[dict[str, Callable[[Database, str], Any]]] = {
    "project": projects.get,
    "task": tasks.get,
    "label": tasks.get_label,
    "repo": projects.get_repo,
    "worktree": worktrees.get,
    "session": sessions.get,
}


class _Follower:
    def __init__(self, project_id: str | None) -> None:
        self.project_id = project_id
        self.unsent: dict[tuple[str, str], int] = {}  # Lowest revision first.
        self.ending: EndReason | None = None
        self.pulse = Pulse()

    def note(self, entity: tuple[str, str], revision: int) -> None:
        if self.ending:
            return
        self.unsent.pop(entity, None)
        self.unsent[entity] = revision
        if len(self.unsent) > UNSENT_CHANGES_MAX:
            self.unsent.clear()
            self.ending = "overflow"
        self.pulse.fire()

    def end(self, reason: EndReason) -> None:
        self.ending = self.ending or reason
        self.pulse.fire()


class Changes:
    def __init__(self, db: Database) -> None:
        self._db = db
        # The set is weak so that a follower is dropped if the connection refuses its subscription.
        self._followers: WeakSet[_Follower] = WeakSet()

    def subscribe(self, project_id: str | None = None) -> Subscription:
        rows.require_given(self._db, project=project_id)
        follower = _Follower(project_id)
        self._followers.add(follower)
        return partial(self._follow, follower)

    def after_commit(self, commit: Commit) -> None:
        if not commit.revisions or not (followers := list(self._followers)):
            return
        is_filtered = any(follower.project_id for follower in followers)
        unseen = {("session", session_id) for session_id in sessions.ephemeral_ids(self._db)}
        for entity, revision in sorted(commit.revisions.items(), key=lambda change: change[1]):
            if entity in unseen:
                continue
            project_ids = rows.project_ids_of(self._db, *entity) if is_filtered else []
            for follower in followers:
                if follower.project_id is None or follower.project_id in project_ids:
                    follower.note(entity, revision)
        for follower in followers:
            project_id = follower.project_id or ""
            if ("project", project_id) in commit.revisions and not self._load("project", project_id):
                follower.end("deleted")

    def close(self) -> None:
        """Has each subscription end once it has sent every change."""
        for follower in self._followers:
            follower.end("shutdown")

    async def _follow(self, follower: _Follower, subscriber: Subscriber) -> EndReason:
        try:
            while True:
                await follower.pulse.until(lambda: follower.unsent or follower.ending)
                await subscriber.wait_for_room()
                if changes := self._take_batch(follower):
                    subscriber.notify("changes", {"changes": changes})
                elif follower.ending:
                    return follower.ending
        finally:
            self._followers.discard(follower)

    def _take_batch(self, follower: _Follower) -> list[shapes.Change]:
        changes: list[shapes.Change] = []
        entity: Any
        for entity, entity_id in list(islice(follower.unsent, _BATCH_CHANGES)):
            revision = follower.unsent.pop((entity, entity_id))
            change = shapes.Change(entity=entity, id=entity_id, revision=revision)
            if value := self._load(entity, entity_id):
                change["value"] = value
            changes.append(change)
        return changes

    def _load(self, entity: str, entity_id: str) -> Any:
        try:
            return _LOADERS[entity](self._db, entity_id)
        except EyrieError as error:
            if error.code != f"{entity}.notFound":
                raise
            return None
