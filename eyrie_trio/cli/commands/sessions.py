"""`eyrie session`: making, listing, showing and steering sessions."""

import re
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Final

import click

from eyrie_trio.cli import options, session_options
from eyrie_trio.cli.errors import Exit
from eyrie_trio.cli.lookup import find_session, list_all, list_some, looks_like_id
from eyrie_trio.cli.prompt import (
    Extras,
    describe_wait,
    offer_queue,
    prompt_flags,
    queue_option,
    read_prompt,
    start_unless_busy,
)
from eyrie_trio.cli.session_options import Options, create_session, option_flags, update_session
from eyrie_trio.cli.terminal import dialogs, output
from eyrie_trio.cli.terminal.output import short
from eyrie_trio.cli.terminal.transcript import Transcript, describe_usage
from eyrie_trio.client import Client
from eyrie_trio.client.iterators import event_pages
from eyrie_trio.protocol.errors import RefusalError
from eyrie_trio.protocol.shapes import Listing, Session

_HEADERS: Final = ["id", "status", "agent?", "updated", "directory?", "title"]
_SECONDS_BY_UNIT: Final = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_CLEARED_BY_FLAG: Final = {
    "model": "model",
    "instructions": "instructions",
    "env": "env",
    "add-dir": "additionalDirs",
    "limits": "limits",
    "policy": "policy",
    "auto-continue": "autoContinue",
}


@click.group(cls=options.Group)
def session() -> None:
    """Conversations with an agent.

    Where SESSION is left out, it is this directory's latest.
    """


def report_new(created: Session) -> None:
    output.report(created, created["id"])
    output.hint(f"Talk to it with: {output.run_hint('-s', short(created['id']))}")


@session.command()
@options.provider_option
@click.option("--cwd", type=options.DIRECTORY, help="Where the agent works. By default, here.")
@options.task_option
@click.option("--title")
@option_flags
@options.trust_option
async def create(eyrie: Client, trust: bool, **choices: Any) -> None:
    """Make a session, and print its id."""
    created = await create_session(eyrie, **choices)
    if trust:
        await dialogs.set_trust(eyrie, created["projectId"], trusted=True)
    report_new(created)


@session.command("list")
@click.option("--cwd", type=options.DIRECTORY, help="Only those in this directory.")
@options.id_option("project", "--project", help="Only those in this project.")
@options.id_option("task", "--task", help="Only those of this task.")
@options.archived_option
@options.limit_option
async def list_(eyrie: Client, archived: bool, limit: int | None, **filters: str | None) -> None:
    """List sessions, latest first."""
    lister = eyrie.session.list if archived else partial(_without_abandoned, eyrie)
    sessions = await list_some(lister, limit, include_archived=archived, **filters)
    output.report_table(
        sessions, _HEADERS, map(_row, sessions), if_empty="No sessions. `eyrie run` starts one."
    )


async def _without_abandoned(eyrie: Client, **params: Any) -> Listing[Session]:
    """Returns a page of sessions, without the empty ones that a killed editor left."""
    page = await eyrie.session.list(**params)
    if any("eyrie.acpPids" in it.get("metadata", {}) and "lastRunId" not in it for it in page["items"]):
        import trio  # Most lists need not wait for these imports.

        from eyrie_trio.acp.leftovers import is_abandoned, is_unused

        page["items"] = [
            it for it in page["items"] if not (is_unused(it) and trio.run(is_abandoned, eyrie, it))
        ]
    return page


def _row(found: Session) -> list[output.Cell]:
    when, where = output.ago(found["updatedAt"]), output.short_path(found["cwd"])
    return [short(found["id"]), _status_of(found), found["providerId"], when, where, found.get("title", "")]


def _status_of(found: Session) -> output.Text:
    if "archivedAt" in found:
        return output.status("archived")
    is_due = found["status"] != "active" and found["queue"]["items"] and not found["queue"]["held"]
    return output.status("waiting" if found["pendingRequests"] else "queued" if is_due else found["status"])


@session.command()
@options.session_argument
@click.option("--whole", is_flag=True, help="All of a long session, with long tool output and diffs uncut.")
async def show(eyrie: Client, found: Session, whole: bool) -> None:
    """Show a session and its transcript.

    On a terminal, only the end of a long one.
    """
    if output.wants_json():
        from eyrie_trio.protocol.fold import Timeline  # It is slow to import.

        events = [event async for page in event_pages(eyrie, found["id"]) for event in page["events"]]
        output.print_json({**found, "timeline": Timeline(events).items})
        return
    fields: dict[str, output.Cell | None] = {
        "Session": found["id"],
        "Title": found.get("title"),
        "Status": _status_of(found) + f", updated {output.ago(found['updatedAt'])}",
        "Agent": session_options.describe_agent(found),
        "Directory": output.short_path(found["cwd"]),
        "Task": short(found["taskId"]),
        **session_options.describe_options(found),
        "Used": " · ".join(describe_usage(found.get("usage", {}))),
        "Goes on": output.moment(due) if (due := found["queue"].get("resumesAt")) else None,
        "Queued": "\n".join(
            f"{it['text']} (waits {describe_wait(found, it)})" for it in found["queue"]["items"]
        ),
    }
    with output.paged(), Transcript(output.out, whole=whole) as transcript:
        transcript.screen.block()
        output.report_fields(found, fields)
        is_cut = output.out.is_terminal and not whole
        start = await transcript.skip_to_end(eyrie, found) if is_cut else 0
        rewound = await transcript.number_runs(eyrie, found)
        async for page in event_pages(eyrie, found["id"], after_seq=start):
            for event in page["events"]:
                if event["runId"] not in rewound:
                    transcript.add(event)
    snapshot = await eyrie.session.snapshot(found["id"], limit=1)
    for request in [*snapshot["approvals"][:1], *snapshot["inputs"][:1]]:
        dialogs.hint_at_waiting(request)


