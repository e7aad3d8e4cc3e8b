"""`eyrie session export` and `import`. The daemon takes only paths, so stdio goes by way of a file."""

import os
import shutil
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final, Literal

import click

from eyrie_trio.cli import output
from eyrie_trio.cli.command import DIRECTORY, UserPath, client_command, session_argument
from eyrie_trio.cli.lookup import find_session, find_task, looks_like_id, optional_id
from eyrie_trio.cli.sessions import report_new, task_option
from eyrie_trio.client import Client

Format = Literal["archive", "markdown"]

_MARKDOWN_SUFFIXES: Final = (".md", ".markdown", ".mdown", ".mkd")
_ARCHIVE_SUFFIXES: Final = (".eyrie", ".zip")
_TARGET: Final = UserPath(dir_okay=False, allow_dash=True)

include_rewound_option = click.option(
    "--include-rewound", is_flag=True, help="Keep the turns that were undone."
)


@click.command()
@session_argument
@click.argument("path", metavar="PATH", required=False, type=click.Path(readable=False))
@click.option(
    "--format",
    "form",
    type=click.Choice(["archive", "markdown"]),
    help="By default, Markdown for - and for a name such as notes.md, and otherwise an archive.",
)
@include_rewound_option
@client_command
async def export(
    eyrie: Client, prefix: str | None, path: str | None, form: Format | None, include_rewound: bool
) -> None:
    """Write a session to a new file, or with - to stdout."""
    if path is None:
        if prefix is None or looks_like_id(prefix):
            raise click.UsageError("Give the PATH to write: notes.md, notes.eyrie, or - for stdout.")
        prefix, path = None, prefix
    path = str(_TARGET.convert(path, None, None))
    found = await find_session(eyrie, prefix)
    chosen = form or ("markdown" if path == "-" or path.lower().endswith(_MARKDOWN_SUFFIXES) else "archive")
    write = partial(eyrie.session.export, found["id"], format=chosen, include_rewound=include_rewound or None)
    if path != "-":
        async with output.progress("Exporting", _growth_of(Path(path).parent)):
            exported = await write(path)
        output.report(exported, exported["path"])
        if chosen == "archive" and not form and not path.lower().endswith(_ARCHIVE_SUFFIXES):
            as_json = f"eyrie session show {output.short(found['id'])} --json"
            output.warn(f"It is a zip archive. For Markdown, end the name in .md. For JSON: {as_json}")
        return
    if chosen == "archive" and sys.stdout.isatty():
        raise click.UsageError("An archive is not text. Send it to a file or a pipe.")
    with TemporaryDirectory() as folder:
        spool = Path(folder, "export")
        async with output.progress("Exporting", _growth_of(spool.parent)):
            await write(str(spool))
        _copy_to_stdout(spool)


def _copy_to_stdout(path: Path) -> None:
    with path.open("rb") as file:
        if sys.stdout.isatty():
            sys.stdout.writelines(output.visible(line.decode()) for line in file)
        else:
            shutil.copyfileobj(file, sys.stdout.buffer)
    sys.stdout.flush()


def _growth_of(folder: Path) -> Callable[[], Awaitable[str]]:
    """The size of the files that are new there: an export has another name until it is whole."""
    before = set(folder.glob("*"))

    async def measure() -> str:
        with suppress(OSError):
            return output.size(sum(map(os.path.getsize, set(folder.glob("*")) - before)))
        return ""

    return measure


@click.command("import")
@click.argument("path", type=UserPath(exists=True, dir_okay=False, allow_dash=True))
@click.option("--cwd", type=DIRECTORY, help="Where the agent works from now on.")
@task_option
@client_command
async def import_archive(eyrie: Client, path: str, cwd: str | None, task: str | None) -> None:
    """Make a session from an archive, or with - from stdin, and print its id."""
    task_id = await optional_id(find_task, eyrie, task)
    before = (await eyrie.debug.storage())["events"]

    async def measure() -> str:
        return output.counted(max(0, (await eyrie.debug.storage())["events"] - before), "event")

    with TemporaryDirectory() as folder:
        if path == "-":
            path = os.path.join(folder, "stdin")
            _copy_from_stdin(Path(path))
        async with output.progress("Importing", measure):
            imported = await eyrie.session.import_(path, task_id=task_id, cwd=cwd)
    report_new(imported)


def _copy_from_stdin(path: Path) -> None:
    with path.open("wb") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
