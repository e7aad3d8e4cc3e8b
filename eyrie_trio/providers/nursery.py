"""A nursery for a context manager to yield in."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


@asynccontextmanager
async def open_plain_nursery() -> AsyncIterator[trio.Nursery]:
    """An error of the block's own is raised as it is, not in a group, once the tasks have ended.

    It does not cancel them: the block sees to their end in a `finally`.
    """
    failure: Exception | None = None
    async with trio.open_nursery() as nursery:
        try:
            yield nursery
        except Exception as error:
            failure = error
    if failure:
        raise failure
