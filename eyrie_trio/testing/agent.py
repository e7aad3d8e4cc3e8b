"""The scripted provider: a dialect whose agents are Trio tasks that play scripts."""

import re
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Final

import attrs
import orjson
import trio
from trio.testing import MockClock

from eyrie_trio.concurrency import Reply, open_plain_nursery
from eyrie_trio.policy.rules import Call
from eyrie_trio.protocol import events, shapes, signals
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import BACKGROUND
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.protocol.validation import shape_fields
from eyrie_trio.providers import contract
from eyrie_trio.providers.common.approvals import Decision, Gate
from eyrie_trio.providers.contract import ApprovalAnswer, Emit, Launch, Line, Prompt

VIRTUAL_CLOCK_PATIENCE_SECONDS: Final = 3.0
REAL_CLOCK_PATIENCE_SECONDS: Final = 60.0
_OWN_STEPS: Final = 4  # Looking takes a few steps of a task too.


PROVIDER_ID: Final = "scripted"

_MARKER: Final = re.compile(r"\[script (\d+)]")
_REAL_PROVIDERS: Final = ("claude-code", "codex", "gemini", "opencode", "qwen", "demo")
_FLAGS: Final[Any] = {field.name: True for field in shape_fields(shapes.Capabilities) if field.hint is bool}
_INFO: Final = contract.ProviderInfo(
    _FLAGS | {"controls": ["compact"]},
    {
        "models": [],
        "sessionConfig": [contract.mode_field(), {"id": "effort", "name": "Effort", "type": "string"}],
        "commands": [],
    },
)


class Watchdog(trio.abc.Instrument):
    """Fails a test that would hang because nothing answers its agent's request.

    A virtual deadline will not do: the clock would jump to it whenever the test waited for a thread or a
    process. So a real timer checks whether any task still runs.
    """

    def __init__(self) -> None:
        self._complaints: list[str] = []  # One for each request that waits.
        self._is_stuck = trio.Event()
        self._timer: threading.Timer | None = None
        self._steps = 0

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        self._steps += 1

    @contextmanager
    def watching(self, complaint: str) -> Iterator[None]:
        self._complaints.append(complaint)
        if self._timer is None:
            self._look_later()
        try:
            yield
        finally:
            self._complaints.remove(complaint)

    async def run(self) -> None:
        try:
            await self._is_stuck.wait()
            raise AssertionError(self._complaints[0])
        finally:
            if self._timer:
                self._timer.cancel()

    def _look_later(self) -> None:
        token, self._steps = trio.lowlevel.current_trio_token(), 0
        trio.lowlevel.add_instrument(self)

        def look() -> None:
            self._timer = None
            if self._complaints and self._steps <= _OWN_STEPS:
                self._is_stuck.set()
            elif self._complaints:
                self._look_later()

        def wake() -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(look)

        is_virtual = isinstance(trio.lowlevel.current_clock(), MockClock)
        self._timer = threading.Timer(
            VIRTUAL_CLOCK_PATIENCE_SECONDS if is_virtual else REAL_CLOCK_PATIENCE_SECONDS, wake
        )
        self._timer.daemon = True
        self._timer.start()


class Step(ABC):
    """One thing that a script has the agent do. `steps.py` has them all."""

    @abstractmethod
    async def _play(self, stage: "Stage") -> None: ...


class _Programs(dict[str, contract.Program]):
    """Only `scripted` is listed, but it also answers to the ids of the real agents, which apps name."""

    def __contains__(self, provider_id: object) -> bool:
        return provider_id == PROVIDER_ID or provider_id in _REAL_PROVIDERS


class ScriptedProvider:
    def __init__(self, now: Callable[[], int], default_script: Sequence[Step]) -> None:
        self._default_script = default_script
        self.now = now
        self.watchdog = Watchdog()
        self.scripts: list[Sequence[Step]] = []
        self.agents: list[ScriptedAgent] = []  # All that were ever started.
        program = contract.Program("The scripted agent", sys.executable)
        self.dialect = contract.Dialect(
            self._connect, self._probe, _INFO, _Programs({PROVIDER_ID: program}), is_scripted=True
        )

    def add_script(self, steps: Sequence[Step]) -> str:
        self.scripts.append(steps)
        return f"[script {len(self.scripts)}]"

    def script_for(self, prompt: Prompt) -> Sequence[Step]:
        """Returns the last script that the prompt names, since a fork's first prompt quotes earlier ones."""
        numbers = _MARKER.findall(" ".join(part for part in prompt if isinstance(part, str)))
        return self.scripts[int(numbers[-1]) - 1] if numbers else self._default_script

    async def handshake(self, launch: Launch) -> None:
        """Tests replace this to make a start slow, or fail."""

    async def _probe(self, launch: Launch) -> contract.ProviderInfo:
        await self.handshake(launch)
        return _INFO._replace(auth={"status": "ok"})

    @asynccontextmanager
    async def _connect(self, launch: Launch, emit: Emit) -> AsyncIterator["ScriptedAgent"]:
        await self.handshake(launch)
        async with open_plain_nursery() as nursery:
            agent = ScriptedAgent(self, launch, emit, nursery)
            self.agents.append(agent)
            try:
                if not launch.resume or launch.resume.fork_at:
                    await emit([Line((), [events.SessionUpdated(provider_session_id=new_id())])])
                yield agent
            finally:
                agent.is_running = False
                nursery.cancel_scope.cancel()
        if agent.has_died:
            raise EyrieError("provider.crashed", "The scripted agent crashed, as its script said.")


