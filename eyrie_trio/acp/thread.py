"""One session that the editor has open: its log going out, and prompts and answers coming in.

All that happens in the session is shown, whoever caused it and whether or not a prompt is open.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, Final, NamedTuple

import attrs
import trio

from eyrie_trio.acp.content import image_block, prompt_block, prompt_part
from eyrie_trio.acp.dialogs import Dialog
from eyrie_trio.acp.editor import Editor, Fields
from eyrie_trio.acp.updates import Calls, EditorSettings, Translator, request_key, user_chunk
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.client.iterators import event_pages
from eyrie_trio.concurrency import Pulse
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.protocol.shapes import ConfigValue, Event, Part, Run, Session

WINDOW_MS: Final = 50
OUTPUT_SECONDS: Final = 0.25  # A tool's output is sent whole each time, so not for every delta.
REPEAT_SECONDS: Final = (0.5, 0.5, 1, 1, 2, 2, 4, 8)  # The pauses before each repeat of the slash commands.

_STOP_REASONS: Final = {
    "maxTokens": "max_tokens",
    "maxTurns": "max_turn_requests",
    "budget": "max_turn_requests",
    "refusal": "refusal",
}

_logger = logging.getLogger(__name__)


class Link(NamedTuple):
    """What the threads of one editor share."""

    editor: Editor
    eyrie: Client
    nursery: trio.Nursery
    takes_forms: bool = False
    takes_notices: bool = False
    takes_terminals: bool = False
    names_buttons: bool = True
    takes_files: bool = False  # Whether the agent, not the editor, accepts files.


@attrs.define
class _Prompt:
    is_cancelled: bool = False
    run_id: str | None = None
    ending: Event | None = None


class Thread:
    def __init__(self, link: Link, settings: EditorSettings) -> None:
        self.id = settings.session["id"]
        self.settings = settings
        self._link, self._eyrie, self._editor = link, link.eyrie, link.editor
        self._calls = Calls(takes_terminals=link.takes_terminals)
        self._translator = Translator(self._calls, takes_notices=link.takes_notices)
        self._cursor = 0
        self._open_run_id: str | None = None
        self._last_ending_seq = 0
        self._prompts: dict[str, _Prompt] = {}  # By `clientMessageId`.
        self._is_our_turn = False  # The latest turn came from this editor, so nobody else may be watching.
        self._requests: dict[str, Event] = {}
        self._dialogs: dict[str, trio.CancelScope] = {}
        self._announced: list[Fields] = []
        self._following: trio.CancelScope | None = None
        self._failure: EyrieError | None = None
        self._changed = Pulse()

    # Opening and closing

    async def replay(self) -> None:
        """Sends the session's settled log, without what was retracted or rewound."""
        runs = self._eyrie.each(self._eyrie.run.list, self.id)
        rewound = {run["id"] async for run in runs if run.get("rewound")}
        async with aclosing(event_pages(self._eyrie, self.id)) as pages:
            async for page in pages:
                retracted = {it["openedSeq"] for it in page["events"] if it["type"] == "message.retracted"}
                for event in page["events"]:
                    # The settled view hides a retracted message's deltas, but not its completion.
                    is_retracted = event["type"] == "message.completed" and event["openedSeq"] in retracted
                    if not is_retracted and not _is_rewound(event, rewound):
                        await self._show(event)
                self._cursor = page["throughSeq"]

    async def skip_history(self) -> None:
        """Reads what is still open in the session, and sends none of it."""
        snapshot = await self._eyrie.session.snapshot(self.id, limit=1)
        events = [*snapshot["open"], *snapshot["approvals"], *snapshot["inputs"], *snapshot["page"]["events"]]
        for _seq, event in sorted({event["sessionSeq"]: event for event in events}.items()):
            self._translator.translate(event)
            self._track(event)
        self._cursor = snapshot["page"]["throughSeq"]

    def follow(self) -> None:
        """Starts to send the session's events, unless that has begun.

        Nothing is sent until the caller next waits, so the caller's reply comes first.
        """
        if self._following is None:
            self._following, self._failure = trio.CancelScope(), None
            self._link.nursery.start_soon(self._follow, self._following)

    @property
    def is_following(self) -> bool:
        return self._following is not None

    async def close(self) -> None:
        """Answers the open prompts as cancelled, and stops sending."""
        if self._prompts:
            await self.cancel()
        await self._changed.until(lambda: not self._prompts)
        if self._following:
            self._following.cancel()

    # The editor's requests

    async def prompt(self, blocks: Sequence[Any]) -> str:
        """Returns the stop reason, once all of the turn's updates have been sent."""
        prompt = self._prompts[message_id := new_id()] = _Prompt()
        self.follow()
        try:
            parts = [
                await prompt_part(self._eyrie, self.id, block, takes_files=self._link.takes_files)
                for block in blocks
            ]
            if run := await self._start_when_free(prompt, parts, message_id):
                await self._until(lambda: prompt.ending or prompt.is_cancelled)
                if prompt.is_cancelled:
                    await self._interrupt(run["id"])
                await self._until(lambda: prompt.ending)
            return _stop_reason(prompt)
        except EyrieError:
            if prompt.is_cancelled:
                return "cancelled"
            raise
        finally:
            del self._prompts[message_id]
            self._changed.fire()

    async def cancel(self) -> None:
        """Cancels the prompts and interrupts the open run, even background work or another client's turn."""
        for prompt in self._prompts.values():
            prompt.is_cancelled = True
        self._changed.fire()
        if self._open_run_id:
            await self._interrupt(self._open_run_id)

    async def configure(self, config_id: str, value: ConfigValue) -> None:
        change = self.settings.change_for(config_id, value)
        self._adopt(await self._eyrie.call("session.update", {"sessionId": self.id, **change}))
        self.warm()  # The change may take a new process.

    def warm(self) -> None:
        """Starts the agent in the background now, since ACP does not say when the user begins to type."""

        async def ask() -> None:
            with suppress(EyrieError):  # A prompt will say what is wrong.
                await self._eyrie.session.warm(self.id)

        self._link.nursery.start_soon(ask)

    def warn(self, text: str) -> None:
        self._send(self._translator.notice("warning", text))

    async def _start_when_free(self, prompt: _Prompt, parts: list[Part], message_id: str) -> Run | None:
        session = await self._eyrie.session.get(self.id)
        last_seq = session["lastSeq"]
        if session["status"] == "active":
            await self._until(lambda: prompt.is_cancelled or self._last_ending_seq > last_seq)
        if prompt.is_cancelled:
            return None
        try:
            return await self._eyrie.turn.start(
                self.id, parts=parts, client_message_id=message_id, recover=True
            )
        except EyrieError as error:
            now = await self._eyrie.session.get(self.id)
            if error.code != "resource.conflict" or now["lastSeq"] == last_seq:
                raise
        return await self._start_when_free(prompt, parts, message_id)  # Another run got in first.

    async def _interrupt(self, run_id: str) -> None:
        with suppress(EyrieError):  # The run has ended already, or the daemon has.
            await self._eyrie.turn.interrupt(self.id, run_id=run_id)

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._failure:
                raise self._failure
            self.follow()
            await self._changed.wait()

    # Following the session

    async def _follow(self, scope: trio.CancelScope) -> None:
        """Follows the session until the daemon is stopped. An idle editor must not start another daemon."""
        try:
            with scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._follow_settings)
                    nursery.start_soon(self._repeat_commands)
                    nursery.start_soon(self._send_output)
                    self._update_dialogs(nursery)
                    await self._follow_events(nursery)
                    scope.cancel()
        except* EyrieError as errors:
            self._failure = next(error for error in errors.exceptions if isinstance(error, EyrieError))
        except* Exception:
            _logger.exception("Session %s could not be followed", self.id)
            message = "eyrie acp failed. The editor's log of it has the details."
            self._failure = EyrieError("internal", message)
        self._following = None
        self._dialogs.clear()
        self._changed.fire()

    async def _follow_events(self, nursery: trio.Nursery) -> None:
        follow = partial(self._eyrie.follow, view="full", window_ms=WINDOW_MS, until_shutdown=True)
        async for event in follow(self.id, after_seq=self._cursor):
            await self._show(event)
            self._update_dialogs(nursery)
            if event.get("optionsChanged"):
                nursery.start_soon(self._refresh_options)

    async def _show(self, event: Event) -> None:
        if event["type"] == "message.user" and event.get("clientMessageId") not in self._prompts:
            for part in event.get("parts") or [{"type": "text", "text": event["text"]}]:
                self._send(user_chunk(event, await prompt_block(self._eyrie, self.id, part)))
        elif event["type"] == "run.completed" and "error" in event and not self._is_error_reply(event):
            self._send(self._translator.notice("error", event["error"]["message"]))
        images = [await image_block(self._eyrie, self.id, it["uploadId"]) for it in event.get("images", ())]
        for update in self._translator.translate(event):
            if images:
                update["content"] += [{"type": "content", "content": image} for image in images]
            self._send(update)
        self._track(event)
        await self._editor.wait_for_room()

    def _track(self, event: Event) -> None:
        self._cursor, self._open_run_id = event["sessionSeq"], event["runId"]
        match event["type"]:
            case "message.user" if event["seq"] == 1:
                self._is_our_turn = event.get("clientMessageId") in self._prompts
                if self._is_our_turn:
                    self._prompts[event["clientMessageId"]].run_id = event["runId"]
            case "approval.requested" | "input.requested" if not event.get("answered"):
                self._requests[request_key(event)] = event
            case "approval.resolved" | "input.resolved":
                self._requests.pop(request_key(event), None)
            case "run.completed":
                self._open_run_id = None
                self._last_ending_seq = event["sessionSeq"]
                if prompt := self._prompt_of(event):
                    prompt.ending = event
        self._changed.fire()

    def _prompt_of(self, event: Event) -> _Prompt | None:
        return next((prompt for prompt in self._prompts.values() if prompt.run_id == event["runId"]), None)

    def _is_error_reply(self, ending: Event) -> bool:
        return bool(self._prompt_of(ending)) and ending.get("stopReason") not in _STOP_REASONS

    async def _send_output(self) -> None:
        while True:
            await self._changed.until(lambda: self._calls.has_unsent_output)
            await trio.sleep(OUTPUT_SECONDS)
            self._send(*self._calls.unsent_output())

    async def _follow_settings(self) -> None:
        self._adopt(self.settings.session)
        async for change in self._eyrie.follow_changes(project_id=self.settings.session["projectId"]):
            if change is None or change["id"] == self.id:
                with suppress(EyrieError):  # If the daemon has gone, `None` comes again when it is back.
                    self._adopt(await self._eyrie.session.get(self.id))

    async def _repeat_commands(self) -> None:
        """Sends the commands again, since Zed drops those that come before it has drawn the thread."""
        for seconds in REPEAT_SECONDS:
            await trio.sleep(seconds)
            self._send(*(update for update in self._announced if update.get("availableCommands")))

    async def _refresh_options(self) -> None:
        with suppress(EyrieError):  # The agent may be gone, and then the last ones stand.
            options = await self._eyrie.session.options(self.id)
            self.settings = self.settings._replace(options=options)
            self._adopt(self.settings.session)

    def _adopt(self, session: Session) -> None:
        if session["revision"] >= self.settings.session["revision"]:
            self.settings = self.settings._replace(session=session)
        before, self._announced = self._announced, self.settings.announcements()
        self._send(*(update for update in self._announced if update not in before))

    def _send(self, *updates: Fields) -> None:
        for update in updates:
            self._editor.notify("session/update", {"sessionId": self.id, "update": update})

    # Approvals and questions

    def _update_dialogs(self, nursery: trio.Nursery) -> None:
        for key in self._dialogs.keys() - self._requests.keys():
            self._dialogs.pop(key).cancel()
        for key, request in self._requests.items():
            if key not in self._dialogs:
                subject = self._calls.subject_of(request)
                link = self._link
                dialog = Dialog(link.editor, self.id, subject, link.takes_forms, link.names_buttons)
                self._dialogs[key] = trio.CancelScope()
                nursery.start_soon(self._ask, dialog, request, self._dialogs[key])

    async def _ask(self, dialog: Dialog, request: Event, scope: trio.CancelScope) -> None:
        """Asks the user. With no answer, the request is refused only if this editor began the turn."""
        with scope, suppress(EyrieError):  # Somebody else was first, or the run has ended.
            await trio.lowlevel.checkpoint_if_cancelled()
            if request["type"] == "approval.requested":
                await self._approve(dialog, request)
            else:
                await self._answer(dialog, request)

    async def _approve(self, dialog: Dialog, request: Event) -> None:
        respond = partial(self._eyrie.approval.respond, self.id, request["approvalId"])
        if (option_id := await dialog.approve(request["options"])) is not None:
            await respond(option_id=option_id)
        elif any(prompt.is_cancelled for prompt in self._prompts.values()):
            await respond("cancel")
        elif self._is_our_turn:
            await respond("deny")

    async def _answer(self, dialog: Dialog, request: Event) -> None:
        respond = partial(self._eyrie.input.respond, self.id, request["inputId"])
        if (answers := await dialog.answer(request["questions"])) is not None:
            try:
                await respond(answers)
                return
            except EyrieError as error:
                if error.code != "validation.failed":
                    raise
                self.warn(f"The answer was refused: {error.message}")
        if self._is_our_turn:
            self.warn("The agent's question got no answer here. You can answer in your next message.")
            await respond({})
        else:
            self.warn(f"The agent waits for an answer. Give it with `eyrie session answer {self.id}`.")


def _is_rewound(event: Event, rewound_run_ids: set[str]) -> bool:
    """Whether a load hides the event. A closing event stays, since it may close an earlier run's item."""
    closes = event["type"] in ("tool.completed", "approval.resolved", "input.resolved")
    return not closes and event.get("beforeRunId", event["runId"]) in rewound_run_ids


def _stop_reason(prompt: _Prompt) -> str:
    if prompt.is_cancelled or not prompt.ending or prompt.ending["status"] == "interrupted":
        return "cancelled"
    if "error" in prompt.ending and prompt.ending.get("stopReason") not in _STOP_REASONS:
        raise EyrieError.from_wire(prompt.ending["error"])
    return _STOP_REASONS.get(prompt.ending.get("stopReason", ""), "end_turn")
