"""Translates a session's events and settings into ACP's updates. It does no I/O.

ACP cannot amend text that was sent. So a message's text is sent once, and a retraction is said in words.
"""

import re
from typing import Final

import attrs

from eyrie_trio.acp.content import diff_content, markdown, text_block, verbatim
from eyrie_trio.acp.editor import Editor, Fields
from eyrie_trio.protocol.errors import invalid
from eyrie_trio.protocol.events import settles
from eyrie_trio.protocol.limits import EDITOR_OUTPUT_CHARS_MAX
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.protocol.shapes import ConfigChoice, ConfigField, ConfigValue, Event, Session, SessionOptions

_RENAMED: Final = {"title": "title", "name": "name", "input": "rawInput", "locations": "locations"}
_CHUNK_KINDS: Final = {"user": "user_message_chunk", "reasoning": "agent_thought_chunk"}
_ENDINGS: Final = {"denied": "Denied.", "cancelled": "Cancelled."}
_CLEAR_TERMINAL: Final = "\x1bc"
# Colours and cursor moves stay inside the card. Other escapes could set the clipboard, say.
_UNSAFE_ESCAPE: Final = re.compile(r"\x1b(?!\[)")

WITHDRAWN: Final = "\n\n*[The agent withdrew the text above.]*\n\n"
REWOUND: Final = "The latest turns were taken back. Open the session again to see it without them."

_UNSET: Final = ConfigChoice(value="default", name="Default")
_SWITCH: Final = [ConfigChoice(value="true", name="On"), ConfigChoice(value="false", name="Off")]
_CATEGORIES: Final = {"mode": "mode", "model": "model", "effort": "thought_level"}


@attrs.define(eq=False)
class _Call:
    """One ACP tool call. Each update replaces its whole content."""

    id: str  # This is not the agent's id, since an agent may use an id twice.
    fields: Event
    output: str = ""
    has_unsent_output: bool = False

    def add_output(self, text: str) -> None:
        self.output = _tail(self.output + text)
        self.has_unsent_output = True

    def content(self) -> list[Fields]:
        """Everything that there is to show of the call."""
        show = markdown if self.fields["kind"] in ("agent", "think") else verbatim
        return [
            *([markdown(self.fields["text"])] if self.fields.get("text") else []),
            *map(diff_content, self.fields.get("diffs", [])),
            *([show(self.output)] if self.output else []),
        ]

    def update(self, **fields: object) -> Fields:
        return {"sessionUpdate": "tool_call_update", "toolCallId": self.id, **fields}

    def opening(self, status: str) -> Fields:
        fields = {"sessionUpdate": "tool_call", "status": status, "content": self.content()}
        return self.update(**fields, **_described(self.fields))

    def progress(self) -> Fields:
        """The fields of an update that brings the editor's copy of the output up to date."""
        self.has_unsent_output = False
        return {"content": self.content()}

    def ending(self, output: str, remark: str | None) -> Fields:
        self.output = _tail(output)
        return {"content": [*self.content(), *([markdown(remark)] if remark else [])]}


@attrs.define(eq=False)
class _TerminalCall(_Call):
    """A command in a terminal card, the only place where Zed draws its output.

    `_meta` opens the card, adds to it and closes it. The editor keeps the output, so each piece is sent once.
    """

    unsent: str = ""

    def add_output(self, text: str) -> None:
        super().add_output(text)
        self.unsent = _tail(self.unsent + text)

    def opening(self, status: str) -> Fields:
        meta = {"terminal_info": {"terminal_id": self.id}}
        return super().opening(status) | self.progress() | {"_meta": meta}

    def progress(self, prefix: str = "") -> Fields:
        data, self.unsent, self.has_unsent_output = prefix + _UNSAFE_ESCAPE.sub("", self.unsent), "", False
        meta = {"terminal_output": {"terminal_id": self.id, "data": data}} if data else {}
        return {"content": [{"type": "terminal", "terminalId": self.id}], "_meta": meta}

    def ending(self, output: str, remark: str | None) -> Fields:
        output = _tail(output)
        goes_on = output.startswith(self.output)
        self.unsent = self.unsent + output.removeprefix(self.output) if goes_on else output
        if remark:
            self.unsent += f"\n{remark}" if output and not output.endswith("\n") else remark
        fields = self.progress("" if goes_on else _CLEAR_TERMINAL)
        code = self.fields.get("exitCode", 0 if self.fields["status"] == "completed" else None)
        fields["_meta"]["terminal_exit"] = {"terminal_id": self.id, "exit_code": code, "signal": None}
        return fields


