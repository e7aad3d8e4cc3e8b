"""The wire contract: events, methods, errors, limits, frames and the timeline fold. It does no I/O.

The names exported here and the types in `eyrie_trio.protocol.shapes` are public; the rest is not.
"""

from typing import TYPE_CHECKING, Final

from eyrie_trio import imports
from eyrie_trio.protocol.errors import EyrieError

if TYPE_CHECKING:
    from eyrie_trio.protocol.fold import Timeline
else:  # The fold needs the events' classes, which would add a tenth to the time of a short command.
    __getattr__, __dir__ = imports.on_first_use(__name__, Timeline="eyrie_trio.protocol.fold")

__all__ = ["PROTOCOL_VERSION", "EyrieError", "Timeline"]

PROTOCOL_VERSION: Final = 1
