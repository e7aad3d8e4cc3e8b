"""Transcripts of the pinned agents: recorded by `tools/record-transcripts`, replayed with no process.

A dialect lists its scenarios in `tests/providers/DIALECT/scenarios.py`, as public async functions:

    PROVIDER = "codex"      # The built-in provider to run. A scenario may name another with `@against`.

    async def approval(take):
        async with take.connect(mode="ask"):
            await take.call("prompt", "run-1", [take.script(Run("touch a"), Say("Done."))])
            asked = await take.until(ApprovalRequested)
            await take.call("answer_approval", asked.approval_id, ApprovalAnswer("allow", "accept"))
            await take.until(RunCompleted)

Each becomes `transcripts/NAME.jsonl` beside that file, one `{"dir", "line"}` a line. `dir` is `in` (written
to the agent), `out` (printed by it) or `call` (`[method, *arguments]`, as asked of the `Agent`). Then:

    bodies = replay("codex", "approval", out=translator.translate, call=tell_the_translator)

The file may also have `def is_noise(line)`, to leave printed lines that no test needs out of its transcripts.
"""

import inspect
import json
import re
from collections import Counter
from contextlib import asynccontextmanager
from importlib import import_module
from pathlib import Path
from unittest import mock

import trio

from eyrie_trio.protocol.events import RunCompleted
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.signals import BackgroundEnded, Used
from eyrie_trio.providers.common.lines import LineReader
from eyrie_trio.providers.common.process import AgentProcess
from eyrie_trio.providers.contract import Launch
from eyrie_trio.providers.registry import DIALECTS
from tests.support.agents import CHECKOUT
from tests.support.mock_model.scripts import add_script

DIALECT_TESTS = CHECKOUT / "tests/providers"
ROOT = "/sandbox"  # Stands for the sandbox's folder in every transcript.
WORK = f"{ROOT}/work"
A_TXT = str(Path(WORK, "a.txt"))  # As this system spells it.
LIST_ITEMS_KEPT = 8
TEXT_CHARS_KEPT = 2000
SCENARIO_SECONDS = 60


def transcript_path(folder, name):
    return DIALECT_TESTS / folder / "transcripts" / f"{name}.jsonl"


def load(folder, name):
    """Return a transcript as `(dir, line)` pairs. `folder` is the dialect's, under tests/providers."""
    entries = map(json.loads, transcript_path(folder, name).read_bytes().splitlines())
    return [(entry["dir"], entry["line"]) for entry in entries]


def replay(folder, name, *, out, sent=None, call=None):
    """Give each line to the function for its direction, and return all the bodies that those return."""
    handlers = {"out": out, "in": sent, "call": call and (lambda line: call(*line))}
    bodies = []
    for direction, line in load(folder, name):
        if handler := handlers[direction]:
            bodies += handler(line) or ()
    return bodies


def only(bodies, *kinds):
    return [body for body in bodies if isinstance(body, kinds)]


def usages(bodies):
    """What each run used, in the order of their endings, as the log would add it up."""
    found, total = [], Counter()
    for body in only(bodies, Used, RunCompleted, BackgroundEnded):
        if isinstance(body, Used):
            total.update(body.usage)
        else:
            found.append({name: round(amount, 10) for name, amount in (+total).items()} or None)
            total.clear()
    return found


def against(provider_id):
    """Run this scenario against another provider than its file's `PROVIDER`."""

    def mark(scenario):
        scenario.provider_id = provider_id
        return scenario

    return mark


def scenarios_of(folder):
    """Return a dialect's scenarios as `{name: (provider id, function)}`."""
    module = import_module(f"tests.providers.{folder}.scenarios")
    return {
        name: (getattr(scenario, "provider_id", None) or module.PROVIDER, scenario)
        for name, scenario in vars(module).items()
        if inspect.iscoroutinefunction(scenario)
        and scenario.__module__ == module.__name__
        and not name.startswith("_")
    }


