"""Methods that answer what an agent asks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.limits import TOOL_OUTPUT_CHARS_MAX
from eyrie_trio.protocol.methods.table import Namespace
from eyrie_trio.protocol.scalars import Id
from eyrie_trio.protocol.shapes import Empty
from eyrie_trio.protocol.validation import Between

ToolOutput = Annotated[str, Between(0, TOOL_OUTPUT_CHARS_MAX)]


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
    async def respond(
        self, session_id: Id, call_id: Id, output: ToolOutput, *, is_error: bool | None = None
    ) -> Empty:
        """Gives the model the result of a call to one of the session's `tools`. The first answer wins."""
