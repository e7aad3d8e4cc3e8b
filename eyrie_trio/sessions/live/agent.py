"""Carrying out the session's orders on one running agent."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Final, TypeVar

import attrs
import trio

from eyrie_trio.concurrency import Pulse
from eyrie_trio.protocol.errors import EyrieError, conflict
from eyrie_trio.protocol.events import Body, Notice, RunCompleted
from eyrie_trio.protocol.options import OPTIONS, AgentOptions
from eyrie_trio.protocol.signals import PromptGiven
from eyrie_trio.providers.contract import Agent, Launch, refuse_if_terminal_only
from eyrie_trio.sessions import prompts
from eyrie_trio.sessions.context import rewound_files_for, transcript_for
from eyrie_trio.sessions.live.services import Services
from eyrie_trio.sessions.live.state import Configure, Interrupt, Life, Process, SessionState, Steer
from eyrie_trio.store.log.append import Claim, Outcome
from eyrie_trio.store.tables.queue import UserPrompt

_CHANGED_TOO_LATE: Final = (
    "The session changed while its agent was starting. That applies from the next turn."
)

CALL_SECONDS: Final = 120.0

_Result = TypeVar("_Result")


class RunningAgent:
    def __init__(
        self,
        services: Services,
        session_id: str,
        agent: Agent,
        launch: Launch,
        send: Callable[[Sequence[Body]], Awaitable[None]],
    ) -> None:
        self.agent = agent
        self.given_run_id = ""  # The latest.
        self._services = services
        self._session_id = session_id
        self._launch = launch
        self._send = send
        self._options: AgentOptions | None = launch.options  # The agent's, as far as is known.
        self._failure_code: str | None = None  # Of its last run, if that failed.
        self._has_other_work = False

    def follow(self, outcome: Outcome) -> None:
        self._has_other_work = outcome.has_background_work or outcome.has_scheduled_work
        # A refusal, as of a slash command, shows no fault in the process.
        if outcome.failure and self.given_run_id and outcome.failure["code"] != "provider.unsupported":
            self._failure_code = outcome.failure["code"]
        if outcome.has_changed_options:
            self._options = None
        for request_id, refusal in outcome.unanswerable:  # It must never wait for what no client can give.
            self.agent.answer(request_id, refusal)

    async def carry_out(self, order: Steer | Interrupt | Configure) -> None:
        try:
            match order:
                case Steer(run_id, prompt):
                    await self.agent.steer(
                        run_id, prompts.for_agent(self._services, self._session_id, prompt)
                    )
                case Interrupt(run_id):
                    await self.agent.interrupt(run_id)
                case Configure():
                    await self._configure(self._wanted().options)
        except EyrieError as error:
            await self._send([Notice("warning", error.code, error.message)])

    async def can_take(self, claim: Claim) -> bool:
        """Whether this process can serve the session as now set up. If not, the next one reports why."""
        # A key, a setting or a folder that has been mended since is seen only by a new process.
        if self._failure_code == "provider.unauthenticated" or (
            self._failure_code and not self._has_other_work
        ):
            return False
        try:
            if self._is_outdated_by(wanted := self._wanted()):
                return False
            was_started_for_it = not self.given_run_id and wanted.options == self._launch.options
            is_configured = await self._configure(wanted.options) or was_started_for_it
            return await self.agent.configure_turn(claim.options) and is_configured
        except EyrieError:
            return False

    def is_outdated(self) -> bool:
        """Whether the session has changed in a way that only a new process can follow."""
        return self._is_outdated_by(self._wanted())

    async def begin(self, claim: Claim, notices: Sequence[Body], *, is_fit: bool) -> None:
        run_id = self.given_run_id = claim.run_id
        self._failure_code = None
        try:
            await self._send(notices)
            if not is_fit:
                await self._send([Notice("warning", "options.late", _CHANGED_TOO_LATE)])
            if isinstance(claim.work, UserPrompt):
                prompt = prompts.for_agent(self._services, self._session_id, claim.work)
                await refuse_if_terminal_only(self.agent, self._launch.program.name, prompt)
                prompt = [*rewound_files_for(self._services.db, self._session_id, run_id), *prompt]
                if owed := transcript_for(self._services.db, self._session_id, run_id):
                    transcript, notice = owed
                    prompt = [transcript, *prompt]
                    await self._send([notice])
                await self._send([PromptGiven()])
                await self.agent.prompt(run_id, prompt)
            else:
                await self.agent.control(run_id, claim.work.command, claim.work.args or {})
        except EyrieError as error:
            await self._send([RunCompleted("failed", error=error.to_wire(), run_id=run_id)])

    def _wanted(self) -> Launch:
        return self._services.catalog.launch_for(self._session_id, self._launch.environment)[1]

    def _is_outdated_by(self, wanted: Launch) -> bool:
        launch = self._launch
        if (wanted.program, wanted.cwd, wanted.trusted) != (launch.program, launch.cwd, launch.trusted):
            return True
        changed = wanted.options.differences(launch.options) - set(self.agent.live_options)
        return not all(OPTIONS[name].rule.is_live for name in changed)

    async def _configure(self, wanted: AgentOptions) -> bool:
        if wanted != self._options:
            self._options = None
            if not await self.agent.configure(wanted):
                return False
            self._options = wanted
        return True


# Requests that go straight to the agent, outside any run. While one waits, the agent is wanted.


@attrs.define(eq=False)
class _Call:
    scope: trio.CancelScope
    error: EyrieError
    is_sent: bool = False


class Calls:
    def __init__(self, state: SessionState, changed: Pulse) -> None:
        self.agent: Agent
        self._state = state
        self._changed = changed
        self._calls: list[_Call] = []

    async def make(self, use: Callable[[Agent], Awaitable[_Result]]) -> _Result:
        """The time allowed begins once the agent is ready. Its start has deadlines of its own."""
        state, late = self._state, f"The agent did not answer in {CALL_SECONDS:g} s."
        call = _Call(trio.CancelScope(), EyrieError("provider.failed", late))
        self._calls.append(call)
        state.calls += 1
        self._changed.fire()
        try:
            with call.scope:
                await self._changed.until(
                    lambda: state.process is Process.READY or state.life is not Life.OPEN
                )
                if state.life is not Life.OPEN:
                    raise _stopped()
                call.is_sent, call.scope.relative_deadline = True, CALL_SECONDS
                return await use(self.agent)
            raise call.error
        finally:
            self._calls.remove(call)
            state.calls -= 1
            self._changed.fire()

    def lose_agent(self, error: EyrieError | None) -> None:
        """If it was only being replaced, the calls that it never got wait for the next."""
        for call in self._calls:
            if call.is_sent or error:
                call.error = error or _stopped()
                call.scope.cancel()


def _stopped() -> EyrieError:
    return conflict("The agent was stopped before it had answered. Try again.")
