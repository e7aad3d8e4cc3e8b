"""A stand-in for the daemon's end of a connection, which a test drives frame by frame."""

from contextlib import asynccontextmanager

import msgpack
import trio
import trio.testing

from eyrie_trio import __version__
from eyrie_trio.client import connect_over
from eyrie_trio.protocol.framing import FrameSplitter, encode_frame


class Peer:
    """Answers `initialize` by itself and hands every other request to the test."""

    def __init__(self):
        self.connections = 0
        self.refusal = None
        self._requests, self._received = trio.open_memory_channel(1000)

    @asynccontextmanager
    async def open_stream(self):
        self.connections += 1
        if self.refusal:
            raise self.refusal
        theirs, self.stream = trio.testing.memory_stream_pair()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._read, self.stream)
            yield theirs
            nursery.cancel_scope.cancel()

    async def _read(self, stream):
        splitter = FrameSplitter()
        async for chunk in stream:
            for request in map(msgpack.unpackb, splitter.feed(chunk)):
                if request["method"] == "initialize":
                    await self.reply(request, {"pid": self.connections, "version": __version__})
                else:
                    self._requests.send_nowait(request)

    async def expect(self, method):
        request = await self._received.receive()
        assert request["method"] == method
        return request

    async def heard_nothing(self):
        await trio.testing.wait_all_tasks_blocked()
        return self._received.statistics().current_buffer_used == 0

    async def send(self, message):
        await self.stream.send_all(encode_frame(message))

    async def reply(self, request, result):
        await self.send({"id": request["id"], "result": result})

    async def accept(self, method, subscription_id="sub"):
        """Accepts the next request as a subscription, and returns its parameters."""
        request = await self.expect(method)
        await self.reply(request, {"subscriptionId": subscription_id})
        return request["params"]

    async def notify(self, method, subscription_id="sub", **params):
        await self.send({"method": method, "params": {"subscriptionId": subscription_id, **params}})

    async def page(self, after, through, *, last=None, text="", subscription_id="sub"):
        events = [
            {"type": "notice", "sessionSeq": seq, "text": text} for seq in range(after + 1, through + 1)
        ]
        await self.notify(
            "events",
            subscription_id,
            events=events,
            afterSeq=after,
            throughSeq=through,
            lastSeq=last or through,
        )

    async def hang_up(self):
        await self.stream.send_eof()


@asynccontextmanager
async def connected(script):
    """A client whose daemon's part is played by `script(peer)`, which must run to its end."""
    peer = Peer()
    async with connect_over(peer.open_stream) as eyrie:
        with trio.fail_after(600):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(script, peer)
                yield eyrie, peer
