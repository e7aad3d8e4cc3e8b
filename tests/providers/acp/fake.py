"""The real `AcpAgent` with no process behind it: a test, or a transcript, speaks for the program."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import trio
from trio.testing import wait_all_tasks_blocked

from eyrie_trio.protocol.events import ApprovalRequested, InputRequested
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.signals import Remember
from eyrie_trio.providers.acp.agent import AcpAgent
from eyrie_trio.providers.acp.builtins import profile_for
from eyrie_trio.providers.common.lines import InputLine
from eyrie_trio.providers.contract import ApprovalAnswer, Launch, Program
from tests.support.transcripts import WORK, only


class Fake:
    """Stands in for `AgentProcess`. `sent` is what the agent was told; `bodies`, what the log was."""

    def __init__(
        self,
        provider_id="other",
        mode="ask",
        cwd=WORK,
        mcp_servers=(),
        home="/nowhere",
        options=None,
        **fields,
    ):
        program = Program("The agent", provider_id, env=dict.fromkeys(["HOME", "USERPROFILE"], str(home)))
        settings = AgentOptions(None, {"mode": mode}, list(mcp_servers), **options or {})
        self.launch = Launch(
            provider_id,
            program,
            str(cwd),
            mock.Mock(),
            settings,
            **{"trusted": True, "environment": {}} | fields,
        )
        self.sent, self.bodies, self.kept_raw = [], [], []
        self.held = []  # Chunks that were printed, and not yet translated.
        self.has_sent = trio.Event()
        self.results = {"initialize": {"protocolVersion": 1}, "session/new": {"sessionId": "s"}}
        with TemporaryDirectory() as scratch:
            self.profile = profile_for(self.launch, Path(scratch))
        self.agent = AcpAgent(self.launch, self.profile, self)

    def send(self, message):
        self.sent.append(json.loads(b"".join(InputLine(message).pieces())))
        self.has_sent.set()
        if (result := self.results.get(message.get("method"))) is not None:
            self.hears({"id": message["id"], "error" if "code" in result else "result": result})

    async def say(self, *bodies):
        self.bodies += bodies

    async def pass_on_held_text(self):
        while self.held:
            self.chunk(self.held.pop(0))

    def note_commands(self):
        """It has none."""

    stop_commands_since_noted = note_commands

    def hears(self, line):
        bodies = list(self.agent.receive(line))
        for body in bodies:
            if body.declared:
                body.declared.to_wire(body)
        self.bodies += bodies
        if all(body.keeps_raw for body in bodies):
            self.kept_raw.append(line)
        return bodies

    async def open(self):
        await self.agent.shake_hands(self.launch.options.mcp_servers)
        return self

    async def in_turn(self):
        await self.open()
        await self.agent.prompt("run", ["Go"])
        return self

    def update(self, kind, /, **fields):
        return self.hears(
            {"method": "session/update", "params": {"update": {"sessionUpdate": kind, **fields}}}
        )

    def chunk(self, text, kind="agent_message_chunk", **fields):
        return self.update(kind, content={"type": "text", "text": text}, **fields)

    def asks(self, request_id=0, option_kinds=("reject_once", "allow_always", "allow_once"), **call):
        options = [{"optionId": kind, "name": kind, "kind": kind} for kind in option_kinds]
        params = {"toolCall": {"toolCallId": "t", **call}, "options": options}
        return self.hears({"id": request_id, "method": "session/request_permission", "params": params})

    def ends(self, error=None, **result):
        prompt = self.requests("session/prompt")[-1]
        reply = {"error": error} if error else {"result": {"stopReason": "end_turn", **result}}
        return self.hears({"id": prompt["id"], **reply})

    def requests(self, method):
        return [message for message in self.sent if message.get("method") == method]

    def replies(self):
        return [
            message.get("result", message.get("error")) for message in self.sent if "method" not in message
        ]

    def memo(self):
        """What the next process would be given."""
        said = {**self.launch.memo, **{body.key: body.value for body in only(self.bodies, Remember)}}
        return {key: value for key, value in said.items() if value is not None}

    def prompts(self):
        sent = [request["params"]["prompt"] for request in self.requests("session/prompt")]
        return ["".join(block.get("text", "") for block in blocks) for blocks in sent]

    def of(self, run_id, *kinds):
        return [body for body in only(self.bodies, *kinds) if body.run_id == run_id]


async def replayed(provider_id, entries, **fields):
    """Plays one process's part of a transcript."""
    fake = Fake(provider_id, **fields)
    fake.results = {}
    opened = trio.Event()

    async def open_it():
        await fake.open()
        opened.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(open_it)
        for direction, line in entries:
            await wait_all_tasks_blocked()
            if direction == "out":
                fake.hears(line)
            elif direction == "call":
                await opened.wait()
                await _call(fake, *line)
            elif "method" in line:
                await _until_sent(fake, line)
    return fake


async def _until_sent(fake, recorded):
    with trio.fail_after(10):
        while not any(sent.get("id") == recorded.get("id") for sent in fake.requests(recorded["method"])):
            fake.has_sent = trio.Event()
            await fake.has_sent.wait()


async def _call(fake, method, *arguments):
    """Our ids for requests are random, so an answer goes to the latest."""
    match method, arguments:
        case "answer_approval", (_id, verdict):
            fake.agent.answer(only(fake.bodies, ApprovalRequested)[-1].approval_id, ApprovalAnswer(*verdict))
        case "answer_input", (_id, answers):
            fake.agent.answer(only(fake.bodies, InputRequested)[-1].input_id, answers)
        case _:
            await getattr(fake.agent, method)(*arguments)
