"""Long work on the daemon's one thread."""

from typing import Final

import trio

_ROUNDS: Final = 20


async def give_way() -> None:
    """Call it between batches.

    An event takes several rounds of the scheduler from agent to client, and must not meet a batch in each.
    """
    for _ in range(_ROUNDS):
        await trio.lowlevel.checkpoint()