class Calls:
    """A session's open tool calls. ACP needs a call for every request, so one is made up if need be."""

    def __init__(self, editor: Editor) -> None:
        self._command_call = _TerminalCall if editor.can("_meta", "terminal_output") else _Call
        self._tools: dict[str, _Call] = {}
        self._requests: dict[str, _Call] = {}

    def translate(self, event: Event) -> list[Fields]:
        match event["type"]:
            case "tool.started":
                make = self._command_call if event["kind"] == "execute" else _Call
                call = self._tools[event["toolCallId"]] = make(f"call-{event['sessionSeq']}", dict(event))
                return [call.opening("in_progress")]
            case "tool.updated" if event["toolCallId"] in self._tools:
                call = self._tools[event["toolCallId"]]
                call.fields |= event
                is_asking = call in self._requests.values()
                shown = {"content": call.content()} if is_asking else call.progress()
                return [call.update(**_described(event), **shown)]
            case "tool.delta":
                self.add_output(event["toolCallId"], event["text"])
            case "tool.completed" if event["toolCallId"] in self._tools:
                return [_closing(self._tools.pop(event["toolCallId"]), event)]
            case "approval.requested" | "input.requested" if not event.get("answered"):
                return self._open_request(event)
            case "approval.resolved" | "input.resolved" if request_key(event) in self._requests:
                return self._close_request(event)
        return []

    def add_output(self, tool_call_id: str, text: str) -> None:
        if call := self._tools.get(tool_call_id):
            call.add_output(text)

    def with_unsent_output(self) -> list[_Call]:
        return [call for call in self._tools.values() if call.has_unsent_output]

    def subject_of(self, request: Event) -> Fields:
        """The tool call to show with this open request. A terminal card would hide the request's text."""
        call = self._requests[request_key(request)]
        kind = "switch_mode" if request.get("kind") == "plan" else call.fields["kind"]
        described = _described(call.fields | request | {"kind": kind})
        return {"toolCallId": call.id, **described, "status": "pending", "content": call.content()}

    def _open_request(self, request: Event) -> list[Fields]:
        if call := self._tools.get(request.get("toolCallId", "")):
            self._requests[request_key(request)] = call
            call.fields |= {name: request[name] for name in ("text", "diffs") if request.get(name)}
            return [call.update(status="pending")]
        fields = {"title": "Question", **request, "kind": "other"}
        if "questions" in request:
            fields["text"] = "\n\n".join(question["text"] for question in request["questions"])
        call = self._requests[request_key(request)] = _Call(f"request-{request['sessionSeq']}", fields)
        return [call.opening("pending")]

    def _close_request(self, event: Event) -> list[Fields]:
        """Updates the call's status, which also removes the editor's buttons if another client answered."""
        call = self._requests.pop(request_key(event))
        is_granted = event.get("decision", "").startswith("allow") or bool(event.get("answers"))
        if call.fields["type"].endswith(".requested"):  # The call was made up for the request.
            call.add_output(_answers(call.fields, event))
            return [call.update(status="completed" if is_granted else "failed", content=call.content())]
        if call not in self._tools.values():
            return []
        return [call.update(status="in_progress" if is_granted else "failed", **call.progress())]


def request_key(event: Event) -> str:
    """Returns a key that a request and its resolution share."""
    kind = event["type"].partition(".")[0]
    return f"{kind} {event[kind + 'Id']}"


