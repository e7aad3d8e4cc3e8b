"""`eyrie session`: making, reading and steering sessions."""

from collections.abc import AsyncIterator
from typing import Final, get_args

import click
from rich.text import Text

from eyrie_trio.cli import output
from eyrie_trio.cli.asking import answer_forms, answer_questions, find_keyboard, parse_answer
from eyrie_trio.cli.command import (
    DIRECTORY,
    archived_option,
    client_command,
    current_directory,
    limit_option,
    mode_option,
    model_option,
    provider_option,
)
from eyrie_trio.cli.lifecycle import add_lifecycle_commands
from eyrie_trio.cli.lookup import find_project, find_session, find_task, list_some, optional_id, pick
from eyrie_trio.cli.output import short
from eyrie_trio.cli.prompts import Image, Prompt, prompt_parameters, start_turn
from eyrie_trio.cli.transcript import Transcript
from eyrie_trio.client import Client, Timeline
from eyrie_trio.protocol.errors import conflict
from eyrie_trio.protocol.shapes import Decision, Event, Session

task_option: Final = click.option("--task", metavar="ID", help="Put the session under this task.")
trust_option: Final = click.option(
    "--trust", is_flag=True, help="Trust the project from now on: its own hooks and MCP servers will run."
)
_session_argument: Final = click.argument("prefix", metavar="SESSION")


@click.group()
def session() -> None:
    """Conversations with an agent."""


async def create_session(
    eyrie: Client,
    provider: str | None,
    *,
    cwd: str | None,
    task: str | None,
    model: str | None,
    mode: str | None,
    title: str | None = None,
) -> Session:
    return await eyrie.session.create(
        provider or eyrie.info["defaultProvider"],
        task_id=await optional_id(find_task, eyrie, task),
        cwd=cwd or (None if task else current_directory()),
        title=title,
        model=model,
        session_config={"mode": mode} if mode else None,
    )


async def update_session(
    eyrie: Client,
    found: Session,
    *,
    title: str | None = None,
    model: str | None = None,
    mode: str | None = None,
    trust: bool = False,
) -> Session:
    if title or model or mode:
        config = {"mode": mode} if mode else None
        found = await eyrie.session.update(found["id"], title=title, model=model, session_config=config)
    if trust:
        await eyrie.project.update(found["projectId"], trusted=True)
    return found


def report_new(created: Session) -> None:
    output.report(created, created["id"])
    output.hint(f"Talk to it with: eyrie run -s {short(created['id'])} …")


@session.command()
@provider_option
@click.option("--cwd", type=DIRECTORY, help="Where the agent works. By default, here.")
@task_option
@click.option("--title")
@model_option
@mode_option
@trust_option
@client_command
async def create(
    eyrie: Client,
    provider: str | None,
    cwd: str | None,
    task: str | None,
    title: str | None,
    model: str | None,
    mode: str | None,
    trust: bool,
) -> None:
    """Make a session, and print its id."""
    created = await create_session(eyrie, provider, cwd=cwd, task=task, title=title, model=model, mode=mode)
    report_new(await update_session(eyrie, created, trust=trust))


@session.command("list")
@click.option("--cwd", type=DIRECTORY, help="Only those in this directory.")
@click.option("--project", metavar="ID", help="Only those in this project.")
@click.option("--task", metavar="ID", help="Only those of this task.")
@archived_option
@limit_option
@client_command
async def list_(
    eyrie: Client, cwd: str | None, project: str | None, task: str | None, archived: bool, limit: int | None
) -> None:
    """List sessions, latest first."""
    sessions = await list_some(
        eyrie.session.list,
        limit,
        cwd=cwd,
        project_id=await optional_id(find_project, eyrie, project),
        task_id=await optional_id(find_task, eyrie, task),
        include_archived=archived,
    )
    headers = ["id", "status", "agent", "updated", "directory", "title"]
    output.report_table(
        sessions, headers, map(_row, sessions), if_empty="No sessions. `eyrie run` starts one."
    )


def _row(found: Session) -> list[output.Cell]:
    when, where = output.ago(found["updatedAt"]), output.short_path(found["cwd"])
    return [short(found["id"]), _status(found), found["providerId"], when, where, found.get("title", "")]


def _status(found: Session) -> Text:
    if "archivedAt" in found:
        return output.status("archived")
    return output.status("waiting" if found["pendingRequests"] else found["status"])


@session.command()
@_session_argument
@click.option("--whole", is_flag=True, help="Do not cut long tool output and diffs.")
@client_command
async def show(eyrie: Client, prefix: str, whole: bool) -> None:
    """Show a session and its transcript."""
    found = await find_session(eyrie, prefix)
    if output.wants_json():
        timeline = Timeline([event async for event in _stored_events(eyrie, found)])
        output.print_json({**found, "timeline": timeline.items})
        return
    settings = [found["providerId"], found.get("model"), found["sessionConfig"].get("mode")]
    fields: dict[str, output.Cell | None] = {
        "Session": found["id"],
        "Title": found.get("title"),
        "Status": _status(found) + f", updated {output.ago(found['updatedAt'])}",
        "Agent": ", ".join(str(setting) for setting in settings if setting),
        "Directory": output.short_path(found["cwd"]),
        "Task": short(found["taskId"]),
        "Queued": "\n".join(queued["text"] for queued in found["queue"]["items"]),
    }
    with Transcript(output.out, whole=whole) as transcript:
        transcript.screen.block()
        output.report_fields(found, fields)
        async for event in _stored_events(eyrie, found):
            transcript.add(event)
    snapshot = await eyrie.session.snapshot(found["id"], limit=1)
    for request in [*snapshot["approvals"][:1], *snapshot["inputs"][:1]]:
        hint_at_waiting(request)


