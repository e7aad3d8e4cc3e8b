"""A prompt, from a command's words, its stdin and its attachments, and sending it."""

import mimetypes
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeVar

import click

from eyrie_trio import host
from eyrie_trio.cli import output
from eyrie_trio.cli.asking import Keyboard
from eyrie_trio.cli.command import FILE
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.protocol.limits import MIB, UPLOAD_BYTES_MAX
from eyrie_trio.protocol.shapes import Run

_Command = TypeVar("_Command", bound=Callable[..., Any])

queue_option: Final = click.option(
    "--queue", is_flag=True, help="If a turn is running, queue the prompt behind it and return."
)


class Attachment(NamedTuple):
    path: Path
    mime_type: str


class Prompt(NamedTuple):
    text: str
    attachments: Sequence[Attachment] = ()
    used_stdin: bool = False

    def warn_of_unread_stdin(self) -> None:
        """It is left alone, since it may be the rest of a script's own input."""
        if not self.used_stdin and host.may_have_input(sys.stdin.fileno()):
            output.warn("Stdin was not read. To send it with the prompt, add - as an argument.")

    async def upload(self, eyrie: Client, session_id: str) -> dict[str, Any]:
        """Gives the keyword arguments of `turn.start` and `queue.add`."""
        parts = [{"type": "text", "text": self.text}]
        for path, mime_type in self.attachments:
            upload = await eyrie.upload.create(session_id, path.read_bytes(), mime_type)
            parts.append({"type": "image", "uploadId": upload["id"]})
        return {"parts": parts} if self.attachments else {"text": self.text}


def attachment_flags(command: _Command) -> _Command:
    """Gives a command `attachments`, checked before anything is created."""
    images = click.option(
        "--image",
        "attachments",
        type=FILE,
        multiple=True,
        callback=_check_images,
        help="Attach an image. Repeatable.",
    )
    return images(command)


def read_prompt(words: Sequence[str], attachments: Sequence[Attachment]) -> Prompt:
    if not words and not sys.stdin.isatty():
        words = ["-"]
    text = os.fsencode(" ".join(word for word in words if word != "-")).decode(errors="replace")
    if "-" in words:
        try:
            piped = sys.stdin.buffer.read().decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError as error:
            raise click.UsageError(f"The prompt on stdin is not UTF-8, at byte {error.start}.") from None
        text = "\n\n".join(filter(None, [text, piped]))
    if not text.strip():
        raise click.UsageError("Give a prompt, as an argument or on stdin.")
    return Prompt(text, attachments, "-" in words)


def _check_images(
    _context: click.Context, _parameter: click.Parameter, paths: Sequence[str]
) -> list[Attachment]:
    images = []
    for path in map(Path, paths):
        mime_type = "image/webp" if path.suffix.lower() == ".webp" else mimetypes.guess_type(path)[0]
        if not mime_type or not mime_type.startswith("image/"):
            raise click.BadParameter(f"{path.name!r} is not named like an image: .png, .jpg, .gif or .webp.")
        if path.stat().st_size > UPLOAD_BYTES_MAX:
            raise click.BadParameter(f"{path.name!r} is over the limit of {UPLOAD_BYTES_MAX // MIB} MiB.")
        images.append(Attachment(path, mime_type))
    return images


async def start_unless_busy(eyrie: Client, session_id: str, content: dict[str, Any]) -> Run | None:
    try:
        # Whoever sends another prompt to a session whose agent died means to go on with it.
        return await eyrie.turn.start(session_id, **content, recover=True)
    except EyrieError as error:
        if error.code != "resource.conflict":
            raise
    if (await eyrie.session.get(session_id))["status"] == "active":
        return None
    return await eyrie.turn.start(
        session_id, **content, recover=True
    )  # It has just ended, or this says why not.


async def offer_queue(
    eyrie: Client, session_id: str, content: dict[str, Any], keyboard: Keyboard | None, *, is_wanted: bool
) -> None:
    """For a prompt that found its session busy."""
    short_id = output.short(session_id)
    question = "A turn is running. Queue this prompt behind it?"
    if not (is_wanted or (keyboard and await keyboard.confirm(question, default=True))):
        advice = f"Add --queue to send this after it, or stop it with `eyrie session interrupt {short_id}`."
        raise EyrieError("resource.conflict", f"A turn is running. {advice}")
    session = await eyrie.queue.add(session_id, **content)
    if output.wants_json():
        output.print_json(session, indent=None)
    output.hint(f"Queued. Watch it with: eyrie tail {short_id}")
