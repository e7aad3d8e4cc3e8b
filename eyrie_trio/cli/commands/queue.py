"""`eyrie queue`: showing and changing the prompts that wait."""

import re
from collections.abc import Sequence
from datetime import datetime, time, timedelta
from typing import Any, Final

import click

from eyrie_trio.cli.lookup import find_session, list_all, pick
from eyrie_trio.cli.options import Group, looked_up, session_argument
from eyrie_trio.cli.prompt import Extras, describe_wait, prompt_flags, read_prompt, report_queued
from eyrie_trio.cli.terminal import output
from eyrie_trio.client import Client
from eyrie_trio.protocol.shapes import Session

_UNITS: Final = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def _milliseconds(text: str) -> int:
    """Reads a delay, a time of day, which means its next occurrence, or a date and time."""
    now = datetime.now()
    try:
        if delay := re.fullmatch(r"(\d+)([smhd])", text):
            then = now.astimezone() + timedelta(**{_UNITS[delay[2]]: int(delay[1])})
        elif re.fullmatch(r"\d\d?:\d\d", text):
            then = datetime.combine(now, time.fromisoformat(text.zfill(5)))
            then += timedelta(days=then < now)
        else:
            then = now if text == "now" else datetime.fromisoformat(text)
        return int(then.timestamp() * 1000)
    except (ValueError, OverflowError, OSError):
        raise click.BadParameter(f"{text!r} is not a time such as 90m, 03:00 or 2030-01-31T03:00.") from None


_time_option: Final = click.option(
    "--not-before", type=_milliseconds, metavar="TIME", help="Such as 90m, 03:00, 2030-01-31T03:00 or now."
)


@click.group(cls=Group)
def queue() -> None:
    """Prompts that wait for their session, a free place or a time."""


async def _queued(eyrie: Client) -> list[dict[str, Any]]:
    return [
        {**queued, "sessionId": session["id"], "waits": describe_wait(session, queued)}
        for session in await list_all(eyrie.session.list, has_queue=True)
        for queued in session["queue"]["items"]
    ]


async def _find_queued(eyrie: Client, prefix: str) -> tuple[str, str]:
    found = pick("queued", prefix, await _queued(eyrie), listed_by="queue list")
    return found["sessionId"], found["id"]


@queue.command("list")
async def list_(eyrie: Client) -> None:
    """List each session's queued prompts in order, and what they wait for."""
    items = await _queued(eyrie)
    rows = [(output.short(it["id"]), output.short(it["sessionId"]), it["waits"], it["text"]) for it in items]
    output.report_table(items, ["ID", "SESSION", "WAITS", "PROMPT"], rows, if_empty="Nothing is queued.")


@queue.command()
@click.argument("words", metavar="[PROMPT]...", nargs=-1)
@click.option("-s", "--session", "found", metavar="ID", **looked_up(find_session, "session"))
@_time_option
@prompt_flags
async def add(eyrie: Client, words: Sequence[str], found: Session, extras: Extras, **when: Any) -> None:
    """Queue a prompt, by default in this directory's latest session. It waits for a free place."""
    prompt = read_prompt(words)._replace(extras=extras)
    prompt.warn_of_unread_stdin()
    content = await prompt.upload(eyrie, found["id"])
    report_queued(await eyrie.queue.add(found["id"], **content, **when))


@queue.command()
@click.argument("prefix", metavar="QUEUED")
@click.argument("words", metavar="[PROMPT]...", nargs=-1)
@click.option("--position", type=int, metavar="N", help="0 is the front.")
@_time_option
async def update(eyrie: Client, prefix: str, words: Sequence[str], **changes: Any) -> None:
    """Edit, move or delay a queued prompt. A new PROMPT replaces its attachments too."""
    if not words and set(changes.values()) == {None}:
        raise click.UsageError("Give a new PROMPT, --position or --not-before.")
    text = read_prompt(words).text if words else None
    output.report(await eyrie.queue.update(*await _find_queued(eyrie, prefix), text, **changes), "Updated.")


@queue.command()
@click.argument("prefix", metavar="QUEUED")
async def remove(eyrie: Client, prefix: str) -> None:
    """Take back a queued prompt."""
    output.report(await eyrie.queue.remove(*await _find_queued(eyrie, prefix)), "Removed.")


@queue.command()
@session_argument
async def resume(eyrie: Client, found: Session) -> None:
    """Resume a queue that an interrupt, a failure or a restart has held."""
    outcome = "Resumed." if found["queue"]["held"] else "The queue was not held."
    output.report(await eyrie.queue.resume(found["id"]), outcome)
