"""The provider task: it runs the session's agent while there is work, and carries out the state's actions."""

import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Final, TypeVar

import trio

from eyrie_trio.concurrency import Pulse
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import RunCompleted
from eyrie_trio.protocol.requests import Answer
from eyrie_trio.protocol.shapes import Interrupter
from eyrie_trio.protocol.signals import AgentStopped
from eyrie_trio.providers.contract import Agent, ContextLostError, Launch
from eyrie_trio.sessions.context import give_up_context
from eyrie_trio.sessions.live.agent import Calls, RunningAgent
from eyrie_trio.sessions.live.inbox import Inbox
from eyrie_trio.sessions.live.output import EarlyNotices, Output
from eyrie_trio.sessions.live.services import Environment, Memory, Services, run_hook
from eyrie_trio.sessions.live.state import (
    Action,
    Background,
    Begin,
    Configure,
    Input,
    Order,
    Process,
    SessionState,
)
from eyrie_trio.store.db.database import reporting_failures
from eyrie_trio.store.log.append import Claim, Log, Outcome
from eyrie_trio.store.log.tail import OpenRun
from eyrie_trio.store.tables import sessions

INTERRUPT_SECONDS: Final = 5.0
CONFIGURE_SECONDS: Final = 5.0
ORDER_SECONDS: Final = 120.0

_Result = TypeVar("_Result")
_logger = logging.getLogger(__name__)


