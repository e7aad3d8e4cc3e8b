"""The event registry: every type of event, declared once.

Validation, storage, the fold's tests and the generated schema all read `EVENT_TYPES`. A body has the fields
of its type; the log adds the envelope (`sessionSeq`, `seq`, `createdAt`, `openedSeq` and the ids).
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Final, Literal

import attrs

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.validation import Check, Field, InvalidValueError, check_for, field_for

OPEN_RUN: Final = ""
"""The `run_id` of an event about the session. The event joins the open run, and never opens one."""

BACKGROUND: Final = "background"
"""The `run_id` of background work. The event joins the open run, or opens a background run."""

_NOT_ON_THE_WIRE: Final = {"wire": False}


@attrs.define(kw_only=True)
class Body:
    """Something that happened in a session: an event, or a signal to the log."""

    declared: ClassVar["EventType | None"] = None
    keeps_raw: ClassVar[bool] = True

    run_id: str = attrs.field(default=OPEN_RUN, metadata=_NOT_ON_THE_WIRE)
    parent_tool_call_id: str | None = None
    occurred_at: int | None = None

    def __init_subclass__(cls, event: str | None = None, keeps_raw: bool = True, **traits: Any) -> None:
        """Registers a subclass that names its `event`. The `traits` are fields of `EventType`."""
        if event:
            cls.declared = EVENT_TYPES[event] = EventType(event, cls, **traits)
            cls.keeps_raw = keeps_raw

    @classmethod
    def __attrs_init_subclass__(cls) -> None:
        if cls.declared:  # To give a class slots, attrs replaces it with a copy.
            cls.declared.body = cls


@attrs.define(slots=False, eq=False)
class BodyFields:
    """The fields of one class of body, and their checks."""

    name: str
    body: type[Body]

    @cached_property
    def fields(self) -> dict[str, Field]:
        """The body's own fields and the envelope's optional ones, by attribute name."""
        return {
            field.name: field_for(field.name, field.type, field.default)
            for field in attrs.fields(self.body)
            if field.metadata != _NOT_ON_THE_WIRE
        }

    @cached_property
    def _checks(self) -> list[tuple[str, str, Check, bool, bool]]:
        return [
            (key, name, check_for(hint), required, hint is str)
            for key, (name, hint, required) in self.fields.items()
        ]

    def to_wire(self, body: Body) -> shapes.Event:
        """Returns the body's checked fields under their wire names. Raises `InvalidValueError`."""
        event: shapes.Event = {"type": self.name}
        for attribute, name, check, required, is_text in self._checks:
            if (value := getattr(body, attribute)) is None and not required:
                continue
            try:  # Most fields are ASCII text, which needs no call.
                event[name] = value if is_text and type(value) is str and value.isascii() else check(value)
            except InvalidValueError as error:
                raise error.under(name) from None
        return event


@attrs.define(slots=False, eq=False)
class EventType(BodyFields):
    """What the registry knows of one type of event."""

    item: str | None = None
    """The kind of item that the event belongs to. Such events have `openedSeq`, which groups them."""
    tier: Literal["delta", "semantic"] = "semantic"
    is_searched: bool = False
    waits_for_run: bool = False
    """Whether an event that comes between runs is kept for the next run."""


EVENT_TYPES: Final[dict[str, EventType]] = {}


def settles(event: shapes.Event) -> bool:
    """Whether this event makes its item's deltas needless: a retraction, or a whole, non-empty completion."""
    kind: str = event["type"]
    if kind == "tool.completed":
        return bool(event.get("output")) and not event.get("truncated")
    return kind == "message.retracted" or (kind == "message.completed" and bool(event.get("text")))


@attrs.define
class UserMessage(Body, event="message.user", keeps_raw=False, is_searched=True):
    """The user's prompt, or a message that steers the open turn. If `automatic`, the daemon wrote it."""

    text: str
    parts: list[shapes.Part] | None = None
    client_message_id: str | None = None
    role: Literal["user"] = "user"
    automatic: bool | None = None


