"""Tool calls and other items as Codex's files spell them, in both of their formats."""

import re
import shlex
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any, Final
from urllib.parse import unquote

import orjson

from eyrie_trio.protocol.events import Body, ToolCompleted, ToolStarted
from eyrie_trio.protocol.shapes import ToolKind
from eyrie_trio.protocol.validation import camel_case
from eyrie_trio.providers.codex import items
from eyrie_trio.providers.conversations import Entry, Picture
from eyrie_trio.providers.jsonrpc import objects_in
from eyrie_trio.providers.titles import short_title

_DATA_URL: Final = re.compile(r"data:(image/[^;]+);base64,(.*)", re.DOTALL)
_EXIT_CODE: Final = re.compile(r"^(?:Process exited with code|Exit code:) (\d+)$", re.MULTILINE)
_REJECTION: Final = re.compile(r"[^\n]*rejected by user[^\n]*")


def path_of(uri: str) -> str:
    """Of a `file:` URI. One that names a drive or a server is a Windows path."""
    if not uri.startswith("file://"):
        return uri
    path = unquote(uri.removeprefix("file://"))
    if re.match("/[A-Za-z]:/", path):
        return str(PureWindowsPath(path[1:]))
    return str(PureWindowsPath("//" + path)) if re.match("[^/]", path) else path


def as_served(stored: Entry) -> items.CodexItem:
    """A stored item, in the app server's spelling."""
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


def legacy_call(item: Entry) -> list[Body]:
    match item:
        case {"name": "request_user_input"}:
            return []  # Codex writes down secret answers in clear.
        case {"type": "function_call", "call_id": call_id, "name": name}:
            return [_legacy_function(call_id, name, item["arguments"])]
        case {"type": "custom_tool_call", "call_id": call_id, "name": name}:
            kind: ToolKind = "edit" if name == "apply_patch" else "other"
            return [ToolStarted(call_id, name, kind, name, item["input"])]
        case {"type": "function_call_output" | "custom_tool_call_output", "call_id": call_id}:
            done = _legacy_result(call_id, item["output"])
            blocks = objects_in(item["output"])
            done.pictures = [found for block in blocks if (found := picture_at(block.get("image_url")))]
            return [done]
    return []


def picture_at(url: object) -> Picture | None:
    found = _DATA_URL.fullmatch(url) if isinstance(url, str) else None
    return Picture(found[2], found[1]) if found else None


def _legacy_function(call_id: str, name: str, written: str) -> ToolStarted:
    """The arguments are as the model wrote them, which may not be JSON."""
    call = ToolStarted(call_id, name, "other", name, written)
    with suppress(ValueError, TypeError, AttributeError):
        call.input = arguments = orjson.loads(written)
        if command := arguments.get("cmd") or arguments.get("command"):
            command = command if isinstance(command, str) else items.plain_command(shlex.join(command))
            call.kind, call.title, call.input = (
                "execute",
                short_title(command),
                arguments | {"command": command},
            )
    return call


def _legacy_result(call_id: str, output: Any) -> ToolCompleted:
    """A command's output comes under a few lines for the model, one of which has its exit code."""
    text = output if isinstance(output, str) else "\n".join(it["text"] for it in output if "text" in it)
    with suppress(ValueError, LookupError, TypeError):  # The oldest files have both in JSON.
        wrapped = orjson.loads(text)
        text = f"Exit code: {wrapped['metadata']['exit_code']}\nOutput:\n{wrapped['output']}"
    header, has_header, printed = text.partition("\nOutput:\n")
    if has_header and (found := _EXIT_CODE.search(header)):
        exit_code = int(found[1])
        return ToolCompleted(call_id, "failed" if exit_code else "completed", printed, exit_code=exit_code)
    return ToolCompleted(call_id, "denied" if _REJECTION.fullmatch(text) else "completed", text)
