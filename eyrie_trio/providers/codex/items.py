"""Codex's items (messages and tool calls), live or stored, as events, and the turn that holds them open."""

import json
import re
import shlex
from collections.abc import Sequence
from typing import Any, Final

import attrs
import orjson

from eyrie_trio.protocol import events, shapes
from eyrie_trio.protocol.events import Body, ContextCompacted, MessageCompleted, ToolCompleted, ToolStarted
from eyrie_trio.protocol.limits import KIB
from eyrie_trio.providers.common.notices import failed_run
from eyrie_trio.providers.common.tool_calls import diff_between, short_path, short_title

CodexItem = dict[str, Any]

ROLES: Final[dict[str, shapes.Role]] = {"agentMessage": "assistant", "reasoning": "reasoning", "plan": "plan"}
_PART_SEPARATOR: Final = "\n\n"

_STATUSES: Final[dict[str, shapes.ToolStatus]] = {
    "failed": "failed",
    "declined": "denied",
    "interrupted": "cancelled",
    "inProgress": "cancelled",
}
_ACTION_KINDS: Final[dict[str, shapes.ToolKind]] = {"read": "read", "listFiles": "search", "search": "search"}
_COLLABORATION_TITLES: Final = {
    "spawnAgent": "Sub-agent",
    "wait": "Wait for sub-agents",
    "listAgents": "List sub-agents",
    "resumeAgent": "Resume a sub-agent",
    "closeAgent": "Close a sub-agent",
    "interruptAgent": "Interrupt a sub-agent",
}
# The model may name any program as its shell, and an approval must not hide that.
_SYSTEM_SHELL: Final = re.compile(r"(/usr|/usr/local|/opt/homebrew)?/bin/(ba|z|da)?sh")
_SYSTEM_POWERSHELL: Final = re.compile(
    r"[a-z]:\\(Windows\\System32\\WindowsPowerShell\\v1\.0\\powershell"
    r"|Program Files\\PowerShell\\\d+\\pwsh)\.exe",
    re.IGNORECASE,
)
_OMISSION: Final = re.compile(r"\.\.\. \d+ bytes omitted \.\.\.")
_CUT_OUTPUT_BYTES_MIN: Final = 1000 * KIB  # Codex keeps 1 MiB. Shorter output can only be quoting the marker.


def finished_item(item: CodexItem, cwd: str) -> list[Body]:
    """Returns every event for an item that has ended. The caller handles the user's messages."""
    if item["type"] in ROLES:
        return [_message_completed(item)]
    if item["type"] == "contextCompaction":
        return [ContextCompacted()]
    started = _tool_started(item, cwd)
    return [started, _tool_completed(item)] if started else []


def _message_completed(item: CodexItem) -> MessageCompleted:
    text = item.get("text")
    if item["type"] == "reasoning":
        text = _PART_SEPARATOR.join(filter(None, [*item.get("summary", ()), *item.get("content", ())]))
    return MessageCompleted(ROLES[item["type"]], text or None, item["id"])


def _tool_started(item: CodexItem, cwd: str) -> ToolStarted | None:
    """Returns None if the item is not a tool call."""
    call_id, name = item["id"], item["type"]
    match item:
        case {"type": "commandExecution"}:
            return _command_started(item)
        case {"type": "fileChange"}:
            return _file_change_started(item, cwd)
        case {"type": "mcpToolCall", "server": server, "tool": tool}:
            title = f"{server}: {tool}"
            return ToolStarted(call_id, f"mcp__{server}__{tool}", "other", title, item.get("arguments"))
        case {"type": "dynamicToolCall", "tool": tool}:
            return ToolStarted(call_id, tool, "other", tool, item.get("arguments"))
        case {"type": "subAgentActivity", "kind": "started"}:
            task_name = item["agentPath"].rpartition("/")[2]
            return ToolStarted(call_id, "spawnAgent", "agent", f"Sub-agent {task_name}")
        case {"type": "collabAgentToolCall", "tool": tool}:
            title = _COLLABORATION_TITLES.get(tool, "Message a sub-agent")
            brief = {"prompt": item["prompt"]} if item.get("prompt") else None
            return ToolStarted(call_id, tool, "agent" if tool == "spawnAgent" else "other", title, brief)
        case {"type": "webSearch"}:
            action = item.get("action") or {}
            title = item.get("query") or action.get("url") or "Search the web"
            return ToolStarted(call_id, name, "fetch", short_title(title), action or None)
        case {"type": "imageView", "path": path}:
            title = f"View {short_path(path, cwd)}"
            return ToolStarted(call_id, name, "read", title, locations=[{"path": path}])
        case {"type": "imageGeneration"}:
            return ToolStarted(call_id, name, "other", "Generate an image")
        case {"type": "sleep", "durationMs": duration}:
            return ToolStarted(call_id, name, "other", f"Sleep for {duration / 1000:g} s")
    return None


