"""Each dialect's translator hears a few recorded lines, some of them damaged, and then the end of the turn.

- A damaged line costs only itself: every good line after it is still translated.
- Each request of the agent's is answered, or put to the user, whose answer reaches the agent.
- The run ends once, with an ending that the log takes as it is.
- All that the translator gives can be stored, as a whole log and as a raw file.
"""

import logging
from functools import cache, partial

import msgpack
import orjson

from eyrie_trio.protocol.events import ApprovalRequested, InputRequested, RunCompleted
from eyrie_trio.protocol.requests import ApprovalAnswer
from eyrie_trio.protocol.validation import InvalidValueError
from eyrie_trio.providers.acp.translator import Translator as AcpTranslator
from eyrie_trio.providers.common.jsonrpc import JsonRpc
from eyrie_trio.providers.common.lines import InputLine, LineReader
from eyrie_trio.providers.contract import Agent
from eyrie_trio.store.db.database import open_database
from eyrie_trio.store.files.raw import render
from eyrie_trio.store.log import copy
from eyrie_trio.store.log.append import Log, appending
from eyrie_trio.store.log.tail import Tail
from eyrie_trio.store.tables.queue import UserPrompt
from tests.providers.acp.fake import Fake
from tests.providers.claude import replaying
from tests.providers.codex.replay import translator_for
from tests.reliability.damage import damaged, pick, window, with_odd_value
from tests.support.invariants import check_log
from tests.support.transcripts import DIALECT_TESTS, WORK, load, only

WINDOW_LINES = 8


def claude(data):
    _fuzz(_Claude, iter(data))


def codex(data):
    _fuzz(_Codex, iter(data))


def acp(data):
    _fuzz(_Acp, iter(data))


def _fuzz(dialect, choices):
    db, session_id, run_id = _open_run()
    transcript, recorded = pick(choices, _turns(dialect))
    logging.disable()  # A traceback takes longer than all the rest.
    try:
        agent = dialect(choices, transcript, run_id)
        agent.play(window(choices, recorded, WINDOW_LINES))
    finally:
        logging.disable(logging.NOTSET)

    bodies = [body for line in agent.lines for body in line.bodies]
    endings = [ending for ending in only(bodies, RunCompleted) if ending.run_id == run_id]
    assert len(endings) == 1, "the run must end once"
    RunCompleted.declared.to_wire(endings[0])  # Or the log would drop its error, usage and output.

    db.execute("BEGIN")
    try:
        log = Log(Tail(db, session_id), None, ())
        log.append(bodies)
        if log.run:  # Background work.
            log.abort(None, "idle")
        log.tail.save()
        check_log([msgpack.unpackb(body) for (body,) in db.execute("SELECT body FROM events ORDER BY seq")])
    finally:
        db.execute("ROLLBACK")
    render(agent.lines, 0)  # Reading it back is the job of `raw_files`.


@cache
def _open_run():
    db = open_database(":memory:")
    session_id = copy.begin_draft(db, "fuzzed")
    with appending(db, session_id) as log:
        return db, session_id, log.begin(UserPrompt("Go"))


@cache
def _turns(dialect):
    """What was printed from each prompt to the next, with its transcript's name."""
    turns = []
    for path in sorted((DIALECT_TESTS / dialect.folder).glob("transcripts/*.jsonl")):
        entries = load(dialect.folder, path.stem)
        starts = [
            n for n, (way, line) in enumerate(entries) if way == "call" and line[0] in ("prompt", "control")
        ]
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            if lines := dialect.printed(entries[start:end]):
                turns.append((path.stem, lines))
    return turns


def _renamed(lines, names):
    texts = [orjson.dumps(line) for line in lines]
    for old, new in names.items():
        texts = [text.replace(old.encode(), new.encode()) for text in texts]
    return texts


