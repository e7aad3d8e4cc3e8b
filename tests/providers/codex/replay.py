"""Plays a transcript to the pure translator, which has to send what it sent when that was recorded."""

from functools import partial

from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.providers.codex.agent import CodexAgent
from eyrie_trio.providers.codex.handshake import Greeting
from eyrie_trio.providers.codex.translator import Translator
from eyrie_trio.providers.common.jsonrpc import JsonRpc
from eyrie_trio.providers.contract import ApprovalAnswer, Launch, Program
from tests.support import transcripts

OPENING = ("thread/start", "thread/resume", "thread/fork")
HANDSHAKE = (
    "initialize",
    "account/read",
    "config/read",
    "configRequirements/read",
    "hooks/list",
    "model/list",
    "skills/list",
    "thread/read",
    "thread/settings/update",
    "thread/turns/list",
    *OPENING,
)


def translator_for(rpc, grants=(), **options):
    launch = Launch("codex", Program("Codex", "codex"), "", None, AgentOptions(**options), grants=grants)
    return Translator(rpc, launch, lambda _path: [])


def agent_for(rpc, translator):
    """Returns an agent with no process, which is enough to answer requests."""
    greeting = Greeting(None, {"status": "ok"}, None, [], {"model": None})
    return CodexAgent(None, None, rpc, translator, greeting)


class Replay:
    """Has the `bodies` that came out, the printed `lines` each with its bodies, and what was `sent`."""

    def __init__(self, name):
        self.lines = []
        self.sent = []
        self.bodies = transcripts.replay("codex", name, out=self._hear, sent=self._expect, call=self._call)
        assert self._unexpected == []

    def of(self, run_id, *kinds):
        return [body for body in transcripts.only(self.bodies, *kinds) if body.run_id == run_id]

    def all(self, *kinds):
        return transcripts.only(self.bodies, *kinds)

    def replies(self):
        return [message["result"] for message in self.sent if "result" in message]

    def requests(self, method):
        return [message["params"] for message in self.sent if message.get("method") == method]

    def _hear(self, line):
        bodies = self._translator.translate(line)
        self.lines.append((line, bodies))
        return bodies

    def _expect(self, line):
        method = line.get("method")
        if method == "initialized":
            return
        if method == "initialize":
            self._unexpected = []
            self._rpc = JsonRpc(self._unexpected.append)
            self._translator = translator_for(self._rpc)
            self._agent = agent_for(self._rpc, self._translator)
        if method in OPENING:
            self._rpc.call(method, {}, partial(self._opened, method))
        elif method in HANDSHAKE:
            self._rpc.call(method, {}, lambda _reply: [NoRaw()])
        self.sent.append(self._unexpected.pop(0))
        assert (self.sent[-1]["id"], self.sent[-1].get("method")) == (line["id"], method)

    def _opened(self, method, reply):
        bodies = self._translator.thread_opened(reply)
        return bodies if method == "thread/start" else bodies + self._translator.announce_thread()

    def _call(self, method, subject, *arguments):
        match method:
            case "steer":
                self._translator.steer(*arguments)
            case "interrupt":
                self._translator.lifecycle.interrupt(subject)
            case "answer_approval":
                self._agent.answer(subject, ApprovalAnswer(*arguments[0]))
            case "answer_input":
                self._agent.answer(subject, *arguments)
            case _:
                getattr(self._translator, method)(subject, *arguments)
