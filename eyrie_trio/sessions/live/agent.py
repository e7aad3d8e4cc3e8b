"""One running agent: the orders that it is given during runs, and the calls to it outside them."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Final, TypeVar

import attrs
import trio

from eyrie_trio.processes.run import Environment
from eyrie_trio.protocol.errors import EyrieError, conflict
from eyrie_trio.protocol.events import Body, Notice, RunCompleted
from eyrie_trio.protocol.options import OPTIONS, AgentOptions
from eyrie_trio.protocol.signals import PromptGiven
from eyrie_trio.providers.contract import Agent, Launch, refuse_if_terminal_only
from eyrie_trio.sessions import prompts
from eyrie_trio.sessions.live.context import LiveContext
from eyrie_trio.sessions.live.output import Output
from eyrie_trio.sessions.live.state import Configure, Interrupt, Life, Process, Steer
from eyrie_trio.store.log.append import Claim, Outcome
from eyrie_trio.store.tables.queue import UserPrompt

_CHANGED_TOO_LATE: Final = (
    "The session changed while its agent was starting. That applies from the next turn."
)

CALL_SECONDS: Final = 120.0

_Result = TypeVar("_Result")


class RunningAgent:
    def __init__(self, live: LiveContext, output: Output, agent: Agent, launch: Launch) -> None:
        self.given_run_id = ""  # The latest run that the agent was given.
        self._live = live
        self._services = live.services
        self._db = live.services.db
        self._agent = agent
        self._output = output
        self._launch = launch
        self._options: AgentOptions | None = launch.options  # What the agent uses. None if unknown.
        self._failure_code: str | None = None  # Why the agent's last run failed, if it did.
        self._has_other_work = False

    def follow(self, outcome: Outcome) -> None:
        self._has_other_work = outcome.has_background_work or outcome.has_scheduled_work
        # A refusal, as of a slash command, shows no fault in the process.
        if outcome.failure and self.given_run_id and outcome.failure["code"] != "provider.unsupported":
            self._failure_code = outcome.failure["code"]
        if outcome.has_changed_options:
            self._options = None
        for request_id, refusal in outcome.unanswerable:  # No client could answer these.
            self._agent.answer(request_id, refusal)

    async def carry_out(self, order: Steer | Interrupt | Configure) -> None:
        try:
            match order:
                case Steer(run_id, prompt):
                    await self._agent.steer(run_id, prompts.for_agent(self._services, self._live.id, prompt))
                case Interrupt(run_id):
                    await self._agent.interrupt(run_id)
                case Configure():
                    await self._configure(self._wanted_launch().options)
        except EyrieError as error:
            await self._output.send([Notice("warning", error.code, error.message)])

    async def configure_for(self, claim: Claim) -> bool:
        """Configures the agent for a run. Returns False if a new process must take the run instead."""
        # After a failure the user may have fixed a key, a setting or a folder. Only a new process sees that.
        failure = self._failure_code
        if failure == "provider.unauthenticated" or (failure and not self._has_other_work):
            return False
        try:
            if self._is_outdated_by(wanted := self._wanted_launch()):
                return False
            was_started_for_it = not self.given_run_id and wanted.options == self._launch.options
            is_configured = await self._configure(wanted.options) or was_started_for_it
            return await self._agent.configure_turn(claim.options) and is_configured
        except EyrieError:
            return False

    def is_outdated(self) -> bool:
        return self._is_outdated_by(self._wanted_launch())

    async def begin(self, claim: Claim, notices: Sequence[Body], *, is_fit: bool) -> None:
        """Sends the agent a run's prompt, with what it must know first, or the run's control command."""
        run_id = self.given_run_id = claim.run_id
        self._failure_code = None
        try:
            await self._output.send(notices)
            if not is_fit:
                await self._output.send([Notice("warning", "options.late", _CHANGED_TOO_LATE)])
            if isinstance(claim.work, UserPrompt):
                prompt = prompts.for_agent(self._services, self._live.id, claim.work)
                await refuse_if_terminal_only(self._agent, self._launch.program.name, prompt)
                prompt = [*prompts.rewound_files_for(self._db, self._live.id, run_id), *prompt]
                if owed := prompts.transcript_for(self._db, self._live.id, run_id):
                    transcript, notice = owed
                    prompt = [transcript, *prompt]
                    await self._output.send([notice])
                await self._output.send([PromptGiven()])
                await self._agent.prompt(run_id, prompt)
            else:
                await self._agent.control(run_id, claim.work.command, claim.work.args or {})
        except EyrieError as error:
            await self._output.send([RunCompleted("failed", error=error.to_wire(), run_id=run_id)])

    def _wanted_launch(self) -> Launch:
        return self._services.catalog.launch_for(self._live.id, self._launch.environment)[1]

    def _is_outdated_by(self, wanted: Launch) -> bool:
        launch = self._launch
        if (wanted.program, wanted.cwd, wanted.trusted) != (launch.program, launch.cwd, launch.trusted):
            return True
        changed = wanted.options.differences(launch.options) - set(self._agent.live_options)
        return not all(OPTIONS[name].rule.is_live for name in changed)

    async def _configure(self, wanted: AgentOptions) -> bool:
        if wanted != self._options:
            self._options = None
            if not await self._agent.configure(wanted):
                return False
            self._options = wanted
        return True


@attrs.define(eq=False)
class _Call:
    scope: trio.CancelScope
    error: EyrieError
    is_sent: bool = False


class Calls:
    """Requests that go straight to the agent, outside any run. A waiting call makes an agent start."""

    def __init__(self, live: LiveContext) -> None:
        self._live = live
        self.environment: Environment = None  # The latest caller's, for an agent that a call starts.
        self._calls: list[_Call] = []

    async def make(self, use: Callable[[Agent], Awaitable[_Result]], environment: Environment) -> _Result:
        """Waits until the agent is ready, and then gives `use` a limited time with it."""
        state, late = self._live.state, f"The agent did not answer in {CALL_SECONDS:g} s."
        call = _Call(trio.CancelScope(), EyrieError("provider.failed", late))
        self._calls.append(call)
        self.environment = environment
        state.calls += 1
        self._live.changed.fire()
        try:
            with call.scope:
                await self._live.changed.until(
                    lambda: state.process is Process.READY or state.life is not Life.OPEN
                )
                if state.life is not Life.OPEN or not self._live.agent:
                    raise _stopped()
                call.is_sent, call.scope.relative_deadline = True, CALL_SECONDS
                return await use(self._live.agent)
            raise call.error
        finally:
            self._calls.remove(call)
            state.calls -= 1
            self._live.quiet_since = trio.current_time()
            self._live.changed.fire()

    def lose_agent(self, error: EyrieError | None) -> None:
        """Fails a stopped agent's calls. If it stopped with no error, unsent calls wait for the next one."""
        for call in self._calls:
            if call.is_sent or error:
                call.error = error or _stopped()
                call.scope.cancel()


def _stopped() -> EyrieError:
    return conflict("The agent was stopped before it had answered. Try again.")