class _Agent:
    """Stands for the process. A subclass has the `translator`, and knows what its agent would say."""

    opening = ()

    def __init__(self, choices):
        self.choices = choices
        self.lines = []
        self._asked = []
        self._answers = 0  # Those that the agent has, or that the user may yet give.
        self._is_good = True
        self._reader = LineReader(self._translate)
        self._fault = None

    def send(self, message):
        InputLine(message)
        if self.is_request(message):
            self._asked.append(message)
        else:
            self._answers += 1

    def play(self, recorded):
        for line in self.opening:
            self._hear(line, is_good=True)
        for line in damaged(self.choices, recorded):
            self._hear(line, is_good=line in recorded)
        if next(self.choices, 0) % 4 == 3:
            self.interrupt()
        for line in self.closing():
            self._hear(line, is_good=True)  # Whatever its shape, as nothing else ends the turn.

    def _translate(self, message):
        self._was_request = self.is_request(message)
        try:
            return self.translate(message)
        except Exception as error:
            self._fault = error
            raise

    def _hear(self, raw, *, is_good):
        self._fault, self._was_request, answers = None, False, self._answers
        lines = self._reader.feed(raw + b"\n")
        if self._fault and is_good:
            raise self._fault
        was_request = self._was_request
        self.lines += lines
        for line in lines:
            for request in only(line.bodies, ApprovalRequested, InputRequested):
                self._answer(request)
        while self._asked:
            if reply := self.reply_to(self._asked.pop(0)):
                self._hear(reply, is_good=True)
        assert self._answers > answers or not was_request, f"the agent waits for ever: {raw}"

    def _answer(self, request):
        """As the session does, it refuses a request that the log does not take."""
        try:
            event = request.declared.to_wire(request)
        except InvalidValueError:
            event = {}
        requests = self.translator if hasattr(self.translator, "pending") else self.translator.requests
        if event and next(self.choices, 0) % 4 == 3:
            self._answers += 1
        elif isinstance(request, InputRequested):
            Agent.answer(requests, request.input_id, {it["id"]: ["1"] for it in event.get("questions", ())})
        else:
            offered = [ApprovalAnswer(it["decision"], it["id"]) for it in event.get("options", ())]
            answer = pick(self.choices, [*offered, ApprovalAnswer("deny")])
            Agent.answer(requests, request.approval_id, answer)


class _Claude(_Agent):
    folder = "claude"
    _STARTED = b'{"type":"command_lifecycle","command_uuid":"prompt","state":"started"}'
    _REPLY = b'{"applied":{"model":"opus","effort":"high"},"session":{"total_cost_usd":0.5}}'
    opening = (_STARTED, b'{"type":"system","subtype":"init","session_id":"session"}')

    def __init__(self, choices, _transcript, run_id):
        super().__init__(choices)
        self.translator = replaying.translator_for(self.send, pick(choices, ("ask", "full")))
        self.translate = self.translator.translate
        self.translator.turns.sent("prompt", run_id)
        self.translator.settings.command = pick(choices, ([], [], ["/effort", "high"]))
        self.translator.limiter.limits = pick(choices, ({}, {"maxCostUsd": 1}))

    @staticmethod
    def printed(entries):
        prompts = {line["uuid"]: "prompt" for way, line in entries if way == "in" and line["type"] == "user"}
        return _renamed([line for way, line in entries if way == "out"], prompts)

    @staticmethod
    def is_request(message):
        return message.get("type") == "control_request" and isinstance(message.get("request_id"), str)

    def reply_to(self, request):
        reply = b'{"type":"control_response","response":{"request_id":"%b","response":%b}}'
        return reply % (request["request_id"].encode(), with_odd_value(self.choices, self._REPLY))

    def interrupt(self):
        for task_id in self.translator.tasks.background_of("background"):
            self.translator.control.ask("stop_task", {"task_id": task_id})

    def closing(self):
        result = pick(self.choices, _recorded(_Claude, b'"type":"result"'))
        return [with_odd_value(self.choices, result, keep=("type",))]


class _RpcAgent(_Agent):
    @staticmethod
    def is_request(message):
        return isinstance(message.get("method"), str) and isinstance(message.get("id"), int | str)


