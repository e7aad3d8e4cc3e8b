"""The provider task: it starts the session's agent when there is work, gives it orders, and lets it go."""

import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Final, NamedTuple

import trio

from eyrie_trio.concurrency import Pulse
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import BACKGROUND, Body, Notice, RunCompleted
from eyrie_trio.protocol.options import OPTIONS, AgentOptions
from eyrie_trio.protocol.signals import AgentStopped
from eyrie_trio.providers.contract import Agent, ContextLostError, Launch, Line
from eyrie_trio.sessions import prompts, transcript
from eyrie_trio.sessions.capture import RawCapture
from eyrie_trio.sessions.services import Services
from eyrie_trio.store.db.database import reporting_failures
from eyrie_trio.store.entities.queue import UserPrompt
from eyrie_trio.store.log import lineage
from eyrie_trio.store.log.append import Claim, Log
from eyrie_trio.store.log.tail import OpenRun

INTERRUPT_SECONDS: Final = 5.0
ORDER_SECONDS: Final = 120.0

_EARLY_NOTICES_KEPT: Final = 16
_CONTEXT_LOST: Final = "The agent no longer has this conversation, so it goes on without the earlier turns."

_logger = logging.getLogger(__name__)


class Order(NamedTuple):
    """One call to the agent. Orders are carried out one at a time, in the order they were committed."""

    run_id: str | None
    carry_out: Callable[[Agent], Awaitable[object]]
    begins_run: bool = False


