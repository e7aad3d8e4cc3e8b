"""The kinds of request that an agent makes of a client, and their answers. A kind is one row."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

from eyrie_trio.protocol import events, shapes
from eyrie_trio.protocol.validation import camel_case


class ApprovalAnswer(NamedTuple):
    """`option_id` is one that was offered; `deny` and `cancel` may come without."""

    decision: shapes.OptionDecision
    option_id: str | None = None
    message: str | None = None
    input: Any | None = None  # The tool's, as the user edited it.


class ToolAnswer(NamedTuple):
    output: str
    is_error: bool = False


InputAnswers = Mapping[str, Sequence[str]]
"""Option ids or free text, by question id. Empty dismisses the questions."""

Answer = ApprovalAnswer | InputAnswers | ToolAnswer


class RequestKind(NamedTuple):
    """Its events are `<name>.requested` and `<name>.resolved`, and a snapshot lists it under `<name>s`."""

    name: str
    id_attribute: str
    refusal: Answer  # What the agent is told when no client can answer.

    @property
    def id_field(self) -> str:
        return camel_case(self.id_attribute)

    @property
    def event_types(self) -> tuple[str, str]:
        return f"{self.name}.requested", f"{self.name}.resolved"

    def cancelled(self, request_id: str) -> events.Body:
        resolved = events.EVENT_TYPES[self.event_types[1]].body
        return resolved(request_id, "cancelled")  # type: ignore[call-arg]


REQUEST_KINDS: Final = {
    kind.name: kind
    for kind in [
        RequestKind("approval", "approval_id", ApprovalAnswer("deny")),
        RequestKind("input", "input_id", {}),
        RequestKind("clientTool", "call_id", ToolAnswer("The call was cancelled.", is_error=True)),
    ]
}
KIND_OF_EVENT: Final = {name: kind for kind in REQUEST_KINDS.values() for name in kind.event_types}
