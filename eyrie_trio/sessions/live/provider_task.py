"""The provider task: it runs the session's agent while there is work, and carries out the state's actions."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Final

import trio

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import RunCompleted
from eyrie_trio.protocol.shapes import Interrupter
from eyrie_trio.protocol.signals import AgentStopped
from eyrie_trio.providers.contract import Agent, ContextLostError, Launch
from eyrie_trio.sessions.live.agent import Calls, RunningAgent
from eyrie_trio.sessions.live.context import LiveContext, run_hook
from eyrie_trio.sessions.live.output import EarlyNotices, Output
from eyrie_trio.sessions.live.state import Action, Background, Begin, Input, Job, Order, Process
from eyrie_trio.sessions.prompts import give_up_context
from eyrie_trio.store.db.database import reporting_failures
from eyrie_trio.store.log.append import Claim, Outcome
from eyrie_trio.store.log.tail import OpenRun

INTERRUPT_SECONDS: Final = 5.0
ORDER_SECONDS: Final = 120.0

_logger = logging.getLogger(__name__)


class ProviderTask:
    def __init__(self, live: LiveContext, calls: Calls) -> None:
        self._calls = calls
        self._live = live
        self._services = live.services
        self._catalog = live.services.catalog
        self._memory = live.memory
        self._state = live.state
        self._changed = live.changed
        self._output = Output(live, self.move)
        self._running: RunningAgent | None = None
        self._nursery: trio.Nursery
        self._lifetime = trio.CancelScope()  # Cancelling it stops the agent.
        self._preparation = trio.CancelScope()
        self._early_notices: EarlyNotices
        self._restarted_for: Claim | None = None
        self._refusals_before: int | None = None  # How many logins had been refused when the agent started.

    @property
    def has_outdated_agent(self) -> bool:
        """Whether the session has changed in a way that only a new process can follow."""
        return self._running is not None and self._running.is_outdated()

    # The state's inputs and actions. None of these waits.

    def move(self, *inputs: Input) -> None:
        self._perform(self._state.apply(*inputs))

    def keep_secrets(self, secrets: Sequence[str]) -> None:
        """Keeps a user's secret answers out of the log and the raw files from now on."""
        if secrets:
            self._memory.secrets.update(secret for secret in secrets if secret.strip())
            self._output.stop_raw_capture()

    def interrupt(self, by: Interrupter, run: OpenRun | None) -> None:
        if run and run == self._state.open_run:
            self._perform(self._state.interrupt(run, by))

    def fail(self, error: EyrieError) -> None:
        self._state.failure = error
        self.move(Input.FAIL)

    def follow(self, outcome: Outcome) -> None:
        """Updates the state after each of the writer's commits, and carries out the actions that result."""
        if outcome.claim and outcome.claim.queued_id:
            self._memory.environment = self._memory.queued.pop(outcome.claim.queued_id, None)
        if outcome.claim or outcome.failure:
            self._memory.has_failed = outcome.claim is None
        state = self._state
        has_moved = (outcome.run, outcome.has_scheduled_work) != (state.open_run, state.has_scheduled_work)
        self._live.committed.fire()
        if (actions := state.follow(outcome)) or has_moved:
            self._live.quiet_since = trio.current_time()
            self._perform(actions)
        if self._running:
            self._running.follow(outcome)

    def _perform(self, actions: Sequence[Action]) -> None:
        claim = self._state.claim
        for action in actions:
            match action:
                case Action.PREPARE if claim:
                    self._preparation = trio.CancelScope()
                    self._nursery.start_soon(self._prepare, claim, self._preparation)
                case Action.STOP_PREPARING:
                    self._preparation.cancel()
                case Action.CARRY_OUT_JOB if job := self._state.job:
                    self._nursery.start_soon(self._carry_out_job, job)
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
                await self._output.send([RunCompleted("interrupted", run_id=state.claim.run_id)])

    async def release_early_notices(self) -> None:
        await self._output.send(self._early_notices.release())

    async def _prepare(self, claim: Claim, scope: trio.CancelScope) -> None:
        """Runs the hooks that come before a prompt, and lets `run` start an agent after the first stage.

        After the second stage, `SessionState.take_order` gives `_serve` the order to `_begin` the run.
        """
        hooks = self._services.hooks
        with scope:
            for stage, done in (hooks.before_start, Input.CLEARED), (hooks.before_prompt, Input.PREPARED):
                for hook in stage:
                    bodies = await run_hook(hook, self._live.id, claim.run_id)
                    with trio.CancelScope(shield=True):
                        await self._output.send(bodies)
                    await trio.lowlevel.checkpoint_if_cancelled()
                if not scope.cancel_called:
                    self.move(done)

    async def _carry_out_job(self, job: Job) -> None:
        ending = RunCompleted("completed", run_id=job.run_id)
        try:
            with reporting_failures():
                await job.carry_out(job.run_id)
        except Exception as fault:
            ending.status, ending.error = "failed", self._explain(fault).to_wire()
        await self._live.send([ending])

    async def _run_agent(self) -> None:
        """Runs one process from start to stop, and tells the log how it ended. It never raises."""
        state, error = self._state, None
        state.drop_orders()
        self._lifetime = trio.CancelScope()
        self._output.begin_process()
        self._early_notices = EarlyNotices(self._output.emit, is_early=state.claim is None)
        self.move(Input.START_AGENT)
        try:
            with self._lifetime, reporting_failures():
                if state.claim is None:
                    await self._run_start_hooks()
                await self._connect()
        except Exception as fault:
            error = self._explain(fault).to_wire()
        finally:
            given_run_id = self._running.given_run_id if self._running else ""
            self._running = self._live.agent = None
            self._calls.lose_agent(error and EyrieError.from_wire(error))
            self._output.stop_raw_capture()
            self.move(Input.STOP_AGENT)
        await self._output.send([AgentStopped(error, run_id=given_run_id)])
        # If the agent failed to start, its run fails too. A later run gets a process of its own.
        if error and not given_run_id and state.claim and state.wants_agent:
            await self._output.send([RunCompleted("failed", error=error, run_id=state.claim.run_id)])
        self.move(Input.AGENT_GONE)

    def _explain(self, fault: Exception) -> EyrieError:
        if isinstance(fault, EyrieError):
            return fault
        _logger.exception("The provider task of session %s failed", self._live.id)
        return EyrieError("internal", f"The provider failed: {fault!r}. The daemon's log has more.")

    async def _run_start_hooks(self) -> None:
        """Runs the `before_start` hooks for an agent that starts without a run. Their notices are dropped."""
        for hook in self._services.hooks.before_start:
            for body in await run_hook(hook, self._live.id, ""):
                if isinstance(body, RunCompleted) and body.error:
                    raise EyrieError.from_wire(body.error)

    async def _connect(self) -> None:
        environment = self._memory.environment if self._state.claim else self._calls.environment
        dialect, launch = self._catalog.launch_for(self._live.id, environment)
        launch = launch._replace(pace=partial(self._services.pacer.after_read, self._live.id))
        if claim := self._state.claim:
            launch = launch._replace(turn=claim.options)
        self._output.provider_id, self._output.is_scripted = launch.provider_id, dialect.is_scripted
        with suppress(ContextLostError):
            async with dialect.connect(launch, self._early_notices.emit) as agent:
                await self._serve(agent, launch)
            return
        await self._live.submit(give_up_context)
        async with dialect.connect(launch._replace(resume=None), self._early_notices.emit) as agent:
            await self._serve(agent, launch)

    async def _serve(self, agent: Agent, launch: Launch) -> None:
        """Gives the agent its orders. Returns when the agent has long been idle, or is being stopped."""
        running = self._running = RunningAgent(self._live, self._output, agent, launch)
        self._live.quiet_since = trio.current_time()
        self._note_login(launch.provider_id)
        self._live.agent = agent
        self.move(Input.AGENT_READY)
        try:
            while (order := await self._next_order()) is not None:
                self._state.order_in_hand = order
                with trio.move_on_after(ORDER_SECONDS) as patience:
                    if isinstance(order, Begin):
                        await self._begin(running, order.claim)
                    else:
                        await running.carry_out(order)
                if patience.cancelled_caught:
                    message = f"{launch.program.name} did not answer in {ORDER_SECONDS:g} s."
                    raise EyrieError("provider.failed", message)
                self._state.order_in_hand = None
                self._changed.fire()
        finally:
            self._state.order_in_hand = None
            self._early_notices.release()  # The held notices are dropped, but later ones are logged.
            self._state.apply(Input.STOP_AGENT)  # Not `move`, whose cancelling would lose any error.

    def _note_login(self, provider_id: str) -> None:
        """Notes the count of refused logins, or None for an agent that was warmed without a login."""
        has_warned = self._early_notices.holds("provider.unauthenticated")
        is_doubtful = (has_warned or self._catalog.doubts_login(provider_id)) and self._state.claim is None
        self._refusals_before = None if is_doubtful else self._catalog.refusal_counts[provider_id]

    def _may_have_old_login(self) -> bool:
        """Whether the user may have logged in anew. An agent reads its login only as it starts."""
        has_other_work = self._state.has_scheduled_work or self._state.background is not Background.NONE
        refusals = self._catalog.refusal_counts[self._output.provider_id]
        return refusals != self._refusals_before and not has_other_work

    async def _next_order(self) -> Order | None:
        state = self._state
        while state.process is Process.READY:
            if (order := state.take_order()) is not None:
                return order
            eviction = math.inf
            if state.is_idle:
                self._services.agent_idle.fire()
                eviction = self._live.quiet_since + self._services.idle_seconds
            if trio.current_time() >= eviction:
                break
            with trio.move_on_at(eviction):
                await self._changed.wait()
        return None

    async def _begin(self, running: RunningAgent, claim: Claim) -> None:
        """Gives the agent a run. An agent that cannot take the run is restarted, at most once."""
        is_stale = self._restarted_for is not claim and self._may_have_old_login()
        is_fit = not is_stale and await running.configure_for(claim)
        if self._state.claim is not claim or self._state.process is not Process.READY:
            return  # It was withdrawn meanwhile, or the agent is being stopped.
        if not is_fit and self._restarted_for is not claim:
            self._restarted_for = claim
            self.move(Input.STOP_AGENT)
            return
        self.move(Input.GIVE)
        self._output.begin_run(claim)
        await running.begin(claim, self._early_notices.release(), is_fit=is_fit)
