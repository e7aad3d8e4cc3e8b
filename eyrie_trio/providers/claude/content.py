"""Translates Claude Code's messages: streamed and finished text, tool calls, and their results.

`Content` knows nothing of runs or streaming, so it reads Claude Code's history files as well as its stdout.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import attrgetter
from typing import Annotated, Any, Final, Literal

import msgspec

from eyrie_trio.protocol import events, shapes
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.providers.claude.tools import QUESTION_TOOL, SHELL_TOOLS, applied_diffs, describe
from eyrie_trio.providers.common.history import Picture, stamped
from eyrie_trio.providers.common.jsonrpc import Fields, fields_of
from eyrie_trio.providers.common.tool_calls import plan_step
from eyrie_trio.providers.contract import MoreText

TODO_TOOLS: Final = frozenset({"TodoWrite", "TaskCreate", "TaskUpdate", "TaskList", "TaskGet"})


ROLES: Final[dict[str, shapes.Role]] = {"text": "assistant", "thinking": "reasoning"}
"""The role for each type of block. The type is also the key of the block's text."""

CALL_BLOCKS: Final = ("tool_use", "server_tool_use", "mcp_tool_use")
SERVER_RESULT_SUFFIX: Final = "_tool_result"
"""A block whose type ends so has the result of a tool that the model's API ran itself."""

_EXIT_CODE: Final = re.compile(r"Exit code (\d+)\n?")
_STOPPED: Final = "User rejected tool use"
_ERROR_TAG: Final = re.compile(r"</?tool_use_error>")


class Todos:
    """The to-do list, which Claude Code keeps through ordinary tool calls."""

    def __init__(self) -> None:
        self._steps: dict[object, shapes.PlanStep] = {}

    def apply(self, tool: str, arguments: Fields, details: Fields) -> list[events.Body]:
        """Follows a call that succeeded. `TodoWrite` has the whole list; the task tools have increments."""
        before = list(self._steps.values())
        match tool, details:
            case "TodoWrite", _:
                todos = enumerate(arguments["todos"])
                self._steps = {index: plan_step(todo["content"], todo["status"]) for index, todo in todos}
            case "TaskList", {"tasks": tasks}:
                self._steps = {task["id"]: plan_step(task["subject"], task["status"]) for task in tasks}
            case "TaskCreate" | "TaskGet", {"task": {"id": task_id, "subject": subject} as task}:
                self._steps[task_id] = plan_step(subject, task.get("status", "pending"))
            case "TaskUpdate", {"success": True, "taskId": task_id}:
                self._update(task_id, arguments)
        steps = list(self._steps.values())
        return [] if steps == before else [events.PlanUpdated(steps)]

    def _update(self, task_id: str, change: Fields) -> None:
        # A task made before a resume is known only by its number, until the agent lists them.
        step = self._steps.get(task_id) or plan_step(f"Task {task_id}", "pending")
        text = change.get("subject", step["text"])
        if change.get("status") == "deleted":
            self._steps.pop(task_id, None)
        elif "status" in change:
            self._steps[task_id] = plan_step(text, change["status"])
        else:
            self._steps[task_id] = shapes.PlanStep(text=text, status=step["status"])


