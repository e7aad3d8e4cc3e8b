"""`eyrie session show`: printing a session's log."""

from typing import Final

import click

from eyrie_trio.cli.commands.sessions import status_of
from eyrie_trio.cli.lookup import list_all
from eyrie_trio.cli.options import Command, session_argument
from eyrie_trio.cli.prompt import describe_wait
from eyrie_trio.cli.session_options import describe_agent, describe_options
from eyrie_trio.cli.terminal import output
from eyrie_trio.cli.terminal.output import short
from eyrie_trio.cli.terminal.transcript import Transcript, describe_usage
from eyrie_trio.client import Client
from eyrie_trio.client.iterators import event_pages
from eyrie_trio.protocol.shapes import Event, Session

_END_EVENTS: Final = 200


@click.command(cls=Command)
@session_argument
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
        "Status": status_of(found) + f", updated {output.ago(found['updatedAt'])}",
        "Agent": describe_agent(found),
        "Directory": output.short_path(found["cwd"]),
        "Task": short(found["taskId"]),
        **describe_options(found),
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
        start = await start_of_last_events(eyrie, found, transcript) if is_cut else 0
        rewound = await read_runs(eyrie, found, transcript)
        async for page in event_pages(eyrie, found["id"], after_seq=start):
            for event in page["events"]:
                if event["runId"] not in rewound:
                    transcript.add(event)
    snapshot = await eyrie.session.snapshot(found["id"], limit=1)
    for request in [*snapshot["approvals"][:1], *snapshot["inputs"][:1]]:
        hint_at_waiting(request)


async def start_of_last_events(
    eyrie: Client, found: Session, transcript: Transcript, most: int = _END_EVENTS
) -> int:
    """Returns the number after which the log's last events lie, at the start of a run if possible.

    If that leaves events out, the transcript says so.
    """
    page = await eyrie.events.list(found["id"], before_seq=found["lastSeq"] + 1, limit=most)
    if page["afterSeq"] == 0 or page["events"][0]["sessionSeq"] == 1:
        return 0
    starts = (event["sessionSeq"] - 1 for event in page["events"] if event.get("seq") == 1)
    whole = f"eyrie session show {short(found['id'])} --whole"
    transcript.screen.block(output.styled(f"… This is the end of it. For all: {whole}", "dim"))
    return next(starts, page["afterSeq"])


async def read_runs(eyrie: Client, found: Session, transcript: Transcript) -> set[str]:
    """Gives the transcript its runs' numbers, and returns the ids of the runs that were undone."""
    runs = await list_all(eyrie.run.list, session_id=found["id"])
    transcript.number_runs(runs)
    return {run["id"] for run in runs if run.get("rewound")}


def hint_at_waiting(request: Event) -> None:
    verb = "approve" if request["type"] == "approval.requested" else "answer"
    output.hint(f"  Waiting for: eyrie session {verb} {short(request['sessionId'])}")