@attrs.define
class MessageDelta(Body, event="message.delta", item="message", tier="delta"):
    """More text of a message."""

    role: shapes.Role
    text: str
    item_id: str | None = None


@attrs.define
class MessageCompleted(Body, event="message.completed", item="message", is_searched=True):
    """A message has ended. Its `text`, if it has one, replaces the text of its deltas."""

    role: shapes.Role
    text: str | None = None
    item_id: str | None = None


@attrs.define
class MessageRetracted(Body, event="message.retracted", item="message", is_searched=True):
    """The agent has taken back a message, so the timeline no longer shows it."""

    role: shapes.Role
    item_id: str | None = None


@attrs.define
class ToolStarted(Body, event="tool.started", item="tool", is_searched=True):
    """A tool call has begun."""

    tool_call_id: str
    name: str
    kind: shapes.ToolKind
    title: str
    input: Any | None = None
    locations: list[shapes.Location] | None = None
    diffs: list[shapes.Diff] | None = None


@attrs.define
class ToolUpdated(Body, event="tool.updated", item="tool", is_searched=True):
    """The fields of a tool call that changed."""

    tool_call_id: str
    name: str | None = None
    kind: shapes.ToolKind | None = None
    title: str | None = None
    input: Any | None = None
    locations: list[shapes.Location] | None = None
    diffs: list[shapes.Diff] | None = None


@attrs.define
class ToolDelta(Body, event="tool.delta", item="tool", tier="delta"):
    """More output of a tool call."""

    tool_call_id: str
    text: str


@attrs.define
class ToolCompleted(Body, event="tool.completed", item="tool", is_searched=True):
    """A tool call has ended. Its `output` replaces the deltas, unless it is `truncated`."""

    tool_call_id: str
    status: shapes.ToolStatus
    output: str | None = None
    truncated: bool | None = None
    exit_code: int | None = None
    diffs: list[shapes.Diff] | None = None
    # If these three keep their defaults, the log fills them in from the start of the call.
    name: str = ""
    kind: shapes.ToolKind = "other"
    title: str = ""
    images: list[shapes.ToolImage] | None = None
    pictures: Sequence[tuple[str, str]] = attrs.field(default=(), metadata=_NOT_ON_THE_WIRE)
    """The agent's images, each as base64 and a MIME type. The session stores them as `images`."""


@attrs.define
class PlanUpdated(Body, event="plan.updated"):
    """The agent's whole to-do list, which replaces the previous one."""

    steps: list[shapes.PlanStep]


@attrs.define
class ApprovalRequested(Body, event="approval.requested"):
    """The agent asks for approval, and waits for `approval.respond`. `text` is Markdown.

    If it is `answered`, nobody need respond: its `approval.resolved` comes next.
    """

    approval_id: str
    kind: Literal["tool", "plan"]
    title: str
    options: list[shapes.ApprovalOption]
    tool_call_id: str | None = None
    text: str | None = None
    input: Any | None = None
    diffs: list[shapes.Diff] | None = None
    tool_name: str | None = None
    tool_kind: shapes.ToolKind | None = None
    answered: bool | None = None


Decider = Literal["client", "policy", "mode", "grant", "agent"]


@attrs.define
class ApprovalResolved(Body, event="approval.resolved"):
    """An approval was answered `by` someone, or cancelled. `input` is the tool's input, if it was edited.

    `reason` says why the policy denied it, or why the agent's reviewer decided as it did.
    """

    approval_id: str
    status: Literal["resolved", "cancelled"]
    decision: shapes.OptionDecision | None = None
    option_id: str | None = None
    input: Any | None = None
    by: Decider | None = None
    reason: str | None = None


