"""`eyrie inbox`, `eyrie session approve` and `answer`: seeing and answering what any session waits for."""

from typing import Final, Literal, get_args

import click

from eyrie_trio.cli.lookup import find_session, list_all, looks_like_id, pick
from eyrie_trio.cli.options import Command, id_option, optional_session_argument, session_argument
from eyrie_trio.cli.terminal import output
from eyrie_trio.cli.terminal.dialogs import answer_forms, answer_questions, find_keyboard, parse_answer
from eyrie_trio.cli.terminal.transcript import Transcript
from eyrie_trio.client import Client
from eyrie_trio.protocol.errors import conflict
from eyrie_trio.protocol.shapes import Decision, Event, Session

_OPTION_DIGITS_MAX: Final = 2  # More digits than this are the start of a session's id.


@click.command(cls=Command)
@id_option("project", "--project", help="Only those of this project.")
async def inbox(eyrie: Client, project_id: str | None) -> None:
    """List the approvals and questions that wait for you, oldest first."""
    requests = await list_all(eyrie.request.list, project_id=project_id)
    headers = ["session", "request", "asked", "kind", "about"]
    output.report_table(requests, headers, map(_inbox_row, requests), if_empty="Nothing waits for you.")
    if requests:
        output.hint("Reply with `eyrie session approve SESSION [REQUEST]` or `eyrie session answer SESSION`.")


def _inbox_row(request: Event) -> list[str]:
    if request["type"] == "approval.requested":
        request_id, kind, about = request["approvalId"], "approval", request["title"]
    else:
        request_id, kind = request["inputId"], "question"
        about = " ".join(question["text"] for question in request["questions"])
    return [output.short(request["sessionId"]), request_id, output.ago(request["createdAt"]), kind, about]


@click.command(cls=Command)
@session_argument
@click.argument("approval", required=False)
@click.option("-d", "--decision", type=click.Choice(get_args(Decision)), help="By default, allow.")
@click.option("--option", metavar="ID", help="One of the approval's own options, instead of a decision.")
@click.option("-m", "--message", help="Tell the agent why.")
async def approve(
    eyrie: Client,
    found: Session,
    approval: str | None,
    decision: Decision | None,
    option: str | None,
    message: str | None,
) -> None:
    """Allow or deny what a session is waiting to do."""
    request = await _pending(eyrie, found, "approval", approval)
    decision = decision or (None if option else "allow")
    result = await eyrie.approval.respond(
        found["id"], request["approvalId"], decision, option_id=option, message=message
    )
    output.report(result, f"Answered {decision or option}: {request['title']}")


@click.command(cls=Command)
@optional_session_argument
@click.argument("answers", nargs=-1)
@click.option("--input", "input_prefix", metavar="ID", help="Which request, if several wait.")
@click.option("--dismiss", is_flag=True, help="Give no answer.")
async def answer(
    eyrie: Client, prefix: str | None, answers: tuple[str, ...], input_prefix: str | None, dismiss: bool
) -> None:
    """Answer the questions that a session has asked.

    Give one answer for each, in order: an option's number or label, or your own words. With none, you are
    asked on the terminal.
    """
    is_number = prefix and not answers and prefix.isdecimal() and len(prefix) <= _OPTION_DIGITS_MAX
    if prefix is not None and ((is_number and not dismiss) or not looks_like_id(prefix)):
        answers = (prefix, *answers)
        prefix = None
    found = await find_session(eyrie, prefix)
    request = await _pending(eyrie, found, "input", input_prefix)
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


async def _pending(
    eyrie: Client, found: Session, kind: Literal["approval", "input"], prefix: str | None
) -> Event:
    """Finds the request that `prefix` names. Without one, only one may wait, so none is answered unseen."""
    snapshot = await eyrie.session.snapshot(found["id"], limit=1)
    requests = snapshot["approvals"] if kind == "approval" else snapshot["inputs"]
    if prefix is not None:
        listed_by = f"session show {output.short(found['id'])} --json"
        return pick(kind, prefix, requests, key=f"{kind}Id", listed_by=listed_by)
    if not requests:
        raise conflict(f"The session is waiting for no {kind}.")
    if len(requests) > 1:
        lines = [f"  {request[f'{kind}Id']}  {request.get('title', '')}" for request in requests]
        raise conflict("\n".join([f"The session is waiting for several {kind}s. Name one:", *lines]))
    return requests[0]