@session.command()
@options.session_argument
@click.option("--title")
@click.option("--cwd", type=options.DIRECTORY, help="Where the agent works from now on.")
@option_flags
@click.option(
    "--clear", multiple=True, type=click.Choice(["title", *_CLEARED_BY_FLAG]), help="Unset this. Repeatable."
)
async def update(
    eyrie: Client, found: Session, title: str | None, cwd: str | None, options: Options, clear: Sequence[str]
) -> None:
    """Change a session's title, directory or settings."""
    cleared = [_CLEARED_BY_FLAG.get(name, name) for name in clear]
    updated = await update_session(
        eyrie, found, options | {"title": title, "cwd": cwd, "clear": cleared or None}
    )
    output.report(updated, f"Updated session {short(found['id'])}.")


@session.command("start-turn")
@options.optional_session_argument
@click.argument("words", metavar="[PROMPT]...", nargs=-1)
@prompt_flags
@queue_option
async def start_turn_(
    eyrie: Client, prefix: str | None, words: Sequence[str], extras: Extras, queue: bool
) -> None:
    """Start a turn without waiting for it, and print its run's id.

    With no SESSION, put the PROMPT in quotes.
    """
    if prefix is not None and (" " in prefix or not (words or looks_like_id(prefix))):
        words = [prefix, *words]
        prefix = None
    prompt = read_prompt(words)._replace(extras=extras)
    found = await find_session(eyrie, prefix)
    prompt.warn_of_unread_stdin()
    content = await prompt.upload(eyrie, found["id"])
    if turn := await start_unless_busy(eyrie, found["id"], content):
        output.report(turn, turn["id"])
        output.hint(f"Watch it with: eyrie tail {short(found['id'])}")
    else:
        keyboard = dialogs.find_keyboard(stdin_is_spent=prompt.used_stdin)
        await offer_queue(eyrie, found["id"], content, keyboard, is_wanted=queue)


@session.command()
@options.ids_argument("session", required=False)
async def interrupt(eyrie: Client, prefixes: Sequence[str]) -> Exit:
    """Stop the open run."""
    return await options.for_each(eyrie, prefixes, find_session, _interrupt)


async def _interrupt(eyrie: Client, found: Session) -> tuple[object, str]:
    outcome = "Interrupted." if found.get("lastRunStatus") == "running" else "Nothing was running."
    if found["queue"]["items"]:
        outcome += f" Its queue is held until: eyrie queue resume {short(found['id'])}"
    return await eyrie.turn.interrupt(found["id"]), outcome


@session.command()
@options.ids_argument("session", required=False)
async def close(eyrie: Client, prefixes: Sequence[str]) -> Exit:
    """Stop a session's agent. A later turn resumes the conversation."""
    return await options.for_each(eyrie, prefixes, find_session, _close)


async def _close(eyrie: Client, found: Session) -> tuple[object, str]:
    return await eyrie.session.close(found["id"]), f"Closed session {short(found['id'])}."


def is_unused(found: Session, since: float) -> bool:
    """Whether the session has had no activity since that time, and has no open run or waiting prompt."""
    has_prompt = found["queue"]["items"] or "resumesAt" in found["queue"]
    return found["updatedAt"] < since and found.get("lastRunStatus") != "running" and not has_prompt


def _read_age(text: str) -> int:
    if not (found := re.fullmatch(r"(\d{1,9})([smhdw])", text)):
        raise ValueError("Give a number with s, m, h, d or w, such as 30d.")
    return int(found[1]) * _SECONDS_BY_UNIT[found[2]]


@session.command()
@click.option("--older-than", "seconds", type=_read_age, required=True, metavar="AGE", help="Such as 30d.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first. With no terminal, this is required.")
async def prune(eyrie: Client, seconds: int, yes: bool) -> None:
    """Delete the sessions, archived ones too, that have long been unused, after showing which."""
    before = (time.time() - seconds) * 1000
    every = await list_all(eyrie.session.list, include_archived=True)
    old = [found for found in every if is_unused(found, before)]
    output.report_table(old, _HEADERS, map(_row, old), if_empty="No session is that old.")
    if old and not yes:
        if not sys.stdin.isatty():
            raise click.UsageError("Nothing was deleted. With no terminal to ask on, pass --yes.")
        click.confirm(f"Delete {output.counted(len(old), 'session')}, for good?", abort=True, err=True)
    deleted = 0
    for found in old:
        with suppress(RefusalError):  # Another client has deleted the session.
            if is_unused(await eyrie.session.get(found["id"]), before):  # It may be in use by now.
                await eyrie.session.delete(found["id"])
                deleted += 1
    output.hint(f"Deleted {output.counted(deleted, 'session')}.")


options.add_lifecycle_commands(session, "session", beneath="its log")