def _tool_completed(item: CodexItem) -> ToolCompleted:
    completed = ToolCompleted(item["id"], _STATUSES.get(item.get("status", ""), "completed"))
    match item["type"]:
        case "commandExecution":
            completed.output, completed.exit_code = item.get("aggregatedOutput"), item.get("exitCode")
            if (output := completed.output) and _OMISSION.search(output):
                completed.truncated = len(output.encode()) >= _CUT_OUTPUT_BYTES_MIN or None
        case "fileChange" if completed.status == "completed":
            completed.diffs = list(map(_diff, item["changes"]))
        case "mcpToolCall":
            completed.output, completed.pictures = _mcp_output(item)
        case "dynamicToolCall":
            completed.output = _text_of(item.get("contentItems") or [])
        case "webSearch" if item.get("results"):
            completed.output = json.dumps(item["results"], ensure_ascii=False)
        case "imageGeneration":
            completed.output = item.get("savedPath") or (item.get("failure") or {}).get("type")
            completed.pictures = [(item["result"], "image/png")] if item.get("result") else ()
    return completed


def spawned_threads(item: CodexItem) -> list[str]:
    """Returns the threads of the sub-agents that an item started. Older models use the second form."""
    match item:
        case {"type": "subAgentActivity", "kind": "started", "agentThreadId": thread_id}:
            return [thread_id]
        case {"type": "collabAgentToolCall", "tool": "spawnAgent", "receiverThreadIds": list(thread_ids)}:
            return thread_ids
    return []


def plain_command(command: str) -> str:
    """Returns the command that the model wrote, without Codex's `/bin/bash -lc '...'` around it."""
    try:
        words = shlex.split(command)
    except ValueError:
        return command
    match words:
        case [shell, "-c" | "-lc", script] if _SYSTEM_SHELL.fullmatch(shell):
            return script
        case [shell, "-Command", script] | [shell, "-NoProfile", "-Command", script]:
            return script if _SYSTEM_POWERSHELL.fullmatch(shell) else command
    return command


def _command_started(item: CodexItem) -> ToolStarted:
    command, actions = plain_command(item["command"]), item.get("commandActions") or []
    kinds = {_ACTION_KINDS.get(action["type"], "execute") for action in actions}
    read = [shapes.Location(path=action["path"]) for action in actions if action["type"] == "read"]
    kind = kinds.pop() if len(kinds) == 1 else "execute"
    arguments = {"command": command, "cwd": item.get("cwd")}
    return ToolStarted(item["id"], "commandExecution", kind, short_title(command), arguments, read or None)


def _file_change_started(item: CodexItem, cwd: str) -> ToolStarted:
    diffs = list(map(_diff, item["changes"]))
    kind: shapes.ToolKind = "edit"
    if all(diff["kind"] == "delete" for diff in diffs):
        kind = "delete"
    elif all(change["kind"].get("move_path") for change in item["changes"]):
        kind = "move"
    subject = short_path(diffs[0]["path"], cwd) if len(diffs) == 1 else f"{len(diffs)} files"
    paths = [each["path"] for each in (*diffs, *item["changes"])]  # A move has two.
    locations = [shapes.Location(path=path) for path in dict.fromkeys(paths)]
    return ToolStarted(item["id"], "fileChange", kind, f"{kind.title()} {subject}", None, locations, diffs)


def _diff(change: CodexItem) -> shapes.Diff:
    """Codex's `diff` is the whole file when one is added or deleted, and hunks with no header otherwise."""
    path, text = change["path"], change["diff"]
    match change["kind"]["type"]:
        case "add":
            return diff_between(path, "/", None, text)
        case "delete":
            return diff_between(path, "/", text, None)
    new_path = change["kind"].get("move_path") or path
    hunks = text.removesuffix(f"\n\nMoved to: {new_path}")
    return shapes.Diff(path=new_path, kind="update", unified=f"--- {path}\n+++ {new_path}\n{hunks}")


def _mcp_output(item: CodexItem) -> tuple[str | None, list[tuple[str, str]]]:
    if error := item.get("error"):
        return str(error["message"]), []
    result = item.get("result") or {}
    blocks = result.get("content") or []
    text = _text_of([block for block in blocks if block.get("type") != "image"])
    if not text and result.get("structuredContent"):
        text = json.dumps(result["structuredContent"], ensure_ascii=False)
    return text, [(block["data"], block["mimeType"]) for block in blocks if block.get("type") == "image"]


def _text_of(blocks: list[CodexItem]) -> str | None:
    """Joins the text of content blocks. A resource that has no text is shown by its address."""
    contents = [block.get("resource", block) for block in blocks]
    return "\n".join(it.get("text", it.get("uri", f"[{it.get('type')}]")) for it in contents) or None


