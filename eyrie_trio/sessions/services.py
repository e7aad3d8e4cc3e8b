"""What a live session is given: what all sessions share, and what outlasts its nursery."""

from collections.abc import Mapping
from typing import NamedTuple

import attrs

from eyrie_trio.concurrency import Pulse
from eyrie_trio.sessions.catalog import Catalog
from eyrie_trio.sessions.hooks import Hooks
from eyrie_trio.sessions.pacing import Pacer
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.files.raw import RawFiles
from eyrie_trio.store.files.uploads import Uploads

Environment = Mapping[str, str] | None
"""A client's. None is the daemon's own."""


class Services(NamedTuple):
    db: Database
    catalog: Catalog
    uploads: Uploads
    raw_files: RawFiles
    idle_seconds: float
    pacer: Pacer
    hooks: Hooks
    agent_idle: Pulse


@attrs.define
class Memory:
    """What outlasts an agent's process but must never reach the disk."""

    secrets: set[str] = attrs.Factory(set)
    environment: Environment = None  # Of the latest client to ask for a run.
    queued: dict[str, Environment] = attrs.Factory(dict)  # By the id of the prompt that it queued.
    has_failed: bool = False  # Its last run did, so an automatic prompt may follow.

    @property
    def is_worth_keeping(self) -> bool:
        return bool(self.secrets or any(self.queued.values()) or (self.has_failed and self.environment))
