"""How a program and its commands are remembered, on any system."""

from collections.abc import Sequence
from typing import Final, NamedTuple

AGENT_TAG_VARIABLE: Final = "EYRIE_AGENT_TAG"
"""Set for an agent and inherited by its commands. It finds those that were never seen as its children."""

Sighting = tuple[int, float, float]
"""An OS session, when its oldest process had started, and when it was last seen.

Its number is reused in time. While it holds a process from between those two moments, it has not been.
"""


class ProcessTree(NamedTuple):
    """Enough to find an agent and its commands again, even from another daemon. A pid alone may be reused."""

    tag: str
    pid: int | None = None
    started_at: float | None = None
    sightings: Sequence[Sighting] | None = None
    """None for a program such as git, whose commands stay in its own session."""
