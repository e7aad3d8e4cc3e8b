"""The main agent's streamed blocks, and the `assistant` lines that finish them.

A block is known by its message's id and its index. Its `assistant` line has only the id, but comes while the
block is open. One that gets no such line was abandoned, and is taken back when something replaces it.
"""

from collections.abc import Sequence
from typing import Any

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Body, MessageCompleted, MessageDelta, MessageRetracted
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.providers.claude.content import ROLES
from eyrie_trio.providers.claude.tools import QUESTION_TOOL
from eyrie_trio.providers.contract import MoreText


class Stream:
    def __init__(self) -> None:
        self.joins_text = True
        self._message_id = ""
        self._run_id = ""
        self._item_id = ""
        self._block_type = ""
        self._role: shapes.Role | None = None
        self._is_question = False
        self._has_text = False
        self._finished: dict[str, MessageCompleted] = {}

    def delta(self, delta: dict[str, Any]) -> Sequence[Body] | MoreText:
        """Nearly every line comes here."""
        if self._role and (text := delta.get(self._block_type)):
            if self._has_text and self.joins_text and type(text) is str:
                return MoreText(text)
            self._has_text = True
            return (MessageDelta(self._role, text, self._item_id, run_id=self._run_id),)
        return (NoRaw(run_id=self._run_id),) if self._is_question else ()

    def start_message(self, message_id: str) -> list[Body]:
        self._message_id = message_id
        return self.abandon()

    def start_block(self, index: int, block: dict[str, Any], run_id: str) -> list[Body]:
        abandoned = self.abandon()
        self._run_id = run_id
        self._item_id = f"{self._message_id}:{index}"
        self._block_type = block["type"]
        self._role = ROLES.get(block["type"])
        self._is_question = block.get("name") == QUESTION_TOOL
        return abandoned

    def abandon(self) -> list[Body]:
        role, had_text = self._role, self._has_text
        self._role, self._has_text = None, False
        return [MessageRetracted(role, self._item_id, run_id=self._run_id)] if role and had_text else []

    def finish(self, completed: MessageCompleted, line: dict[str, Any]) -> None:
        """Ties a completion to the open block's deltas, if it is that block's."""
        if completed.role == self._role and line["message"].get("id") == self._message_id:
            completed.item_id = self._item_id
            self._role, self._has_text = None, False
        self._finished[line.get("uuid", "")] = completed

    def supersede(self, line_uuids: Sequence[str]) -> list[Body]:
        """Takes back finished lines, which a fallback model's reply replaces."""
        finished = [self._finished.pop(uuid) for uuid in line_uuids if uuid in self._finished]
        return [MessageRetracted(each.role, each.item_id, run_id=each.run_id) for each in finished]

    def end_turn(self) -> None:
        """A block that is still open, such as interrupted reasoning, keeps its text. The log closes it."""
        self._role, self._has_text = None, False
        self._finished.clear()
