"""The interface between a session and a dialect, which is the code that speaks to one kind of agent.

A dialect turns lines into event bodies and nothing more. The log does the rest for all of them: it numbers
events, brackets runs, closes what an agent left open, marks denied tools and drops what comes too late.

A body's `run_id` names the run that the body belongs to:

- The id of the run that caused it, found from the agent's own ids. It stays that run's even after the run has
  ended, which is how a leftover is kept out of the next turn. A run ends with one `RunCompleted`.
- `BACKGROUND`, for work that outlives its turn or that the agent began itself. See `protocol.signals`.
- `OPEN_RUN`, the default, for what is about the session: notices, context fill, `SessionUpdated`.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Final, NamedTuple, Protocol

import attrs

from eyrie_trio.processes.environment import Program as Program
from eyrie_trio.processes.environment import environment_for
from eyrie_trio.processes.run import Roster
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, ProviderError
from eyrie_trio.protocol.events import OPEN_RUN, Body
from eyrie_trio.protocol.options import AgentOptions, TurnOptions
from eyrie_trio.protocol.requests import Answer, kind_of
from eyrie_trio.protocol.requests import ApprovalAnswer as ApprovalAnswer
from eyrie_trio.protocol.requests import InputAnswers as InputAnswers
from eyrie_trio.protocol.requests import ToolAnswer as ToolAnswer
from eyrie_trio.providers.common.history import HistoryFiles
from eyrie_trio.providers.common.pacing import OutputPipe


class MoreText(NamedTuple):
    """More text for a translator's latest `MessageDelta`. The translator may return it in place of bodies."""

    text: str
    following: Callable[[Iterable[bytes]], Iterable[str]]
    """Reads the next lines' texts, at a third of the usual cost. It raises `ValueError` at any other line."""


MODE_NAMES: Final[dict[shapes.Mode, str]] = {
    "ask": "Ask before changes",
    "acceptEdits": "Accept edits",
    "auto": "Let the agent's reviewer decide",
    "plan": "Plan only",
    "full": "Full access",
}
ALL_MODES: Final = tuple(MODE_NAMES)
COMMON_MODES: Final = tuple(mode for mode in ALL_MODES if mode != "auto")  # Few agents have a reviewer.

FULL_CAPABILITIES: Final = shapes.Capabilities(
    images=True,
    imageTypes=["image/png", "image/jpeg", "image/gif", "image/webp"],
    files=True,
    steer=True,
    fork=True,
    mcp=True,
    controls=[],
    instructions=True,
    env=True,
    additionalDirs=True,
    limits=True,
    costLimit=True,
    tools=True,
    outputSchema=True,
    ephemeral=True,
    native=True,
    editInput=True,
    stopTool=True,
    policy=True,
)
"""All that an agent could do. Each dialect adds its `controls`, and turns off what it lacks."""


class Line(NamedTuple):
    """A line that an agent printed, with the events that it means.

    `raws` has several lines if their text was joined. It is empty if the line must not be stored, or if the
    events are the dialect's own.
    """

    raws: Sequence[bytes]
    bodies: Sequence[Body]


Emit = Callable[[Sequence[Line]], Awaitable[None]]
"""Hands over the lines of one pipe read. It waits while the session is behind, which pauses the agent."""

Pace = Callable[[OutputPipe], Awaitable[None]]
"""Is awaited after each read, and may delay the next one to save CPU."""


class Resume(NamedTuple):
    """The agent's conversation to continue. With `fork_at`, a `Checkpoint`'s token, it is forked there."""

    provider_session_id: str
    fork_at: str | None = None


class Launch(NamedTuple):
    """All that one agent process is started with. `program.env` includes the session's `env`."""

    provider_id: str
    program: Program
    cwd: str
    roster: Roster
    options: AgentOptions = AgentOptions()
    trusted: bool = False
    resume: Resume | None = None
    environment: Mapping[str, str] | None = None
    """The environment of the client that starts the agent. None stands for the daemon's own."""
    turn: TurnOptions = TurnOptions()
    """The options of the turn for which the agent is started."""
    grants: Sequence[Any] = ()
    """What `Pending.grant` has returned in this session and folder, oldest first."""
    memo: Mapping[str, Any] = {}
    """What the session's earlier processes have stored with `Remember`."""
    pace: Pace | None = None

    @property
    def env(self) -> dict[str, str]:
        """The environment that the agent runs in."""
        return environment_for(self.program, self.environment)


class Image(NamedTuple):
    data: bytes
    mime_type: str


