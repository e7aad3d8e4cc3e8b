"""Tool calls and requests, as ACP's tool calls. An update replaces their content whole."""

from typing import Final

import attrs

from eyrie_trio.acp.content import diff_content, markdown, verbatim
from eyrie_trio.acp.editor import Fields
from eyrie_trio.protocol.events import settles
from eyrie_trio.protocol.limits import EDITOR_OUTPUT_CHARS_MAX
from eyrie_trio.protocol.shapes import Event

_RENAMED: Final = {"title": "title", "name": "name", "input": "rawInput", "locations": "locations"}
_ENDINGS: Final = {"denied": "Denied.", "cancelled": "Cancelled."}


@attrs.define(eq=False)
class _Call:
    id: str  # Ours, since an agent may use one of its own twice.
    fields: Event
    output: str = ""
    has_unsent_output: bool = False

    def add_output(self, text: str) -> None:
        self.output += text
        if len(self.output) > EDITOR_OUTPUT_CHARS_MAX:
            self.output = "…" + self.output[-EDITOR_OUTPUT_CHARS_MAX:]
        self.has_unsent_output = True

    def content(self) -> list[Fields]:
        """All that it shows now, for an update that is about to be sent."""
        self.has_unsent_output = False
        show = markdown if self.fields["kind"] in ("agent", "think") else verbatim
        return [
            *([markdown(self.fields["text"])] if self.fields.get("text") else []),
            *map(diff_content, self.fields.get("diffs", [])),
            *([show(self.output)] if self.output else []),
        ]


class Calls:
    """The open ones of a session. A request that is about no tool call gets one of its own."""

    def __init__(self) -> None:
        self._tools: dict[str, _Call] = {}
        self._requests: dict[str, _Call] = {}

    def translate(self, event: Event) -> list[Fields]:
        match event["type"]:
            case "tool.started":
                call = self._tools[event["toolCallId"]] = _Call(f"call-{event['sessionSeq']}", dict(event))
                return [_opening(call, "in_progress")]
            case "tool.updated" if event["toolCallId"] in self._tools:
                call = self._tools[event["toolCallId"]]
                call.fields |= event
                return [_update(call, **_described(event), content=call.content())]
            case "tool.delta":
                self.add_output(event["toolCallId"], event["text"])
            case "tool.completed" if event["toolCallId"] in self._tools:
                return [_closing(self._tools.pop(event["toolCallId"]), event)]
            case "approval.requested" | "input.requested":
                return self._open_request(event)
            case "approval.resolved" | "input.resolved" if request_key(event) in self._requests:
                return self._close_request(event)
        return []

    def add_output(self, tool_call_id: str, text: str) -> None:
        if call := self._tools.get(tool_call_id):
            call.add_output(text)

    def unsent_output(self) -> list[Fields]:
        behind = [call for call in self._tools.values() if call.has_unsent_output]
        return [_update(call, content=call.content()) for call in behind]

    @property
    def has_unsent_output(self) -> bool:
        return any(call.has_unsent_output for call in self._tools.values())

    def subject_of(self, request: Event) -> Fields:
        """The tool call to show with this open request."""
        call = self._requests[request_key(request)]
        kind = "switch_mode" if request.get("kind") == "plan" else call.fields["kind"]
        described = _described(call.fields | request | {"kind": kind})
        return {"toolCallId": call.id, **described, "status": "pending", "content": call.content()}

    def _open_request(self, request: Event) -> list[Fields]:
        if call := self._tools.get(request.get("toolCallId", "")):
            self._requests[request_key(request)] = call
            call.fields |= {name: request[name] for name in ("text", "diffs") if request.get(name)}
            return [_update(call, status="pending")]
        fields = {"title": "Question", **request, "kind": "other"}
        if "questions" in request:
            fields["text"] = "\n\n".join(question["text"] for question in request["questions"])
        call = self._requests[request_key(request)] = _Call(f"request-{request['sessionSeq']}", fields)
        return [_opening(call, "pending")]

    def _close_request(self, event: Event) -> list[Fields]:
        """The new status also takes down the editor's buttons, when another client has answered."""
        call = self._requests.pop(request_key(event))
        is_granted = event.get("decision", "").startswith("allow") or bool(event.get("answers"))
        if call.fields["type"].endswith(".requested"):
            call.add_output(_answers(call.fields, event))
            return [_update(call, status="completed" if is_granted else "failed", content=call.content())]
        is_open = call in self._tools.values()
        return [_update(call, status="in_progress" if is_granted else "failed")] if is_open else []


def request_key(event: Event) -> str:
    """The same for a request and its resolution."""
    kind = event["type"].partition(".")[0]
    return f"{kind} {event[kind + 'Id']}"


def _described(event: Event) -> Fields:
    fields = {theirs: event[ours] for ours, theirs in _RENAMED.items() if ours in event}
    if "locations" in fields:  # An agent may count lines from the end, and ACP cannot.
        fields["locations"] = [
            it if it.get("line", 0) >= 0 else {"path": it["path"]} for it in event["locations"]
        ]
    if "kind" in event:
        fields["kind"] = "think" if event["kind"] == "agent" else event["kind"]
    return fields


def _opening(call: _Call, status: str) -> Fields:
    update = _update(call, **_described(call.fields), status=status, content=call.content())
    return update | {"sessionUpdate": "tool_call"}


def _update(call: _Call, **fields: object) -> Fields:
    return {"sessionUpdate": "tool_call_update", "toolCallId": call.id, **fields}


def _closing(call: _Call, event: Event) -> Fields:
    if settles(event) or not call.output:
        call.output = ""
        call.add_output(event.get("output", ""))
    call.fields |= event
    content = call.content()
    if event["status"] in _ENDINGS:  # ACP has no status for these.
        content.append(markdown(_ENDINGS[event["status"]]))
    elif event.get("exitCode"):
        content.append(markdown(f"Exit code {event['exitCode']}."))
    return _update(call, status="completed" if event["status"] == "completed" else "failed", content=content)


def _answers(request: Event, resolution: Event) -> str:
    lines = []
    for question in request.get("questions", []):
        labels = {option["id"]: option["label"] for option in question["options"]}
        if values := resolution.get("answers", {}).get(question["id"]):
            lines.append(", ".join(labels.get(value, value) for value in values))
    return "\n".join(lines)
