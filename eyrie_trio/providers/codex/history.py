"""Codex's own conversations: `sessions/<date>/rollout-<time>-<id>.jsonl` in its settings folder.

A fork or a revert begins a new file that points into an older one. A `paginated` file has the items that the
app server sends, spelled differently; a `legacy` file has only messages and the model's own tool calls.
Codex may compress an old file, and then adds `.zst` to its name.
"""

import errno
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any, Final
from urllib.parse import unquote

import orjson

from eyrie_trio.protocol import events
from eyrie_trio.protocol.limits import AGENT_LINE_BYTES_MAX
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.protocol.shapes import ToolKind
from eyrie_trio.protocol.signals import Checkpoint, Remember
from eyrie_trio.protocol.validation import camel_case
from eyrie_trio.providers.codex import items
from eyrie_trio.providers.codex.lifecycle import LATEST_TURN
from eyrie_trio.providers.common import history
from eyrie_trio.providers.common.jsonrpc import objects_in
from eyrie_trio.providers.common.notices import failed_run
from eyrie_trio.providers.common.tool_calls import short_title

_DATA_URL: Final = re.compile(r"data:(image/[^;]+);base64,(.*)", re.DOTALL)
_EXIT_CODE: Final = re.compile(r"^(?:Process exited with code|Exit code:) (\d+)$", re.MULTILINE)
_REJECTION: Final = re.compile(r"[^\n]*rejected by user[^\n]*")

_ID: Final = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_FILE_NAME: Final = re.compile(rf"rollout-.*?-({_ID})(?:_{_ID})?\.jsonl(?:\.zst)?")
_INJECTED: Final = re.compile(r"\s*(<[a-z_ ]+>|# AGENTS\.md instructions)")
_EDITOR_CONTEXT: Final = re.compile(r"\A\s*# .*?^## My request(?: for Codex)?:\s*", re.DOTALL | re.MULTILINE)

_BOOKKEEPING: Final = frozenset(
    {
        *("session_meta", "turn_context", "world_state", "token_usage_record", "compacted", "response_item"),
        *("token_count", "thread_settings_applied", "item_started", "thread_name_updated"),
        *("thread_rolled_back", "thread_goal_updated", "entered_review_mode", "exited_review_mode"),
        *("exec_command_end", "mcp_tool_call_end", "view_image_tool_call"),  # These repeat the model's call.
    }
)
_SILENT_ITEMS: Final = frozenset({"enteredReviewMode", "exitedReviewMode", "subAgentActivity", "hookPrompt"})


def _files(env: Mapping[str, str]) -> dict[str, Path]:
    """Finds each conversation's file. A reverted conversation has several, and the newest is used."""
    paths = _rollouts(history.settings_folder(env, "CODEX_HOME", ".codex"), "sessions/*/*/*/*.jsonl")
    return {found[1]: path for path in paths if (found := _FILE_NAME.fullmatch(path.name))}


def _rollouts(folder: Path, pattern: str) -> list[Path]:
    """Lists files by name. Like Codex, this prefers a plain file to its compressed copy."""
    compressed = {path.with_suffix(""): path for path in folder.glob(pattern + history.COMPRESSED_SUFFIX)}
    found = compressed | {path: path for path in folder.glob(pattern)}
    return [found[plain] for plain in sorted(found)]


def _name(thread_id: str, path: Path) -> str | None:
    """Looks up the thread's name in Codex's index, where a later line replaces an earlier one."""
    name = None
    for entry in history.entries_with(path.parents[4] / "session_index.jsonl", thread_id.encode()):
        if entry.get("id") == thread_id and isinstance(entry.get("thread_name"), str):
            name = entry["thread_name"]
    return name


def _extents(path: Path) -> list[history.Extent]:
    extents = [history.Extent(path)]
    while (base := _base(extents[0].path, path.parents[4])) and base not in extents:
        extents.insert(0, base)
    return extents


def _base(path: Path, folder: Path) -> history.Extent | None:
    with history.open_uncompressed(path) as file:
        try:
            first_line = file.readline(AGENT_LINE_BYTES_MAX).decode("utf-8-sig")
            base = orjson.loads(first_line)["payload"]["history_base"]
            name, size = f"rollout-*{base['thread_id']}.jsonl", int(base["end_byte_offset"])
        except (ValueError, LookupError, TypeError):
            return None
    if re.fullmatch(_ID, str(base["thread_id"])):
        for place in ("sessions/*/*/*", "archived_sessions"):
            if found := _rollouts(folder, f"{place}/{name}"):
                return history.Extent(found[0], size)
    raise FileNotFoundError(errno.ENOENT, f"it continues the file {name}, which is missing")


class _Turns:
    """Decides whether a prompt begins a turn or steers one. The oldest files do not mark their turns."""

    def __init__(self) -> None:
        self.has_markers = False
        self.has_prompt = False  # A compaction is a turn that has no prompt.

    def follow(self, event: history.Entry) -> history.ImportedPrompt | None:
        if asked := _prompt(event):
            asked.steers, self.has_prompt = self.has_prompt and self.has_markers, True
        elif event["type"] in ("task_started", "task_complete", "turn_aborted", "thread_rolled_back"):
            self.has_markers, self.has_prompt = event["type"] == "task_started", False
        return asked


