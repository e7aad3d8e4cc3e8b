"""A prompt, from a command's words, its stdin and its images."""

import mimetypes
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click

from eyrie_trio.cli.command import FILE
from eyrie_trio.client import Client
from eyrie_trio.protocol.limits import MIB, UPLOAD_BYTES_MAX
from eyrie_trio.protocol.shapes import ImagePart, Part, Run, TextPart

_Command = TypeVar("_Command", bound=Callable[..., Any])


class Prompt(NamedTuple):
    text: str
    used_stdin: bool


class Image(NamedTuple):
    path: Path
    mime_type: str


def prompt_parameters(command: _Command) -> _Command:
    """Gives a command `prompt` and `images`, checked before anything is created."""
    words = click.argument("prompt", nargs=-1, callback=_read_prompt)
    images = click.option(
        "--image",
        "images",
        type=FILE,
        multiple=True,
        callback=_check_images,
        help="Attach an image. Repeatable.",
    )
    return words(images(command))


def _read_prompt(_context: click.Context, _parameter: click.Parameter, words: Sequence[str]) -> Prompt:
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
    return Prompt(text, "-" in words)


def _check_images(_context: click.Context, _parameter: click.Parameter, paths: Sequence[str]) -> list[Image]:
    images = []
    for path in map(Path, paths):
        mime_type = "image/webp" if path.suffix.lower() == ".webp" else mimetypes.guess_type(path)[0]
        if not mime_type or not mime_type.startswith("image/"):
            raise click.BadParameter(f"{path.name!r} is not named like an image: .png, .jpg, .gif or .webp.")
        if path.stat().st_size > UPLOAD_BYTES_MAX:
            raise click.BadParameter(f"{path.name!r} is over the limit of {UPLOAD_BYTES_MAX // MIB} MiB.")
        images.append(Image(path, mime_type))
    return images


async def start_turn(eyrie: Client, session_id: str, prompt: Prompt, images: Sequence[Image]) -> Run:
    parts: list[Part] = [TextPart(type="text", text=prompt.text)]
    for image in images:
        upload = await eyrie.upload.create(session_id, image.path.read_bytes(), image.mime_type)
        parts.append(ImagePart(type="image", uploadId=upload["id"]))
    # Whoever sends another prompt to a session whose agent died means to go on with it.
    if images:
        return await eyrie.turn.start(session_id, parts=parts, recover=True)
    return await eyrie.turn.start(session_id, prompt.text, recover=True)
