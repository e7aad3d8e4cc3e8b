"""`eyrie diff` and `eyrie undo`."""

import os
from contextlib import suppress

import click

from eyrie_trio.cli import output
from eyrie_trio.cli.changes import print_changes, print_diffs
from eyrie_trio.cli.command import client_command, current_directory
from eyrie_trio.cli.completion import ids_of
from eyrie_trio.cli.lookup import find_run_id, find_session, latest_session, list_all
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.protocol.shapes import Run, Session
from eyrie_trio.repositories import project_folders

_run_argument = click.argument("run", required=False)
_session_option = click.option(
    "-s",
    "--session",
    metavar="ID",
    shell_complete=ids_of("session"),
    help="By default this directory's latest.",
)


@click.command()
@_run_argument
@_session_option
@click.option("--path", metavar="PATH", help="Only this file or folder.")
@client_command
async def diff(eyrie: Client, run: str | None, session: str | None, path: str | None) -> None:
    """Show what a turn changed in the files.

    RUN is a run's number in the session, or its id. By default it is the last turn.
    """
    found = await _find_run(eyrie, session, run)
    diffs = await eyrie.run.diff(found["id"], path=path and os.path.abspath(path))
    print_diffs(diffs, if_empty="That turn changed no such file." if path else "That turn changed no file.")


@click.command()
@_run_argument
@_session_option
@click.option("--dry-run", is_flag=True, help="Only list what would change.")
@click.option("--path", "paths", metavar="PATH", multiple=True, help="Put back only this. May be repeated.")
@click.option("--keep-files", is_flag=True, help="Take back only the conversation.")
@click.option("--keep-conversation", is_flag=True, help="Put back only the files.")
@client_command
async def undo(
    eyrie: Client,
    run: str | None,
    session: str | None,
    dry_run: bool,
    paths: tuple[str, ...],
    keep_files: bool,
    keep_conversation: bool,
) -> None:
    """Take back a turn: its changes to the files, and its place in the conversation.

    RUN is a run's number in the session, or its id, and all that came after it goes too. By default it is the
    last turn. Work that was done since is never lost: the undo is refused instead.
    """
    if keep_files and (keep_conversation or paths):
        raise click.UsageError("--keep-files cannot be given with --keep-conversation or --path.")
    found = await _find_run(eyrie, session, run)
    keep_conversation |= await _is_rewind(eyrie, found) and not keep_files
    result = await eyrie.session.rewind(
        found["sessionId"],
        found["id"],
        files=not keep_files,
        conversation=not keep_conversation,
        paths=[os.path.abspath(path) for path in paths] or None,
        dry_run=dry_run,
    )
    if output.wants_json():
        output.print_json(result)
        return
    print_changes(result["files"])
    files = output.counted(len(result["files"]), "file")
    what = " and ".join([files] * (not keep_files) + ["the conversation"] * (not keep_conversation))
    output.report(result, f"{'Would put' if dry_run else 'Put'} back {what}.")
    if "runId" in result and result["files"]:
        elsewhere = f" --session {output.short(found['sessionId'])}" if session else ""
        output.hint(f"To have the files again: eyrie undo {result['runId']}{elsewhere}")


async def _is_rewind(eyrie: Client, run: Run) -> bool:
    """Undoing an undo is about its files, and should cost none of the turns since."""
    page = await eyrie.events.list(run["sessionId"], after_seq=run["afterSeq"], limit=1)
    return page["events"][0].get("command") == "rewind"


async def _nearest_session(eyrie: Client) -> Session:
    """Like git, the commands also work from a folder further down in the checkout."""
    for folder in project_folders(current_directory()):
        with suppress(EyrieError):
            return await latest_session(eyrie, str(folder))
    return await find_session(eyrie, None)


async def _find_run(eyrie: Client, session_prefix: str | None, name: str | None) -> Run:
    if name and not session_prefix:
        with suppress(EyrieError):  # A whole id needs no session.
            return await eyrie.run.get(name)
    session = await (find_session(eyrie, session_prefix) if session_prefix else _nearest_session(eyrie))
    if name:
        return await eyrie.run.get(await find_run_id(eyrie, session, name))
    runs = await list_all(eyrie.run.list, session_id=session["id"])
    if turns := [run for run in runs if run["kind"] == "turn" and not run.get("rewound")]:
        return turns[-1]
    raise EyrieError("run.notFound", "The session has no turn that is not undone already.")