class ProviderTask:
    def __init__(
        self,
        services: Services,
        session_id: str,
        memory: Memory,
        state: SessionState,
        inbox: Inbox,
        changed: Pulse,
    ) -> None:
        self.running: RunningAgent | None = None
        self.output = Output(services, session_id, state, inbox, self.move)
        self.committed = Pulse()
        self._services = services
        self._session_id = session_id
        self._memory = memory
        self._state = state
        self._inbox = inbox
        self._changed = changed
        self._nursery: trio.Nursery
        self._lifetime = trio.CancelScope()  # The agent's.
        self._preparation = trio.CancelScope()
        self._calls = Calls(state, changed)
        self._callers_environment: Environment = None  # A later automatic prompt must not get it.
        self._early_notices: EarlyNotices
        self._restarted_for: Claim | None = None
        self._order_in_hand: Order | None = None
        self._refusals_before: int | None = None  # Of the provider's login, when the agent started.

    # The state's inputs and actions. None of these waits.

    def move(self, *inputs: Input) -> None:
        self._perform(self._state.apply(*inputs))

    def order(self, order: Order) -> None:
        self._state.order(order)
        self._changed.fire()

    def answer(self, request_id: str, answer: Answer) -> None:
        if self.running:
            self.running.agent.answer(request_id, answer)

    def interrupt(self, by: Interrupter, run: OpenRun | None) -> None:
        if run and run == self._state.open_run:
            self._perform(self._state.interrupt(run, by))

    def fail(self, error: EyrieError) -> None:
        self._state.failure = error
        self.move(Input.FAIL)

    def follow(self, outcome: Outcome) -> None:
        """Acts on a commit."""
        if outcome.claim and outcome.claim.queued_id:
            self._memory.environment = self._memory.queued.pop(outcome.claim.queued_id, None)
        if outcome.claim or outcome.failure:
            self._memory.has_failed = outcome.claim is None
        state = self._state
        has_moved = (outcome.run, outcome.has_scheduled_work) != (state.open_run, state.has_scheduled_work)
        self.committed.fire()
        if (actions := state.follow(outcome)) or has_moved:
            self.output.quiet_since = trio.current_time()
            self._perform(actions)
        if self.running:
            self.running.follow(outcome)

    def _perform(self, actions: Sequence[Action]) -> None:
        claim = self._state.claim
        for action in actions:
            match action:
                case Action.PREPARE if claim:
                    self._preparation = trio.CancelScope()
                    self._nursery.start_soon(self._prepare, claim, self._preparation)
                case Action.STOP_PREPARING:
                    self._preparation.cancel()
                case Action.CARRY_OUT_JOB if claim:
                    self._nursery.start_soon(self._carry_out_job, claim)
                case Action.SET_DEADLINE:
                    self._lifetime.deadline = trio.current_time() + INTERRUPT_SECONDS
                case Action.CLEAR_DEADLINE:
                    self._lifetime.deadline = math.inf
                case Action.STOP_AGENT:
                    self._lifetime.cancel()
        self._changed.fire()

    # The task

    async def run(self) -> None:
        state = self._state
        async with trio.open_nursery() as self._nursery:
            while True:
                await self._changed.until(lambda: state.wants_agent or not state.is_needed)
                if not state.wants_agent:
                    break
                await self._run_agent()
            self.move(Input.CLOSE)
            if state.claim and state.is_waiting_for_agent:
                await self.output.send([RunCompleted("interrupted", run_id=state.claim.run_id)])

    async def call(self, use: Callable[[Agent], Awaitable[_Result]], environment: Environment) -> _Result:
        """Asks something of the agent outside any run, and starts it if need be."""

        async def put_to_use(agent: Agent) -> _Result:
            await self.output.send(self._early_notices.release())
            return await use(agent)

        return await self._once_ready(put_to_use, environment)

    async def warm(self, environment: Environment) -> None:
        """Returns once an agent is ready for a prompt.

        One whose last run failed is left for the next run to replace, since the user may yet mend the cause.
        """

        def mark_idle(log: Log) -> None:
            if self._state.process is Process.READY:  # Or the news of its end may have come first.
                sessions.mark_awake(log.db, self._session_id)

        async def note_ready(_agent: Agent) -> None:
            await self._inbox.submit(mark_idle)

        await self._once_ready(note_ready, environment)
        if self._state.is_idle and self.running and self.running.is_outdated():
            self.move(Input.STOP_AGENT)
            await self._once_ready(note_ready, environment)

    async def _once_ready(
        self, use: Callable[[Agent], Awaitable[_Result]], environment: Environment
    ) -> _Result:
        self._callers_environment = environment
        try:
            return await self._calls.make(use)
        finally:
            self.output.quiet_since = trio.current_time()

    async def until_configured(self) -> None:
        """Waits a little for a running agent to take its new options. Any other gets them before a prompt."""

        def is_pending() -> bool:
            return any(isinstance(order, Configure) for order in (self._order_in_hand, *self._state.orders))

        with trio.move_on_after(CONFIGURE_SECONDS):
            await self._changed.until(lambda: self._state.process is not Process.READY or not is_pending())

    async def stop_agent(self) -> None:
        """Ends its background work too. The next run starts another."""
        self.move(Input.STOP_AGENT)
        await self._changed.until(lambda: self._state.process is Process.ABSENT)

    async def _prepare(self, claim: Claim, scope: trio.CancelScope) -> None:
        hooks = self._services.hooks
        with scope:
            for stage, done in (hooks.before_start, Input.CLEARED), (hooks.before_prompt, Input.PREPARED):
                for hook in stage:
                    bodies = await run_hook(hook, self._session_id, claim.run_id)
                    with trio.CancelScope(shield=True):
                        await self.output.send(bodies)
                    await trio.lowlevel.checkpoint_if_cancelled()
                if not scope.cancel_called:
                    self.move(done)

    async def _carry_out_job(self, claim: Claim) -> None:
        assert claim.job
        ending = RunCompleted("completed", run_id=claim.run_id)
        try:
            with reporting_failures():
                await claim.job(claim.run_id)
        except Exception as fault:
            ending.status, ending.error = "failed", self._explain(fault).to_wire()
        await self._inbox.send([ending])

    async def _run_agent(self) -> None:
        """Runs one process from start to stop, and tells the log how it ended. It never raises."""
        state, error = self._state, None
        state.drop_orders()
        self._lifetime = trio.CancelScope()
        self.output.begin_process(self._memory.secrets)
        self._early_notices = EarlyNotices(self.output.emit, is_early=state.claim is None)
        self.move(Input.START_AGENT)
        try:
            with self._lifetime, reporting_failures():
                if state.claim is None:
                    await self._clear_start()
                await self._connect()
        except Exception as fault:
            error = self._explain(fault).to_wire()
        finally:
            given_run_id = self.running.given_run_id if self.running else ""
            self.running = None
            self._calls.lose_agent(error and EyrieError.from_wire(error))
            self.output.capture.stop()
            self.move(Input.STOP_AGENT)
        await self.output.send([AgentStopped(error, run_id=given_run_id)])
        # The run that it was started for fails with it. A later one gets a process of its own.
        if error and not given_run_id and state.claim and state.wants_agent:
            await self.output.send([RunCompleted("failed", error=error, run_id=state.claim.run_id)])
        self.move(Input.AGENT_GONE)

    def _explain(self, fault: Exception) -> EyrieError:
        if isinstance(fault, EyrieError):
            return fault
        _logger.exception("The provider task of session %s failed", self._session_id)
        return EyrieError("internal", f"The provider failed: {fault!r}. The daemon's log has more.")

    async def _clear_start(self) -> None:
        """What a run would wait for, or fail on. The hooks' notices are left for the run that follows."""
        for hook in self._services.hooks.before_start:
            for body in await run_hook(hook, self._session_id, ""):
                if isinstance(body, RunCompleted) and body.error:
                    raise EyrieError.from_wire(body.error)

    async def _connect(self) -> None:
        environment = self._memory.environment if self._state.claim else self._callers_environment
        dialect, launch = self._services.catalog.launch_for(self._session_id, environment)
        launch = launch._replace(pace=partial(self._services.pacer.after_read, self._session_id))
        if claim := self._state.claim:
            launch = launch._replace(turn=claim.options)
        self.output.provider_id, self.output.is_scripted = launch.provider_id, dialect.is_scripted
        with suppress(ContextLostError):
            async with dialect.connect(launch, self._early_notices.emit) as agent:
                await self._serve(agent, launch)
            return
        await self._inbox.submit(give_up_context)
        async with dialect.connect(launch._replace(resume=None), self._early_notices.emit) as agent:
            await self._serve(agent, launch)

    async def _serve(self, agent: Agent, launch: Launch) -> None:
        """Gives the agent its orders. Returns when it has long been quiet, or cannot take a run."""
        running = self.running = RunningAgent(
            self._services, self._session_id, agent, launch, self.output.send
        )
        self.output.quiet_since = trio.current_time()
        self._note_login(launch.provider_id)
        self._calls.agent = agent
        self.move(Input.AGENT_READY)
        try:
            while (order := await self._next_order()) is not None:
                self._order_in_hand = order
                with trio.move_on_after(ORDER_SECONDS) as patience:
                    if isinstance(order, Begin):
                        await self._begin(running, order.claim)
                    else:
                        await running.carry_out(order)
                if patience.cancelled_caught:
                    message = f"{launch.program.name} did not answer in {ORDER_SECONDS:g} s."
                    raise EyrieError("provider.failed", message)
                self._order_in_hand = None
                self._changed.fire()
        finally:
            self._order_in_hand = None
            self._early_notices.release()  # They go with it. What it says as it stops is logged.
            self._state.apply(Input.STOP_AGENT)  # It is stopping of itself, and keeps any error.

    def _note_login(self, provider_id: str) -> None:
        """An agent that is warmed without a good login would miss one that comes before its first prompt."""
        catalog = self._services.catalog
        has_none = catalog.doubts_login(provider_id) or self._early_notices.holds("provider.unauthenticated")
        is_doubtful = has_none and self._state.claim is None
        self._refusals_before = None if is_doubtful else catalog.refusal_counts[provider_id]

    def _may_have_old_login(self) -> bool:
        """Agents read their login as they start, so a refusal in any session makes the idle ones suspect."""
        has_other_work = self._state.has_scheduled_work or self._state.background is not Background.NONE
        refusals = self._services.catalog.refusal_counts[self.output.provider_id]
        return refusals != self._refusals_before and not has_other_work

    async def _next_order(self) -> Order | None:
        state = self._state
        while state.process is Process.READY:
            if (order := state.take_order()) is not None:
                return order
            eviction = math.inf
            if state.is_idle:
                self._services.agent_idle.fire()
                eviction = self.output.quiet_since + self._services.idle_seconds
            if trio.current_time() >= eviction:
                break
            with trio.move_on_at(eviction):
                await self._changed.wait()
        return None

    async def _begin(self, running: RunningAgent, claim: Claim) -> None:
        """A claim restarts the agent once at most, so that no disagreement can keep it from being given."""
        is_stale = self._restarted_for is not claim and self._may_have_old_login()
        is_fit = not is_stale and await running.can_take(claim)
        if self._state.claim is not claim or self._state.process is not Process.READY:
            return  # It was withdrawn meanwhile, or the agent is being stopped.
        if not is_fit and self._restarted_for is not claim:
            self._restarted_for = claim
            self.move(Input.STOP_AGENT)
            return
        self.move(Input.GIVE)
        self.output.begin_run(claim)
        await running.begin(claim, self._early_notices.release(), is_fit=is_fit)