def _described(event: Event) -> Fields:
    fields = {theirs: event[ours] for ours, theirs in _RENAMED.items() if ours in event}
    if places := event.get("locations"):  # An agent may count lines from the end, and ACP cannot.
        fields["locations"] = [it if it.get("line", 0) >= 0 else {"path": it["path"]} for it in places]
    if "kind" in event:
        fields["kind"] = "think" if event["kind"] == "agent" else event["kind"]
    return fields


def _closing(call: _Call, event: Event) -> Fields:
    output = event.get("output", "") if settles(event) or not call.output else call.output
    call.fields |= event
    code = event.get("exitCode")
    remark = _ENDINGS.get(event["status"], f"Exit code {code}." if code else None)  # ACP has no such fields.
    status = "completed" if event["status"] == "completed" and not code else "failed"
    return call.update(status=status, **call.ending(output, remark))


def _tail(output: str) -> str:
    return "…" + output[-EDITOR_OUTPUT_CHARS_MAX:] if len(output) > EDITOR_OUTPUT_CHARS_MAX else output


def _answers(request: Event, resolution: Event) -> str:
    lines = []
    for question in request.get("questions", []):
        labels = {option["id"]: option["label"] for option in question["options"]}
        if values := resolution.get("answers", {}).get(question["id"]):
            lines.append(", ".join(labels.get(value, value) for value in values))
    return "\n".join(lines)


class Translator:
    def __init__(self, editor: Editor) -> None:
        self.calls = Calls(editor)
        self._takes_notices = editor.can("session", "notices")
        self._sent: dict[int, list[str]] = {}  # What was sent of each open message, by `openedSeq`.
        self._shown_in_run: set[int] = set()

    def translate(self, event: Event) -> list[Fields]:
        match event["type"]:
            case "message.delta":
                self._sent.setdefault(event["openedSeq"], []).append(event["text"])
                return self._say(event, event["text"])
            case "message.completed":
                return self._complete(event)
            case "message.retracted":
                was_shown = self._sent.pop(event["openedSeq"], 0) or event["openedSeq"] in self._shown_in_run
                return self._say(event, WITHDRAWN) if was_shown else []
            case "plan.updated" if "parentToolCallId" not in event:
                return [{"sessionUpdate": "plan", "entries": list(map(_plan_entry, event["steps"]))}]
            case "context.updated" if "maxTokens" in event:
                used, size = event["usedTokens"], event["maxTokens"]
                return [{"sessionUpdate": "usage_update", "used": used, "size": size}]
            case "context.compacted":
                return [self.notice("info", "The conversation was compacted.")]
            case "session.rewound":
                return [self.notice("warning", REWOUND)]
            case "notice":
                return [self.notice(event["level"], event["text"])]
            case "run.completed":
                self._shown_in_run.clear()
        return self.calls.translate(event)

    def notice(self, level: str, text: str) -> Fields:
        """An editor without notices gets an error as the agent's words, and others as thoughts."""
        if self._takes_notices:
            return {"sessionUpdate": "notice", "severity": level, "title": text}
        role = "assistant" if level == "error" else "reasoning"
        return chunk(role, f"notice-{new_id()}", text_block(f"\n\n{text}\n\n"))

    def _complete(self, event: Event) -> list[Fields]:
        sent, text = "".join(self._sent.pop(event["openedSeq"], [])), event.get("text", "")
        if text.startswith(sent):
            return self._say(event, text.removeprefix(sent))
        if not text or text.split() == sent.split():
            return []
        return self._say(event, WITHDRAWN + text)

    def _say(self, event: Event, text: str) -> list[Fields]:
        if not text:
            return []
        self._shown_in_run.add(event["openedSeq"])
        if "parentToolCallId" not in event:
            return [chunk(event["role"], f"message-{event['openedSeq']}", text_block(text))]
        if event["role"] == "assistant":  # A sub-agent's words are shown as its call's output.
            self.calls.add_output(event["parentToolCallId"], text)
        return []


def chunk(role: str, message_id: str, block: Fields) -> Fields:
    kind = _CHUNK_KINDS.get(role, "agent_message_chunk")
    return {"sessionUpdate": kind, "messageId": message_id, "content": block}


