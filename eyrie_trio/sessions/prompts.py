"""Prompts: checking a client's, loading it for the agent, and adding what the agent must be told first."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, Final

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, invalid, over_limit
from eyrie_trio.protocol.events import Notice
from eyrie_trio.protocol.fold import Item
from eyrie_trio.protocol.limits import MIB, PREVIEW_BYTES_MAX, PROMPT_IMAGE_BYTES_MAX, TRANSCRIPT_CHARS_MAX
from eyrie_trio.protocol.options import TurnOptions, check_object_schema
from eyrie_trio.protocol.validation import InvalidValueError
from eyrie_trio.providers.contract import File, Image, Prompt, Resource
from eyrie_trio.sessions.live.context import Services
from eyrie_trio.store.db.database import Database, setting_to_json
from eyrie_trio.store.log import ancestry, read
from eyrie_trio.store.log.append import Log
from eyrie_trio.store.log.read import event_at
from eyrie_trio.store.tables import sessions
from eyrie_trio.store.tables.queue import UserPrompt
from eyrie_trio.store.tables.runs import rewound_in, runs_before
from eyrie_trio.store.tables.sessions import SessionRow

_MESSAGE_CHARS_MAX: Final = 20_000
_OUTPUT_CHARS_MAX: Final = 1000

_PREAMBLE: Final = (
    "This is a record of the conversation so far, which you are taking over. What it describes has already "
    "happened, so do none of it again. Answer the user's new message, which follows the record."
)
_OMISSION: Final = "[Part of the conversation is left out here.]"
_LABEL: Final = re.compile(r"^(?=\[(?:user|assistant|plan|tool call|turn)\b)", re.MULTILINE)

_PATHS_NAMED_MAX: Final = 100
_REWOUND_PREAMBLE: Final = (
    "Since your last turn, the user has rewound these files, so they are not as you left them. "
    "That was on purpose: do not make the changes again unless you are asked to."
)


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
    options = TurnOptions() if output_schema is None else _with_schema(services, session, output_schema)
    return UserPrompt(text, checked or None, client_message_id, options)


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


def _with_schema(services: Services, session: SessionRow, output_schema: Mapping[str, Any]) -> TurnOptions:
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


# Telling an agent what it missed: a conversation that it did not have, or files that were rewound


def give_up_context(log: Log) -> None:
    """Notes that the agent has lost the conversation, so that its next prompt carries a transcript."""
    if not ancestry.start_afresh(log.db, log.session_id):
        text = "The agent no longer has its own record of this conversation."
        log.append([Notice("warning", "context.lost", text)])


def transcript_for(db: Database, session_id: str, run_id: str) -> tuple[Resource, Notice] | None:
    """Returns a transcript of the earlier conversation, if the agent lacks it, and a notice that says so.

    The transcript is an attachment, so that no agent looks for commands or mentions of files in it.
    """
    session = sessions.require(db, session_id)
    if not ancestry.owes_transcript(db, session, session.last_seq):
        return None
    passages, is_whole = _passages(db, session, ancestry.start_of_run(db, run_id))
    if not passages:
        return None
    extent = "a transcript of it" if is_whole else "a transcript of its first prompt and its latest part"
    text = f"The agent does not have the earlier conversation, so this prompt carries {extent}."
    transcript = Resource("eyrie:transcript", "Earlier conversation", "\n\n".join([_PREAMBLE, *passages]))
    return transcript, Notice("info", "context.transcript", text, run_id=run_id)


def _passages(db: Database, session: SessionRow, through_seq: int) -> tuple[list[str], bool]:
    """Returns the first passage, which states the task, the latest that fit, and whether that is all."""
    after_seq = ancestry.start_of_context(db, session, through_seq)
    latest: list[str] = []
    room = TRANSCRIPT_CHARS_MAX - _MESSAGE_CHARS_MAX
    with closing(read.entries(db, session, after_seq, through_seq, "DESC")) as entries:
        for passage in filter(None, map(_passage, entries)):
            room -= len(passage) + 2
            if room < 1000:  # This leaves room for the preamble.
                with closing(read.entries(db, session, after_seq, through_seq)) as earliest:
                    opening = next(filter(None, map(_passage, earliest)))
                return [opening, _OMISSION, *reversed(latest)], False
            latest.append(passage)
    return latest[::-1], True


def _passage(entry: Item) -> str | None:
    """Puts one entry of the log into words. Reasoning and the inner work of sub-agents are left out."""
    match entry:
        case {"parentToolCallId": _}:
            return None
        case {"type": "message.user" | "message", "role": "user" | "assistant" | "plan" as role}:
            return f"[{role}]\n{_quoted(entry['text'], _MESSAGE_CHARS_MAX)}"
        case {"type": "tool"}:
            title, output = (_quoted(entry[name], _OUTPUT_CHARS_MAX) for name in ("title", "output"))
            return f"[tool call, {entry['status']}] {title}\n{output}".rstrip()
        case {"type": "approval.requested", "kind": "plan", "text": text}:
            return f"[plan]\n{_quoted(text, _MESSAGE_CHARS_MAX)}"
        case {"type": "input.requested", "questions": questions}:
            return _shortened("\n".join(map(_question, questions)), _MESSAGE_CHARS_MAX)
        case {"type": "input.resolved", "answers": answers}:
            given = "\n".join(f"[user's answer] {', '.join(chosen)}" for chosen in answers.values())
            return _shortened(given, _MESSAGE_CHARS_MAX)
        case {"type": "run.completed", "status": "failed" | "interrupted" as status}:
            return f"[turn {status}]"
    return None


def _question(question: Item) -> str:
    options = "".join(f"\n{option['id']}: {option['label']}" for option in question["options"])
    return f"[assistant's question] {question['text']}{options}"


def _quoted(text: str, chars_max: int) -> str:
    """Escapes and shortens text, so that a line of a file or a web page cannot pass for the user's words."""
    return _shortened(_LABEL.sub("> ", text), chars_max)


def _shortened(text: str, chars_max: int) -> str:
    if len(text) <= chars_max:
        return text
    kept = chars_max // 2 - 2
    return f"{text[:kept]} … {text[-kept:]}"


def rewound_files_for(db: Database, session_id: str, run_id: str) -> list[Resource]:
    """Returns a note of the files that the user has rewound, if the agent remembers changing them."""
    paths = sorted(_untold(db, sessions.require(db, session_id), ancestry.start_of_run(db, run_id)))
    rest = [f"and {len(paths) - _PATHS_NAMED_MAX:,} more"] * (len(paths) > _PATHS_NAMED_MAX)
    text = "\n".join([_REWOUND_PREAMBLE, *paths[:_PATHS_NAMED_MAX], *rest])
    return [Resource("eyrie:rewound-files", "Rewound files", text)] if paths else []


def _untold(db: Database, session: SessionRow, end_seq: int) -> set[str]:
    """Finds in the log the files rewound since the last turn that the agent answered and remembers."""
    is_rewound, paths = rewound_in(db, session.id, end_seq), set[str]()
    with closing(runs_before(db, session.id, end_seq)) as earlier:
        for after_seq, kind, has_rewound_conversation in earlier:
            if not (has_rewound_conversation or is_rewound(after_seq + 1)):
                if kind == "turn" and ancestry.has_answer(db, session, after_seq, end_seq):
                    return paths
                if kind == "control" and event_at(db, session, after_seq + 1).get("command") == "rewind":
                    events = (event_at(db, session, seq) for seq in range(after_seq + 1, end_seq + 1))
                    paths.update(file["path"] for event in events for file in event.get("files", ()))
            end_seq = after_seq
    return set()
