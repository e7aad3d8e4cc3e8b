"""The items of a turn, which are its messages and tool calls, built up from ACP's updates."""

import itertools
import os
from typing import Any, Final, NamedTuple, get_args

import orjson

from eyrie_trio.protocol import events, shapes
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.providers.acp.profile import Profile
from eyrie_trio.providers.common.jsonrpc import Fields, fields_of, objects_in, string_of
from eyrie_trio.providers.common.tool_calls import diff_between, plan_step, short_title

_NO_SUBJECT: Final = "****\n"
_KINDS: Final = get_args(shapes.ToolKind)
_OVERLAP_CHARS: Final = 256
_EXIT_CODE_KEYS: Final = ("exitCode", "exit_code", "exit")
_OUTPUT_KEYS: Final = ("output", "stdout", "stderr")


class _Message(NamedTuple):
    role: shapes.Role
    agent_id: str | None
    item_id: str
    chunks: list[str]


class Messages:
    """One turn's messages, which ACP sends as chunks with no start, no end and often no id.

    The agent has at most one message open, and so has each sub-agent, which is known by `parent`.
    """

    def __init__(self, run_id: str, *, has_thought_subjects: bool) -> None:
        self._item_ids = (f"{run_id}-{number}" for number in itertools.count(1))
        self._has_thought_subjects = has_thought_subjects
        self._open: dict[str | None, _Message] = {}

    def add(
        self, role: shapes.Role, text: str, agent_id: str | None, parent: str | None
    ) -> list[events.Body]:
        is_paragraph = role == "reasoning" and self._has_thought_subjects
        if is_paragraph:
            text = text.removeprefix(_NO_SUBJECT)
        message = self._open.get(parent)
        if message and (message.role != role or message.agent_id != agent_id):
            message = None
        if role == "reasoning" and message is None:
            text = text.lstrip("\n")  # A break between paragraphs, before the first.
        if not text:
            return []
        bodies: list[events.Body] = []
        if message is None:
            bodies += self.close(parent)
            message = self._open[parent] = _Message(role, agent_id, next(self._item_ids), [])
        elif is_paragraph:
            text = f"\n\n{text}"
        message.chunks.append(text)
        return [*bodies, events.MessageDelta(role, text, message.item_id, parent_tool_call_id=parent)]

    def close(self, parent: str | None) -> list[events.Body]:
        if (message := self._open.pop(parent, None)) is None:
            return []
        text = "".join(message.chunks)
        return [events.MessageCompleted(message.role, text, message.item_id, parent_tool_call_id=parent)]

    def close_all(self) -> list[events.Body]:
        return [body for parent in list(self._open) for body in self.close(parent)]

    def retract(self) -> list[events.Body]:
        message = self._open.pop(None, None)
        return [events.MessageRetracted(message.role, message.item_id)] if message else []


def text_of(block: Fields) -> str:
    """Converts a content block to Markdown. A block that has no text becomes a placeholder."""
    match block:
        case {"type": "text", "text": str(text)} | {"type": "resource", "resource": {"text": str(text)}}:
            return text
        case {"type": "resource_link", "uri": uri, "name": name}:
            return f"[{name}]({uri})"
        case {"type": "resource", "resource": {"uri": uri}}:
            return f"[resource: {uri}]"
        case {"type": kind, "mimeType": mime_type}:
            return f"[{kind}: {mime_type}]"
    return ""


def parent_of(update: Fields) -> str | None:
    """Returns the call of the sub-agent that an update belongs to. Only Qwen Code reports that."""
    return string_of((update.get("_meta") or {}).get("parentToolCallId")) or None


