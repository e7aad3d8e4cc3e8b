"""ACP's content blocks, made from the log's text, diffs and prompts."""

import base64
import re

from eyrie_trio.acp.editor import Fields
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.protocol.shapes import Diff, Part


def text_block(text: str) -> Fields:
    return {"type": "text", "text": text}


def markdown(text: str) -> Fields:
    """As the content of a tool call."""
    return {"type": "content", "content": text_block(text)}


def verbatim(text: str, language: str = "") -> Fields:
    """Editors render content as Markdown, so it gets a fence that nothing inside can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return markdown("\n".join([fence + language, text.removesuffix("\n"), fence]))


def diff_content(diff: Diff) -> Fields:
    """ACP's own diff needs both texts. Where the agent gave only the change, that is shown."""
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
    data = base64.b64encode(upload["data"]).decode()
    return {"type": "image", "data": data, "mimeType": upload["mimeType"]}
