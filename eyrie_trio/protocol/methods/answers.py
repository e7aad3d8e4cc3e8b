"""Methods that answer what an agent asks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.methods.table import Namespace
from eyrie_trio.protocol.scalars import Id
from eyrie_trio.protocol.shapes import Empty


class ApprovalMethods(Namespace, prefix="approval."):
    async def respond(
        self,
        session_id: Id,
        approval_id: Id,
        decision: shapes.Decision | None = None,
        *,
        option_id: Id | None = None,
        message: str | None = None,
    ) -> Empty:
        """Answers an approval with `decision` or `optionId`. The first answer wins.

        `cancel` denies and stops the run. Options that last beyond the session are chosen only by `optionId`.
        """


class InputMethods(Namespace, prefix="input."):
    async def respond(self, session_id: Id, input_id: Id, answers: Mapping[str, Sequence[str]]) -> Empty:
        """Answers questions, by question id, with option ids or free text. Empty `answers` dismisses them."""
