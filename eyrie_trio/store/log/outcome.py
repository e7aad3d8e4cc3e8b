"""What a live session and its log tell each other, besides events."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from eyrie_trio.protocol.events import ControlRequested
from eyrie_trio.protocol.options import TurnOptions
from eyrie_trio.protocol.requests import Answer
from eyrie_trio.protocol.shapes import ErrorInfo, Interrupter
from eyrie_trio.store.entities.queue import UserPrompt
from eyrie_trio.store.log.tail import OpenRun

Job = Callable[[str], Awaitable[None]]
"""A control run that the daemon carries out itself, given the run's id. It fails the run by raising."""


class Claim(NamedTuple):
    """A run that has begun in the store, and that the agent has yet to be given."""

    run_id: str
    work: UserPrompt | ControlRequested
    queued_id: str | None = None
    job: Job | None = None

    @property
    def options(self) -> TurnOptions:
        return self.work.options if isinstance(self.work, UserPrompt) else TurnOptions()


class Outcome(NamedTuple):
    """What a commit leaves for the session to act on."""

    run: OpenRun | None
    claim: Claim | None
    has_background_work: bool
    has_scheduled_work: bool
    has_changed_options: bool  # The agent changed them itself.
    failure: ErrorInfo | None  # Of a run that it ended.
    unanswerable: Sequence[tuple[str, Answer]]  # Requests that no client can answer, each with its refusal.


class Interruption(NamedTuple):
    run_id: str | None  # None for whichever is open, as when the session is being stopped.
    by: Interrupter
