"""`eyrie search`, `eyrie history`, and `eyrie session fork`, `export` and `import`."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import date
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any, Final, Literal

import click

from eyrie_trio.cli import options
from eyrie_trio.cli.commands.sessions import report_new
from eyrie_trio.cli.connecting import ask
from eyrie_trio.cli.errors import Exit, in_commands, print_error
from eyrie_trio.cli.lookup import find_run_id, find_session, list_all, list_some, looks_like_id, pick
from eyrie_trio.cli.terminal import output
from eyrie_trio.cli.terminal.output import short
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.protocol.limits import MIB
from eyrie_trio.protocol.shapes import SearchHit, Session

Format = Literal["archive", "markdown"]

_MARKDOWN_SUFFIXES: Final = (".md", ".markdown", ".mdown", ".mkd")
_ARCHIVE_SUFFIXES: Final = (".eyrie", ".zip")
_TARGET: Final = options.UserPath(dir_okay=False, allow_dash=True)

include_rewound_option = click.option(
    "--include-rewound", is_flag=True, help="Keep the turns that were undone."
)


@click.command(cls=options.Command)
@options.optional_session_argument
@click.argument("path", metavar="PATH", required=False, type=click.Path(readable=False))
@click.option(
    "--format",
    "form",
    type=click.Choice(["archive", "markdown"]),
    help="By default, Markdown for - and for a name such as notes.md, and otherwise an archive.",
)
@include_rewound_option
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
        with output.working("Exporting", _growth_of(Path(path).parent)):
            exported = await write(path)
        output.report(exported, exported["path"])
        if chosen == "archive" and not form and not path.lower().endswith(_ARCHIVE_SUFFIXES):
            as_json = f"eyrie session show {output.short(found['id'])} --json"
            output.warn(f"It is a zip archive. For Markdown, end the name in .md. For JSON: {as_json}")
        return
    if chosen == "archive" and sys.stdout.isatty():
        raise click.UsageError("An archive is not text. Send it to a file or a pipe.")
    with _spool() as spool:
        with output.working("Exporting", _growth_of(spool.parent)):
            await write(str(spool))
        _copy_to_stdout(spool)


@contextmanager
def _spool() -> Iterator[Path]:
    """Yields a temporary path that stands in for stdin or stdout, since the daemon takes only paths."""
    from tempfile import TemporaryDirectory  # It is slow to import.

    with TemporaryDirectory() as folder:
        yield Path(folder, "session")


def _copy_to_stdout(path: Path) -> None:
    with path.open("rb") as file:
        if sys.stdout.isatty():
            with output.paged():
                sys.stdout.writelines(output.visible(line.decode()) for line in file)
        else:
            sys.stdout.buffer.writelines(iter(partial(file.read, MIB), b""))
    sys.stdout.flush()


def _growth_of(folder: Path) -> Callable[[], str]:
    """Returns a measure of the folder's new files, since an export has another name until it is whole."""
    before = set(folder.glob("*"))

    def measure() -> str:
        with suppress(OSError):
            return output.size(sum(map(os.path.getsize, set(folder.glob("*")) - before)))
        return ""

    return measure


@click.command("import", cls=options.Command)
@click.argument("path", type=options.UserPath(exists=True, dir_okay=False, allow_dash=True))
@click.option("--cwd", type=options.DIRECTORY, help="Where the agent works from now on.")
@options.task_option
async def import_archive(eyrie: Client, path: str, cwd: str | None, task_id: str | None) -> None:
    """Make a session from an archive, or with - from stdin, and print its id."""
    before = (await eyrie.debug.storage())["events"]

    def measure() -> str:
        with suppress(EyrieError):
            return output.counted(
                max(0, ask(lambda other: other.debug.storage())["events"] - before), "event"
            )
        return ""

    with _spool() if path == "-" else nullcontext(Path(path)) as source:
        if path == "-":
            with source.open("wb") as file:
                file.writelines(iter(partial(sys.stdin.buffer.read, MIB), b""))
        with output.working("Importing", measure):
            imported = await eyrie.session.import_(source, task_id=task_id, cwd=cwd)
    report_new(imported)


@click.command(cls=options.Command)
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
@options.id_option("project", "--project", help="Only in this project.")
@options.id_option("session", "-s", "--session", help="Only in this session.")
@options.archived_option
@options.limit_option
async def search(
    eyrie: Client, words: tuple[str, ...], archived: bool, limit: int | None, **filters: str | None
) -> None:
    """Find text in messages and tool titles.

    TEXT is taken literally, and case is ignored.
    """
    text = " ".join(words)
    hits = await list_some(partial(eyrie.search.query, text), limit, include_archived=archived, **filters)
    rows = (_hit_row(hit, text) for hit in hits)
    headers = ["session", "event?", "date", "title", "text"]
    output.report_table(hits, headers, rows, if_empty=f"Nothing matches {text!r}.")


