"""`eyrie diff` and `eyrie undo`: showing what a turn changed, and taking it back."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import click

from eyrie_trio.cli.errors import Exit
from eyrie_trio.cli.lookup import find_run_id, find_session, list_all
from eyrie_trio.cli.options import Command, all_of, session_option
from eyrie_trio.cli.terminal import output
from eyrie_trio.cli.terminal.changes import counted_files, print_changes, print_diffs, warn_of
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.protocol.shapes import Event, Run

_LAST_EVENTS: Final = 200  # A run's `files.changed` is always this close to the run's end.

_which_run: Final = all_of(
    click.argument("run", required=False),
    session_option("session", help="By default this directory's latest."),
)


@click.command(cls=Command)
@_which_run
@click.option("--path", metavar="PATH", help="Only this file or folder.")
@click.option("--all", "whole", is_flag=True, help="The session's net change, through RUN if given.")
@click.option("--stat", is_flag=True, help="Only list the files, with their added and removed lines.")
async def diff(
    eyrie: Client, run: str | None, session: str | None, path: str | None, whole: bool, stat: bool
) -> Exit:
    """Show what a turn changed in the files.

    RUN is a turn's number in the transcript, or its id. By default it is the last turn. In a pipe the output
    is a patch for `git apply`. A file that the patch cannot carry is named on stderr, and the exit code is 1.
    """
    runs, index = await _find_run(eyrie, session, run, any_kind=whole)
    first, path = 0 if whole else index, path and os.path.abspath(path)
    diffs = await eyrie.run.diff(runs[index]["id"], path=path, since_run_id=runs[0]["id"] if whole else None)
    events = [event for each in range(first, index + 1) for event in await _last_events(eyrie, runs, each)]
    changed = [event for event in events if event["type"] == "files.changed"]
    if_empty = f"{'The session' if whole else 'That turn'} changed no {'such file' if path else 'file'}."
    return print_diffs(diffs, if_empty=if_empty, uncovered=_uncovered(changed, path), as_list=stat)


@click.command(cls=Command)
@_which_run
@click.option("--dry-run", is_flag=True, help="Only list what would change.")
@click.option("--path", "paths", metavar="PATH", multiple=True, help="Put back only this. May be repeated.")
@click.option("--keep-files", is_flag=True, help="Take back only the conversation.")
@click.option("--keep-conversation", is_flag=True, help="Put back only the files.")
async def undo(eyrie: Client, **flags: Any) -> None:
    """Take back a turn: its changes to the files, and its place in the conversation.

    RUN is a turn's number in the transcript, or its id, and all that came after it goes too. By default it is
    the last turn that reached the model. Work that was done since is never lost: the undo is refused instead.
    """
    await take_back(eyrie, **flags)


async def take_back(
    eyrie: Client,
    run: str | None,
    session: str | None,
    dry_run: bool,
    paths: tuple[str, ...],
    keep_files: bool,
    keep_conversation: bool,
) -> Run | None:
    """Undoes a run and reports that. Returns the run if it has left the conversation."""
    if keep_files and (keep_conversation or paths):
        raise click.UsageError("--keep-files cannot be given with --keep-conversation or --path.")
    runs, index = await _find_run(eyrie, session, run)
    found = runs[index]
    keep_conversation |= await _is_rewind(eyrie, found) and not keep_files
    result = await eyrie.session.rewind(
        found["sessionId"],
        found["id"],
        files=not keep_files,
        conversation=not keep_conversation,
        paths=[os.path.abspath(path) for path in paths] or None,
        dry_run=dry_run,
    )
    if not output.wants_json():
        print_changes(result["files"])
    for file in result.get("kept", ()):
        warn_of(file["path"], f"not undone. {file['reason']}")
    if result.get("truncated"):
        output.warn("There are more files than can be listed.")
    files = counted_files(result["files"], is_truncated=result.get("truncated", False))
    what = " and ".join([files] * (not keep_files) + ["the conversation"] * (not keep_conversation))
    output.report(result, f"{'Would put' if dry_run else 'Put'} back {what}.")
    if result["files"]:
        output.hint("A change that you made while one of the agent's commands ran counts as the command's.")
        elsewhere = f" --session {output.short(found['sessionId'])}" if session else ""
        again = f"eyrie undo {result['runId']}{elsewhere}" if "runId" in result else "undo the undo."
        output.hint(f"To have the files again: {again}")
    return None if dry_run or keep_conversation else found


async def _last_events(eyrie: Client, runs: list[Run], index: int) -> list[Event]:
    run = runs[index]
    if index + 1 < len(runs):
        last_seq = runs[index + 1]["afterSeq"]
    else:
        last_seq = (await eyrie.events.list(run["sessionId"], limit=1))["lastSeq"]
    limit = max(min(last_seq - run["afterSeq"], _LAST_EVENTS), 1)
    page = await eyrie.events.list(run["sessionId"], before_seq=last_seq + 1, limit=limit)
    return [event for event in page["events"] if event.get("runId") == run["id"]]


def _uncovered(changed: list[Event], path: str | None) -> list[str]:
    """Lists the changed paths that have no earlier copy. With `path`, only those in it or above it."""
    found = {each for event in changed for each in event.get("uncovered", ())}
    if path:
        wanted = Path(os.path.realpath(path))
        found = {each for each in found if wanted.is_relative_to(each) or Path(each).is_relative_to(wanted)}
    return sorted(found)


async def _reached_the_model(eyrie: Client, runs: list[Run], index: int) -> bool:
    """Whether the model saw the turn. An agent answers some prompts itself, such as a slash command.

    In doubt the answer is yes, since passing over a turn would undo the turn before it too.
    """
    run = runs[index]
    if run.get("usage", {}).get("outputTokens") or run["status"] in ("running", "interrupted"):
        return True
    events = await _last_events(eyrie, runs, index)
    types = {event["type"] for event in events}
    if types & {"files.changed", "tool.completed"}:
        return True
    is_command = any(event["type"] == "message.user" and event["text"].startswith("/") for event in events)
    return not is_command and (run["status"] == "failed" or "message.completed" in types)


async def _is_rewind(eyrie: Client, run: Run) -> bool:
    """Whether the run is an undo. Undoing that restores only its files, and keeps the turns since."""
    page = await eyrie.events.list(run["sessionId"], after_seq=run["afterSeq"], limit=1)
    return page["events"][0].get("command") == "rewind"


async def _find_run(
    eyrie: Client, session_prefix: str | None, name: str | None, *, any_kind: bool = False
) -> tuple[list[Run], int]:
    """Returns the session's runs, and the index of the one that is named, or else of the last turn."""
    if name:
        named = await _named_run(eyrie, session_prefix, name)
        runs = await list_all(eyrie.run.list, session_id=named["sessionId"])
        return runs, [run["id"] for run in runs].index(named["id"])
    runs = await list_all(eyrie.run.list, session_id=(await find_session(eyrie, session_prefix))["id"])
    for index, run in reversed(list(enumerate(runs))):
        if any_kind and run["status"] != "running":
            return runs, index
        if not any_kind and run["kind"] == "turn" and not run.get("rewound"):
            if await _reached_the_model(eyrie, runs, index):
                return runs, index
            output.hint(f"Run {index + 1} never reached the model, so it does not count as the last turn.")
    lacking = "run that has ended" if any_kind else "turn that reached the model and is not undone already"
    raise EyrieError("run.notFound", f"The session has no {lacking}.")


async def _named_run(eyrie: Client, session_prefix: str | None, name: str) -> Run:
    if not session_prefix:
        with suppress(EyrieError):  # A whole id needs no session.
            return await eyrie.run.get(name)
    return await eyrie.run.get(await find_run_id(eyrie, await find_session(eyrie, session_prefix), name))
