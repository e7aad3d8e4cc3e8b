"""Plays a recorded transcript to a translator, telling it what the agent was told."""

import attrs

from eyrie_trio.protocol.events import BACKGROUND, MessageCompleted, MessageDelta
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers.claude.translator import Translator
from eyrie_trio.providers.contract import Agent, ApprovalAnswer, Launch, MoreText, Program
from tests.support.transcripts import WORK, load, only


def translator_for(send, mode="ask", read_text=lambda _path: ""):
    """No process answers it, so it takes the user's rules as already read."""
    options = AgentOptions(session_config={"mode": mode})
    launch = Launch("claude-code", Program("Claude Code", "claude"), WORK, None, options)
    translator = Translator(launch, send, read_text)
    translator.permissions.refresh = lambda then: then(None)
    return translator


class Replay:
    """Has `bodies`, `lines` (each with its own bodies) and `replies` (what the translator answered)."""

    def __init__(self, name=None, *, mode="ask", files=None, skip=lambda line: False):
        self.bodies, self.lines, self.replies = [], [], []
        self._files = files or {}
        self.translator = translator_for(lambda line: self.replies.append(line["response"]), mode, self._read)
        for direction, line in load("claude", name) if name else ():
            if direction == "call":
                self._call(*line)
            elif direction == "in" and line["type"] == "user":
                self.translator.turns.sent(line["uuid"], self._run_id)
            elif direction == "out" and not skip(line):
                self.feed(line)

    def feed(self, line):
        meaning = self.translator.translate(line)
        is_more_text = isinstance(meaning, MoreText)
        bodies = (
            [attrs.evolve(self.only(MessageDelta)[-1], text=meaning.text)] if is_more_text else list(meaning)
        )
        self.lines.append((line, bodies))
        self.bodies += bodies
        return bodies

    def only(self, *kinds):
        return only(self.bodies, *kinds)

    def said(self):
        return [(body.run_id, body.text) for body in self.only(MessageCompleted) if body.role == "assistant"]

    def _call(self, method, *arguments):
        match method, arguments:
            case "prompt" | "control", (run_id, *_):
                self._run_id = run_id
            case "steer", (run_id, _):
                self._run_id = run_id if self.translator.turns.is_open(run_id) else BACKGROUND
            case "answer_approval", (approval_id, verdict):
                Agent.answer(self.translator, approval_id, ApprovalAnswer(*verdict))
            case "answer_input", _:
                Agent.answer(self.translator, *arguments)

    def _read(self, path):
        for ending, text in self._files.items():
            if path.endswith(ending):
                return text
        raise FileNotFoundError(path)