class _Reader:
    def __init__(self) -> None:
        self.cwd: str | None = None
        self.title: str | None = None
        self._is_sub_agent = False
        self._is_legacy = False
        self._first_prompt = ""  # The first prompt that the model saw, for a file that has no events.
        self._has_search_events = False
        self._surveyed, self._turns = _Turns(), _Turns()
        self._turns_surveyed = self._turns_read = 0
        self._kept_turns: list[int] = []  # Turns are known by their numbers, from 1.
        self._rolled_back: set[int] = set()

    def survey(self, entry: history.Entry) -> None:
        match entry:
            case {"type": "session_meta", "payload": {"source": {"subagent": _}}}:
                self.cwd, self._is_sub_agent = None, True  # A sub-agent's thread is not listed.
            case {"type": "session_meta", "payload": {"cwd": cwd}} if not self._is_sub_agent:
                self.cwd = cwd
            case {"type": "event_msg", "payload": {"type": "web_search_end"}}:
                self._has_search_events = True
            case {"type": "event_msg", "payload": {"type": "thread_rolled_back"} as event}:
                self._surveyed.follow(event)
                for _ in range(min(event["num_turns"], len(self._kept_turns))):
                    self._rolled_back.add(self._kept_turns.pop())
            case {"type": "response_item", "payload": item} if not self._turns_surveyed:
                match _as_event(item):
                    case {"type": "user_message", "message": text}:
                        self._first_prompt = self._first_prompt or text
                    case {"type": "agent_message"}:
                        self.title = self._first_prompt or None
            case {"type": "event_msg", "payload": event} if asked := self._surveyed.follow(event):
                self.title = self.title or asked.text
                if not asked.steers:
                    self._turns_surveyed += 1
                    self._kept_turns.append(self._turns_surveyed)

    def read(self, entry: history.Entry) -> Sequence[events.Body] | None:
        kind, payload = entry["type"], entry["payload"]
        bodies: Sequence[events.Body] | None = () if kind in _BOOKKEEPING else None
        if kind == "session_meta":
            self._is_legacy = payload.get("history_mode") != "paginated"
        elif kind == "event_msg":
            bodies = self._event(payload)
        elif kind == "response_item" and self._is_legacy:
            bodies = self._call(payload)
        return () if self._turns_read in self._rolled_back else bodies and history.stamped(bodies, entry)

    def _call(self, item: history.Entry) -> Sequence[events.Body] | None:
        if not self._turns_surveyed and (event := _as_event(item)):
            return self._event(event)
        if item["type"] == "web_search_call" and not self._has_search_events:
            query = (item.get("action") or {}).get("query")
            return self._item({**item, "type": "WebSearch", "id": new_id(), "query": query})
        return _legacy_call(item)

    def _event(self, event: history.Entry) -> Sequence[events.Body] | None:
        had_prompt = self._turns.has_prompt
        if asked := self._turns.follow(event):
            self._turns_read += not asked.steers
            return [asked]
        match event:
            case {"type": "task_started"}:
                return [Remember(LATEST_TURN, None)]
            case {"type": "task_complete" | "turn_aborted"}:
                marks: list[events.Body] = [Checkpoint(event["turn_id"])] if event.get("turn_id") else []
                if marks and not self._is_legacy:  # Codex may list a legacy file's turn under another id.
                    marks.append(Remember(LATEST_TURN, [event["turn_id"]]))
                return [*marks, _ending(event)] if had_prompt else marks
            case {"type": "item_completed", "item": stored}:
                return self._item(stored)
            case {"type": "patch_apply_end", "call_id": call_id}:
                status = event.get("status") or ("completed" if event["success"] else "failed")
                return self._item({**event, "type": "FileChange", "id": call_id, "status": status})
            case {"type": "web_search_end", "call_id": call_id}:
                return self._item({**event, "type": "WebSearch", "id": call_id})
            case {"type": "agent_message", "message": text}:
                message = events.MessageCompleted("assistant", text)
                return [message] if self._turns.has_markers else [message, events.RunCompleted("completed")]
            case {"type": "agent_reasoning" | "agent_reasoning_raw_content", "text": text}:
                return [events.MessageCompleted("reasoning", text)]
            case {"type": "context_compacted"}:
                return [events.ContextCompacted()]
        return () if event["type"] in _BOOKKEEPING else None

    def _item(self, stored: history.Entry) -> Sequence[events.Body] | None:
        item = _live_item(stored)
        bodies = items.finished_item(item, self.cwd or "")
        return bodies if bodies or item["type"] in _SILENT_ITEMS else None


def _as_event(item: history.Entry) -> history.Entry | None:
    """Converts a message that the model saw to an event, unless Codex itself injected it."""
    if item.get("type") != "message":
        return None
    text = "\n".join(block["text"] for block in item["content"] if "text" in block)
    if item["role"] == "user" and not _INJECTED.match(text):
        return {"type": "user_message", "message": text}
    return {"type": "agent_message", "message": text} if item["role"] == "assistant" else None