class _Codex(_RpcAgent):
    folder = "codex"
    opening = (
        b'{"id":1,"result":{"turn":{"id":"turn"}}}',
        b'{"method":"turn/started","params":{"threadId":"thread","turn":{"id":"turn"}}}',
    )

    def __init__(self, choices, _transcript, run_id):
        super().__init__(choices)
        self._run_id = run_id
        self._listed, self._terminated = [], []
        self.translator = translator_for(JsonRpc(self.send))
        self.translate = self.translator.translate
        self.translator.thread_opened({"thread": {"id": "thread"}, "cwd": WORK})
        self.translator.prompt(run_id, ["Go"], pick(choices, (None, None, {"type": "object"})))
        self._asked.clear()  # The opening answers that.

    @staticmethod
    def printed(entries):
        lines = [line for way, line in entries if way == "out" and "method" in line]
        started = next((line["params"] for line in lines if line["method"] == "turn/started"), None)
        return started and _renamed(lines, {started["threadId"]: "thread", started["turn"]["id"]: "turn"})

    def reply_to(self, request):
        if request["method"] == "turn/start":  # A steer, which comes too late.
            return b'{"id":%d,"error":{"message":"No."}}' % request["id"]
        if request["method"] == "thread/backgroundTerminals/terminate":
            self._terminated += self._listed
        calls = [
            (turn, call_id) for turn in self.translator.lifecycle.turns.values() for call_id in turn.calls
        ]
        running = pick(self.choices, ["unknown", *(call_id for _turn, call_id in calls)])
        terminals = orjson.dumps({"data": [{"itemId": running, "processId": "1"}]})
        terminals = with_odd_value(self.choices, terminals)
        if request["method"] == "thread/backgroundTerminals/list":  # The damage may name another call.
            self._listed += [(turn, call_id) for turn, call_id in calls if orjson.dumps(call_id) in terminals]
        return b'{"id":%d,"result":%b}' % (request["id"], terminals)

    def interrupt(self):
        self.translator.lifecycle.interrupt(self._run_id)

    def closing(self):
        """Every turn that has begun ends, a sub-agent's too, and so does every terminated command."""
        ending = pick(self.choices, _recorded(_Codex, b'"method":"turn/completed"', b'"id":"turn"'))
        for turn in list(self.translator.lifecycle.turns.values()):
            if turn.id != "turn":
                params = {"threadId": turn.thread_id, "turn": {"id": turn.id, "status": "completed"}}
                yield orjson.dumps({"method": "turn/completed", "params": params})
        yield with_odd_value(self.choices, ending, keep=("method", "params", "turn", "id"))
        for turn, call_id in self._terminated:
            if call_id in turn.calls:
                item = {"type": "commandExecution", "id": call_id, "command": "", "status": "failed"}
                params = {"threadId": turn.thread_id, "turnId": turn.id, "item": item}
                yield orjson.dumps({"method": "item/completed", "params": params})


class _Acp(_RpcAgent):
    folder = "acp"
    _ERROR = b'{"id":1,"error":{"code":-32603,"message":"Internal error","data":{"details":"No."}}}'

    def __init__(self, choices, transcript, run_id):
        super().__init__(choices)
        provider_id = pick(choices, (transcript.partition("_")[0],) * 2 + ("other",))
        fake, rpc = _fake(provider_id, pick(choices, ("ask", "acceptEdits", "full"))), JsonRpc(self.send)
        self.translator = AcpTranslator(fake.launch, fake.profile, rpc.reply)
        self.translate = partial(rpc.receive, self.translator)
        self._turn = self.translator.begin(run_id)
        rpc.call("session/prompt", {}, partial(self.translator.end, self._turn))
        self._asked.clear()  # The closing answers that.

    @staticmethod
    def printed(entries):
        lines = [line for way, line in entries if way == "out"]
        return [
            orjson.dumps(line if "method" in line else line | {"id": 1})
            for line in lines
            if "method" in line or "stopReason" in line.get("result", ())
        ]

    def interrupt(self):
        self._turn.is_cancelled = True
        self.translator.pending.cancel()

    def closing(self):
        reply = pick(self.choices, [self._ERROR, *_recorded(_Acp, b'"stopReason"', b'"result"')])
        return [with_odd_value(self.choices, reply, keep=("id",))]


_fake = cache(Fake)


@cache
def _recorded(dialect, *marks):
    return [line for _name, lines in _turns(dialect) for line in lines if all(it in line for it in marks)]
