"""Methods that give a session work, and stop it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.limits import PROMPT_PARTS_MAX, QUEUE_LENGTH_MAX, TOOL_OUTPUT_CHARS_MAX
from eyrie_trio.protocol.methods.table import Namespace
from eyrie_trio.protocol.scalars import Id, Name
from eyrie_trio.protocol.shapes import Empty, Run, Session
from eyrie_trio.protocol.validation import Between

Parts = Annotated[Sequence[shapes.Part], Between(0, PROMPT_PARTS_MAX)]
QueuePosition = Annotated[int, Between(0, QUEUE_LENGTH_MAX)]
StartTime = Annotated[int, Between(0, 32_503_680_000_000)]  # Windows cannot show a time after the year 3000.

ToolOutput = Annotated[str, Between(0, TOOL_OUTPUT_CHARS_MAX)]


class TurnMethods(Namespace, prefix="turn."):
    async def start(
        self,
        session_id: Id,
        text: str | None = None,
        *,
        parts: Parts | None = None,
        client_message_id: Id | None = None,
        recover: bool | None = None,
        output_schema: Mapping[str, Any] | None = None,
        idempotency_key: Id | None = None,
    ) -> Run:
        """Starts a turn, and replies as soon as it is stored. If `parts` is not empty, `text` is ignored.

        If the agent cannot start, `run.completed` has the error. A session in `error` needs `recover`. If
        `outputSchema` is the JSON Schema of an object, the run's `output` is an object that fits it.
        """

    async def interrupt(self, session_id: Id, *, run_id: Id | None = None) -> Empty:
        """Stops the open run, and replies once it has ended. A planned automatic prompt is cancelled too."""

    async def steer(
        self,
        session_id: Id,
        text: str | None = None,
        *,
        parts: Parts | None = None,
        client_message_id: Id | None = None,
        run_id: Id | None = None,
        idempotency_key: Id | None = None,
    ) -> Run:
        """Adds a message to the open turn."""


class QueueMethods(Namespace, prefix="queue."):
    async def add(
        self,
        session_id: Id,
        text: str | None = None,
        *,
        parts: Parts | None = None,
        client_message_id: Id | None = None,
        output_schema: Mapping[str, Any] | None = None,
        not_before: StartTime | None = None,
        idempotency_key: Id | None = None,
    ) -> Session:
        """Queues a prompt. Queued prompts start in order, each when the session is free and has a place.

        A prompt does not start before `notBefore`, in milliseconds since 1970. Until then others pass it.
        """

    async def update(
        self,
        session_id: Id,
        queued_id: Id,
        text: str | None = None,
        *,
        parts: Parts | None = None,
        position: QueuePosition | None = None,
        not_before: StartTime | None = None,
    ) -> Session:
        """Changes a queued prompt that has not started. `text` or `parts` replaces all of its content.

        `position` 0 is the front of the queue, and any past the end is last. `notBefore` 0 ends a delay.
        """

    async def remove(self, session_id: Id, queued_id: Id) -> Session:
        """Removes a queued prompt that has not started."""

    async def resume(self, session_id: Id) -> Session:
        """Lets the queue go on after an interrupt, a failure or a restart held it."""


class ControlMethods(Namespace, prefix="control."):
    async def run(self, session_id: Id, command: Name, *, args: Mapping[str, Any] | None = None) -> Run:
        """Runs one of the provider's `capabilities.controls`, such as `compact`, as a run of its own."""


class ToolMethods(Namespace, prefix="tool."):
    async def stop(self, session_id: Id, tool_call_id: Id) -> Empty:
        """Stops one background tool call, and replies once it has ended. Other work goes on."""


class ApprovalMethods(Namespace, prefix="approval."):
    async def respond(
        self,
        session_id: Id,
        approval_id: Id,
        decision: shapes.Decision | None = None,
        *,
        option_id: Id | None = None,
        message: str | None = None,
        input: Mapping[str, Any] | None = None,
    ) -> Empty:
        """Answers an approval with `decision` or `optionId`. The first answer wins.

        `cancel` denies and stops the run. Options that last beyond the session are chosen only by `optionId`.
        `input` is the tool's input as the user edited it, to run in place of the model's.
        """


class InputMethods(Namespace, prefix="input."):
    async def respond(self, session_id: Id, input_id: Id, answers: Mapping[str, Sequence[str]]) -> Empty:
        """Answers questions, by question id, with option ids or free text. Empty `answers` dismisses them."""


class ClientToolMethods(Namespace, prefix="clientTool."):
    async def claim(self, session_id: Id, call_id: Id) -> shapes.Claimed:
        """Claims a call, so that only one client runs it. A second claim is `resource.conflict`.

        The claim lapses when its connection ends, which `clientTool.released` announces.
        """

    async def respond(
        self, session_id: Id, call_id: Id, output: ToolOutput, *, is_error: bool | None = None
    ) -> Empty:
        """Gives the model the result of a call to one of the session's `tools`. The first answer wins."""