@attrs.frozen
class Resource:
    uri: str
    name: str
    text: str | None

    def as_text(self) -> str:
        """Describes the resource in words, for an agent that takes only text and images."""
        if self.text is None:
            return f"[attached file: {self.uri}]"
        return f'<attached uri="{self.uri}">\n{self.text}\n</attached>'


@attrs.frozen
class File(Resource):
    """An upload, which lies at `path`. It has `text` if it is plain text, and small enough to quote."""

    data: bytes
    mime_type: str
    path: str

    def as_text(self) -> str:
        if self.text is None:
            return f"[attached file {self.name} ({self.mime_type}), which is at {self.path}]"
        return Resource(self.name, self.name, self.text).as_text()


Prompt = Sequence[str | Image | Resource]


class ContextLostError(Exception):
    """The conversation to resume is gone. The session starts a fresh one and tells the user."""


class Pending(NamedTuple):
    """An approval, a question or a call of a client's tool, for which the agent waits."""

    event: Body
    reply: Callable[[Any], None]
    """Sends the agent an answer, which is of the kind that `event` asks for."""
    wire_id: object = None
    """The agent's own id for the request, by which the agent may withdraw it."""
    owner: Any = None
    """The turn or sub-agent that asked. The request ends with it."""
    run_id: str = OPEN_RUN
    grant: Callable[[ApprovalAnswer], Any | None] = lambda _answer: None
    """Returns what an answer would allow for the rest of the session, as JSON. It changes nothing."""
    cancel: Callable[[], None] = lambda: None
    """Tells the agent that no answer will come."""
    refusal: Callable[[ApprovalAnswer], str | None] = lambda _answer: None
    """Returns why the policy denies the call that an answer allows. The call or the policy may be new."""


class PendingRequests(dict[str, Pending]):
    """The requests that one agent waits for, by their ids in the log."""

    def withdraw(self, which: Callable[[Pending], object]) -> list[Body]:
        """Drops the requests that the agent no longer waits for, and returns the events that close them."""
        closings = []
        for request_id, request in list(self.items()):
            if which(request):
                del self[request_id]
                closings.append(kind_of(request.event).cancelled(request_id))
                closings[-1].run_id = request.run_id
        return closings

    def cancel(self, which: Callable[[Pending], object] = lambda _request: True) -> list[Body]:
        """Withdraws requests that the agent still waits for, and tells the agent so."""
        for request in filter(which, self.values()):
            request.cancel()
        return self.withdraw(which)


class Agent(Protocol):
    """A running agent that has finished its handshake.

    The session awaits one call at a time, each within a deadline, so none waits for a run to end. A refusal
    is an `EyrieError`; it fails the run that was being started, and the agent stays.
    """

    pending: PendingRequests

    live_options: Collection[str] = ()
    """The options, by wire name, that `configure` takes besides those that are live on every agent."""

    terminal_commands: Collection[str] = ()
    """Slash commands of the agent's own terminal. The session refuses those that `options` does not list."""

    async def configure_turn(self, turn: TurnOptions) -> bool:
        """Prepares for a prompt or a control command. Returns False if the turn needs a new process."""
        return True

    async def prompt(self, run_id: str, prompt: Prompt) -> None:
        """Begins a turn. No other turn or control run is open, though background work may be."""

    async def control(self, run_id: str, command: str, args: Mapping[str, Any]) -> None:
        """Begins a control run. `command` is one of the declared `controls`."""
        raise ProviderError("provider.unsupported", f"The agent cannot run the control command {command!r}.")

    async def steer(self, run_id: str, prompt: Prompt) -> None:
        """Adds a prompt to the turn, which stays open until that prompt too is answered.

        If the turn has only just ended, the prompt is still sent, and its reply is background work.
        """
        raise ProviderError("provider.unsupported", "The agent takes no message in a turn. Use queue.add.")

    async def interrupt(self, run_id: str) -> None:
        """Stops that run and its commands, or, given `BACKGROUND`, all background work.

        A run that has ended is left alone. If the run does not end soon, the session stops the agent.
        """

    async def configure(self, options: AgentOptions) -> bool:
        """Applies the live options, now or from the next turn. Returns False if that needs a new process."""

    def answer(self, request_id: str, answer: Answer) -> None:
        """Sends the agent an answer that is already logged. A request that no longer waits is ignored."""
        if request := self.pending.pop(request_id, None):
            request.reply(answer)

    async def call_native(self, method: str, params: Mapping[str, Any]) -> Any:
        """Sends a request of the agent's own protocol. Like `stop_tool`, this may overlap other calls."""
        raise ProviderError("provider.unsupported", "The agent takes no native request.")

    async def stop_tool(self, tool_call_id: str) -> None:
        """Begins to end one background job, whose `ToolCompleted` must follow."""
        raise ProviderError("provider.unsupported", "The agent cannot stop one job.")

    async def until_options_known(self) -> None:
        """Waits briefly for options that follow the handshake. This may overlap other calls."""
        return

    def options(self) -> shapes.SessionOptions:
        """Returns the models, settings and commands that the agent offers now."""


