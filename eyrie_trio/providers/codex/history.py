"""Codex's own conversations: `sessions/<date>/rollout-<time>-<id>.jsonl` in its settings folder.

A fork or a revert begins a new file that points into an older one. A `paginated` file has the items that the
app server sends, spelled differently; a `legacy` file has only messages and the model's own tool calls.
"""

import errno
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final
from urllib.parse import unquote

import orjson

from eyrie_trio.protocol.events import (
    Body,
    ContextCompacted,
    MessageCompleted,
    RunCompleted,
    ToolCompleted,
    ToolStarted,
)
from eyrie_trio.protocol.limits import AGENT_LINE_BYTES_MAX
from eyrie_trio.protocol.shapes import ErrorInfo, ToolKind
from eyrie_trio.protocol.signals import Checkpoint
from eyrie_trio.protocol.validation import camel_case
from eyrie_trio.providers.codex import items
from eyrie_trio.providers.conversations import (
    Asked,
    Entry,
    Extent,
    HistoryFiles,
    Picture,
    settings_folder,
    stamped,
)

_ID: Final = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_FILE_NAME: Final = re.compile(rf"rollout-.*?-({_ID})(?:_{_ID})?\.jsonl")
_DATA_URL: Final = re.compile(r"data:(image/[^;]+);base64,")
_EXIT_CODE: Final = re.compile(r"^(?:Process exited with code|Exit code:) (\d+)$", re.MULTILINE)

_BOOKKEEPING: Final = frozenset(
    {
        *("session_meta", "turn_context", "world_state", "token_usage_record", "compacted", "response_item"),
        *("token_count", "thread_settings_applied", "item_started"),
    }
)
_SILENT_ITEMS: Final = frozenset({"enteredReviewMode", "exitedReviewMode", "subAgentActivity", "hookPrompt"})


def _files(env: Mapping[str, str]) -> dict[str, Path]:
    """Names begin with the time, so of a reverted conversation's files the newest wins."""
    paths = sorted((settings_folder(env, "CODEX_HOME", ".codex") / "sessions").glob("*/*/*/*.jsonl"))
    return {found[1]: path for path in paths if (found := _FILE_NAME.fullmatch(path.name))}


def _extents(path: Path) -> list[Extent]:
    extents = [Extent(path)]
    while (base := _base(extents[0].path, path.parents[4])) and base not in extents:
        extents.insert(0, base)
    return extents


def _base(path: Path, folder: Path) -> Extent | None:
    with path.open("rb") as file:
        try:
            first_line = file.readline(AGENT_LINE_BYTES_MAX).decode("utf-8-sig")
            base = orjson.loads(first_line)["payload"]["history_base"]
            name, size = f"rollout-*{base['thread_id']}.jsonl", int(base["end_byte_offset"])
        except (ValueError, LookupError, TypeError):
            return None
    if re.fullmatch(_ID, str(base["thread_id"])):
        for found in (*folder.glob(f"sessions/*/*/*/{name}"), *folder.glob(f"archived_sessions/{name}")):
            return Extent(found, size)
    raise FileNotFoundError(errno.ENOENT, f"it continues the file {name}, which is missing")


class _Reader:
    def __init__(self) -> None:
        self.cwd: str | None = None
        self.title: str | None = None
        self._is_legacy = False
        self._has_prompt = False  # Whether the open turn has. A compaction is a turn without one.

    def survey(self, entry: Entry) -> None:
        match entry:
            case {"type": "session_meta", "payload": {"source": {"subagent": _}}}:
                self.cwd = None  # A sub-agent's thread is no conversation of the user's.
            case {"type": "session_meta", "payload": {"cwd": cwd}}:
                self.cwd = cwd
            case {"type": "event_msg", "payload": event} if not self.title and (asked := _prompt(event)):
                self.title = asked.text

    def read(self, entry: Entry) -> Sequence[Body] | None:
        kind, payload = entry["type"], entry["payload"]
        bodies: Sequence[Body] | None = () if kind in _BOOKKEEPING else None
        if kind == "session_meta":
            self._is_legacy = payload.get("history_mode") != "paginated"
        elif kind == "event_msg":
            bodies = self._event(payload)
        elif kind == "response_item" and self._is_legacy:
            bodies = _legacy_call(payload)
        return bodies and stamped(bodies, entry)

    def _event(self, event: Entry) -> Sequence[Body] | None:
        if asked := _prompt(event):
            asked.steers, self._has_prompt = self._has_prompt, True
            return [asked]
        match event:
            case {"type": "task_started"}:
                self._has_prompt = False
                return ()
            case {"type": "task_complete" | "turn_aborted"}:
                return self._end_of_turn(event)
            case {"type": "item_completed", "item": stored}:
                item = _as_served(stored)
                bodies = items.finished_item(item, self.cwd or "")
                return bodies if bodies or item["type"] in _SILENT_ITEMS else None
            case {"type": "agent_message", "message": text}:
                return [MessageCompleted("assistant", text)]
            case {"type": "agent_reasoning", "text": text}:
                return [MessageCompleted("reasoning", text)]
            case {"type": "context_compacted"}:
                return [ContextCompacted()]
        return () if event["type"] in _BOOKKEEPING else None

    def _end_of_turn(self, event: Entry) -> list[Body]:
        bodies: list[Body] = [Checkpoint(event["turn_id"])] if event.get("turn_id") else []
        had_prompt, self._has_prompt = self._has_prompt, False
        if not had_prompt:
            return bodies
        if error := event.get("error"):
            failure = ErrorInfo(code="provider.failed", message=error["message"])
            return [*bodies, RunCompleted("failed", error=failure)]
        return [*bodies, RunCompleted("completed" if event["type"] == "task_complete" else "interrupted")]


