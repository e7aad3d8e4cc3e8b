"""`eyrie run` and `eyrie tail`: turns as they happen."""

import os
import signal
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Final

import click
import trio

from eyrie_trio.cli import output
from eyrie_trio.cli.asking import Keyboard, find_keyboard, settle
from eyrie_trio.cli.command import (
    ADVICE,
    DIRECTORY,
    Exit,
    client_command,
    current_directory,
    mode_option,
    model_option,
    provider_option,
)
from eyrie_trio.cli.lookup import find_session, list_all
from eyrie_trio.cli.prompts import Image, Prompt, prompt_parameters, start_turn
from eyrie_trio.cli.sessions import create_session, hint_at_waiting, task_option, trust_option, update_session
from eyrie_trio.cli.transcript import Transcript, live_transcript
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.protocol.shapes import Event, Run, Session

_SMOOTH_WINDOW_MS: Final = 50
_REQUESTS: Final = ("approval.requested", "input.requested")
_EXITS: Final = {"completed": Exit.OK, "interrupted": Exit.INTERRUPTED}


@click.command()
@provider_option
@click.option("--cwd", type=DIRECTORY, help="Where the agent works. By default, here.")
@click.option("-s", "--session", "session_prefix", metavar="ID", help="Go on with this session.")
@click.option("-c", "--continue", "latest", is_flag=True, help="Go on with this directory's latest session.")
@task_option
@model_option
@mode_option
@trust_option
@prompt_parameters
@client_command
async def run(
    eyrie: Client,
    prompt: Prompt,
    images: list[Image],
    provider: str | None,
    cwd: str | None,
    session_prefix: str | None,
    latest: bool,
    task: str | None,
    model: str | None,
    mode: str | None,
    trust: bool,
) -> Exit:
    """Run one turn and show it as it happens.

    With no PROMPT, or with - as one of its words, stdin is read. Ctrl-C interrupts the turn. In a pipe,
    stdout has only the agent's answer.
    """
    if [session_prefix is not None, latest, task is not None].count(True) > 1:
        raise click.UsageError("Give only one of --session, --continue and --task.")
    if session_prefix is not None:
        session = await _named_session(eyrie, session_prefix, cwd, provider)
    elif latest:
        session = await _latest_session(eyrie, cwd or current_directory(), provider)
    else:
        session = await create_session(eyrie, provider, cwd=cwd, task=task, model=model, mode=mode)
        model = mode = None
    await update_session(eyrie, session, model=model, mode=mode, trust=trust)

    keyboard = find_keyboard(stdin_is_spent=prompt.used_stdin)
    owns_task = session_prefix is None and not latest and task is None
    with trio.open_signal_receiver(signal.SIGINT) as interrupts:
        async with trio.open_nursery() as nursery:
            interrupted = trio.Event()
            nursery.start_soon(_watch_interrupts, interrupts, interrupted)
            if session_prefix is None and not latest:
                turn = await _start_first_turn(eyrie, session, prompt, images, owns_task=owns_task)
            else:
                turn = await start_turn(eyrie, session["id"], prompt, images)
            nursery.start_soon(_interrupt_when, interrupted, eyrie, turn)
            ending = await _attend(eyrie, turn, keyboard)
            nursery.cancel_scope.cancel()
    go_on = f"{_usage(ending)}Go on with: eyrie run -s {output.short(session['id'])} …"
    output.hint("\n" + ADVICE.get(ending.get("error", {}).get("code"), go_on))
    return _EXITS.get(ending["status"], Exit.FAILED)


async def _named_session(eyrie: Client, prefix: str, cwd: str | None, provider: str | None) -> Session:
    session = await find_session(eyrie, prefix)
    if provider not in (None, session["providerId"]):
        raise click.UsageError("A session keeps its agent. `eyrie session fork --provider` moves it.")
    if cwd not in (None, os.path.realpath(session["cwd"])):
        raise click.UsageError("A session keeps its directory. Leave out --cwd.")
    return session


async def _latest_session(eyrie: Client, cwd: str, provider: str | None) -> Session:
    for session in await list_all(eyrie.session.list, cwd=cwd):
        if provider in (None, session["providerId"]):
            return session
    raise EyrieError("session.notFound", f"There is no session to continue in {cwd}. Leave out --continue.")


