"""A prompt's way from the wire to the agent."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, invalid, over_limit
from eyrie_trio.protocol.limits import MIB, PREVIEW_BYTES_MAX, PROMPT_IMAGE_BYTES_MAX
from eyrie_trio.protocol.options import TurnOptions, check_object_schema
from eyrie_trio.protocol.validation import InvalidValueError
from eyrie_trio.providers.contract import File, Image, Prompt, Resource
from eyrie_trio.sessions.live.services import Services
from eyrie_trio.store.db.database import setting_to_json
from eyrie_trio.store.tables.queue import UserPrompt
from eyrie_trio.store.tables.sessions import SessionRow


def check_prompt(
    services: Services,
    session: SessionRow,
    text: str | None,
    parts: Sequence[shapes.Part] | None,
    client_message_id: str | None,
    output_schema: Mapping[str, Any] | None = None,
) -> UserPrompt:
    checked, size = list(parts or ()), 0
    for index, part in enumerate(checked):
        if part["type"] == "image" or part["type"] == "file":
            upload = _usable_upload(services, session, part)
            size += upload["size"]
            checked[index] = part = part.copy()
            part["mimeType"] = upload["mimeType"]
    if size > PROMPT_IMAGE_BYTES_MAX:
        raise over_limit(f"A prompt's images and files total at most {PROMPT_IMAGE_BYTES_MAX // MIB} MiB.")
    if checked:
        text = "\n".join(map(_as_text, checked))
    if not text or text.isspace():
        raise invalid("parts" if parts else "text", "is empty. A prompt needs text, an image or a file")
    return UserPrompt(
        text, checked or None, client_message_id, _turn_options(services, session, output_schema)
    )


def _usable_upload(
    services: Services, session: SessionRow, part: shapes.ImagePart | shapes.FilePart
) -> shapes.Upload:
    kind, provider_id = f"{part['type']}s", session.provider_id
    services.catalog.require_capability(provider_id, kind, f"take {kind}")
    upload = services.uploads.describe(session.id, part["uploadId"])
    if part["type"] == "image":
        mime_type = upload["mimeType"]
        if not mime_type.startswith("image/"):
            raise invalid("parts", f"names an upload of type {mime_type} as an image")
        taken = services.catalog.known_info(provider_id).capabilities.get("imageTypes", [mime_type])
        if mime_type not in taken:
            raise EyrieError(
                "provider.unsupported",
                f"The provider {provider_id} cannot see an image of type {mime_type}. "
                f"Convert it to one of {', '.join(taken)}, or attach it as a file.",
            )
    return upload


def _turn_options(
    services: Services, session: SessionRow, output_schema: Mapping[str, Any] | None
) -> TurnOptions:
    if output_schema is None:
        return TurnOptions()
    from eyrie_trio.sessions.output_schemas import validator_for

    try:
        check_object_schema(output_schema, "outputSchema")
    except InvalidValueError as error:
        raise invalid(error.path, error.problem) from None
    setting_to_json("outputSchema", output_schema)
    services.catalog.require_capability(session.provider_id, "outputSchema", "give structured output")
    validator_for(output_schema)
    return TurnOptions(dict(output_schema))


def _as_text(part: shapes.Part) -> str:
    if part["type"] == "text":
        return part["text"]
    if part["type"] == "image":
        return f"[image: {part['mimeType']}]"
    return f"[{part['type']}: {_name(part)}]"


def _name(part: shapes.ResourcePart | shapes.FilePart) -> str:
    return part.get("name") or (part["uri"] if part["type"] == "resource" else part["mimeType"])


def for_agent(services: Services, session_id: str, prompt: UserPrompt) -> Prompt:
    def load(part: shapes.Part) -> str | Image | Resource:
        if part["type"] == "text":
            return part["text"]
        if part["type"] == "resource":
            return Resource(part["uri"], _name(part), part.get("text"))
        data, mime_type = services.uploads.get(session_id, part["uploadId"])["data"], part["mimeType"]
        if part["type"] == "image":
            return Image(data, mime_type)
        path = services.uploads.file(session_id, part["uploadId"])
        return File(path.as_uri(), _name(part), _plain_text(data, mime_type), data, mime_type, str(path))

    return [piece for piece in map(load, prompt.parts) if piece] if prompt.parts else [prompt.text]


def _plain_text(data: bytes, mime_type: str) -> str | None:
    with suppress(UnicodeDecodeError):
        if len(data) <= PREVIEW_BYTES_MAX and b"\0" not in data and mime_type != "application/pdf":
            return data.decode("utf-8-sig")
    return None