def _prompt(event: Entry) -> Asked | None:
    match event:
        case {"type": "item_completed", "item": {"type": "UserMessage", "content": content}}:
            return Asked([_part(block) for block in content])
        case {"type": "user_message", "message": str(text)}:
            return Asked([*(_part({"image_url": url}) for url in event.get("images") or ()), text])
    return None


def _part(block: Entry) -> str | Picture:
    match block:
        case {"text": str(text)}:
            return text
        case {"image_url": str(url)} if found := _DATA_URL.match(url):
            return Picture(url[found.end() :], found[1])
        case {"type": "local_image", "path": path}:
            return f"[image: {path}]"
    return f"[{block.get('type', 'image')}]"


def _as_served(stored: Entry) -> items.CodexItem:
    """A stored item, in the app server's spelling."""
    item = {camel_case(name): value for name, value in stored.items()}
    item["type"] = stored["type"][0].lower() + stored["type"][1:]
    if "status" in stored:
        item["status"] = camel_case(stored["status"] or "")
    match item["type"]:
        case "agentMessage":
            item["text"] = "".join(block["text"] for block in stored["content"])
        case "reasoning":
            item["summary"], item["content"] = stored["summary_text"], stored.get("raw_content", ())
        case "commandExecution":
            item["command"] = shlex.join(stored["command"])
            cwd = item["cwd"] = unquote(stored["cwd"].removeprefix("file://"))
            item["commandActions"] = [
                {"type": camel_case(action["type"]), "path": str(Path(cwd, action.get("path") or ""))}
                for action in stored.get("parsed_cmd", ())
            ]
        case "fileChange":
            item["changes"] = [
                {"path": path, "kind": change, "diff": change.get("unified_diff", change.get("content"))}
                for path, change in stored["changes"].items()
            ]
        case "collabAgentToolCall":
            item["tool"] = camel_case(stored["tool"])
    return item


def _legacy_call(item: Entry) -> list[Body]:
    match item:
        case {"name": "request_user_input"}:
            return []  # Codex writes down secret answers in clear.
        case {"type": "function_call", "call_id": call_id, "name": name}:
            arguments = orjson.loads(item["arguments"])
            if command := arguments.get("cmd") or arguments.get("command"):
                title = command if isinstance(command, str) else items.plain_command(shlex.join(command))
                return [ToolStarted(call_id, name, "execute", title, arguments)]
            return [ToolStarted(call_id, name, "other", name, arguments)]
        case {"type": "custom_tool_call", "call_id": call_id, "name": name}:
            kind: ToolKind = "edit" if name == "apply_patch" else "other"
            return [ToolStarted(call_id, name, kind, name, item["input"])]
        case {"type": "function_call_output" | "custom_tool_call_output", "call_id": call_id}:
            return [_legacy_result(call_id, item["output"])]
    return []


def _legacy_result(call_id: str, output: Any) -> ToolCompleted:
    """A command's output comes under a few lines for the model, one of which has its exit code."""
    text = output if isinstance(output, str) else "\n".join(block.get("text", "") for block in output)
    header, has_header, printed = text.partition("\nOutput:\n")
    if has_header and (found := _EXIT_CODE.search(header)):
        exit_code = int(found[1])
        return ToolCompleted(call_id, "failed" if exit_code else "completed", printed, exit_code=exit_code)
    return ToolCompleted(call_id, "completed", text)


HISTORY: Final = HistoryFiles(_files, _Reader, _extents)
