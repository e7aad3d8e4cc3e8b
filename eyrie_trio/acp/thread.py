"""A thread is one session that the editor has open. It sends the log, and takes prompts and answers.

The editor is shown all that happens in the session, even if another client caused it.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, Final

import attrs
import trio

from eyrie_trio.acp.content import image_block, prompt_block, prompt_part
from eyrie_trio.acp.dialogs import Dialog
from eyrie_trio.acp.editor import Editor, Fields
from eyrie_trio.acp.updates import EditorSettings, Translator, chunk, request_key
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


@attrs.define
class _Prompt:
    id: str = attrs.Factory(new_id)  # Its `clientMessageId`.
    is_cancelled: bool = False
    ending: Event | None = None


class Thread:
    def __init__(self, editor: Editor, eyrie: Client, tasks: trio.Nursery, settings: EditorSettings) -> None:
        self.id = settings.session["id"]
        self.settings = settings
        self.following: trio.CancelScope | None = None
        self._editor, self._eyrie, self._nursery = editor, eyrie, tasks
        self._translator = Translator(editor)
        self._cursor = 0
        self._open_run_id: str | None = None
        self._last_ending_seq = 0
        self._prompts: dict[str, _Prompt] = {}
        self._open_prompt_id = ""  # The `clientMessageId` that began the open run.
        self._is_our_turn = False  # The latest turn came from this editor, so nobody else may be watching.
        self._requests: dict[str, Event] = {}
        self._dialogs: dict[str, trio.CancelScope] = {}
        self._announced: list[Fields] = []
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
        if self.following is None:
            self.following, self._failure = trio.CancelScope(), None
            self._nursery.start_soon(self._follow, self.following)

    async def close(self) -> None:
        """Answers the open prompts as cancelled, and stops sending."""
        if self._prompts:
            await self.cancel()
            await self._changed.until(lambda: not self._prompts)
        if self.following:
            self.following.cancel()

    # The editor's requests

    async def prompt(self, blocks: Sequence[Any], *, takes_files: bool) -> str:
        """Returns the stop reason, once all of the turn's updates have been sent."""
        prompt = _Prompt()
        self._prompts[prompt.id] = prompt
        self.follow()
        try:
            parts = [await prompt_part(self._eyrie, self.id, it, takes_files=takes_files) for it in blocks]
            if run := await self._start_when_free(prompt, parts):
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
            del self._prompts[prompt.id]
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
        self._nursery.start_soon(self.warm)  # The change may need a new process.

    async def warm(self, warning: str = "") -> None:
        """Starts the agent now, since ACP does not say when the user begins to type. It runs as a task."""
        if warning:
            self._warn(warning)
        with suppress(EyrieError):  # A prompt will say what is wrong.
            await self._eyrie.session.warm(self.id)

    def _warn(self, text: str) -> None:
        self._send(self._translator.notice("warning", text))

    async def _start_when_free(self, prompt: _Prompt, parts: list[Part]) -> Run | None:
        start = partial(self._eyrie.turn.start, parts=parts, client_message_id=prompt.id, recover=True)
        session = await self._eyrie.session.get(self.id)
        last_seq = session["lastSeq"]
        if session["status"] == "active":
            await self._until(lambda: prompt.is_cancelled or self._last_ending_seq > last_seq)
        try:
            return None if prompt.is_cancelled else await start(self.id)
        except EyrieError as error:
            now = await self._eyrie.session.get(self.id)
            if error.code != "resource.conflict" or now["lastSeq"] == last_seq:
                raise
        return await self._start_when_free(prompt, parts)  # Another run got in first.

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
        """Follows the session. It ends with the daemon, since an idle editor must not start another."""
        try:
            with scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._follow_settings)
                    nursery.start_soon(self._repeat_commands)
                    nursery.start_soon(self._send_output)
                    await self._follow_events(nursery)
                    scope.cancel()
        except* EyrieError as errors:
            self._failure = next(error for error in errors.exceptions if isinstance(error, EyrieError))
        except* Exception:
            _logger.exception("Session %s could not be followed", self.id)
            message = "eyrie acp failed. The editor's log of it has the details."
            self._failure = EyrieError("internal", message)
        self.following = None
        self._dialogs.clear()
        self._changed.fire()

    async def _follow_events(self, nursery: trio.Nursery) -> None:
        follow = partial(self._eyrie.follow, view="full", window_ms=WINDOW_MS, until_shutdown=True)
        events = follow(self.id, after_seq=self._cursor)
        self._update_dialogs(nursery)
        while batch := await events.next_batch():
            for event in batch:
                await self._show(event)
                if event.get("optionsChanged"):
                    nursery.start_soon(self._refresh_options)
            self._update_dialogs(nursery)
            self._changed.fire()

    async def _show(self, event: Event) -> None:
        if event["type"] == "message.user" and event.get("clientMessageId") not in self._prompts:
            for part in event.get("parts") or [{"type": "text", "text": event["text"]}]:
                block = await prompt_block(self._eyrie, self.id, part)
                self._send(chunk("user", f"message-{event['sessionSeq']}", block))
        elif event["type"] == "run.completed" and "error" in event and not self._is_error_reply(event):
            self._send(self._translator.notice("error", event["error"]["message"]))
        images = []
        for image in event.get("images", ()):
            block = await image_block(self._eyrie, self.id, image["uploadId"])
            images.append({"type": "content", "content": block})
        for update in self._translator.translate(event):
            self._send(update | {"content": update["content"] + images} if images else update)
        self._track(event)
        await self._editor.wait_for_room()

    def _is_error_reply(self, ending: Event) -> bool:
        return self._open_prompt_id in self._prompts and ending.get("stopReason") not in _STOP_REASONS

    def _track(self, event: Event) -> None:
        self._cursor, self._open_run_id = event["sessionSeq"], event["runId"]
        match event["type"]:
            case "message.user" if event["seq"] == 1:
                self._open_prompt_id = event.get("clientMessageId", "")
                self._is_our_turn = self._open_prompt_id in self._prompts
            case "approval.requested" | "input.requested" if not event.get("answered"):
                self._requests[request_key(event)] = event
            case "approval.resolved" | "input.resolved":
                self._requests.pop(request_key(event), None)
            case "run.completed":
                if prompt := self._prompts.get(self._open_prompt_id):
                    prompt.ending = event
                self._open_run_id, self._open_prompt_id = None, ""
                self._last_ending_seq = event["sessionSeq"]

    async def _send_output(self) -> None:
        while True:
            await self._changed.until(self._translator.calls.with_unsent_output)
            await trio.sleep(OUTPUT_SECONDS)
            self._send(*(it.update(**it.progress()) for it in self._translator.calls.with_unsent_output()))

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
        with suppress(EyrieError):  # If the agent has gone, the earlier options are kept.
            self.settings.options = await self._eyrie.session.options(self.id)
            self._adopt(self.settings.session)

    def _adopt(self, session: Session) -> None:
        if session["revision"] >= self.settings.session["revision"]:
            self.settings.session = session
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
                dialog = Dialog(self._editor, self.id, self._translator.calls.subject_of(request))
                self._dialogs[key] = trio.CancelScope()
                nursery.start_soon(self._ask, dialog, request, self._dialogs[key])

    async def _ask(self, dialog: Dialog, request: Event, scope: trio.CancelScope) -> None:
        """Asks the user. With no answer, the request is refused only if this editor began the turn."""
        with scope, suppress(EyrieError):  # Another client has answered, or the run has ended.
            await trio.lowlevel.checkpoint_if_cancelled()
            await (self._approve if "approvalId" in request else self._answer)(dialog, request)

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
                self._warn(f"The answer was refused: {error.message}")
        if self._is_our_turn:
            self._warn("The agent's question got no answer here. You can answer in your next message.")
            await respond({})
        else:
            self._warn(f"The agent waits for an answer. Give it with `eyrie session answer {self.id}`.")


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
