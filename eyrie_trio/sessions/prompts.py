"""A prompt's way from the wire to the agent."""

from collections.abc import Sequence

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import invalid, over_limit
from eyrie_trio.protocol.limits import MIB, PROMPT_IMAGE_BYTES_MAX
from eyrie_trio.providers.contract import Image, Prompt, Resource
from eyrie_trio.sessions.services import Services
from eyrie_trio.store.entities.queue import UserPrompt
from eyrie_trio.store.entities.sessions import SessionRow


def check_prompt(
    services: Services,
    session: SessionRow,
    text: str | None,
    parts: Sequence[shapes.Part],
    client_message_id: str | None,
) -> UserPrompt:
    upload_ids = [part["uploadId"] for part in parts if part["type"] == "image"]
    if upload_ids:
        services.catalog.require_capability(session.provider_id, "images", "take images")
    images = {upload_id: services.uploads.describe(session.id, upload_id) for upload_id in upload_ids}
    checked = [_with_mime_type(part, images) if part["type"] == "image" else part for part in parts]
    if sum(images[upload_id]["size"] for upload_id in upload_ids) > PROMPT_IMAGE_BYTES_MAX:
        raise over_limit(f"A prompt's images total at most {PROMPT_IMAGE_BYTES_MAX // MIB} MiB.")
    if checked:
        text = "\n".join(map(_as_text, checked))
    if not text or text.isspace():
        raise invalid("parts" if parts else "text", "is empty. A prompt needs text, an image or a file")
    return UserPrompt(text, checked or None, client_message_id)


def _with_mime_type(part: shapes.ImagePart, images: dict[str, shapes.Upload]) -> shapes.ImagePart:
    mime_type = images[part["uploadId"]]["mimeType"]
    if not mime_type.startswith("image/"):
        raise invalid("parts", f"names an upload of type {mime_type} as an image")
    return {**part, "mimeType": mime_type}


def _as_text(part: shapes.Part) -> str:
    if part["type"] == "text":
        return part["text"]
    if part["type"] == "image":
        return f"[image: {part['mimeType']}]"
    return f"[resource: {_name(part)}]"


def _name(part: shapes.ResourcePart) -> str:
    return part.get("name") or part["uri"]


def for_agent(services: Services, session_id: str, prompt: UserPrompt) -> Prompt:
    def load(part: shapes.Part) -> str | Image | Resource:
        if part["type"] == "text":
            return part["text"]
        if part["type"] == "image":
            return Image(services.uploads.get(session_id, part["uploadId"])["data"], part["mimeType"])
        return Resource(part["uri"], _name(part), part.get("text"))

    return [piece for piece in map(load, prompt.parts) if piece] if prompt.parts else [prompt.text]