def _plan_entry(step: Fields) -> Fields:
    status = "in_progress" if step["status"] == "inProgress" else step["status"]
    return {"content": step["text"], "priority": "medium", "status": status}


@attrs.define
class EditorSettings:
    """A session's model, mode, other settings, commands and title, as ACP describes them."""

    session: Session
    options: SessionOptions

    def describe(self) -> Fields:
        """Returns the settings as `configOptions`, and as `modes` for editors that know only those."""
        options = self.config_options()
        described: Fields = {"configOptions": options}
        if mode := next((option for option in options if option["id"] == "mode"), None):
            modes = [{"id": choice["value"], "name": choice["name"]} for choice in mode["options"]]
            described["modes"] = {"currentModeId": mode["currentValue"], "availableModes": modes}
        return described

    def config_options(self) -> list[Fields]:
        """Returns each setting as a list of choices, which all editors can show. Free text is left out."""
        values = {**self.session["sessionConfig"], "model": self.session.get("model")}
        return [
            _select(field, values.get(field["id"]))
            for field in self._settable()
            if field.get("choices") or field["type"] == "boolean"
        ]

    def change_for(self, config_id: str, value: ConfigValue) -> Fields:
        """The parameters of `session.update` that give the option this value."""
        if not (field := next((it for it in self._settable() if it["id"] == config_id), None)):
            raise invalid("configId", f"must be one of {', '.join(it['id'] for it in self.config_options())}")
        is_unset = value == _UNSET["value"] and not _is_among(value, field.get("choices", []))
        if config_id == "model":
            return {"clear": ["model"]} if is_unset else {"model": value}
        if is_unset:
            others = {name: it for name, it in self.session["sessionConfig"].items() if name != config_id}
            return {"clear": ["sessionConfig"], "sessionConfig": others}
        if field["type"] == "boolean" and value in ("true", "false"):
            value = value == "true"
        return {"sessionConfig": {config_id: value}}

    def announcements(self) -> list[Fields]:
        """The updates that would bring an editor up to date. Only those that changed need be sent."""
        described = self.describe()
        commands = [
            {"name": command["name"], "description": command["description"]}
            | ({"input": {"hint": command["hint"]}} if command.get("hint") else {})
            for command in self.options["commands"]
        ]
        updates = [
            {"sessionUpdate": "config_option_update", "configOptions": described["configOptions"]},
            {"sessionUpdate": "available_commands_update", "availableCommands": commands},
        ]
        if title := self.session.get("title"):
            updates.append({"sessionUpdate": "session_info_update", "title": title})
        if modes := described.get("modes"):
            updates.append({"sessionUpdate": "current_mode_update", "currentModeId": modes["currentModeId"]})
        return updates

    def _settable(self) -> list[ConfigField]:
        choices = [ConfigChoice(value=model["id"], name=model["name"]) for model in self.options["models"]]
        field = ConfigField(id="model", name="Model", type="select", choices=choices)
        if default := next((model["id"] for model in self.options["models"] if model.get("default")), None):
            field["default"] = default
        return [*self.options["sessionConfig"], field]


def _select(field: ConfigField, value: ConfigValue | None) -> Fields:
    value = field.get("default") if value is None else value
    if field["type"] == "boolean":
        current, choices = "true" if value else "false", _SWITCH
    else:
        current, choices = _UNSET["value"] if value is None else str(value), field["choices"]
        if "default" not in field and not _is_among(_UNSET["value"], choices):
            choices = [_UNSET, *choices]
        if not _is_among(current, choices):
            choices = [ConfigChoice(value=current, name=current), *choices]
    return {
        "type": "select",
        "id": field["id"],
        "name": field["name"],
        "category": _CATEGORIES.get(field["id"], "model_config"),
        "currentValue": current,
        "options": choices,
    }


def _is_among(value: ConfigValue, choices: list[ConfigChoice]) -> bool:
    return any(choice["value"] == value for choice in choices)