class Driver:
    def __init__(
        self,
        services: Services,
        session_id: str,
        secrets: Collection[str],
        say: Callable[[Sequence[Body]], Awaitable[None]],
    ) -> None:
        self.agent: Agent | None = None
        self.open_run: OpenRun | None = None
        self.changed = Pulse()
        self._services = services
        self._session_id = session_id
        self._secrets = secrets
        self._say = say
        self._orders: deque[Order] = deque()
        self._lifetime = trio.CancelScope()
        self._is_dismissed = False
        self._capture: RawCapture | None = None
        self._settings: AgentOptions | None = None  # The agent's, as far as is known.
        self._latest_run_id: str | None = None
        self._given_run_id = ""
        self._stopping: str | None = None  # The run being interrupted, or BACKGROUND.
        self._early_notices: deque[Body] = deque(maxlen=_EARLY_NOTICES_KEPT)
        self._quiet_since = 0.0

    # What the session asks of it. None of these waits.

    def follow(self, log: Log) -> None:
        """Acts on a commit."""
        if log.has_changed_settings:
            self._settings = None
        if log.run != self.open_run:
            self.open_run = log.run
            self._latest_run_id = log.run.id if log.run else self._latest_run_id
            self._quiet_since = trio.current_time()
            self.changed.fire()
        if self._stopping and not _is_alive(self._stopping, log):
            self._stopping, self._lifetime.deadline = None, math.inf
            self.changed.fire()
        self._early_notices += log.early_notices
        if claim := log.claim:
            self._add(Order(claim.run_id, lambda agent: self._begin(agent, claim), begins_run=True))

    def steer(self, run_id: str, prompt: UserPrompt) -> None:
        async def carry_out(agent: Agent) -> None:
            await agent.steer(run_id, prompts.for_agent(self._services.uploads, self._session_id, prompt))

        self._add(Order(run_id, carry_out))

    def reconfigure(self) -> None:
        async def carry_out(agent: Agent) -> None:
            await self._configure(agent, self._services.catalog.launch_for(self._session_id)[1])

        self._add(Order(None, carry_out))

    def interrupt(self, run: OpenRun) -> None:
        """Has the agent end the run, or stops it for not doing so. A run that it never had is withdrawn."""
        if run.id == self.waiting_run_id:
            self._orders = deque(order for order in self._orders if order.run_id != run.id)
            return
        target = BACKGROUND if run.kind == "background" else run.id

        async def carry_out(agent: Agent) -> None:
            await agent.interrupt(target)
            # A turn that takes over meanwhile is kept back, or it would be stopped with a deaf agent.
            await self.changed.until(lambda: self._stopping != target)

        if self._stopping is None:
            self._stopping, self._lifetime.deadline = target, trio.current_time() + INTERRUPT_SECONDS
            self._add(Order(run.id, carry_out))

    def stop_raw_capture(self) -> None:
        if self._capture:
            self._capture.stop()

    def dismiss(self) -> None:
        """Stops the agent, and starts no other."""
        self._is_dismissed = True
        self._lifetime.cancel()
        self.changed.fire()

    @property
    def waiting_run_id(self) -> str | None:
        """The run that has been claimed and not yet given to an agent."""
        return next((order.run_id for order in self._orders if order.begins_run), None)

    @property
    def has_work(self) -> bool:
        return not self._is_dismissed and self.waiting_run_id is not None

    def _add(self, order: Order) -> None:
        self._orders.append(order)
        self.changed.fire()

    def _drop_orders(self, keeping: str | None) -> None:
        self._orders = deque(order for order in self._orders if keeping and order.run_id == keeping)

    # One agent's life

    async def run_agent(self) -> None:
        """Runs one agent process from start to stop, and tells the log how it ended. It never raises."""
        self._drop_orders(keeping=self.waiting_run_id)
        self._lifetime = trio.CancelScope()
        self._given_run_id = ""
        self._capture = RawCapture(self._services.raw_files, self._session_id, self._secrets)
        error = None
        try:
            with self._lifetime, reporting_failures():
                await self._connect_and_serve()
        except EyrieError as failure:
            error = failure.to_wire()
        except Exception as fault:
            _logger.exception("The provider of session %s failed", self._session_id)
            message = f"The provider failed: {fault!r}. The daemon's log has more."
            error = EyrieError("internal", message).to_wire()
        finally:
            self.agent = None
            self._capture.stop()
        endings: list[Body] = [AgentStopped(error, run_id=self._given_run_id)]
        # The run that it was started for fails with it. A later one gets a process of its own.
        if error and not self._given_run_id and (run_id := self.waiting_run_id):
            self._drop_orders(keeping=None)
            endings.append(RunCompleted("failed", error=error, run_id=run_id))
        await self._say(endings)

    async def _connect_and_serve(self) -> None:
        dialect, launch = self._services.catalog.launch_for(self._session_id)
        launch = launch._replace(pace=partial(self._services.pacer.after_read, self._session_id))
        with suppress(ContextLostError):
            async with dialect.connect(launch, self._emit) as agent:
                await self._serve(agent, launch)
            return
        if not lineage.give_up_branching(self._services.db, self._session_id):
            await self._say([Notice("warning", "context.lost", _CONTEXT_LOST)])
        async with dialect.connect(launch._replace(resume=None), self._emit) as agent:
            await self._serve(agent, launch)

    async def _emit(self, lines: Sequence[Line]) -> None:
        assert self._capture
        self._quiet_since = trio.current_time()
        self._capture.keep(self._latest_run_id, lines)
        if bodies := [body for _raws, meaning in lines for body in meaning]:
            await self._say(bodies)

    async def _serve(self, agent: Agent, launch: Launch) -> None:
        """Returns when the agent has been quiet for long, or when the next run needs a new process."""
        self.agent, self._settings = agent, launch.options
        self._quiet_since = trio.current_time()
        while await self._has_order_in_time():
            order = self._orders[0]
            with trio.move_on_after(ORDER_SECONDS) as patience:
                if order.begins_run and not await self._suits(agent, launch):
                    return
                if self._orders and self._orders[0] is order:  # An interrupt may have withdrawn it meanwhile.
                    await self._carry_out(agent, self._orders.popleft())
            if patience.cancelled_caught:
                message = f"{launch.program.name} did not answer in {ORDER_SECONDS:g} s."
                raise EyrieError("provider.failed", message)

    async def _has_order_in_time(self) -> bool:
        while not self._orders:
            eviction = math.inf if self.open_run else self._quiet_since + self._services.idle_seconds
            if trio.current_time() >= eviction:
                return False
            with trio.move_on_at(eviction):
                await self.changed.wait()
        return True

    async def _suits(self, agent: Agent, launch: Launch) -> bool:
        """Whether this process can serve the session as now set up. If not, the next one reports why."""
        try:
            _dialect, wanted = self._services.catalog.launch_for(self._session_id)
            if wanted._replace(
                options=launch.options, resume=launch.resume, pace=launch.pace
            ) != launch or not all(
                OPTIONS[name].rule.is_live for name in wanted.options.differences(launch.options)
            ):
                return False
            was_started_for_it = not self._given_run_id and wanted.options == launch.options
            return await self._configure(agent, wanted) or was_started_for_it
        except EyrieError:
            return False

    async def _configure(self, agent: Agent, wanted: Launch) -> bool:
        if wanted.options != self._settings:
            self._settings = None
            if not await agent.configure(wanted.options):
                return False
            self._settings = wanted.options
        return True

    async def _carry_out(self, agent: Agent, order: Order) -> None:
        try:
            await order.carry_out(agent)
        except EyrieError as error:
            if order.begins_run and order.run_id:
                await self._say([RunCompleted("failed", error=error.to_wire(), run_id=order.run_id)])
            else:
                await self._say([Notice("warning", error.code, error.message)])

    async def _begin(self, agent: Agent, claim: Claim) -> None:
        self._given_run_id = claim.run_id
        if notices := list(self._early_notices):
            self._early_notices.clear()
            await self._say(notices)
        if isinstance(claim.work, UserPrompt):
            prompt = prompts.for_agent(self._services.uploads, self._session_id, claim.work)
            if owed := transcript.transcript_for(self._services.db, self._session_id, claim.run_id):
                record, notice = owed
                prompt = [record, *prompt]
                await self._say([notice])
            await agent.prompt(claim.run_id, prompt)
        else:
            await agent.control(claim.run_id, claim.work.command, claim.work.args or {})


def _is_alive(target: str, log: Log) -> bool:
    if target == BACKGROUND:
        return log.tail.has_background_work
    return log.run is not None and log.run.id == target