@attrs.define
class InputRequested(Body, event="input.requested", keeps_raw=False):
    """The agent asks questions, and waits for `input.respond`."""

    input_id: str
    questions: list[shapes.Question]


@attrs.define
class InputResolved(Body, event="input.resolved"):
    """Questions were answered or cancelled. A secret answer reads `[REDACTED]`."""

    input_id: str
    status: Literal["resolved", "cancelled"]
    answers: dict[str, list[str]] | None = None


@attrs.define
class ClientToolRequested(Body, event="clientTool.requested"):
    """The model has called one of the session's `tools`, and waits for `clientTool.respond`."""

    call_id: str
    name: str
    input: Any
    tool_call_id: str | None = None


@attrs.define
class ClientToolReleased(Body, event="clientTool.released"):
    """The connection that had claimed a call has ended, so the call may be claimed again."""

    call_id: str


@attrs.define
class ClientToolResolved(Body, event="clientTool.resolved"):
    """A call to one of the session's `tools` was answered or cancelled."""

    call_id: str
    status: Literal["resolved", "cancelled"]


@attrs.define
class RunStarted(Body, event="run.started"):
    """A run has begun."""

    kind: shapes.RunKind


@attrs.define
class RunCompleted(Body, event="run.completed"):
    """The last event of a run. `usage` covers this run only. `output` is what `outputSchema` asked for."""

    status: Literal["completed", "failed", "interrupted"]
    stop_reason: shapes.StopReason | None = None
    error: shapes.ErrorInfo | None = None
    usage: shapes.Usage | None = None
    output: Any | None = None
    interrupted_by: shapes.Interrupter | None = None
    model: str | None = None


@attrs.define
class ControlRequested(Body, event="control.requested"):
    """The user asked for a control command, such as `compact`."""

    command: str
    args: dict[str, Any] | None = None


@attrs.define
class ControlCompleted(Body, event="control.completed"):
    """A control command has ended."""

    command: str
    result: Any | None = None


@attrs.define
class ContextUpdated(Body, event="context.updated"):
    """How full the model's context is."""

    used_tokens: int
    max_tokens: int | None = None


@attrs.define
class ContextCompacted(Body, event="context.compacted"):
    """The agent replaced its history with a summary."""

    before_tokens: int | None = None
    after_tokens: int | None = None


@attrs.define
class SessionUpdated(Body, event="session.updated"):
    """The agent changed something about the session. After `optionsChanged`, ask `session.options` again.

    `sessionConfig` has the other settings that changed. With `renamed`, the user chose `title`.
    """

    provider_session_id: str | None = None
    model: str | None = None
    mode: str | None = None
    title: str | None = None
    options_changed: bool | None = None
    session_config: dict[str, shapes.ConfigValue] | None = None
    renamed: bool | None = None


@attrs.define
class LimitsUpdated(Body, event="limits.updated", waits_for_run=True):
    """The agent has reported the state of these quotas of the account."""

    limits: list[shapes.UsageLimit]


@attrs.define
class Native(Body, event="native", waits_for_run=True):
    """A message in the agent's own protocol, passed on because the option `native.events` names it."""

    method: str
    params: Any | None = None


@attrs.define
class FilesChanged(Body, event="files.changed"):
    """The files that a run changed in its checkout. If `shared`, someone else may have written there too.

    `uncovered` lists changed paths that have no earlier copy, so they cannot be compared or restored.
    """

    files: list[shapes.FileChange]
    truncated: bool | None = None
    shared: bool | None = None
    uncovered: list[str] | None = None


@attrs.define
class SessionRewound(Body, event="session.rewound"):
    """The events between `afterSeq` and this event's run are no longer part of the conversation."""

    before_run_id: str
    after_seq: int


@attrs.define
class Notice(Body, event="notice", waits_for_run=True):
    """Something to tell the user: a retry, a rate limit, lost context, skipped input."""

    level: Literal["info", "warning", "error"]
    code: str
    text: str
