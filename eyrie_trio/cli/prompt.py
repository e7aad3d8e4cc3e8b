"""Builds a prompt from a command's words, stdin and attachments, and sends it."""

import json
import os
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Final, Literal, NamedTuple

import click

from eyrie_trio import host
from eyrie_trio.cli.options import FILE, UserPath, all_of
from eyrie_trio.cli.terminal import output
from eyrie_trio.cli.terminal.dialogs import Keyboard
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.protocol.limits import MIB, UPLOAD_BYTES_MAX
from eyrie_trio.protocol.shapes import QueuedPrompt, Run, Session

_PICTURE_TYPES: Final = ("image/png", "image/jpeg", "image/gif", "image/webp")

queue_option: Final = click.option(
    "--queue", is_flag=True, help="If a turn is running, queue the prompt behind it and return."
)


class Attachment(NamedTuple):
    kind: Literal["image", "file"]
    path: Path
    mime_type: str


class Extras(NamedTuple):
    """What goes with a prompt's text."""

    attachments: Sequence[Attachment] = ()
    output_schema: dict[str, Any] | None = None


class Prompt(NamedTuple):
    text: str
    extras: Extras = Extras()
    used_stdin: bool = False

    def warn_of_unread_stdin(self) -> None:
        """Warns if stdin has input. It is not read unasked, since it may belong to the calling script."""
        if not self.used_stdin and host.may_have_input(sys.stdin.fileno()):
            output.warn("Stdin was not read. To send it with the prompt, add - as an argument.")

    async def upload(self, eyrie: Client, session_id: str) -> dict[str, Any]:
        """Uploads the attachments, and returns the keyword arguments of `turn.start` and `queue.add`."""
        parts = [{"type": "text", "text": self.text}]
        for kind, path, mime_type in self.extras.attachments:
            upload = await eyrie.upload.create(session_id, path.read_bytes(), mime_type)
            name = {"name": os.fsencode(path.name).decode(errors="replace")} if kind == "file" else {}
            parts.append({"type": kind, "uploadId": upload["id"], **name})
        content = {"parts": parts} if self.extras.attachments else {"text": self.text}
        return {**content, "output_schema": self.extras.output_schema}


def _attach(context: click.Context, flag: click.Parameter, paths: Sequence[str]) -> None:
    extras: Extras = context.params.get("extras", Extras())
    attachments = list(extras.attachments)
    for path in map(Path, paths):
        import mimetypes  # Most commands attach nothing.

        mime_type = "image/webp" if path.suffix.lower() == ".webp" else mimetypes.guess_type(path)[0]
        if flag.name == "image" and not (mime_type or "").startswith("image/"):
            raise click.BadParameter(f"{path.name!r} is not named like an image. --file takes any file.")
        if path.stat().st_size > UPLOAD_BYTES_MAX:
            raise click.BadParameter(f"{path.name!r} is over the limit of {UPLOAD_BYTES_MAX // MIB} MiB.")
        is_image = flag.name == "image" or mime_type in _PICTURE_TYPES
        attachments.append(
            Attachment("image" if is_image else "file", path, mime_type or "application/octet-stream")
        )
    context.params["extras"] = extras._replace(attachments=attachments)


def _read_schema(context: click.Context, _flag: click.Parameter, path: str | None) -> None:
    if path is None:
        return
    try:
        schema = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"{path} is not JSON: {error}") from None
    if not isinstance(schema, dict):
        raise click.BadParameter(f'{path} must hold a JSON Schema, such as {{"type": "object"}}.')
    context.params["extras"] = context.params.get("extras", Extras())._replace(output_schema=schema)


_attach_option = partial(click.option, type=FILE, multiple=True, expose_value=False, callback=_attach)
# These flags give a command `extras`. They are checked before anything is created.
prompt_flags: Final = all_of(
    _attach_option("--image", help="Attach an image. Repeatable."),
    _attach_option("--file", help="Attach a PDF or any other file. Repeatable."),
    click.option(
        "--output-schema",
        type=UserPath(exists=True, dir_okay=False, resolve_path=False),  # `<(...)` cannot be resolved.
        expose_value=False,
        callback=_read_schema,
        help="Get the answer as JSON that fits this JSON Schema.",
    ),
)


def read_prompt(words: Sequence[str]) -> Prompt:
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
    return Prompt(text, used_stdin="-" in words)


async def start_unless_busy(eyrie: Client, session_id: str, content: dict[str, Any]) -> Run | None:
    try:
        # Whoever sends another prompt to a session whose agent died means to go on with it.
        return await eyrie.turn.start(session_id, **content, recover=True)
    except EyrieError as error:
        if error.code != "resource.conflict":
            raise
    if (await eyrie.session.get(session_id))["status"] == "active":
        return None
    # Either the other turn has just ended, or this call raises the real reason for the refusal.
    return await eyrie.turn.start(session_id, **content, recover=True)


async def offer_queue(
    eyrie: Client, session_id: str, content: dict[str, Any], keyboard: Keyboard | None, *, is_wanted: bool
) -> None:
    """Queues a prompt whose session is busy, if the user wants that, and otherwise fails."""
    short_id = output.short(session_id)
    question = "A turn is running. Queue this prompt behind it?"
    if not (is_wanted or (keyboard and await keyboard.confirm(question, default=True))):
        advice = f"Add --queue to send this after it, or stop it with `eyrie session interrupt {short_id}`."
        raise EyrieError("resource.conflict", f"A turn is running. {advice}")
    report_queued(await eyrie.queue.add(session_id, **content))


def report_queued(session: Session) -> None:
    """Says what became of the prompt that was just queued, which is the session's last."""
    if output.wants_json():
        output.print_json(session, indent=None)
    items = session["queue"]["items"]
    outcome = f"Queued. It waits {describe_wait(session, items[-1])}" if items else "Started"
    output.hint(f"{outcome}. Watch it with: eyrie tail {output.short(session['id'])}")


def describe_wait(session: Session, queued: QueuedPrompt) -> str:
    """Says what a queued prompt waits for, in words that follow "It waits"."""
    if session["queue"]["held"] and "resumesAt" not in session["queue"]:
        return f"for `eyrie queue resume {output.short(session['id'])}`"
    if queued.get("notBefore", 0) > time.time() * 1000:
        return f"to start {output.moment(queued['notBefore'])}"
    is_busy = session["status"] == "active" or "resumesAt" in session["queue"]
    return "for its session" if is_busy else "for a free place"