class ProviderInfo(NamedTuple):
    """What an agent has to offer: as declared by its dialect, or as it answered when asked."""

    capabilities: shapes.Capabilities
    options: shapes.SessionOptions
    auth: shapes.Auth = shapes.Auth(status="unknown")
    version: str | None = None
    account: shapes.Account | None = None
    limits: Sequence[shapes.UsageLimit] = ()


class Dialect(NamedTuple):
    """A kind of provider. Each dialect's package has one, named `DIALECT`."""

    connect: Callable[[Launch, Emit], AbstractAsyncContextManager[Agent]]
    """Starts an agent, which stops when the block ends. If it dies first, the block raises `EyrieError`.

    The agent's conversation id is emitted as `SessionUpdated` once it can be resumed.
    """

    probe: Callable[[Launch], Awaitable[ProviderInfo]]
    """Starts an agent only to ask what it offers. It calls no model."""

    declared: ProviderInfo
    """What is known without starting anything."""

    builtins: Mapping[str, Program]
    """The built-in providers of this kind, by id."""

    declared_by_id: Mapping[str, ProviderInfo] = {}
    """Replaces `declared` for the built-in providers of which more is known."""

    has_open_config: bool = False
    """Whether agents of this kind have settings and modes of their own, beyond those declared."""

    history: HistoryFiles | None = None
    """How to read the conversations in the agent's own files."""
    check_options: Callable[[AgentOptions], None] = lambda _options: None
    """Refuses beforehand what only the dialect can judge, such as a `native` argument that is ours to set."""
    tool_name_chars_max: Callable[[str], int] = lambda _provider_id: 64
    """The longest name of a client's tool that reaches the model whole, within the 64 that its API takes."""
    unsteerable_commands: Collection[str] = ()
    """Slash commands that need a turn to themselves: they steer no turn, and their turn takes no steer."""
    is_scripted: bool = False
    """Whether the agents play tests' scripts. The session then adds no pause and no notice of its own."""


def mode_field(modes: Sequence[shapes.Mode] = COMMON_MODES) -> shapes.ConfigField:
    """Returns the `mode` setting, which every provider has."""
    choices = choices_of({mode: MODE_NAMES[mode] for mode in modes})
    return shapes.ConfigField(id="mode", name="Mode", type="select", default="ask", choices=choices)


def choices_of(names: Mapping[str, str]) -> list[shapes.ConfigChoice]:
    return [shapes.ConfigChoice(value=value, name=name) for value, name in names.items()]


def slash_command(listed: Mapping[str, Any], hint: object = None) -> shapes.SlashCommand:
    command = shapes.SlashCommand(name=listed["name"], description=listed.get("description") or "")
    return command | {"hint": str(hint)} if hint else command


async def discard(_lines: Sequence[Line]) -> None:
    """Drops an agent's lines. A probe uses this as its `Emit`, since it has no log."""


def command_in(prompt: Prompt) -> tuple[str | None, str]:
    """Splits a prompt into the name after its leading slash, which may be no command, and the rest."""
    text = "\n".join(part for part in prompt if isinstance(part, str)).strip()
    if not text.startswith("/"):
        return None, text
    word, *rest = text.split(maxsplit=1)
    return word[1:], "".join(rest)


async def refuse_if_terminal_only(agent: Agent, agent_name: str, prompt: Prompt) -> None:
    """Refuses a command of the agent's own terminal, unless the agent lists a skill of that name."""
    name, _arguments = command_in(prompt)
    if name not in agent.terminal_commands:
        return
    await agent.until_options_known()
    if all(command["name"] != name for command in agent.options()["commands"]):
        raise EyrieError(
            "provider.unsupported",
            f"/{name} works only in {agent_name}'s own terminal. session.options lists the commands and "
            "settings that work here. To send it to the model as words, put other words before it.",
        )