class Content:
    def __init__(self, cwd: str) -> None:
        self._cwd = cwd
        self._calls: dict[str, events.ToolStarted] = {}
        self._edited: set[str] = set()
        self.todos = Todos()

    def assistant(self, line: Fields) -> list[events.Body]:
        """Translates finished text and tool calls. Each text is a whole item, with the line's `uuid`."""
        bodies: list[events.Body] = []
        for block in line["message"]["content"]:
            kind = block["type"]
            if kind in ROLES and block[kind]:
                bodies.append(events.MessageCompleted(ROLES[kind], block[kind], line.get("uuid")))
            elif kind in CALL_BLOCKS:
                bodies += self._call(block)
            elif kind.endswith(SERVER_RESULT_SUFFIX):
                bodies += self._result(_server_result(block), line)
        return _stamped(bodies, line)

    def user(self, line: Fields) -> list[events.Body]:
        """Translates tool results. The rest repeats a prompt or is Claude Code's own note to the model."""
        content = line["message"]["content"]
        results = [] if isinstance(content, str) else [it for it in content if it["type"] == "tool_result"]
        bodies = [body for result in results for body in self._result(result, line)]
        return _stamped(bodies, line) if results else [NoRaw()]

    def edit(self, call_id: str | None, arguments: Fields) -> None:
        """Records the arguments of an open call that the user has edited."""
        if call_id in self._calls:
            self._calls[call_id] = describe(call_id, self._calls[call_id].name, arguments, self._cwd)
            self._edited.add(call_id)

    def _call(self, block: Fields) -> list[events.Body]:
        arguments = fields_of(block.get("input"))
        call = self._calls[block["id"]] = describe(block["id"], block["name"], arguments, self._cwd)
        if call.name == QUESTION_TOOL:
            return [NoRaw()]
        return [] if call.name in TODO_TOOLS else [call]

    def _result(self, result: Fields, line: Fields) -> list[events.Body]:
        call_id = result["tool_use_id"]
        if (call := self._calls.pop(call_id, None)) is None:
            return []
        if call.name == QUESTION_TOOL:
            return [NoRaw()]
        details = fields_of(line.get("tool_use_result"))
        status = _status(result, line)
        if call.name not in TODO_TOOLS:
            done = _completion(call, status, result, details)
            if call_id not in self._edited:
                return [done]
            self._edited.remove(call_id)
            edit = events.ToolUpdated(call_id, title=call.title, input=call.input, locations=call.locations)
            return [edit, done]
        if status != "completed" or line.get("parent_tool_use_id"):
            return []
        return self.todos.apply(call.name, call.input or {}, details)


def _server_result(block: Fields) -> Fields:
    content = block.get("content")
    if not isinstance(content, dict):
        return block
    text = content.get("text") or json.dumps(content, ensure_ascii=False)
    return {**block, "content": text, "is_error": "error_code" in content}


def _status(result: Fields, line: Fields) -> shapes.ToolStatus:
    if not result.get("is_error"):
        return "completed"
    match line.get("tool_result_meta"):
        case [{"call_ended": "stopped_before_run" | "stopped_during_run"}]:
            return "cancelled"
        # Older versions have no `call_ended`, and say this of an interrupt.
        case [{"non_execution_kind": "user-rejected"}] if line.get("tool_use_result") == _STOPPED:
            return "cancelled"
        case [{"non_execution_kind": "permission-rule" | "user-rejected"}]:
            return "denied"
    return "failed"


def _completion(
    call: events.ToolStarted, status: shapes.ToolStatus, result: Fields, details: Fields
) -> events.ToolCompleted:
    done = events.ToolCompleted(call.tool_call_id, status)
    content = result.get("content") or ""
    if not isinstance(content, str):
        done.pictures = [picture for block in content if (picture := picture_in(block))]
        content = [block for block in content if not picture_in(block)]
    output = _text_of(content)
    if status == "cancelled":
        output = ""  # Stock words for the model, which say that the user rejected the call.
    elif status == "completed":
        done.diffs = applied_diffs(call, details)
        if call.kind == "agent" and details.get("content"):
            output = _text_of(details["content"])  # The report, without its wrapping for the model.
        # A status that Claude Code reads as no failure, such as grep's 1, comes without its number.
        elif call.name in SHELL_TOOLS and not details.get("returnCodeInterpretation"):
            done.exit_code = 0
    elif call.name in SHELL_TOOLS and (found := _EXIT_CODE.match(output)):
        done.exit_code, output = int(found[1]), output[found.end() :]
    else:
        output = _ERROR_TAG.sub("", output)
    done.output = output or None
    done.truncated = True if details.get("persistedOutputPath") else None
    return done


def picture_in(block: Fields) -> Picture | None:
    match block:
        case {"type": "image", "source": {"data": str(data), "media_type": str(mime_type)}}:
            return Picture(data, mime_type)
    return None


def _text_of(content: str | list[Fields]) -> str:
    return content if isinstance(content, str) else "\n".join(map(_block_text, content))


