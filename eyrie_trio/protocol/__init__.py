"""The wire contract: events, methods, errors, limits, frames and the timeline fold. It does no I/O.

The names exported here and the types in `eyrie_trio.protocol.shapes` are public; the rest is not.
"""

from typing import Final

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.fold import Timeline

__all__ = ["PROTOCOL_VERSION", "EyrieError", "Timeline"]

PROTOCOL_VERSION: Final = 1