def hint_at_waiting(request: Event) -> None:
    verb = "approve" if request["type"] == "approval.requested" else "answer"
    output.hint(f"  Waiting for: eyrie session {verb} {short(request['sessionId'])}")


async def _stored_events(eyrie: Client, found: Session) -> AsyncIterator[Event]:
    after_seq = 0
    while after_seq < found["lastSeq"]:
        page = await eyrie.events.list(found["id"], after_seq=after_seq)
        after_seq = page["throughSeq"]
        for event in page["events"]:
            yield event


@session.command()
@_session_argument
@click.option("--title")
@model_option
@mode_option
@client_command
async def update(eyrie: Client, prefix: str, title: str | None, model: str | None, mode: str | None) -> None:
    """Change a session's title, model or mode."""
    found = await find_session(eyrie, prefix)
    updated = await update_session(eyrie, found, title=title, model=model, mode=mode)
    output.report(updated, f"Updated session {short(found['id'])}.")


@session.command("start-turn")
@_session_argument
@prompt_parameters
@client_command
async def start_turn_(eyrie: Client, prefix: str, prompt: Prompt, images: list[Image]) -> None:
    """Start a turn without waiting for it, and print its run's id."""
    found = await find_session(eyrie, prefix)
    turn = await start_turn(eyrie, found["id"], prompt, images)
    output.report(turn, turn["id"])
    output.hint(f"Watch it with: eyrie tail {short(found['id'])}")


@session.command()
@_session_argument
@client_command
async def interrupt(eyrie: Client, prefix: str) -> None:
    """Stop the open run."""
    found = await find_session(eyrie, prefix)
    outcome = "Interrupted." if found.get("lastRunStatus") == "running" else "Nothing was running."
    output.report(await eyrie.turn.interrupt(found["id"]), outcome)


@session.command()
@_session_argument
@click.argument("approval", required=False)
@click.option("-d", "--decision", type=click.Choice(get_args(Decision)), help="By default, allow.")
@click.option("--option", metavar="ID", help="One of the approval's own options, instead of a decision.")
@click.option("-m", "--message", help="Tell the agent why.")
@client_command
async def approve(
    eyrie: Client,
    prefix: str,
    approval: str | None,
    decision: Decision | None,
    option: str | None,
    message: str | None,
) -> None:
    """Allow or deny what a session is waiting to do."""
    found = await find_session(eyrie, prefix)
    request = _pending(
        "approval", approval, (await eyrie.session.snapshot(found["id"], limit=1))["approvals"]
    )
    decision = decision or (None if option else "allow")
    result = await eyrie.approval.respond(
        found["id"], request["approvalId"], decision, option_id=option, message=message
    )
    output.report(result, f"Answered {decision or option}: {request['title']}")


@session.command()
@_session_argument
@click.argument("answers", nargs=-1)
@click.option("--input", "input_prefix", metavar="ID", help="Which request, if several wait.")
@click.option("--dismiss", is_flag=True, help="Give no answer.")
@client_command
async def answer(
    eyrie: Client, prefix: str, answers: tuple[str, ...], input_prefix: str | None, dismiss: bool
) -> None:
    """Answer the questions that a session has asked.

    Give one answer for each, in order: an option's number or label, or your own words. With none, you are
    asked on the terminal.
    """
    found = await find_session(eyrie, prefix)
    request = _pending("input", input_prefix, (await eyrie.session.snapshot(found["id"], limit=1))["inputs"])
    if dismiss:
        await eyrie.input.respond(found["id"], request["inputId"], {})
    elif not answers and (keyboard := find_keyboard()):
        Transcript(output.err).add(request)
        await answer_questions(eyrie, request, keyboard)
    else:
        await eyrie.input.respond(found["id"], request["inputId"], _parse_answers(request, answers))
    output.report({}, "Dismissed." if dismiss else "Answered.")


def _parse_answers(request: Event, texts: tuple[str, ...]) -> dict[str, list[str]]:
    questions = request["questions"]
    if len(texts) != len(questions):
        asked = " ".join(question["text"] for question in questions)
        raise click.UsageError(output.visible(f"Give {output.counted(len(questions), 'answer')}: {asked}"))
    answers = {}
    for question, text in zip(questions, texts, strict=True):
        answers[question["id"]] = parse_answer(question, text)
        if not answers[question["id"]]:
            raise click.UsageError(f"Answer {question['text']!r} with {answer_forms(question)}.")
    return answers


def _pending(kind: str, prefix: str | None, requests: list[Event]) -> Event:
    """The request that `prefix` names. With no prefix there must be just one, so none is answered unseen."""
    if prefix is not None:
        return pick(kind, prefix, requests, key=f"{kind}Id", listed_by="session show --json")
    if not requests:
        raise conflict(f"The session is waiting for no {kind}.")
    if len(requests) > 1:
        lines = [f"  {request[f'{kind}Id']}  {request.get('title', '')}" for request in requests]
        raise conflict("\n".join([f"The session is waiting for several {kind}s. Name one:", *lines]))
    return requests[0]


@session.command()
@_session_argument
@client_command
async def close(eyrie: Client, prefix: str) -> None:
    """Stop a session's agent. A later turn resumes the conversation."""
    found = await find_session(eyrie, prefix)
    output.report(await eyrie.session.close(found["id"]), f"Closed session {short(found['id'])}.")


add_lifecycle_commands(session, "session", find_session, beneath="its log")