class ScriptedAgent(contract.Agent):
    def __init__(self, provider: ScriptedProvider, launch: Launch, emit: Emit, nursery: trio.Nursery) -> None:
        self.launch = launch
        self.settings = launch.options
        self.prompts: list[Prompt] = []
        self.is_running = True
        self.has_died = False
        self.is_hung = False
        self.emit = emit
        self.nursery = nursery
        self.gate = Gate(launch)
        self.pending = self.gate.pending
        self.grants = list(launch.grants)
        self.provider = provider
        self._stages: list[Stage] = []

    async def prompt(self, run_id: str, prompt: Prompt) -> None:
        self.prompts.append(prompt)
        await self.begin(run_id, self.provider.script_for(prompt))

    async def control(self, run_id: str, command: str, args: Mapping[str, Any]) -> None:
        await self.emit([Line((), [events.ContextCompacted(run_id=run_id)])])
        await self.begin(run_id, [])

    async def steer(self, run_id: str, prompt: Prompt) -> None:
        self.prompts.append(prompt)
        steps = self.provider.script_for(prompt)
        if stage := next((stage for stage in self._stages if stage.run_id == run_id), None):
            stage.steps += steps
        else:
            await self.begin(BACKGROUND, steps)

    async def interrupt(self, run_id: str) -> None:
        for stage in self._stages:
            if stage.run_id == run_id and not self.is_hung:
                stage.scope.cancel()

    async def configure(self, options: AgentOptions) -> bool:
        self.settings = self.gate.options = options
        return True

    async def call_native(self, method: str, params: Mapping[str, Any]) -> Any:
        return {"method": method, "params": params}

    async def stop_tool(self, tool_call_id: str) -> None:
        for stage in self._stages:
            if stage.call_id == tool_call_id and not self.is_hung:
                stage.scope.cancel()

    def options(self) -> shapes.SessionOptions:
        return _INFO.options

    async def begin(self, run_id: str, steps: Sequence[Step], call_id: str | None = None) -> None:
        stage = Stage(self, run_id, list(steps), call_id)
        self._stages.append(stage)
        if run_id == BACKGROUND:
            with trio.CancelScope(shield=True):
                await stage.emit(signals.Detached(call_id))
        self.nursery.start_soon(self._perform, stage)

    async def _perform(self, stage: "Stage") -> None:
        ending = events.RunCompleted("interrupted")
        with stage.scope:
            try:
                for step in stage.steps:
                    await step._play(stage)
                ending = events.RunCompleted("completed", "endTurn", output=stage.output)
            except EyrieError as error:
                ending = events.RunCompleted("failed", error=error.to_wire())
        if stage.call_id:
            was_stopped = stage.scope.cancel_called
            await stage.emit(events.ToolCompleted(stage.call_id, "cancelled" if was_stopped else "completed"))
        self._stages.remove(stage)
        if stage.run_id != BACKGROUND:
            await stage.emit(signals.Checkpoint(stage.run_id), ending)
        elif not any(other.run_id == BACKGROUND for other in self._stages):
            await stage.emit(signals.BackgroundEnded())


@attrs.define(eq=False)
class Stage:
    """One script being played, as a turn or as background work. Its steps act through this."""

    agent: ScriptedAgent
    run_id: str
    steps: list[Step]
    call_id: str | None  # The tool call that this background work is shown as.
    output: Any = None
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)

    async def emit(self, *bodies: events.Body) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        for body in bodies:
            body.run_id = body.run_id or self.run_id
        with trio.CancelScope(shield=True):  # What a real agent has printed is read, whatever happens next.
            await self.agent.emit([Line([orjson.dumps(repr(body))], [body]) for body in bodies])

    async def request(self, request_id: str, request: events.Body, call: Call | None = None) -> Any:
        """Emits the request and waits for its answer. An approval has a `call`, for the policy to judge."""
        answered = Reply[Any]()

        def grant(answer: Any) -> str | None:
            is_lasting = isinstance(answer, ApprovalAnswer) and answer.decision == "allowSession"
            return getattr(request, "title", None) if is_lasting else None

        def reply(answer: Any) -> None:
            self.agent.grants += filter(None, [grant(answer)])
            answered.succeed(answer)

        pending, bodies = contract.Pending(request, reply, grant=grant), [request]
        if call and isinstance(request, events.ApprovalRequested):
            standing = Decision("grant") if request.title in self.agent.grants else None
            bodies = self.agent.gate.open(
                pending,
                call,
                standing,
                needs_person=self.agent.settings.mode == "plan",
                edited=lambda new: call._replace(command=new.get("command", call.command)),
            )
        else:
            self.agent.pending[request_id] = pending
        await self.emit(*bodies)
        assert request.declared
        kind = request.declared.name.partition(".")[0]
        with self.agent.provider.watchdog.watching(
            f"The scripted agent waits for an answer that never comes: {request!r}. "
            f"Start the turn with client.turn.start, follow it, and answer with {kind}.respond."
        ):
            return await answered.wait()
