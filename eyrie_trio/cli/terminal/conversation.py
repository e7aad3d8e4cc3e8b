"""`eyrie run` with no prompt: a session's log as it happens, with a line editor beneath it."""

import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Final

import trio

from eyrie_trio.cli.errors import ADVICE, Exit, print_error
from eyrie_trio.cli.prompt import Extras, Prompt, start_unless_busy
from eyrie_trio.cli.session_options import describe_agent
from eyrie_trio.cli.terminal import output
from eyrie_trio.cli.terminal.dialogs import REQUESTS, Keyboard, ask_until_resolved
from eyrie_trio.cli.terminal.line_editor import Editor, FileQuery, Key
from eyrie_trio.cli.terminal.output import Text, out, short, styled
from eyrie_trio.cli.terminal.screen import FRAMES_PER_SECOND
from eyrie_trio.cli.terminal.slash_commands import SlashCommands
from eyrie_trio.cli.terminal.transcript import SMOOTH_WINDOW_MS, Transcript, activity_of, describe_usage
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.concurrency import Pulse
from eyrie_trio.protocol.shapes import Event, RunKind, Session

_RECAP_EVENTS: Final = 40
_HISTORY_SESSIONS_MAX: Final = 10
_HISTORY_RUNS_MAX: Final = 100
_QUEUED_SHOWN_MAX: Final = 3
_EDITOR_LINES_MIN: Final = 6
_FILES_OFFERED_MAX: Final = 20
_MODE_STYLES: Final = {"ask": "dim", "plan": "cyan", "full": "bold red"}
_KEYS: Final = {
    "turn": "Esc stops · Enter queues · Ctrl-S steers",
    "control": "Esc stops",
    "background": "Working in the background · Esc stops",
}


async def converse(eyrie: Client, session: Session, extras: Extras) -> Exit:
    if "lastRunId" not in session:
        async for provider in eyrie.each(eyrie.provider.list):
            if provider["id"] == session["providerId"] and not provider["available"]:
                raise EyrieError("provider.unavailable", provider.get("problem", "The agent was not found."))
    with Transcript(out) as transcript:
        conversation = _Conversation(eyrie, session, transcript, await _earlier_prompts(eyrie, session))
        await conversation.run(extras)
    if ("lastRunId" in conversation.session or conversation.open_run) and not session.get("ephemeral"):
        going_on = "The agent goes on. " if conversation.open_run else ""
        output.hint(f"\n{going_on}Come back with: {output.run_hint('-s', short(session['id']))}")
    return Exit.OK


