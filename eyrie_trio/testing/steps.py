"""What a scripted agent can do. A script is a sequence of these, and its turn ends after the last."""

import base64
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import attrs
import trio

from eyrie_trio.policy.rules import Call
from eyrie_trio.protocol import events, shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.testing.agent import Stage, Step


class Say(Step):
    """Streams a message, a chunk `every` so many seconds, and completes it unless told not to."""

    def __init__(
        self, *chunks: str, every: float = 0.0, role: shapes.Role = "assistant", complete: bool = True
    ) -> None:
        self._chunks, self._every, self._role, self._complete = chunks, every, role, complete

    async def _play(self, stage: Stage) -> None:
        item_id = new_id()
        for chunk in self._chunks:
            await stage.emit(events.MessageDelta(self._role, chunk, item_id))
            await trio.sleep(self._every)
        if self._complete:
            await stage.emit(events.MessageCompleted(self._role, "".join(self._chunks), item_id))


@attrs.frozen
class Wait(Step):
    """Says nothing for so many seconds, or until it is interrupted."""

    seconds: float = math.inf

    async def _play(self, stage: Stage) -> None:
        await trio.sleep(self.seconds)


@attrs.frozen
class Tool(Step):
    """Calls a tool, which streams its `output` and takes so many `seconds`.

    With `diffs` the call is an edit. Otherwise it is a command, which a policy reads from its `title`.
    """

    _asks: ClassVar[bool] = False

    title: str = "ls"
    output: str = ""
    seconds: float = 0.0
    diffs: Sequence[shapes.Diff] = attrs.field(default=(), kw_only=True)
    images: Sequence[bytes] = attrs.field(default=(), kw_only=True)  # PNG files.

    async def _play(self, stage: Stage) -> None:
        call_id = new_id()
        started = events.ToolStarted(call_id, "shell", "execute", self.title)
        call = Call("shell", self.title)
        if self.diffs:
            call = Call("edit", edited_paths=[diff["path"] for diff in self.diffs])
            started.name, started.kind, started.diffs = "edit", "edit", list(self.diffs)
        await stage.emit(started)
        if await _is_allowed(stage, started, call, asks=self._asks):
            await stage.emit(events.ToolDelta(call_id, self.output))
            await trio.sleep(self.seconds)
            pictures = [(base64.b64encode(image).decode(), "image/png") for image in self.images]
            await stage.emit(events.ToolCompleted(call_id, "completed", self.output, pictures=pictures))
        else:
            await stage.emit(events.ToolCompleted(call_id, "denied"))


class Ask(Tool):
    """Asks for approval to call a tool, and calls it if allowed. `allowSession` covers that title."""

    _asks = True


async def _is_allowed(stage: Stage, started: events.ToolStarted, call: Call, *, asks: bool = False) -> bool:
    if not asks and not stage.agent.gate.stops(call):
        return True
    options: list[shapes.ApprovalOption] = [
        {"id": "allow", "decision": "allow", "label": "Allow"},
        {"id": "allowSession", "decision": "allowSession", "label": "Allow for this session"},
        {"id": "deny", "decision": "deny", "label": "Deny"},
    ]
    request = events.ApprovalRequested(new_id(), "tool", started.title, options, started.tool_call_id)
    request.diffs, request.tool_kind = started.diffs, started.kind
    return (await stage.request(request.approval_id, request, call)).decision in ("allow", "allowSession")


@attrs.frozen
class Question(Step):
    """Asks a question with the id `answer`, and says the answer back."""

    text: str
    secret: bool = False

    async def _play(self, stage: Stage) -> None:
        question = shapes.Question(
            id="answer", text=self.text, options=[], multiple=False, freeText=True, secret=self.secret
        )
        request = events.InputRequested(new_id(), [question])
        answers = await stage.request(request.input_id, request)
        await Say("You said: ", *answers.get("answer", ["nothing"]))._play(stage)


@attrs.frozen
class CallTool(Step):
    """Calls one of the session's client `tools`, and logs what it is given as the call's output."""

    name: str
    input: Mapping[str, Any] = attrs.Factory(dict)

    async def _play(self, stage: Stage) -> None:
        call_id, arguments = new_id(), dict(self.input)
        await stage.emit(started := events.ToolStarted(call_id, self.name, "other", self.name, arguments))
        if not await _is_allowed(stage, started, Call(self.name)):
            await stage.emit(events.ToolCompleted(call_id, "denied"))
            return
        request = events.ClientToolRequested(call_id, self.name, arguments, call_id)
        output, is_error = await stage.request(call_id, request)
        await stage.emit(events.ToolCompleted(call_id, "failed" if is_error else "completed", output))


@attrs.frozen
class Output(Step):
    """Makes this the run's structured `output`."""

    value: Any

    async def _play(self, stage: Stage) -> None:
        stage.output = self.value


@attrs.frozen
class Limit(Step):
    """Reports the account's quota, which resets in so many seconds. At 100 percent it ends the turn."""

    used_percent: float = 100
    resets_in: float = 3600

    async def _play(self, stage: Stage) -> None:
        resets_at = stage.agent.provider.now() + round(self.resets_in * 1000)
        limit = shapes.UsageLimit(
            id="scripted", name="Scripted", usedPercent=self.used_percent, resetsAt=resets_at
        )
        await stage.emit(events.LimitsUpdated([limit]))
        if self.used_percent >= 100:
            raise EyrieError("provider.rateLimited", "The usage limit is reached.", {"resetsAt": resets_at})


class Background(Step):
    """Begins these steps as background work, which outlives the turn, and goes straight on.

    With a `title` it is also a tool call, which `tool.stop` can end.
    """

    def __init__(self, *steps: Step, title: str | None = None) -> None:
        self._steps, self._title = steps, title

    async def _play(self, stage: Stage) -> None:
        call_id = None
        if self._title is not None:
            await stage.emit(events.ToolStarted(call_id := new_id(), "shell", "execute", self._title))
        await stage.agent.begin(events.BACKGROUND, self._steps, call_id)


@attrs.frozen
class Fail(Step):
    """Ends the turn as failed. The agent lives on."""

    code: str = "provider.failed"
    message: str = "The script said to fail."

    async def _play(self, stage: Stage) -> None:
        raise EyrieError(self.code, self.message)


class Crash(Step):
    """The agent dies."""

    async def _play(self, stage: Stage) -> None:
        stage.agent.has_died = True
        stage.agent.nursery.cancel_scope.cancel()
        await trio.sleep_forever()


class Hang(Step):
    """The agent stops answering, even to an interrupt, until the daemon stops it."""

    async def _play(self, stage: Stage) -> None:
        stage.agent.is_hung = True
        await trio.sleep_forever()
