"""Converts content and parameters between ACP's shapes and the daemon's.

This module checks only the shape of what the editor sends. The daemon checks the values.
"""

import base64
import re
from typing import Any, TypeVar
from urllib.parse import unquote

from eyrie_trio.acp.editor import Fields
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.protocol.errors import invalid
from eyrie_trio.protocol.shapes import Diff, McpServer, Part

_Value = TypeVar("_Value")


def text_block(text: str) -> Fields:
    return {"type": "text", "text": text}


def markdown(text: str) -> Fields:
    """Wraps Markdown as the content of a tool call."""
    return {"type": "content", "content": text_block(text)}


def verbatim(text: str, language: str = "") -> Fields:
    """Wraps text in a code fence that nothing inside can close, since editors render Markdown."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("```+", text))])
    return markdown("\n".join([fence + language, text.removesuffix("\n"), fence]))


def diff_content(diff: Diff) -> Fields:
    """Converts a diff. ACP's form needs both texts, so a diff that lacks them is shown as text."""
    has_old = "oldText" in diff or diff["kind"] == "add"
    has_new = "newText" in diff or diff["kind"] == "delete"
    if not (has_old and has_new):
        return verbatim(diff["unified"], "diff")
    old_text, new_text = diff.get("oldText"), diff.get("newText", "")
    return {"type": "diff", "path": diff["path"], "oldText": old_text, "newText": new_text}


async def prompt_block(eyrie: Client, session_id: str, part: Part) -> Fields:
    if part["type"] == "text":
        return text_block(part["text"])
    if part["type"] == "resource":
        return {"type": "resource_link", "uri": part["uri"], "name": part.get("name") or part["uri"]}
    if part["type"] == "file":
        return text_block(f"[file: {part.get('name') or part.get('mimeType')}]")
    return await image_block(eyrie, session_id, part["uploadId"])


async def image_block(eyrie: Client, session_id: str, upload_id: str) -> Fields:
    try:
        upload = await eyrie.upload.get(session_id, upload_id)
    except EyrieError:  # A lost file must not hide the rest of the history.
        return text_block("[image]")
    return {
        "type": "image",
        "data": base64.b64encode(upload["data"]).decode(),
        "mimeType": upload["mimeType"],
    }


def required(params: Fields, name: str, kind: type[_Value]) -> _Value:
    if not isinstance(value := params.get(name), kind):
        raise invalid(name, f"must be a {'string' if kind is str else kind.__name__}")
    return value


def mcp_server(server: Any) -> McpServer:
    match server:
        case {"name": name, "type": "http", "url": url}:
            return McpServer(name=name, url=url, headers=_by_name(server.get("headers") or []))
        case {"name": name, "command": command}:
            args, env = server.get("args") or [], _by_name(server.get("env") or [])
            return McpServer(name=name, command=command, args=args, env=env)
    raise invalid("mcpServers", "must be stdio or http servers")


def _by_name(pairs: Any) -> dict[str, str]:
    try:
        return {pair["name"]: pair["value"] for pair in pairs}
    except (KeyError, TypeError):
        raise invalid("mcpServers", "must give env and headers as lists of {name, value}") from None


async def prompt_part(eyrie: Client, session_id: str, block: Any, *, takes_files: bool) -> Part:
    """Converts a block of a prompt, and uploads its bytes. An agent that takes no files gets a file's URI."""
    match block:
        case {"type": "text", "text": text}:
            return {"type": "text", "text": text}
        case {"type": "image", "data": str(data), "mimeType": mime_type}:
            return {"type": "image", "uploadId": await _upload(eyrie, session_id, data, mime_type)}
        case {"resource": {"blob": str(data), "mimeType": str(mime_type)}} if mime_type.startswith("image/"):
            return {"type": "image", "uploadId": await _upload(eyrie, session_id, data, mime_type)}
        case {"resource": {"blob": str(data), "uri": str(uri)} as file} if takes_files:
            mime_type = file.get("mimeType") or "application/octet-stream"
            upload_id = await _upload(eyrie, session_id, data, mime_type)
            return {"type": "file", "uploadId": upload_id, "name": unquote(uri.rpartition("/")[2]) or "file"}
        case {"type": "resource", "resource": {"uri": uri, "text": text}}:
            return {"type": "resource", "uri": uri, "text": text}
        case {"type": "resource_link", "uri": uri, "name": name} if name:
            return {"type": "resource", "uri": uri, "name": name}
        case {"type": "resource", "resource": {"uri": uri}} | {"type": "resource_link", "uri": uri}:
            return {"type": "resource", "uri": uri}
    raise invalid("prompt", "must be made of text, image, resource and resource_link blocks")


async def _upload(eyrie: Client, session_id: str, encoded: str, mime_type: str) -> str:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        raise invalid("prompt", "has data that is not base64") from None
    return (await eyrie.upload.create(session_id, data, mime_type))["id"]