@attrs.define(eq=False)
class Run:
    """One of the session's runs. It has several turns if it has sub-agents, or was steered as it ended."""

    id: str
    control: str | None = None
    is_command: bool = False  # True for a compaction or a review, as a control run or as a turn.
    output_schema: dict[str, Any] | None = None
    result: object = None
    model_requests: int = 0
    is_over_limit: bool = False
    requests_unanswered: int = 0  # Each such request may have begun a turn.
    is_stopping: bool = False
    steers_sent: int = 0
    steers_unread: set[str] = attrs.Factory(set)
    checkpoint: str | None = None
    ending: events.RunCompleted | None = None

    def end_as(self, ending: events.RunCompleted, turn: "Turn") -> None:
        """Records how the run ends, which its latest turn on the session's own thread decides."""
        self.ending, self.checkpoint = ending, turn.id
        if self.is_over_limit and ending.status == "interrupted":
            self.ending = events.RunCompleted("completed", "maxTurns")
        elif self.output_schema and ending.status == "completed":
            try:
                ending.output = orjson.loads(turn.last_answer or "")
            except orjson.JSONDecodeError:
                self.ending = failed_run("Codex's answer is not the JSON that outputSchema asked for.")


@attrs.define(eq=False)
class Turn:
    """One of Codex's turns, on the session's thread or a sub-agent's."""

    thread_id: str
    id: str
    run: Run | None  # None for background work.
    parent_call_id: str | None = None  # The tool call that stands for a sub-agent's turn.
    started_id: str | None = None  # The id from `turn/started`, which `turn/interrupt` needs.
    has_ended: bool = False
    is_stopping: bool = False
    was_detached: bool = False
    checks_unanswered: int = 0
    retry_cause: object = None
    last_answer: str | None = None
    has_just_answered: bool = False  # The model's latest request gave a message, and called nothing.
    texts: dict[str, shapes.Role] = attrs.Factory(dict)
    calls: dict[str, events.ToolStarted] = attrs.Factory(dict)
    processes: set[str] = attrs.Factory(set)  # The calls that are known to have a process.
    stopped_calls: set[str] = attrs.Factory(set)
    spawns: dict[str, str] = attrs.Factory(dict)  # By thread, the calls whose sub-agent has yet to begin.
    _last_part: tuple[str, object] | None = None

    @property
    def is_settled(self) -> bool:
        """Whether the turn and all of its commands, which may outlive it, have ended."""
        return self.has_ended and not self.calls and not self.checks_unanswered

    @property
    def run_id(self) -> str:
        return self.run.id if self.run else events.BACKGROUND

    def tag(self, bodies: Sequence[events.Body]) -> list[events.Body]:
        """Marks the events with this turn's run and parent call."""
        for body in bodies:
            body.run_id = self.run_id
            body.parent_tool_call_id = self.parent_call_id
        return list(bodies)

    def text(self, role: shapes.Role, item_id: str, text: str, part: object) -> list[events.Body]:
        """Adds streamed text. Reasoning comes in numbered parts, and a blank line is put between them."""
        if self._last_part and self._last_part[0] == item_id and self._last_part[1] != part:
            text = _PART_SEPARATOR + text
        self.texts[item_id] = role
        self._last_part = item_id, part
        return [events.MessageDelta(role, text, item_id)]

    def start_item(self, item: CodexItem, cwd: str) -> list[events.Body]:
        if item["id"] in self.calls or not (started := _tool_started(item, cwd)):
            return []
        self.calls[item["id"]] = started
        self.has_just_answered = False
        if item.get("processId"):
            self.processes.add(item["id"])
        return [started]

    def complete_item(self, item: CodexItem, cwd: str) -> list[events.Body]:
        if item["type"] in ROLES:
            self.texts.pop(item["id"], None)
            self.retry_cause = None
            if item["type"] == "agentMessage":
                self.last_answer = item["text"]
                self.has_just_answered = item.get("phase") != "commentary"
            return [_message_completed(item)]
        if not (final := _tool_started(item, cwd)):
            return []

        bodies: list[events.Body] = []
        if not (started := self.calls.pop(item["id"], None)):
            bodies.append(final)
        elif (started.title, started.input) != (final.title, final.input):  # A web search's query comes last.
            bodies.append(events.ToolUpdated(item["id"], title=final.title, input=final.input))
        self.processes.discard(item["id"])
        completed = _tool_completed(item)
        was_stopped = self.is_stopping or item["id"] in self.stopped_calls
        if was_stopped and completed.status in ("failed", "denied"):
            completed.status, completed.exit_code = "cancelled", None
        return [*bodies, completed]

    def close_texts(self) -> list[events.Body]:
        """Completes the open messages, which Codex leaves open after an interrupt or a steer."""
        texts, self.texts = self.texts, {}
        return [events.MessageCompleted(role, item_id=item_id) for item_id, role in texts.items()]

    def retract_texts(self) -> list[events.Body]:
        """Retracts the open messages, since a retry starts them again under new ids."""
        texts, self.texts = self.texts, {}
        return [events.MessageRetracted(role, item_id) for item_id, role in texts.items()]

    def cancel_calls(self, keep: set[str]) -> list[events.Body]:
        abandoned = [call_id for call_id in self.calls if call_id not in keep]
        for call_id in abandoned:
            del self.calls[call_id]
        return [events.ToolCompleted(call_id, "cancelled") for call_id in abandoned]

    def commands(self) -> set[str]:
        return {call_id for call_id, call in self.calls.items() if call.name == "commandExecution"}
