"""What a scripted agent can do. A script is a sequence of these, and its turn ends after the last."""

import math
from abc import ABC, abstractmethod
from typing import Any, Protocol

import attrs
import trio

from eyrie_trio.protocol import events, shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.ids import new_id


class Stage(Protocol):
    """The running agent, as a step sees it."""

    async def emit(self, *bodies: events.Body) -> None: ...

    async def request(self, request_id: str, request: events.Body) -> Any:
        """Emits the request and waits for its answer."""

    async def detach(self, steps: tuple["Step", ...]) -> None: ...

    async def die(self) -> None: ...

    async def hang(self) -> None: ...


class Step(ABC):
    @abstractmethod
    async def _play(self, stage: Stage) -> None: ...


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
    """Calls a tool, which streams its `output` and takes so many `seconds`."""

    title: str = "ls"
    output: str = ""
    seconds: float = 0.0

    async def _play(self, stage: Stage) -> None:
        call_id = new_id()
        await stage.emit(events.ToolStarted(call_id, "shell", "execute", self.title))
        if await self._is_allowed(stage, call_id):
            await stage.emit(events.ToolDelta(call_id, self.output))
            await trio.sleep(self.seconds)
            await stage.emit(events.ToolCompleted(call_id, "completed", self.output))
        else:
            await stage.emit(events.ToolCompleted(call_id, "denied"))

    async def _is_allowed(self, stage: Stage, call_id: str) -> bool:
        return True


class Ask(Tool):
    """Asks for approval to call a tool, and calls it if allowed."""

    async def _is_allowed(self, stage: Stage, call_id: str) -> bool:
        options: list[shapes.ApprovalOption] = [
            {"id": "allow", "decision": "allow", "label": "Allow"},
            {"id": "allowSession", "decision": "allowSession", "label": "Allow for this session"},
            {"id": "deny", "decision": "deny", "label": "Deny"},
        ]
        request = events.ApprovalRequested(new_id(), "tool", self.title, options, call_id)
        return (await stage.request(request.approval_id, request)).decision in ("allow", "allowSession")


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


class Background(Step):
    """Begins these steps as background work, which outlives the turn, and goes straight on."""

    def __init__(self, *steps: Step) -> None:
        self._steps = steps

    async def _play(self, stage: Stage) -> None:
        await stage.detach(self._steps)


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
        await stage.die()


class Hang(Step):
    """The agent stops answering, even to an interrupt, until the daemon stops it."""

    async def _play(self, stage: Stage) -> None:
        await stage.hang()
