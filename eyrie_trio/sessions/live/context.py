"""What the parts of a live session share: the daemon's services, its state, and the inbox of its log."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Final, NamedTuple, TypeVar

import attrs
import trio

from eyrie_trio.concurrency import Pulse
from eyrie_trio.processes.run import Environment
from eyrie_trio.protocol.errors import EyrieError, conflict
from eyrie_trio.protocol.events import Body, Notice
from eyrie_trio.providers.common.pacing import Pacer
from eyrie_trio.providers.contract import Agent
from eyrie_trio.sessions.catalog import Catalog
from eyrie_trio.sessions.live.coalescer import Batch, Command, pass_on
from eyrie_trio.sessions.live.state import SessionState
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.files.raw import RawFiles
from eyrie_trio.store.files.uploads import Uploads
from eyrie_trio.store.log.append import Log

_logger = logging.getLogger(__name__)

INBOX_BATCHES_MAX: Final = 2

_Result = TypeVar("_Result")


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


class LiveContext:
    def __init__(self, services: Services, session_id: str, memory: Memory) -> None:
        self.id = session_id
        self.services = services
        self.memory = memory
        self.state = SessionState()
        self.changed = Pulse()  # Fires when `state` may have changed.
        self.committed = Pulse()  # Fires after each commit to the session's log.
        self.agent: Agent | None = None  # The agent, once it has started and until it has stopped.
        self.quiet_since = 0.0  # When the agent was last heard from, or used.
        self._sending_end, self._inbox = trio.open_memory_channel[Batch](INBOX_BATCHES_MAX)
        self._commands: list[Command[Any]] = []
        self._refusal: EyrieError | None = None

    async def send(self, batch: Batch) -> None:
        # The channel closes early only as the nursery ends, and `_refuse_commands` is then called.
        with suppress(trio.ClosedResourceError, trio.BrokenResourceError):
            await pass_on(self._sending_end, batch)

    async def submit(
        self, act: Callable[[Log], _Result], then: Callable[[_Result], None] | None = None
    ) -> _Result:
        """Has the writer run `act` in a transaction, after all that was sent before, and returns its result.

        `then` gets the result straight after the commit, before any other task runs. This is not cancellable.
        """
        if self._refusal:
            raise self._refusal
        command = Command(act, then)
        self._commands.append(command)
        self.state.commands += 1
        try:
            with trio.CancelScope(shield=True):
                await self.send(command)
                result = await command.reply.wait()
        finally:
            self._commands.remove(command)
            self.state.commands -= 1
            self.changed.fire()
        return result

    async def catch_up(self) -> None:
        """Returns once all that was sent has been written, or is held in memory because the disk failed."""
        with suppress(EyrieError):
            await self.submit(lambda _log: None)

    def _refuse_commands(self) -> None:
        """Fails the waiting commands and all later ones, since the writer has ended."""
        self._refusal = self.state.failure or conflict("The session was stopped. Try again.")
        for command in self._commands:
            command.reply.fail(self._refusal)
