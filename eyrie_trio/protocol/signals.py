"""What is said to the log besides events. Signals travel in order with events, but are never rows."""

from typing import Any, ClassVar, Final

import attrs

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Body, BodyFields, RunCompleted


@attrs.define
class NoRaw(Body):
    """This line repeats a prompt, a question or an answer, so its raw form is not kept."""

    keeps_raw: ClassVar[bool] = False


@attrs.define
class Detached(Body):
    """Background work has begun, and this tool call, with all beneath it, may outlive its turn.

    It comes before the turn's `RunCompleted`, and `BackgroundEnded` must follow some day.
    """

    tool_call_id: str | None = None


@attrs.define
class BackgroundEnded(Body):
    """No background work is left. What it left open is closed, and so is the background run."""

    usage: shapes.Usage | None = None


@attrs.define
class Checkpoint(Body):
    """The agent's own name for the end of this run, at which a fork can branch. It precedes the end."""

    token: str


@attrs.define
class Scheduled(Body):
    """Whether the agent has work due later, which lives in its process. If so, that is kept running."""

    has_work: bool


@attrs.define
class Remember(Body):
    """A small value of the dialect's own, for the `memo` of the session's later launches. None forgets it."""

    key: str
    value: Any | None


@attrs.define
class PromptGiven(Body):
    """The open turn's prompt is on its way to the agent."""


@attrs.define
class AgentStopped(Body):
    """The agent's process is gone. `run_id` is the last run it was given; `error`, if it died unasked."""

    error: shapes.ErrorInfo | None = None


ENDINGS: Final = frozenset({RunCompleted, BackgroundEnded, AgentStopped})
"""What may end a run."""

FIELDS: Final[dict[type[Body], BodyFields]] = {
    signal: BodyFields(signal.__name__, signal)
    for signal in (Detached, BackgroundEnded, Checkpoint, Scheduled, Remember, PromptGiven, AgentStopped)
}
