"""What a live session is given: what all sessions share, and what outlasts its nursery."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

import attrs
import trio

from eyrie_trio.concurrency import Pulse
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import Body, Notice
from eyrie_trio.sessions.catalog import Catalog
from eyrie_trio.sessions.live.pacing import Pacer
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.files.raw import RawFiles
from eyrie_trio.store.files.uploads import Uploads

_logger = logging.getLogger(__name__)

Environment = Mapping[str, str] | None
"""A client's. None is the daemon's own."""


# What is awaited round a run: before its prompt goes out, and before its ending is written.


class Hook(NamedTuple):
    """`act` is given a session's id and a run's, and returns what to log in that run."""

    purpose: str  # It completes "The daemon could not …".
    seconds_max: float
    act: Callable[[str, str], Awaitable[Sequence[Body]]]


class Hooks(NamedTuple):
    before_start: list[Hook]
    """For turns and the agent's control runs, in order, and before any process is started for one.

    They are cancelled if the run ends first, and one can end it by returning its `RunCompleted`.
    Before an agent that is started with no run, the run's id is empty, and only such a failure counts.
    """
    before_prompt: list[Hook]
    """The same, but while the agent starts."""
    before_ending: list[Hook]
    """For each run that an agent has had, however it ends, and for background runs that end by themselves."""


async def run_hook(hook: Hook, session_id: str, run_id: str) -> Sequence[Body]:
    """A hook that fails or is late costs a notice, never the run."""
    try:
        with trio.fail_after(hook.seconds_max):
            bodies = await hook.act(session_id, run_id)
    except Exception as error:
        if not isinstance(error, EyrieError | trio.TooSlowError):
            _logger.exception("A hook of session %s failed", session_id)
        cause = f"It took over {hook.seconds_max:g} s." if isinstance(error, trio.TooSlowError) else error
        bodies = [Notice("warning", "step.failed", f"The daemon could not {hook.purpose}. {cause}")]
    for body in bodies:
        body.run_id = run_id
    return bodies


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