class _Conversation:
    def __init__(self, eyrie: Client, session: Session, transcript: Transcript, history: list[str]) -> None:
        self.session = session
        self.open_run: RunKind | None = None
        self._eyrie = eyrie
        self._transcript, self._screen = transcript, transcript.screen
        self._editor = Editor(history, self._draw_foot)
        self._slash = SlashCommands(eyrie, session["id"], transcript.screen, self._editor)
        self._is_asking = False
        self._model = self._context = ""  # For the status line, as the agent last reported them.
        self._ended_run_id = ""
        self._run_began = Pulse()
        self._stopped: trio.Event | None = None  # It is set when the latest Esc or Ctrl-C has taken effect.
        self._leaving = trio.CancelScope()

    async def run(self, extras: Extras) -> None:
        """Returns when the user leaves. `extras` go with the first prompt."""
        with trio.open_signal_receiver(signal.SIGINT) as interrupts, closing(self), self._leaving:
            self._editor.show()
            after_seq, waiting = await self._recap()  # The editor is open already, so no key is lost.
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._follow, after_seq, waiting)
                nursery.start_soon(self._follow_session)
                nursery.start_soon(self._stop_at, interrupts)
                nursery.start_soon(self._animate)
                nursery.start_soon(self._learn_commands)
                await self._read_keys(nursery, extras)
                nursery.cancel_scope.cancel()

    def close(self) -> None:
        self._editor.hide()
        if self._editor.draft:  # The daemon was stopped, or the session deleted, while the user typed.
            self._screen.unwrapped(styled("Not sent:\n", "yellow") + self._editor.draft)

    async def _read_keys(self, nursery: trio.Nursery, extras: Extras) -> None:
        async for entry in self._editor.entries:
            if entry is Key.LEAVE or str(entry).strip() in ("/exit", "/quit"):
                return
            if entry is Key.BEGIN:
                nursery.start_soon(self._warm)
            elif isinstance(entry, FileQuery):
                nursery.start_soon(self._find_files, entry)
            elif entry is Key.NEXT_MODE:
                with self._errors_shown():
                    await self._slash.next_mode()
            elif entry is Key.STOP:  # Stopping is a task, so that Ctrl-D works even if the agent hangs.
                self._stopped = trio.Event()
                nursery.start_soon(self._stop, self._stopped)
            elif isinstance(entry, str) and await self._enter(Prompt(entry, extras)):
                extras = Extras()

    async def _recap(self) -> tuple[int, list[Event]]:
        """Shows the session and its last events. Returns the last event's number, and the open requests."""
        place = output.short_path(self.session["cwd"])
        self._screen.block(
            styled(describe_agent(self.session), "bold") + styled(f" in {place}"),
            styled("Enter sends · Alt-Enter adds a line · /help · Ctrl-D leaves", "dim"),
        )
        snapshot = await self._eyrie.session.snapshot(self.session["id"], limit=_RECAP_EVENTS)
        self.session, page = snapshot["session"], snapshot["page"]
        self._note_run(snapshot["run"]["kind"] if "run" in snapshot else None)
        if "lastRunId" in self.session:
            self._model = (await self._eyrie.run.get(self.session["lastRunId"])).get("model", "")
        waiting = sorted([*snapshot["approvals"], *snapshot["inputs"]], key=lambda each: each["sessionSeq"])
        start = await self._transcript.skip_to_end(self._eyrie, self.session, _RECAP_EVENTS)
        rewound = await self._transcript.number_runs(self._eyrie, self.session)
        for event in [*snapshot["open"], *(each for each in page["events"] if each["sessionSeq"] > start)]:
            if event not in waiting and event["runId"] not in rewound:
                self._add(event)
        return page["throughSeq"], waiting

    async def _follow(self, after_seq: int, waiting: list[Event]) -> None:
        for request in waiting:
            await self._show(request)
        follow = partial(self._eyrie.follow, view="full", window_ms=SMOOTH_WINDOW_MS, until_shutdown=True)
        async for event in follow(self.session["id"], after_seq=after_seq):
            await self._show(event)
        self._note_run(None)
        output.hint("The daemon was stopped.")
        self._leaving.cancel()

    async def _follow_session(self) -> None:
        """Keeps the mode, the model and the queue up to date, whoever changes them."""
        with suppress(EyrieError):  # `_follow` tells the user if the daemon has gone.
            async for change in self._eyrie.follow_changes(until_shutdown=True):
                if change is None or change["id"] == self.session["id"]:
                    await self._read_session()

    def _add(self, event: Event) -> None:
        match event:
            case {"type": "message.user", "text": text}:
                event = {**event, "text": self._editor.folded(text)}
            case {"type": "context.updated", "usedTokens": used, "maxTokens": most} if most:
                self._context = f"context {used / most:.0%} full"
            case {"type": "context.updated", "usedTokens": used}:
                self._context = f"context {used:,} tokens"
            case {"type": "context.compacted" | "session.rewound"}:
                self._context = ""
            case {"type": "session.updated", "model": model}:
                self._model = model
        self._transcript.add(event)

    async def _show(self, event: Event) -> None:
        self._add(event)
        if event["type"] == "run.started":
            self._note_run(event["kind"])
        elif event["type"] == "run.completed":
            self._ended_run_id = event["runId"]
            self._note_run(None)
            usage = " · ".join(describe_usage(event.get("usage", {})))
            if notes := ADVICE.get(event.get("error", {}).get("code")) or usage:
                self._screen.block(styled(notes, "dim"))
        elif event["type"] in REQUESTS:
            self._is_asking = True
            self._editor.refresh()
            await ask_until_resolved(self._eyrie, event, _SharedKeyboard(self._editor, self._leaving.cancel))
            self._is_asking = False
        elif self.open_run:
            self._screen.activity = activity_of(event) or _KEYS[self.open_run]

    def _note_run(self, kind: RunKind | None) -> None:
        self.open_run, self._editor.is_busy = kind, kind is not None
        if kind:
            self._screen.activity = _KEYS[kind]
            self._run_began.fire()
        self._editor.refresh()

    async def _read_session(self) -> None:
        with suppress(EyrieError):  # `_follow` tells the user if the session or the daemon has gone.
            self._note_session(await self._eyrie.session.get(self.session["id"]))

    def _note_session(self, session: Session) -> None:
        if session["revision"] >= self.session["revision"]:
            self.session = session
            self._editor.refresh()

    async def _enter(self, prompt: Prompt) -> bool:
        """Handles a line, and returns whether it went to the agent. A refused line returns to the editor."""
        session_id = self.session["id"]
        if self._stopped is not None:  # A prompt queued behind a turn that is being stopped would be held.
            await self._stopped.wait()
        with self._errors_shown(give_back=prompt.text):
            if not prompt.text.strip():
                if self.session["queue"]["held"]:
                    self._note_session(await self._eyrie.queue.resume(session_id))
                return False
            first, *rest = prompt.text.split(maxsplit=1)
            if is_steering := first == "/steer":
                prompt = prompt._replace(text="".join(rest))
            if await self._slash.run(prompt.text):
                return False
            content = await prompt.upload(self._eyrie, session_id)
            if is_steering and await self._steer(content):
                return True
            if turn := await start_unless_busy(self._eyrie, session_id, content):
                self.session["lastRunId"] = turn["id"]
                if turn["id"] != self._ended_run_id:  # Ctrl-C must work before the first event has come.
                    self._note_run("turn")
            else:
                self._note_session(await self._eyrie.queue.add(session_id, **content))
            return True
        return False

    @contextmanager
    def _errors_shown(self, give_back: str = "") -> Iterator[None]:
        try:
            yield
        except EyrieError as error:
            self._screen.block()
            print_error(error)
            self._editor.give_back(give_back)

    async def _steer(self, content: dict[str, Any]) -> bool:
        """Sends a message into the open turn. Returns False if it must be a prompt of its own instead."""
        try:
            await self._eyrie.turn.steer(self.session["id"], content.get("text"), parts=content.get("parts"))
        except EyrieError as error:
            if error.code not in ("resource.conflict", "provider.unsupported"):
                raise
            if self.open_run:
                self._screen.block(styled("This turn cannot be steered, so that is queued.", "dim"))
            return False
        return True

    async def _find_files(self, query: FileQuery) -> None:
        session_id, cwd, found = self.session["id"], self.session["cwd"], []
        with suppress(EyrieError):  # Nothing is offered, and the first turn will say what is wrong.
            found = (await self._eyrie.file.search(session_id, query.text, limit=_FILES_OFFERED_MAX))["items"]
        if query.paths.set_running_or_notify_cancel():
            query.paths.set_result([Path(os.path.relpath(path, cwd)).as_posix() for path in found])

    async def _stop(self, stopped: trio.Event) -> None:
        queued = self.session["queue"]["items"]
        with self._errors_shown():
            if self.open_run or "resumesAt" in self.session["queue"]:
                await self._eyrie.turn.interrupt(self.session["id"])
                await self._read_session()
            elif queued:
                self._note_session(await self._eyrie.queue.remove(self.session["id"], queued[-1]["id"]))
                self._editor.give_back(queued[-1]["text"])
            else:
                self._screen.block(styled("Nothing is running. Ctrl-D leaves.", "dim"))
        stopped.set()

    async def _stop_at(self, interrupts: AsyncIterator[int]) -> None:
        """Handles Ctrl-C while a request is being answered, when it arrives as a signal and not as a key."""
        async for _ in interrupts:
            self._editor.enter(Key.STOP)

    async def _warm(self) -> None:
        """Starts the agent when the user begins a line, because an idle agent may have been stopped."""
        with suppress(EyrieError):  # The turn will say what is wrong.
            await self._eyrie.session.warm(self.session["id"])

    async def _learn_commands(self) -> None:
        await self._warm()  # Otherwise a second process would be started to list the commands.
        with suppress(EyrieError):  # The first turn will say what is wrong with the agent.
            await self._slash.learn()

    async def _animate(self) -> None:
        while True:
            await self._run_began.until(lambda: self.open_run)
            self._editor.refresh()
            await trio.sleep(1 / FRAMES_PER_SECOND)

    def _status_line(self) -> Text:
        mode = str(self.session["sessionConfig"].get("mode", "ask"))
        parts = (self.session.get("model") or self._model or self._slash.default_model, self._context)
        rest = "".join(f" · {part}" for part in parts if part)
        return styled(mode, _MODE_STYLES.get(mode, "yellow")) + styled(rest, "dim")

    def _draw_foot(self) -> str:
        """Returns what is shown between the transcript and the editor."""
        queue, width, lines, notes = self.session["queue"], out.width - 1, [], []
        if self._is_asking and self._editor.draft:
            notes.append(styled("\nThe agent is waiting. To answer it, send or erase this line.", "yellow"))
        elif self.open_run:
            lines = self._screen.foot(width)
        for queued in queue["items"][-_QUEUED_SHOWN_MAX:]:
            due = f" to start {output.moment(queued['notBefore'])}" if "notBefore" in queued else ""
            notes.append(styled(f"Queued{due}: {' '.join(queued['text'].split())}", "dim").cut(width))
        if due_at := queue.get("resumesAt"):
            notes.append(styled(f"It goes on by itself {output.moment(due_at)} · Ctrl-C cancels", "dim"))
        elif queue["held"] and queue["items"] and not self.open_run:
            notes.append(styled("The queue waits: Enter sends it · Ctrl-C takes back the last", "yellow"))
        lines += out.drawn(output.joined([*notes, "", self._status_line()], "\n").lines(width))
        return "\n".join(lines[-max(1, out.height - _EDITOR_LINES_MIN) :]) + "\n"