def _hit_row(hit: SearchHit, text: str) -> list[output.Cell]:
    parts = re.split(f"(?i)({re.escape(text)})", hit["snippet"])  # Every second part is a match.
    lead = output.out.width // 8  # On a terminal the snippet's end is cut, and the match must not go with it.
    if output.out.is_terminal and len(parts) > 1 and len(parts[0]) > lead:
        parts[0] = "…" + parts[0][-lead:]
    snippet = output.joined(map(output.styled, parts, cycle(["", "bold yellow"])))
    when = str(date.fromtimestamp(hit["createdAt"] / 1000))
    return [short(hit["sessionId"]), str(hit["sessionSeq"]), when, hit.get("title", ""), snippet]


@click.command(cls=options.Command)
@options.session_argument
@click.option("--through", metavar="RUN", help="The last run to copy: its number or its id.")
@options.id_option("provider", "-p", "--provider", help="Go on with another agent.")
@click.option("--cwd", type=options.DIRECTORY, help="Go on in another directory.")
@options.task_option
@include_rewound_option
async def fork(
    eyrie: Client, found: Session, through: str | None, include_rewound: bool, **choices: Any
) -> None:
    """Branch a session, or move it to another agent, and print the new id."""
    choices["through_run_id"] = None if through is None else await find_run_id(eyrie, found, through)
    report_new(await eyrie.session.fork(found["id"], include_rewound=include_rewound or None, **choices))


@click.group(cls=options.Group)
def history() -> None:
    """Conversations begun in an agent's own terminal."""


@history.command("list")
@options.provider_argument
@click.option("--cwd", type=options.DIRECTORY, help="Only those in this directory.")
@options.limit_option
async def list_(eyrie: Client, provider_id: str, cwd: str | None, limit: int | None) -> None:
    """List an agent's own conversations, newest first."""
    with output.working("Reading the agent's files"):
        found = await list_some(partial(eyrie.history.list, provider_id), limit, cwd=cwd)
    # These ids may begin with a time, so their first characters do not tell them apart.
    rows = (
        [
            each["providerSessionId"],
            output.ago(each["updatedAt"]),
            output.short_path(each["cwd"]),
            each["title"],
            short(each.get("sessionId", "")),
        ]
        for each in found
    )
    headers = ["id", "updated", "directory", "title", "session"]
    output.report_table(found, headers, rows, if_empty=f"{provider_id} has no conversations of its own.")


@history.command("import")
@options.provider_argument
@click.argument("prefixes", nargs=-1, metavar="[ID]...")
@click.option("--all", "everything", is_flag=True, help="Every conversation.")
@click.option(
    "--cwd", type=options.DIRECTORY, help="Go on in this directory. With --all, only those that are in it."
)
@options.task_option
async def import_conversations(
    eyrie: Client,
    provider_id: str,
    prefixes: tuple[str, ...],
    everything: bool,
    cwd: str | None,
    task_id: str | None,
) -> Exit:
    """Make sessions that continue an agent's own conversations.

    Importing one again gives the same session. One that fails does not stop the others.
    """
    if everything == bool(prefixes):
        raise click.UsageError("Name the conversations to import, or pass --all.")
    with output.working("Reading the agent's files"):
        known = await list_all(partial(eyrie.history.list, provider_id), cwd=cwd if everything else None)
    choose = partial(pick, "conversation", key="providerSessionId", listed_by=f"history list {provider_id}")
    wanted = known if everything else [choose(prefix, known) for prefix in prefixes]
    imported: list[Session] = []
    with output.working("Importing", lambda: f"{len(imported):,} of {len(wanted):,}"):
        for native_id in (each["providerSessionId"] for each in wanted):
            try:
                imported.append(await eyrie.history.import_(provider_id, native_id, task_id=task_id, cwd=cwd))
                await _report_skipped(eyrie, imported[-1])
            except EyrieError as error:
                print_error(EyrieError(error.code, f"{native_id}: {error.message}"))
    distinct = list({each["id"]: each for each in imported}.values())  # Conversations can share a session.
    rows = ([short(each["id"]), output.short_path(each["cwd"]), each.get("title", "")] for each in distinct)
    output.report_table(distinct, ["session", "directory", "title"], rows, if_empty="Nothing was imported.")
    return Exit.OK if len(imported) == len(wanted) else Exit.FAILED


async def _report_skipped(eyrie: Client, session: Session) -> None:
    """Prints the notice, near the end of the log, in which an import counts what it could not read."""
    page = await eyrie.events.list(session["id"], before_seq=session["lastSeq"] + 1, limit=100)
    for event in page["events"]:
        if event.get("code") == "history.skipped":
            output.warn(in_commands(event["text"]))
