"""What is awaited round a run: before its prompt goes out, and before its ending is written."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import trio

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import Body, Notice

_logger = logging.getLogger(__name__)


class Hook(NamedTuple):
    """`act` is given a session's id and a run's, and returns what to log in that run."""

    purpose: str  # It completes "The daemon could not …".
    seconds_max: float
    act: Callable[[str, str], Awaitable[Sequence[Body]]]


class Hooks(NamedTuple):
    before_start: list[Hook]
    """For turns and the agent's control runs, in order, and before any process is started for one.

    They are cancelled if the run ends first, and one can end it by returning its `RunCompleted`.
    Before an agent that is started with no run, the run's id is empty, and only such a failure counts.
    """
    before_prompt: list[Hook]
    """The same, but while the agent starts."""
    before_ending: list[Hook]
    """For each run that an agent has had, however it ends, and for background runs that end by themselves."""


async def run_hook(hook: Hook, session_id: str, run_id: str) -> Sequence[Body]:
    """A hook that fails or is late costs a notice, never the run."""
    try:
        with trio.fail_after(hook.seconds_max):
            bodies = await hook.act(session_id, run_id)
    except Exception as error:
        if not isinstance(error, EyrieError | trio.TooSlowError):
            _logger.exception("A hook of session %s failed", session_id)
        cause = f"It took over {hook.seconds_max:g} s." if isinstance(error, trio.TooSlowError) else error
        bodies = [Notice("warning", "step.failed", f"The daemon could not {hook.purpose}. {cause}")]
    for body in bodies:
        body.run_id = run_id
    return bodies