def _block_text(block: Fields) -> str:
    match block:
        case {"type": "text"}:
            return str(block["text"])
        case {"type": "search_result"}:
            return _text_of(block["content"])
    label = block.get("tool_name") or block.get("url") or block.get("title")
    return f"[{block['type']}: {label}]" if label else f"[{block['type']}]"


def _stamped(bodies: list[events.Body], line: Fields) -> list[events.Body]:
    for body in stamped(bodies, line):
        body.parent_tool_call_id = line.get("parent_tool_use_id")
    return bodies


def _text_reader(key: str) -> Callable[[Iterable[bytes]], Iterable[str]]:
    """Makes a reader of one kind of delta. It refuses unknown fields, since msgspec would not check them."""
    shape: Any = partial(msgspec.defstruct, "Part", forbid_unknown_fields=True, gc=False)
    delta = shape([("type", Literal[f"{key}_delta"]), (key, Annotated[str, msgspec.Meta(min_length=1)])])
    index = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    event = shape([("type", Literal["content_block_delta"]), ("index", index), ("delta", delta)])
    unused = [(name, str, "") for name in ("session_id", "uuid", "api_message_id", "thinking_display")]
    line = shape([("type", Literal["stream_event"]), ("event", event), ("parent_tool_use_id", None), *unused])
    decode, text_of = msgspec.json.Decoder(line).decode, attrgetter(f"event.delta.{key}")
    return lambda raws: map(text_of, map(decode, raws))


_TEXT_READERS: Final = {key: _text_reader(key) for key in ROLES}


class Stream:
    """The main agent's streamed blocks, and the `assistant` lines that finish them.

    A block is known by its message's id and its index. Its `assistant` line has only the id, but comes while
    the block is open. A block that gets no such line was abandoned, and is retracted when it is replaced.
    """

    def __init__(self, *, joins_text: bool) -> None:
        self._joins_text = joins_text
        self._message_id = ""
        self._run_id = ""
        self._item_id = ""
        self._block_type = ""
        self._role: shapes.Role | None = None
        self._is_question = False
        self._has_text = False
        self._finished: dict[str, events.MessageRetracted] = {}  # What would take back each finished line.

    def delta(self, delta: Fields) -> Sequence[events.Body] | MoreText:
        """Translates a piece of text."""
        if self._role and (text := delta.get(self._block_type)):
            if self._has_text and self._joins_text and type(text) is str:
                return MoreText(text, _TEXT_READERS[self._block_type])
            self._has_text = True
            return (events.MessageDelta(self._role, text, self._item_id, run_id=self._run_id),)
        return (NoRaw(run_id=self._run_id),) if self._is_question else ()

    def start_message(self, message_id: str) -> list[events.Body]:
        self._message_id = message_id
        return self.abandon()

    def start_block(self, index: int, block: Fields, run_id: str) -> list[events.Body]:
        abandoned = self.abandon()
        self._run_id = run_id
        self._item_id = f"{self._message_id}:{index}"
        self._block_type = block["type"]
        self._role = ROLES.get(block["type"])
        self._is_question = block.get("name") == QUESTION_TOOL
        return abandoned

    def abandon(self) -> list[events.Body]:
        role, had_text = self._role, self._has_text
        self._role, self._has_text = None, False
        if role and had_text:
            return [events.MessageRetracted(role, self._item_id, run_id=self._run_id)]
        return []

    def finish(self, completed: events.MessageCompleted, line: Fields) -> None:
        """Ties a completion to the open block's deltas, if it is that block's."""
        if completed.role == self._role and line["message"].get("id") == self._message_id:
            completed.item_id = self._item_id
            self._role, self._has_text = None, False
        retraction = events.MessageRetracted(completed.role, completed.item_id, run_id=completed.run_id)
        self._finished[line.get("uuid", "")] = retraction

    def supersede(self, line_uuids: Sequence[str]) -> list[events.Body]:
        """Takes back finished lines, which a fallback model's reply replaces."""
        return [self._finished.pop(uuid) for uuid in line_uuids if uuid in self._finished]

    def end_turn(self) -> None:
        """A block that is still open, such as interrupted reasoning, keeps its text. The log closes it."""
        self._role, self._has_text = None, False
        self._finished.clear()
