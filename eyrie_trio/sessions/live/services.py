"""What a live session is given: what all sessions share, and what outlasts its nursery."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import attrs
import trio

from eyrie_trio.concurrency import Pulse
from eyrie_trio.processes.run import Environment
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import Body, Notice
from eyrie_trio.providers.common.pacing import Pacer
from eyrie_trio.sessions.catalog import Catalog
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.files.raw import RawFiles
from eyrie_trio.store.files.uploads import Uploads

_logger = logging.getLogger(__name__)


class Hook(NamedTuple):
    """A step that is awaited before or after a run.

    `act` takes the ids of the session and the run, and returns events to log in that run.
    """

    purpose: str  # It completes "The daemon could not …".
    seconds_max: float
    act: Callable[[str, str], Awaitable[Sequence[Body]]]


class Hooks(NamedTuple):
    before_start: list[Hook]
    """These run in order before an agent is started for a turn or a control run.

    A hook is cancelled if the run ends first, and can end the run by returning a `RunCompleted`. For an agent
    that starts without a run, the run's id is empty, and only such a failure counts.
    """
    before_prompt: list[Hook]
    """These follow the same rules, but run while the agent starts."""
    before_ending: list[Hook]
    """These run when a run that an agent had ends in any way, and when a background run ends by itself."""


async def run_hook(hook: Hook, session_id: str, run_id: str) -> Sequence[Body]:
    """Returns the hook's events. A hook that fails or is late gives a notice, and the run goes on."""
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
    running_max: int | None


@attrs.define
class Memory:
    """What is remembered of a session between its agent's processes, and must never reach the disk."""

    secrets: set[str] = attrs.Factory(set)
    environment: Environment = None  # The environment of the client that last asked for a run.
    queued: dict[str, Environment] = attrs.Factory(dict)  # The environment for each queued prompt.
    has_failed: bool = False  # Whether the last run failed, so that an automatic prompt may follow.

    @property
    def is_worth_keeping(self) -> bool:
        return bool(self.secrets or any(self.queued.values()) or (self.has_failed and self.environment))