class _SharedKeyboard(Keyboard):
    """Borrows the terminal once no line is being typed. Ctrl-D leaves, and the request stays open."""

    def __init__(self, editor: Editor, leave: Callable[[], None]) -> None:
        super().__init__(sys.stdin.fileno())
        self._editor = editor
        self._leave = leave

    @asynccontextmanager
    async def reserved(self) -> AsyncIterator[None]:
        while self._editor.draft:  # noqa: ASYNC110 (the editor's thread has no event for this)
            await trio.sleep(1 / FRAMES_PER_SECOND)
        self._editor.hide()
        try:
            yield
        finally:
            self._editor.show()

    async def read_line(self, prompt: str, *, secret: bool = False) -> str | None:
        line = await super().read_line(prompt, secret=secret)
        if line is None:
            self._leave()
            await trio.sleep_forever()
        return line


async def _earlier_prompts(eyrie: Client, session: Session) -> list[str]:
    """Reads this directory's earlier prompts from the sessions' logs, oldest first."""
    others = (await eyrie.session.list(cwd=session["cwd"], limit=_HISTORY_SESSIONS_MAX))["items"]
    prompts, runs_left = [], _HISTORY_RUNS_MAX
    for each in [session, *(other for other in others if other["id"] != session["id"])]:
        seq = each["lastSeq"]
        with suppress(EyrieError):  # It has just been deleted.
            # This walks back a run at a time. An event's `seq` is its place in its run.
            while seq > 0 and runs_left > 0:
                page = await eyrie.events.list(each["id"], after_seq=seq - 1, limit=1, view="full")
                [event] = page["events"]
                if event["type"] == "message.user" and not event.get("automatic"):
                    prompts.append(event["text"])
                step = event.get("seq", 1) - 1
                seq, runs_left = seq - (step or 1), runs_left - (step == 0)
    return list(reversed(dict.fromkeys(prompts)))
