"""A scripted editor on the front, in memory. What it receives is checked against the schema, if installed."""

import json
from contextlib import asynccontextmanager
from itertools import count

import trio
from trio.testing import memory_stream_pair

from eyrie_trio.acp.agent import serve_editor
from eyrie_trio.acp.editor import Editor
from tests.acp.schema import check_message
from tests.support.agents import ACP_SCHEMA

PATIENCE_SECONDS = 600  # Of virtual time.


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(f"{error['code']}: {error['message']}")


def text_of(updates, kind="agent_message_chunk"):
    return "".join(update["content"]["text"] for update in updates if update["sessionUpdate"] == kind)


class FakeEditor:
    def __init__(self, stream, kit):
        self.stream = stream
        self.received = []
        self.session_id = None
        self._kit = kit
        self._ids = count(1)
        self._methods = {}
        self._taken = []
        self._arrived = trio.lowlevel.ParkingLot()

    async def read(self):
        rest = b""
        async for chunk in self.stream:
            *lines, rest = (rest + chunk).split(b"\n")
            for message in map(json.loads, lines):
                if ACP_SCHEMA.exists():
                    check_message(message, self._methods)
                self.received.append(message)
            self._arrived.unpark_all()

    async def until(self, condition):
        with trio.fail_after(PATIENCE_SECONDS):
            while not (found := condition()):
                await self._arrived.park()
        return found

    async def write(self, **message):
        await self.stream.send_all(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def send(self, method, **params):
        self._methods[request_id := next(self._ids)] = method
        await self.write(id=request_id, method=method, params={"sessionId": self.session_id, **params})
        return request_id

    async def take(self, condition):
        """The first such message that has not been taken before."""

        def find():
            untaken = (index for index in range(len(self.received)) if index not in self._taken)
            return next(([index] for index in untaken if condition(self.received[index])), None)

        self._taken += await self.until(find)
        return self.received[self._taken[-1]]

    async def result(self, request_id):
        reply = await self.take(lambda message: "method" not in message and message["id"] == request_id)
        self.before_reply = self.received[: self._taken[-1]]
        if "error" in reply:
            raise RpcError(reply["error"])
        return reply["result"]

    async def call(self, method, **params):
        return await self.result(await self.send(method, **params))

    async def asked(self, method="session/request_permission"):
        return await self.take(lambda message: message.get("method") == method)

    async def choose(self, request, option_id):
        await self.write(id=request["id"], result={"outcome": {"outcome": "selected", "optionId": option_id}})

    async def cancel(self):
        await self.write(method="session/cancel", params={"sessionId": self.session_id})

    async def new(self, **params):
        created = await self.call("session/new", **{"cwd": str(self._kit.cwd), "mcpServers": [], **params})
        self.session_id = created["sessionId"]
        return created

    async def reopen(self, method, session_id):
        self.session_id = session_id
        return await self.call(method, cwd=str(self._kit.cwd), mcpServers=[])

    async def start(self, *steps):
        return await self.send("session/prompt", prompt=[{"type": "text", "text": self._kit.script(*steps)}])

    async def finish(self, request_id):
        return (await self.result(request_id))["stopReason"]

    async def turn(self, *steps):
        return await self.finish(await self.start(*steps))

    def updates(self, *kinds, among=None):
        messages = self.received if among is None else among
        updates = [it["params"]["update"] for it in messages if it.get("method") == "session/update"]
        return [update for update in updates if not kinds or update["sessionUpdate"] in kinds]

    @property
    def text(self):
        return text_of(self.updates())


@asynccontextmanager
async def open_editor(kit, provider_id="scripted", trusts=False, name="fake", **capabilities):
    ours, theirs = memory_stream_pair()
    editor = FakeEditor(ours, kit)
    async with kit.connect() as client, trio.open_nursery() as nursery:
        nursery.start_soon(serve_editor, Editor(theirs), client, provider_id, trusts)
        nursery.start_soon(editor.read)
        if provider_id == "scripted":
            editor.agent = await editor.call(
                "initialize",
                protocolVersion=2,
                clientCapabilities=capabilities,
                clientInfo={"name": name, "version": "1"},
            )
        yield editor
        nursery.cancel_scope.cancel()