class Take:
    """One scenario being recorded, inside the sandbox. Has `home`, `work`, `agent` and its `bodies`."""

    def __init__(self, provider_id, mock_directory):
        self.home, self.work = Path.home(), Path.cwd()
        self.agent = None
        self.bodies = []
        self._provider_id = provider_id
        self._mock_directory = mock_directory
        self._entries = []
        self._seen = 0
        self._arrived = trio.Event()

    def script(self, *replies):
        """As `Sandbox.script`."""
        return add_script(self._mock_directory, replies)

    @asynccontextmanager
    async def connect(self, *, mode="ask", model=None, config=None, mcp_servers=(), **launch_fields):
        """Start the agent through its dialect. `launch_fields` are those of `Launch`, such as `resume`."""
        dialect = next(dialect for dialect in DIALECTS.values() if self._provider_id in dialect.builtins)
        settings = AgentOptions(model, {"mode": mode, **(config or {})}, list(mcp_servers))
        program = dialect.builtins[self._provider_id]
        launch = Launch(self._provider_id, program, str(self.work), mock.Mock(), settings, **launch_fields)
        async with dialect.connect(launch, self._emit) as self.agent:
            yield self.agent

    async def call(self, method, *arguments):
        """Call a method of the `Agent`, and note that in the transcript."""
        self._note("call", [method, *arguments])
        name = "answer" if method.startswith("answer_") else method  # The suffix tells replayers the kind.
        result = getattr(self.agent, name)(*arguments)
        return await result if inspect.isawaitable(result) else result

    async def until(self, kind, **fields):
        """Return the next body of this class that has these fields, passing over all before it."""
        while True:
            for body in self.bodies[self._seen :]:
                self._seen += 1
                if isinstance(body, kind) and all(getattr(body, key) == fields[key] for key in fields):
                    return body
            await self._arrived.wait()

    async def turn(self, run_id, *replies):
        """Play these replies of the model as one whole turn, and return its `RunCompleted`."""
        await self.call("prompt", run_id, [self.script(*replies)])
        return await self.until(RunCompleted, run_id=run_id)

    async def record(self, scenario):
        """Run the scenario and return the text of its transcript."""
        send, read = AgentProcess.send, LineReader._read
        is_noise = getattr(inspect.getmodule(scenario), "is_noise", lambda _line: False)

        def note_and_send(process, message):
            self._note("in", message)
            send(process, message)

        def note_and_read(reader, whole):
            lines = []
            for raw in whole:  # One at a time, so that a reply is noted right after its request.
                if raw.startswith(b"{") and not is_noise(line := json.loads(raw)):
                    self._note("out", line)
                lines += read(reader, [raw])
            return lines

        with (
            mock.patch.object(AgentProcess, "send", note_and_send),
            mock.patch.object(LineReader, "_read", note_and_read),
            trio.fail_after(SCENARIO_SECONDS),
        ):
            try:
                await scenario(self)
            except BaseException:
                print("The transcript ended with:", *self._entries[-20:], sep="\n")
                raise
        return "".join(self._entries)

    async def _emit(self, lines):
        self.bodies += [body for _raws, bodies in lines for body in bodies]
        self._arrived.set()
        self._arrived = trio.Event()

    def _note(self, direction, line):
        text = json.dumps({"dir": direction, "line": line}, separators=(",", ":"), default=repr)
        text = text.replace(str(self.work.parent), ROOT).replace(str(CHECKOUT), "/checkout")
        # Claude Code names folders after a path, with a dash for each sign.
        text = text.replace(re.sub(r"[\W_]", "-", str(self.work.parent)), ROOT.replace("/", "-"))
        self._entries.append(json.dumps(_shortened(json.loads(text)), separators=(",", ":")) + "\n")


def _shortened(value):
    """Cuts the catalogues and built-in prompts that would make up most of a transcript."""
    match value:
        case dict():
            return {key: _shortened(member) for key, member in value.items()}
        case list():
            return [_shortened(member) for member in value[:LIST_ITEMS_KEPT]]
        case str() if len(value) > TEXT_CHARS_KEPT:
            return f"{value[:80]}[cut]"
    return value
