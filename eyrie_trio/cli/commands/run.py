"""`eyrie run` and `eyrie tail`: the commands that show an agent's work as it happens."""

import shlex
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any, Final

import click
import trio

from eyrie_trio import host
from eyrie_trio.cli import options, session_options
from eyrie_trio.cli.commands.board import repo_holding
from eyrie_trio.cli.errors import ADVICE, Exit
from eyrie_trio.cli.lookup import current_directory, find_session, latest_session, list_all, looks_like_id
from eyrie_trio.cli.prompt import (
    Extras,
    Prompt,
    offer_queue,
    prompt_flags,
    queue_option,
    read_prompt,
    start_unless_busy,
)
from eyrie_trio.cli.terminal import dialogs, output
from eyrie_trio.cli.terminal.screen import FRAMES_PER_SECOND
from eyrie_trio.cli.terminal.transcript import SMOOTH_WINDOW_MS, Transcript, activity_of, describe_usage
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.protocol.shapes import Event, Run, Session

_EXITS: Final = {"completed": Exit.OK, "interrupted": Exit.INTERRUPTED}
_ID_CHARS_MIN: Final = 4
_TIDYING_SECONDS_MAX: Final = 5
_TITLE_CHARS_MAX: Final = 80


def _read_prompt(context: click.Context, _parameter: click.Parameter, words: Sequence[str]) -> Prompt | None:
    """Returns the prompt, or None if the command is to start a conversation."""
    # Claude Code's users are used to `-p "a prompt"` and `--resume ID`.
    if len((getattr(context.params.get("provider_id"), "prefix", None) or "").split()) > 1:
        raise click.UsageError(ADVICE["provider.notFound"])
    if context.params["resume"] and words and looks_like_id(words[0]) and len(words[0]) >= _ID_CHARS_MIN:
        context.params["resume"], *words = words
    is_at_terminal = all(stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))
    if context.resilient_parsing or (not words and is_at_terminal and not output.wants_json()):
        return None
    return read_prompt(words)


@click.command(cls=options.TrioCommand)
@click.argument("prompt", nargs=-1, callback=_read_prompt)
@options.provider_option
@click.option("--cwd", type=options.DIRECTORY, help="Where the agent works. By default, here.")
@click.option("-c", "--continue", "latest", is_flag=True, help="Go on with this directory's latest session.")
@options.session_option("prefix", help="Go on with this session.")
@click.option("-r", "--resume", is_flag=True, is_eager=True, help="Choose the session from a list.")
@click.option("-w", "--worktree", is_flag=True, help="Work in a new git worktree of this repository.")
@options.task_option
@options.trust_option
@session_options.option_flags
@session_options.ephemeral_flag
@prompt_flags
@queue_option
async def run(
    eyrie: Client, prompt: Prompt | None, extras: Extras, trust: bool, queue: bool, **which: Any
) -> Exit:
    """Talk with an agent, or run one turn.

    With no PROMPT, on a terminal, it is a conversation. Otherwise it shows one turn as it happens, which
    Ctrl-C interrupts. Stdin is read if there is no PROMPT, or - is one of its words. In a pipe, stdout has
    only the agent's answer.
    """
    keyboard = dialogs.find_keyboard(stdin_is_spent=prompt is not None and prompt.used_stdin)
    async with _chosen_session(eyrie, keyboard, **which) as session:
        if trust and not session["projectId"]:
            raise click.UsageError(
                "--ephemeral keeps nothing, and this directory has no project yet to trust."
            )
        if trust:
            await dialogs.set_trust(eyrie, session["projectId"], trusted=True)
        elif keyboard:
            await dialogs.offer_trust(eyrie, session, keyboard)
        if which["worktree"]:  # Trust comes first, since it decides whether the checkout runs git's hooks.
            session = await _move_to_new_worktree(eyrie, session, prompt)
        if prompt is None:
            from eyrie_trio.cli.terminal.conversation import converse  # Its line editor is slow to import.

            return await converse(eyrie, session, extras)
        prompt.warn_of_unread_stdin()
        return await _one_turn(eyrie, session, prompt._replace(extras=extras), keyboard, queue=queue)


@asynccontextmanager
async def _chosen_session(
    eyrie: Client,
    keyboard: dialogs.Keyboard | None,
    *,
    provider_id: str | None,
    cwd: str | None,
    prefix: str | None,
    latest: bool,
    resume: bool | str,
    worktree: bool,
    task_id: str | None,
    options: session_options.Options,
) -> AsyncIterator[Session]:
    if [prefix is not None, latest, bool(resume), task_id is not None, worktree].count(True) > 1:
        raise click.UsageError("Give only one of --session, --continue, --resume, --task and --worktree.")
    if "ephemeral" in options and (prefix is not None or latest or resume or worktree):
        raise click.UsageError("--ephemeral is for a new session, in a directory that is there already.")
    if prefix is not None or latest or resume:
        if resume is True:
            prefix = await dialogs.choose_session(eyrie, keyboard, cwd or current_directory(), provider_id)
            cwd = None
        prefix = resume if isinstance(resume, str) else prefix
        session = await _existing_session(eyrie, prefix, cwd, provider_id)
        yield await session_options.update_session(eyrie, session, options)
        return
    session = await session_options.create_session(eyrie, provider_id, options, cwd=cwd, task_id=task_id)
    async with _tidied(eyrie, session, owns_task=task_id is None):
        yield session


