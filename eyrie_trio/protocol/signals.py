"""Signals tell the log what is not an event. They keep their order among events, but are not stored."""

from typing import Any, ClassVar, Final

import attrs

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Body, BodyFields, RunCompleted


@attrs.define
class NoRaw(Body):
    """The agent's line repeats a prompt, a question or an answer, so it is kept out of the raw file."""

    keeps_raw: ClassVar[bool] = False


@attrs.define
class Detached(Body):
    """Background work has begun. This tool call, and all beneath it, may outlive its turn.

    The signal must come before the turn's `RunCompleted`, and `BackgroundEnded` must follow eventually.
    """

    tool_call_id: str | None = None


@attrs.define
class BackgroundEnded(Body):
    """All background work has ended. Its open items are closed, and so is the background run."""


@attrs.define
class Used(Body):
    """The agent has used this much more. A negative number corrects an earlier report.

    The first `model` that a run hears of becomes the run's own, so an empty `usage` just names it.
    """

    usage: shapes.Usage
    model: str | None = None


@attrs.define
class Checkpoint(Body):
    """The agent's name for the end of this run, where a fork can branch. It precedes `RunCompleted`."""

    token: str


@attrs.define
class Scheduled(Body):
    """Says whether the agent has scheduled work for later. If it has, its process is kept running."""

    has_work: bool


@attrs.define
class Remember(Body):
    """Stores a small value in the `memo` that the dialect gets at later launches. None removes it."""

    key: str
    value: Any | None


@attrs.define
class PromptGiven(Body):
    """The open turn's prompt is on its way to the agent."""


@attrs.define
class AgentStopped(Body):
    """The agent's process has ended. `run_id` is its last run, and `error` is set if it crashed."""

    error: shapes.ErrorInfo | None = None


ENDINGS: Final = frozenset({RunCompleted, BackgroundEnded, AgentStopped})
"""The types that can end a run."""

_CHECKED: Final = Detached, BackgroundEnded, Used, Checkpoint, Scheduled, Remember, PromptGiven, AgentStopped
FIELDS: Final[dict[type[Body], BodyFields]] = {each: BodyFields(each.__name__, each) for each in _CHECKED}