async def _start_first_turn(
    eyrie: Client, session: Session, prompt: Prompt, images: list[Image], *, owns_task: bool
) -> Run:
    """A task that was made for this session is named after it, and goes with it."""
    try:
        turn = await start_turn(eyrie, session["id"], prompt, images)
    except EyrieError as error:
        if error.code != "daemon.crashed":
            await eyrie.session.delete(session["id"])  # Empty, it would be what --continue finds next.
            if owns_task:
                await eyrie.task.delete(session["taskId"])
        raise
    if owns_task:
        with suppress(EyrieError):  # The turn has begun, and matters more than a name.
            title = (await eyrie.session.get(session["id"])).get("title")
            await eyrie.task.update(session["taskId"], title=title)
    return turn


async def _watch_interrupts(interrupts: AsyncIterator[int], interrupted: trio.Event) -> None:
    """The first Ctrl-C interrupts the turn and waits for its end. The second does not wait."""
    await anext(interrupts)
    interrupted.set()
    await anext(interrupts)
    raise KeyboardInterrupt


async def _interrupt_when(interrupted: trio.Event, eyrie: Client, turn: Run) -> None:
    await interrupted.wait()
    with suppress(EyrieError):  # The turn has ended some other way, which its log will show.
        await eyrie.turn.interrupt(turn["sessionId"], run_id=turn["id"])


async def _attend(eyrie: Client, turn: Run, keyboard: Keyboard | None) -> Event:
    """Shows the turn and sees to its requests. Returns its `run.completed`."""
    is_for_eyes = output.out.is_terminal and not output.wants_json()
    async with live_transcript(output.out if is_for_eyes else output.err) as transcript:
        async for event in eyrie.follow_run(turn, window_ms=_SMOOTH_WINDOW_MS):
            if output.wants_json():
                output.print_json(event, indent=None)
            elif event["type"] != "message.user" or event["seq"] > 1:  # The first was typed a moment ago.
                transcript.add(event)
            if event["type"] in _REQUESTS:
                transcript.screen.hide_activity()
                if keyboard and output.wants_json():
                    transcript.add(event)
                await settle(eyrie, event, keyboard)
            elif is_for_eyes:
                transcript.show_activity(event, "Ctrl-C interrupts")
    return event


def _usage(ending: Event) -> str:
    usage = ending.get("usage", {})
    forms = {"inputTokens": "{:,} tokens in", "outputTokens": "{:,} out", "costUsd": "${:.4f}"}
    return "".join(f"{form.format(usage[name])} · " for name, form in forms.items() if name in usage)


@click.command()
@click.argument("session")
@click.option("--after", type=click.IntRange(0), default=0, metavar="N", help="Start after event N.")
@click.option("--take", type=click.IntRange(1), metavar="N", help="Stop after N events.")
@click.option("--until-run-completed", is_flag=True, help="Stop when the latest run has ended.")
@client_command
async def tail(eyrie: Client, session: str, after: int, take: int | None, until_run_completed: bool) -> None:
    """Show a session's log, and follow it.

    It only watches: Ctrl-C leaves the agent running. With --json it prints every event, one a line.
    """
    found = await find_session(eyrie, session)
    events = eyrie.follow(
        found["id"],
        after_seq=after,
        view="full" if output.wants_json() else "settled",
        window_ms=None if output.wants_json() else _SMOOTH_WINDOW_MS,
        until_shutdown=True,
    )
    taken = 0
    async with live_transcript(output.out) as transcript:
        async for event in events:
            has_caught_up = event["sessionSeq"] >= found["lastSeq"]
            if output.wants_json():
                output.print_json(event, indent=None)
            else:
                transcript.add(event)
                if has_caught_up:
                    _show_progress(transcript, event)
            taken += 1
            is_latest_run = has_caught_up or event.get("runId") == found.get("lastRunId")
            if taken == take or (until_run_completed and is_latest_run and event["type"] == "run.completed"):
                return
    if take or until_run_completed:
        raise EyrieError("daemon.crashed", "The daemon was stopped before the awaited event came.")
    output.hint("The daemon was stopped.")


def _show_progress(transcript: Transcript, event: Event) -> None:
    if event["type"] in _REQUESTS:
        transcript.screen.hide_activity()
        hint_at_waiting(event)
    elif event["type"] == "run.completed":
        transcript.screen.hide_activity()
    else:
        transcript.show_activity(event, "Ctrl-C stops watching")