@asynccontextmanager
async def _tidied(eyrie: Client, session: Session, *, owns_task: bool) -> AsyncIterator[None]:
    """Deletes a new session at the end of the block, if it had no turn or is ephemeral.

    A task that was made for the session is deleted with it, or takes its title when the first turn starts.
    """
    had_turn = trio.Event()
    try:
        async with trio.open_nursery() as nursery:
            if not session.get("ephemeral"):
                nursery.start_soon(_name_task, eyrie, session, had_turn, owns_task)
            yield
            nursery.cancel_scope.cancel()
    finally:
        if not had_turn.is_set():
            with trio.move_on_after(_TIDYING_SECONDS_MAX, shield=True), suppress(EyrieError):
                await _tidy(eyrie, session, owns_task=owns_task)


async def _name_task(eyrie: Client, session: Session, had_turn: trio.Event, owns_task: bool) -> None:
    with suppress(EyrieError):  # Failing to name the task must not end the turn.
        async with aclosing(eyrie.follow(session["id"], until_shutdown=True)) as events:
            if await anext(events, None):
                await _tidy(eyrie, session, owns_task=owns_task)
        had_turn.set()


async def _tidy(eyrie: Client, session: Session, *, owns_task: bool) -> None:
    session = await eyrie.session.get(session["id"])
    if session.get("ephemeral"):
        await eyrie.session.delete(session["id"])
    elif "lastRunId" not in session and not session["queue"]["items"]:
        await eyrie.session.delete(session["id"])
        # The user may have begun to work in the task's worktree, which would go with the task.
        if owns_task and not (await eyrie.worktree.list(task_id=session["taskId"]))["items"]:
            await eyrie.task.delete(session["taskId"])
    elif owns_task:
        await eyrie.task.update(session["taskId"], title=session.get("title"))


async def _existing_session(
    eyrie: Client, prefix: str | None, cwd: str | None, provider_id: str | None
) -> Session:
    if prefix is None:
        cwd = cwd or current_directory()
        session = await latest_session(eyrie, cwd, provider_id, "Leave out --continue.")
        if "lastRunId" not in session:
            output.hint("No session here has had a turn, so the agent has nothing to remember.")
        return session
    session = await find_session(eyrie, prefix)
    short_id = output.short(session["id"])
    if provider_id not in (None, session["providerId"]):
        move = f"eyrie session fork {short_id} --provider {provider_id}"
        raise click.UsageError(f"A session keeps its agent. To go on with another: {move}")
    if cwd is not None and cwd != host.real_path(session["cwd"]):
        move = shlex.join(["eyrie", "session", "update", short_id, "--cwd", cwd])
        raise click.UsageError(f"The session works elsewhere. Leave out --cwd, or move it: {move}")
    return session


async def _move_to_new_worktree(eyrie: Client, session: Session, prompt: Prompt | None) -> Session:
    """Gives a new session's task a worktree in place of its directory. The session keeps its project."""
    task_id, repo = session["taskId"], await repo_holding(eyrie, session["cwd"])
    await eyrie.project.add_repo(session["projectId"], repo["id"])
    if prompt:  # The branch is named after the task.
        await eyrie.task.update(task_id, title=" ".join(prompt.text.split())[:_TITLE_CHARS_MAX])
    await eyrie.task.unbind(task_id, session["cwd"])
    with output.working("Checking out"):
        made = await eyrie.worktree.create(task_id, repo["id"])
    for warning in made.get("warnings", ()):
        output.warn(warning)
    output.hint(f"On branch {made['branch']}. Its changes: eyrie worktree diff {output.short(made['id'])}")
    return await eyrie.session.update(session["id"], cwd=made["path"])


async def _one_turn(
    eyrie: Client, session: Session, prompt: Prompt, keyboard: dialogs.Keyboard | None, *, queue: bool
) -> Exit:
    content = await prompt.upload(eyrie, session["id"])
    wants_output = prompt.extras.output_schema is not None
    with trio.open_signal_receiver(signal.SIGINT) as interrupts:
        async with trio.open_nursery() as nursery:
            interrupted = trio.Event()
            nursery.start_soon(_watch_interrupts, interrupts, interrupted)
            turn = await start_unless_busy(eyrie, session["id"], content)
            if turn:
                nursery.start_soon(_interrupt_when, interrupted, eyrie, turn)
                runs = await list_all(eyrie.run.list, session_id=session["id"])
                number = [each["id"] for each in runs].index(turn["id"]) + 1
                ending = await _show_turn(eyrie, turn, keyboard, wants_output=wants_output)
            nursery.cancel_scope.cancel()
    if not turn:
        await offer_queue(eyrie, session["id"], content, keyboard, is_wanted=queue)
        return Exit.OK
    is_cut_short = ending["status"] == "completed" and ending.get("stopReason") in ("maxTurns", "budget")
    if wants_output and ending["status"] == "completed" and not is_cut_short:
        if "output" not in ending:
            raise EyrieError("provider.failed", "The turn ended with no answer that fits the schema.")
        if not output.wants_json() and not output.out.is_terminal:  # Otherwise it has been shown.
            output.print_json(ending["output"])
    notes = [*describe_usage(ending.get("usage", {})), *await _what_next(eyrie, session, ending)]
    if notes:
        output.hint("\n" + " · ".join([f"Turn {number}", *notes]))
    return Exit.CUT_SHORT if is_cut_short else _EXITS.get(ending["status"], Exit.FAILED)