class ToolCall:
    """One tool call. ACP sends it as patches that repeat each other, and only what is new is logged."""

    def __init__(self, first: Fields, cwd: str, profile: Profile) -> None:
        self.id: str = first["toolCallId"]
        self.parent = parent_of(first)
        self.name = _name(first, profile)
        self.shown: dict[str, Any] = {}  # The fields of `tool.started`, as the log now has them.
        self.whole_title = self.name
        self.is_plan = self.name == profile.plan_tool or first.get("kind") == "switch_mode"
        self.is_denied = False
        self.has_ended = False
        self._is_hidden = self.name == profile.question_tool  # The log shows its questions instead.
        self.is_private = self._is_hidden  # Its lines may repeat a question or an answer.
        self._lists_todos = self.name == profile.todo_tool
        self._cwd = cwd
        self._profile = profile
        self._diff_entries: list[Fields] = []
        self._has_asked_with_diffs = False
        self._output = ""
        self._text = ""  # The text and the raw output are kept until a patch replaces them.
        self._raw_output: object = None
        self._pictures: list[tuple[str, str]] = []
        self._exit_code: int | None = None

    def on_permission(self, patch: Fields) -> list[events.Body]:
        """Applies a permission request's patch. Its diff covers whole files, so later diffs are ignored."""
        if self._is_hidden:
            return []
        if self.shown.get("input"):
            patch = patch | {"rawInput": None}
        bodies = self._show(patch)
        self._has_asked_with_diffs = bool(self._diff_entries)
        return self._tag(bodies)

    def on_update(self, patch: Fields, *, is_cancelled: bool) -> list[events.Body]:
        if self.has_ended:
            return [NoRaw()] if self.is_private else []
        status, is_first = patch.get("status"), not self.shown
        self.has_ended = status in ("completed", "failed")
        if self._is_hidden:
            return [NoRaw()]
        # The last patch's title describes the result, so the call keeps its earlier title.
        bodies = self._show(patch | {"title": None} if self.has_ended and not is_first else patch)
        text = content_text(patch)
        if patch.get("content") is not None:
            self._text = text
            self._pictures = [(it["data"], it["mimeType"]) for it in _blocks(patch) if _is_picture(it)]
        self._raw_output = patch.get("rawOutput") or self._raw_output
        bodies += self._on_terminal(fields_of(patch.get("_meta")))
        if self.has_ended:
            bodies += self._end(patch["status"], is_cancelled)
        elif text and status != "pending" and not is_first:  # Before it runs, content describes the call.
            bodies += self._stream(text)
        return self._tag([*bodies, NoRaw()] if self.is_private else bodies)

    def paths(self) -> list[str]:
        return [entry["path"] for key in ("locations", "diffs") for entry in self.shown.get(key, ())]

    def texts(self) -> tuple[str, str]:
        """Returns the joined old texts and the joined new texts of the call's diffs."""
        old, new = ("".join(it.get(key) or "" for it in self._diff_entries) for key in ("oldText", "newText"))
        return old, new

    def _tag(self, bodies: list[events.Body]) -> list[events.Body]:
        for body in bodies:
            body.parent_tool_call_id = self.parent
        return bodies

    def _describe(self, patch: Fields) -> tuple[str | None, str | None, object]:
        """Returns the patch's kind, title and input, as the other providers would give them."""
        kind = "agent" if self.name == self._profile.agent_tool else patch.get("kind")
        title, arguments = string_of(patch.get("title")), patch.get("rawInput")
        if title and self.name == self._profile.command_in_title_of:
            arguments = arguments or {"command": title}
        match kind or self.shown.get("kind"), arguments or self.shown.get("input"):
            case "execute", {"command": str(command)}:
                title = command  # Some agents add the model's own account of it, or give only that.
        return kind, title, arguments

    def _show(self, patch: Fields) -> list[events.Body]:
        kind, title, arguments = self._describe(patch)
        self.whole_title = title or self.whole_title
        fields = {
            "kind": kind if kind in _KINDS else None,
            "title": short_title(self.whole_title),
            "input": arguments,
            "locations": [self._location(location) for location in patch.get("locations") or ()],
            "diffs": self._new_diffs(patch),
        }
        changed: Fields = {key: new for key, new in fields.items() if new and new != self.shown.get(key)}
        if not self.shown:
            self.shown = {"kind": "other", "title": self.name} | changed
            return [events.ToolStarted(self.id, self.name, **self.shown)]
        self.shown |= changed
        return [events.ToolUpdated(self.id, **changed)] if changed else []

    def _location(self, given: Fields) -> shapes.Location:
        location = shapes.Location(path=os.path.normpath(os.path.join(self._cwd, given["path"])))
        return location if given.get("line") is None else location | {"line": given["line"]}

    def _new_diffs(self, patch: Fields) -> list[shapes.Diff]:
        entries = [entry for entry in patch.get("content") or () if entry.get("type") == "diff"]
        if not entries or entries == self._diff_entries:
            return []
        if self._has_asked_with_diffs and patch.get("sessionUpdate"):
            return []
        self._diff_entries = entries
        deletes = (patch.get("kind") or self.shown.get("kind")) == "delete"
        # For a new file, agents send an empty text where the protocol has null.
        return [
            diff_between(it["path"], self._cwd, it.get("oldText") or None, None if deletes else it["newText"])
            for it in entries
        ]

    def _stream(self, output: str) -> list[events.Body]:
        """Logs the new output. Each update repeats all output so far, so its raw line is not kept."""
        added, self._output = _added(self._output, output), output
        return [events.ToolDelta(self.id, added), NoRaw()] if added else [NoRaw()]

    def _on_terminal(self, meta: Fields) -> list[events.Body]:
        """The adapters for Codex and Claude Code send a command's output only here, piece by piece."""
        self._exit_code = fields_of(meta.get("terminal_exit")).get("exit_code", self._exit_code)
        piece = fields_of(meta.get("terminal_output_delta") or meta.get("terminal_output")).get("data")
        if not piece:
            return []
        self._output += piece
        return [events.ToolDelta(self.id, piece)]

    def _end(self, status: shapes.ToolStatus, is_cancelled: bool) -> list[events.Body]:
        text = self._text or self._output
        output, exit_code = _result(self._raw_output, text, has_diffs="diffs" in self.shown)
        served = filter(_is_picture, objects_in(_unwrapped(self._raw_output).get("content")))
        pictures = self._pictures or [(block["data"], block["mimeType"]) for block in served]
        exit_code = self._exit_code if exit_code is None else exit_code
        status = "failed" if exit_code else status
        if self.is_denied:
            status = "denied"
        elif is_cancelled and (status == "failed" or self.shown["kind"] == "execute"):
            status, exit_code = "cancelled", None  # A killed command can read as completed.
        ended = events.ToolCompleted(self.id, status, output or None, exit_code=exit_code, pictures=pictures)
        bodies: list[events.Body] = [ended]
        if self._lists_todos and status == "completed":
            bodies.append(plan_of(objects_in(fields_of(self.shown.get("input")).get("todos"))))
        self.shown, self._diff_entries, self._output = {"kind": "other", "title": self.name}, [], ""
        self._text, self._raw_output, self._pictures = "", None, []
        return bodies


