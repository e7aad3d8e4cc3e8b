"""The kinds of request that an agent makes of a client, and their answers."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

from eyrie_trio.protocol import events, shapes
from eyrie_trio.protocol.validation import camel_case


class ApprovalAnswer(NamedTuple):
    """An answer to an approval. `option_id` names an offered option; `deny` and `cancel` need none."""

    decision: shapes.OptionDecision
    option_id: str | None = None
    message: str | None = None
    input: Any | None = None  # The tool's input, if the user edited it.


class ToolAnswer(NamedTuple):
    output: str
    is_error: bool = False


InputAnswers = Mapping[str, Sequence[str]]
"""The answers by question id, as option ids or free text. An empty map dismisses the questions."""

Answer = ApprovalAnswer | InputAnswers | ToolAnswer


class RequestKind(NamedTuple):
    """A kind of request. Its events are `<name>.requested` and `.resolved`; a snapshot has `<name>s`."""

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


def kind_of(request: events.Body) -> RequestKind:
    assert request.declared
    return KIND_OF_EVENT[request.declared.name]