async def _what_next(eyrie: Client, session: Session, ending: Event) -> list[str]:
    short_id = output.short(session["id"])
    if advice := ADVICE.get(ending.get("error", {}).get("code")):
        return [advice]
    if session.get("ephemeral"):
        return []
    if "error" in ending and "limit" in session.get("autoContinue", []):
        due = (await eyrie.session.get(session["id"]))["queue"].get("resumesAt")
        if due:
            return [f"It goes on by itself {output.moment(due)}. Watch it with: eyrie tail {short_id}"]
    return [f"Go on with: {output.run_hint('-s', short_id)}"]


async def _watch_interrupts(interrupts: AsyncIterator[int], interrupted: trio.Event) -> None:
    """Sets `interrupted` at the first Ctrl-C. The second ends the command without waiting for the turn."""
    await anext(interrupts)
    interrupted.set()
    await anext(interrupts)
    raise KeyboardInterrupt


async def _interrupt_when(interrupted: trio.Event, eyrie: Client, turn: Run) -> None:
    await interrupted.wait()
    with suppress(EyrieError):  # The turn has ended some other way, which its log will show.
        await eyrie.turn.interrupt(turn["sessionId"], run_id=turn["id"])


@asynccontextmanager
async def _live_transcript(aside: output.Console) -> AsyncIterator[Transcript]:
    async def animate() -> None:
        while aside.is_terminal:
            await trio.sleep(1 / FRAMES_PER_SECOND)
            transcript.screen.draw_frame()

    with Transcript(aside) as transcript:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(animate)
            yield transcript
            nursery.cancel_scope.cancel()


async def _show_turn(
    eyrie: Client, turn: Run, keyboard: dialogs.Keyboard | None, *, wants_output: bool
) -> Event:
    """Shows the turn, asks the user about its requests, and returns its `run.completed`."""
    is_on_terminal = output.out.is_terminal and not output.wants_json()
    async with _live_transcript(output.out if is_on_terminal else output.err) as transcript:
        if wants_output:
            transcript.screen.answers = transcript.screen.aside
        async for event in eyrie.follow_run(turn, window_ms=SMOOTH_WINDOW_MS):
            if output.wants_json():
                output.print_json(event, indent=None)
            elif event["type"] != "message.user" or event["seq"] > 1:  # The user has just typed the first.
                transcript.add(event)
            if event["type"] in dialogs.REQUESTS:
                transcript.screen.hide_activity()
                if keyboard and output.wants_json():
                    transcript.add(event)
                await dialogs.ask_until_resolved(eyrie, event, keyboard)
            elif is_on_terminal:
                transcript.screen.show_activity(activity_of(event) or "Ctrl-C interrupts")
    return event


@click.command(cls=options.TrioCommand)
@options.session_argument
@click.option("--after", type=click.IntRange(0), metavar="N", help="Start after event N.")
@click.option("--take", type=click.IntRange(1), metavar="N", help="Stop after N events.")
@click.option("--until-run-completed", is_flag=True, help="Stop when the latest run has ended.")
async def tail(
    eyrie: Client, found: Session, after: int | None, take: int | None, until_run_completed: bool
) -> None:
    """Show a session's log, and follow it.

    It only watches: Ctrl-C leaves the agent running. With --json it prints every event, one a line.
    """
    taken = 0
    async with _live_transcript(output.out) as transcript:
        if after is None and take is None and output.out.is_terminal and not output.wants_json():
            after = await transcript.skip_to_end(eyrie, found)
        await transcript.number_runs(eyrie, found)
        async for event in eyrie.follow(
            found["id"],
            after_seq=after or 0,
            view="full" if output.wants_json() else "settled",
            window_ms=None if output.wants_json() else SMOOTH_WINDOW_MS,
            until_shutdown=True,
        ):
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
    if event["type"] in dialogs.REQUESTS and not event.get("answered"):
        transcript.screen.hide_activity()
        dialogs.hint_at_waiting(event)
    elif event["type"] == "run.completed":
        transcript.screen.hide_activity()
    else:
        transcript.screen.show_activity(activity_of(event) or "Ctrl-C stops watching")