def content_text(patch: Fields) -> str:
    return "\n".join(text_of(block) for block in _blocks(patch) if not _is_picture(block))


def _blocks(patch: Fields) -> list[Fields]:
    return [entry["content"] for entry in patch.get("content") or () if entry.get("type") == "content"]


def _is_picture(block: Fields) -> bool:
    return block.get("type") == "image" and bool(block.get("data") and block.get("mimeType"))


def plan_of(entries: list[Fields]) -> events.PlanUpdated:
    return events.PlanUpdated([plan_step(string_of(it.get("content")), it.get("status")) for it in entries])


def _name(first: Fields, profile: Profile) -> str:
    name = string_of(first.get("name") or (first.get("_meta") or {}).get("toolName"))
    if not name and profile.tool_name_in == "id":
        name = first["toolCallId"].partition("__")[0]
    if not name and profile.tool_name_in == "title":
        name = string_of(first.get("title"))
    return name or string_of(first.get("kind")) or "tool"


def _unwrapped(raw_output: object) -> Fields:
    fields = fields_of(raw_output)
    return fields_of(fields.get("metadata")) | fields_of(fields.get("result")) | fields


def _result(raw_output: object, text: str, *, has_diffs: bool) -> tuple[str, int | None]:
    """Returns the output and the exit code. With no text, the raw output is used, which may be any JSON."""
    fields = _unwrapped(raw_output)
    exit_code = next((fields[key] for key in _EXIT_CODE_KEYS if type(fields.get(key)) is int), None)
    printed = [fields[key] for key in _OUTPUT_KEYS if isinstance(fields.get(key), str)]
    if "exitCode" in fields and isinstance(fields.get("output"), str):
        return fields["output"], exit_code  # Qwen Code's text wraps the output in a report.
    if text or not raw_output or isinstance(raw_output, str):
        return text or str(raw_output or ""), exit_code
    printed += ["" if _is_picture(it) else text_of(it) for it in objects_in(fields.get("content"))]  # MCP's.
    if printed or has_diffs or (fields and fields.keys() <= set(_EXIT_CODE_KEYS)):
        return "\n".join(filter(None, printed)), exit_code
    return orjson.dumps(raw_output, option=orjson.OPT_INDENT_2).decode(), exit_code


def _added(before: str, now: str) -> str:
    """Returns the output after `before`, even if the start was cut off. Replaced output gives nothing."""
    if now.startswith(before):
        return now[len(before) :]
    _, overlap, rest = now.rpartition(before[-_OVERLAP_CHARS:])
    return rest if overlap else ""