def _ending(event: history.Entry) -> events.RunCompleted:
    if error := event.get("error"):
        return failed_run(error["message"])
    return events.RunCompleted("completed" if event["type"] == "task_complete" else "interrupted")


def _prompt(event: history.Entry) -> history.ImportedPrompt | None:
    match event:
        case {"type": "item_completed", "item": {"type": "UserMessage", "content": content}}:
            return history.ImportedPrompt([_part(block) for block in content])
        case {"type": "user_message", "message": str(text)}:
            images = [{"image_url": url} for url in event.get("images") or ()]
            images += [{"type": "local_image", "path": path} for path in event.get("local_images") or ()]
            return history.ImportedPrompt([*map(_part, images), _part({"text": text})])
    return None


def _part(block: history.Entry) -> str | history.Picture:
    match block:
        case {"text": str(text)}:
            return _EDITOR_CONTEXT.sub("", text) or text
        case {"image_url": url} if picture := _picture_at(url):
            return picture
        case {"type": "local_image", "path": path}:
            return f"[image: {path}]"
    return f"[{block.get('type', 'image')}]"


def path_of(uri: str) -> str:
    """Returns the path in a `file:` URI. A URI that names a drive or a server gives a Windows path."""
    if not uri.startswith("file://"):
        return uri
    path = unquote(uri.removeprefix("file://"))
    if re.match("/[A-Za-z]:/", path):
        return str(PureWindowsPath(path[1:]))
    return str(PureWindowsPath("//" + path)) if re.match("[^/]", path) else path


def _live_item(stored: history.Entry) -> items.CodexItem:
    """Converts a stored item to the spelling that the app server uses."""
    item = {camel_case(name): value for name, value in stored.items()}
    item["type"] = stored["type"][0].lower() + stored["type"][1:]
    if "status" in stored:
        item["status"] = camel_case(stored["status"] or "")
    match item["type"]:
        case "extension" if stored.get("kind") == "web.search":
            item["type"] = "webSearch"
        case "agentMessage":
            item["text"] = "".join(block["text"] for block in stored["content"])
        case "reasoning":
            item["summary"], item["content"] = stored["summary_text"], stored.get("raw_content", ())
        case "commandExecution":
            item["command"] = shlex.join(stored["command"])
            cwd = item["cwd"] = path_of(stored["cwd"])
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


def _legacy_call(item: history.Entry) -> list[events.Body]:
    match item:
        case {"name": "request_user_input"}:
            return []  # Codex writes down secret answers in clear.
        case {"type": "function_call", "call_id": call_id, "name": name}:
            return [_legacy_function(call_id, name, item["arguments"])]
        case {"type": "custom_tool_call", "call_id": call_id, "name": name}:
            kind: ToolKind = "edit" if name == "apply_patch" else "other"
            return [events.ToolStarted(call_id, name, kind, name, item["input"])]
        case {"type": "function_call_output" | "custom_tool_call_output", "call_id": call_id}:
            done = _legacy_result(call_id, item["output"])
            blocks = objects_in(item["output"])
            done.pictures = [found for block in blocks if (found := _picture_at(block.get("image_url")))]
            return [done]
    return []


def _picture_at(url: object) -> history.Picture | None:
    found = _DATA_URL.fullmatch(url) if isinstance(url, str) else None
    return history.Picture(found[2], found[1]) if found else None


def _legacy_function(call_id: str, name: str, written: str) -> events.ToolStarted:
    """Converts a function call. The model wrote its arguments, so they may not be valid JSON."""
    call = events.ToolStarted(call_id, name, "other", name, written)
    with suppress(ValueError, TypeError, AttributeError):
        call.input = arguments = orjson.loads(written)
        if command := arguments.get("cmd") or arguments.get("command"):
            command = command if isinstance(command, str) else items.plain_command(shlex.join(command))
            call.kind, call.title = "execute", short_title(command)
            call.input = arguments | {"command": command}
    return call


def _legacy_result(call_id: str, output: Any) -> events.ToolCompleted:
    """Converts a call's result. A command's output follows a header that holds its exit code."""
    text = output if isinstance(output, str) else "\n".join(it["text"] for it in output if "text" in it)
    with suppress(ValueError, LookupError, TypeError):  # The oldest files have both in JSON.
        wrapped = orjson.loads(text)
        text = f"Exit code: {wrapped['metadata']['exit_code']}\nOutput:\n{wrapped['output']}"
    header, has_header, printed = text.partition("\nOutput:\n")
    if has_header and (found := _EXIT_CODE.search(header)):
        code = int(found[1])
        return events.ToolCompleted(call_id, "failed" if code else "completed", printed, exit_code=code)
    return events.ToolCompleted(call_id, "denied" if _REJECTION.fullmatch(text) else "completed", text)


HISTORY: Final = history.HistoryFiles(_files, _Reader, _name, _extents)
