"""The coalescer task: many small deltas become few rows, in arrival order and with the same text."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Final, Generic, TypeVar

import attrs
import trio

from eyrie_trio.concurrency import Reply
from eyrie_trio.protocol.events import Body, MessageDelta, ToolDelta
from eyrie_trio.protocol.limits import KIB
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.store.log.append import Log

_Result = TypeVar("_Result")

FLUSH_BYTES: Final = 16 * KIB


@attrs.define(eq=False)
class Command(Generic[_Result]):
    """A client's request that passes through the session's channel, in order with what the agent says.

    The writer runs `act` in a transaction of its own, and `then` straight after the commit. `act` refuses the
    request by raising.
    """

    act: Callable[[Log], _Result]
    then: Callable[[_Result], None] | None = None
    reply: Reply[_Result] = attrs.Factory(Reply)


Batch = Sequence[Body] | Command[Any]


async def coalesce(
    inbox: trio.MemoryReceiveChannel[Batch],
    batches: trio.MemorySendChannel[Batch],
    window: Callable[[], float],
) -> None:
    """Runs until the inbox is closed and drained, and then flushes."""
    group = _Group(window)
    with inbox, batches:
        while True:
            batch: Batch | None = None
            try:
                with trio.move_on_at(group.deadline):
                    batch = await inbox.receive()
            except trio.EndOfChannel:
                break
            # Sending happens outside the deadline, which would drop what was being sent.
            ready = group.flush() if batch is None or isinstance(batch, Command) else group.add(batch)
            if ready:
                await pass_on(batches, ready)
            if isinstance(batch, Command):
                await pass_on(batches, batch)
        if ready := group.flush():
            await batches.send(ready)


async def pass_on(channel: trio.MemorySendChannel[Batch], batch: Batch) -> None:
    """Sends a batch, and yields to other tasks only if the channel is full, since a switch costs time."""
    await trio.lowlevel.checkpoint_if_cancelled()
    try:
        channel.send_nowait(batch)
    except trio.WouldBlock:
        await channel.send(batch)


class _Group:
    """The deltas that are being merged. They are flushed one window after the first, however many follow."""

    def __init__(self, window: Callable[[], float]) -> None:
        self.deadline = math.inf
        self._window = window
        self._first: MessageDelta | ToolDelta | None = None
        self._key: tuple[object, ...] | None = None
        self._chunks: list[str] = []
        self._bytes = 0

    def add(self, bodies: Sequence[Body]) -> list[Body]:
        """Takes in what it can merge, and returns what is ready to be written."""
        ready: list[Body] = []
        key: tuple[object, ...]
        for body in bodies:
            if type(body) is MessageDelta and type(body.text) is str:
                key = (body.run_id, body.role, body.item_id, body.parent_tool_call_id)
            elif type(body) is ToolDelta and type(body.text) is str:
                key = (body.run_id, "tool", body.tool_call_id, body.parent_tool_call_id)
            else:
                if type(body) is not NoRaw:
                    ready += self.flush()
                    ready.append(body)
                continue
            if not (text := body.text):
                continue
            if key != self._key:
                ready += self.flush()
                self._first, self._key = body, key
            self._chunks.append(text)
            self._bytes += len(text) if text.isascii() else len(text.encode(errors="replace"))
            if self._bytes >= FLUSH_BYTES:
                ready += self.flush()
        now = trio.current_time()
        if self._first:  # The window is asked for again, since a hold may have used it up.
            self.deadline = min(self.deadline, now + self._window())
        return ready + self.flush() if self.deadline <= now else ready

    def flush(self) -> list[Body]:
        if self._first is None:
            return []
        merged = attrs.evolve(self._first, text="".join(self._chunks))
        self._first, self._key, self._chunks, self._bytes, self.deadline = None, None, [], 0, math.inf
        return [merged]
