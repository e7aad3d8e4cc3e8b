"""The provider task: it runs the session's agent while there is work, and passes on what the agent says."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Final

import trio

from eyrie_trio.concurrency import Pulse
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import Body, RunCompleted
from eyrie_trio.protocol.requests import Answer
from eyrie_trio.protocol.signals import AgentStopped, BackgroundEnded, Detached
from eyrie_trio.providers.contract import Agent, ContextLostError, Launch, Line, give_answer
from eyrie_trio.sessions.capture import RawCapture
from eyrie_trio.sessions.hooks import run_hook
from eyrie_trio.sessions.inbox import Inbox
from eyrie_trio.sessions.orders import RunningAgent
from eyrie_trio.sessions.services import Memory, Services
from eyrie_trio.sessions.state import Action, Begin, Input, Order, Process, Run, SessionState
from eyrie_trio.sessions.transcript import give_up_context
from eyrie_trio.store.db.database import reporting_failures
from eyrie_trio.store.log.append import Claim, Outcome, begins_background_work
from eyrie_trio.store.log.tail import OpenRun

INTERRUPT_SECONDS: Final = 5.0
ORDER_SECONDS: Final = 120.0

_ENDINGS: Final = frozenset({RunCompleted, BackgroundEnded, AgentStopped})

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
        self.capture = RawCapture(services.raw_files, session_id, memory.secrets)
        self.quiet_since = 0.0
        self._services = services
        self._session_id = session_id
        self._memory = memory
        self._state = state
        self._inbox = inbox
        self._changed = changed
        self._nursery: trio.Nursery
        self._lifetime = trio.CancelScope()  # The agent's.
        self._preparation = trio.CancelScope()
        self._is_holding_ending = False
        self._is_scripted = False
        self._restarted_for: Claim | None = None

    # The state's inputs and actions. None of these waits.

    def move(self, *inputs: Input) -> None:
        self._perform(self._state.apply(*inputs))

    def order(self, order: Order) -> None:
        self._state.order(order)
        self._changed.fire()

    def answer(self, request_id: str, answer: Answer) -> None:
        if self.running:
            give_answer(self.running.agent, request_id, answer)

    def interrupt(self, run: OpenRun | None) -> None:
        if run and run == self._state.open_run:
            self._perform(self._state.interrupt(run))

    def fail(self, error: EyrieError) -> None:
        self._state.failure = error
        self.move(Input.FAIL)

    def follow(self, outcome: Outcome) -> None:
        """Acts on a commit."""
        if outcome.claim and outcome.claim.queued_id:
            self._memory.environment = self._memory.queued.pop(outcome.claim.queued_id, None)
        has_moved = outcome.run != self._state.open_run
        if (actions := self._state.follow(outcome)) or has_moved:
            self.quiet_since = trio.current_time()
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
                await self._send([RunCompleted("interrupted", run_id=state.claim.run_id)])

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
                        await self._send(bodies)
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
        self.capture = RawCapture(self._services.raw_files, self._session_id, self._memory.secrets)
        self.capture.run_id = state.open_run.id if state.open_run else None
        self.move(Input.START_AGENT)
        try:
            with self._lifetime, reporting_failures():
                await self._connect()
        except Exception as fault:
            error = self._explain(fault).to_wire()
        finally:
            given_run_id = self.running.given_run_id if self.running else ""
            self.running = None
            self.capture.stop()
            self.move(Input.STOP_AGENT)
        await self._send([AgentStopped(error, run_id=given_run_id)])
        # The run that it was started for fails with it. A later one gets a process of its own.
        if error and not given_run_id and state.claim and state.wants_agent:
            await self._send([RunCompleted("failed", error=error, run_id=state.claim.run_id)])
        self.move(Input.AGENT_GONE)

    def _explain(self, fault: Exception) -> EyrieError:
        if isinstance(fault, EyrieError):
            return fault
        _logger.exception("The provider task of session %s failed", self._session_id)
        return EyrieError("internal", f"The provider failed: {fault!r}. The daemon's log has more.")

    async def _connect(self) -> None:
        dialect, launch = self._services.catalog.launch_for(self._session_id, self._memory.environment)
        self._is_scripted = dialect.is_scripted
        with suppress(ContextLostError):
            async with dialect.connect(launch, self._emit) as agent:
                await self._serve(agent, launch)
            return
        await self._inbox.submit(give_up_context)
        async with dialect.connect(launch._replace(resume=None), self._emit) as agent:
            await self._serve(agent, launch)

    async def _serve(self, agent: Agent, launch: Launch) -> None:
        """Gives the agent its orders. Returns when it has long been quiet, or cannot take a run."""
        running = self.running = RunningAgent(self._services, self._session_id, agent, launch, self._send)
        self.quiet_since = trio.current_time()
        self.move(Input.AGENT_READY)
        try:
            while (order := await self._next_order()) is not None:
                with trio.move_on_after(ORDER_SECONDS) as patience:
                    if isinstance(order, Begin):
                        await self._begin(running, order.claim)
                    else:
                        await running.carry_out(order)
                if patience.cancelled_caught:
                    message = f"{launch.program.name} did not answer in {ORDER_SECONDS:g} s."
                    raise EyrieError("provider.failed", message)
        finally:
            self._state.apply(Input.STOP_AGENT)  # It is stopping of itself, and keeps any error.

    async def _next_order(self) -> Order | None:
        state = self._state
        while state.process is Process.READY:
            if (order := state.take_order()) is not None:
                return order
            eviction = math.inf
            if state.is_idle:
                self._services.agent_idle.fire()
                eviction = self.quiet_since + self._services.idle_seconds
            if trio.current_time() >= eviction:
                break
            with trio.move_on_at(eviction):
                await self._changed.wait()
        return None

    async def _begin(self, running: RunningAgent, claim: Claim) -> None:
        """A claim restarts the agent once at most, so that no disagreement can keep it from being given."""
        is_fit = await running.can_take(claim)
        if self._state.claim is not claim or self._state.process is not Process.READY:
            return  # It was withdrawn meanwhile, or the agent is being stopped.
        if not is_fit and self._restarted_for is not claim:
            self._restarted_for = claim
            self.move(Input.STOP_AGENT)
            return
        self.move(Input.GIVE)
        self.capture.run_id = claim.run_id
        await running.begin(claim, is_fit=is_fit)

    # What the agent says

    async def _emit(self, lines: Sequence[Line]) -> None:
        """One pipe read. It is cut after each ending, since what follows belongs to another run."""
        self.quiet_since = trio.current_time()
        bodies = [body for _raws, meaning in lines for body in meaning]
        if _ENDINGS.isdisjoint(map(type, bodies)):
            await self._keep_raw(lines, bodies)
            await self._pass_on(bodies)
        else:
            cut = next(n for n, (_raws, meaning) in enumerate(lines, 1) if _ENDINGS & set(map(type, meaning)))
            bodies = [body for _raws, meaning in lines[:cut] for body in meaning]
            await self._keep_raw(lines[:cut], bodies)
            await self._send(bodies)
            if lines[cut:]:
                await self._emit(lines[cut:])
                return
        if not self._is_scripted and any(raws for raws, _bodies in lines):
            await self._services.pacer.after_read(self._session_id, lines)

    async def _keep_raw(self, lines: Sequence[Line], bodies: Sequence[Body]) -> None:
        state = self._state
        if state.open_run is None and any(map(begins_background_work, bodies)):
            with suppress(EyrieError):  # The run is opened first, so that its file has its first lines.
                await self._inbox.submit(lambda log: log.append([Detached()]))
        if state.open_run and state.open_run.kind == "background":
            self.capture.run_id = state.open_run.id
        self.capture.keep(lines)

    async def _send(self, bodies: Sequence[Body]) -> None:
        """An ending waits for its run's hooks, and returns once the state has followed it."""
        start = 0
        for index, body in enumerate(bodies):
            if type(body) in _ENDINGS:
                await self._pass_on(bodies[start:index])
                await self._pass_on_ending(body)
                start = index + 1
        await self._pass_on(bodies[start:])

    async def _pass_on(self, bodies: Sequence[Body]) -> None:
        if bodies:
            await self._changed.until(lambda: not self._is_holding_ending)
            await self._inbox.send(bodies)

    async def _pass_on_ending(self, ending: Body) -> None:
        await self._changed.until(lambda: not self._is_holding_ending)
        state, run = self._state, self._state.open_run
        ends_claim = state.is_claimed(ending.run_id) and type(ending) is not BackgroundEnded
        ends_background = run and run.kind == "background" and type(ending) is not RunCompleted
        has_hooks = ends_background or (ends_claim and state.is_with_agent)
        if ends_claim and state.run is not Run.IN_DAEMON:
            self.move(Input.END)
        elif ends_background:
            self.move(Input.BACKGROUND_GONE)
        self._is_holding_ending = True
        try:
            last_words: list[Body] = []
            if run and has_hooks:
                for hook in self._services.hooks.before_ending:
                    last_words += await run_hook(hook, self._session_id, run.id)
            await self._inbox.send([*last_words, ending])
        finally:
            self._is_holding_ending = False
            self._changed.fire()
        await self._inbox.catch_up()
