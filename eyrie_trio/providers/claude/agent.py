"""A running Claude Code: its handshake, and the requests that the session makes of it."""

import os
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Final
from uuid import uuid4

import trio

from eyrie_trio.processes import environment
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, ProviderError, invalid
from eyrie_trio.protocol.events import BACKGROUND, ApprovalRequested, Body
from eyrie_trio.protocol.limits import PREVIEW_BYTES_MAX
from eyrie_trio.protocol.options import AgentOptions, TurnOptions
from eyrie_trio.protocol.requests import Answer
from eyrie_trio.providers.claude import control, outgoing
from eyrie_trio.providers.claude.conversation import Conversation
from eyrie_trio.providers.claude.info import DECLARED, aliases_in, info_from
from eyrie_trio.providers.claude.notices import limits_in
from eyrie_trio.providers.claude.results import failure_text, total_cost_in
from eyrie_trio.providers.claude.settings import Settings
from eyrie_trio.providers.claude.translator import DELTA_MARK, Translator
from eyrie_trio.providers.common import versions
from eyrie_trio.providers.common.process import AgentProcess
from eyrie_trio.providers.contract import (
    Agent,
    ApprovalAnswer,
    ContextLostError,
    Emit,
    Launch,
    MoreText,
    Prompt,
    ProviderInfo,
    discard,
)

_QUOTA_SECONDS: Final = 3.0  # It asks its API, which a probe can do without.
_GONE: Final = re.compile(r"No (conversation found with session ID|message found with message\.uuid of): \S+")


@asynccontextmanager
async def connect(
    launch: Launch, emit: Emit, declared: ProviderInfo = DECLARED
) -> AsyncIterator["ClaudeAgent"]:
    """`declared` is for another program that speaks this dialect."""
    process = AgentProcess(launch, emit, DELTA_MARK)
    agent = ClaudeAgent(launch, process, declared)
    try:
        async with (
            versions.checking_version_on_failure(launch),
            process.running(outgoing.arguments(launch), agent.translate, outgoing.ENVIRONMENT),
        ):
            await agent.shake_hands()
            process.ready()
            process.relay_stderr()  # It is where warnings go, as of a sandbox that cannot start.
            try:
                yield agent
            finally:
                agent.stop_everything()
    except EyrieError:
        agent.explain_refusal_to_start()
        raise


async def probe(launch: Launch, declared: ProviderInfo = DECLARED) -> ProviderInfo:
    async with connect(launch, discard, declared) as agent:
        await agent.learn_default_efforts()
        with trio.move_on_after(_QUOTA_SECONDS):
            if "plan" in (agent.info.account or {}):
                return agent.info._replace(limits=limits_in(await agent.usage()))
        return agent.info


class ClaudeAgent(Agent):
    live_options = ("additionalDirs", "limits")

    def __init__(self, launch: Launch, process: AgentProcess, declared: ProviderInfo) -> None:
        self.info = declared
        self._launch = launch
        self._process = process
        self._translator = Translator(launch.cwd, launch.options.mode, process.send, _read_text)
        self.pending = self._translator.pending
        self._control = self._translator.control
        self._settings = Settings(launch, self._translator, self._request, _wait_for_callback)
        self._reports_costs = False
        self._native_events = launch.options.native.get("events", [])
        self._translator.stream.joins_text = "stream_event" not in self._native_events
        self._conversation = Conversation(launch)
        self._translator.resumed_at = self._conversation.resumed_at

    async def shake_hands(self) -> None:
        reply = await self._request("initialize", **outgoing.start_request(self._launch))
        self.info, self._translator.choices.aliases = info_from(reply, self.info), aliases_in(reply)
        self._reports_costs = self.info.version is not None  # Both came after the oldest version.
        if version := self.info.version or (await self._inquire("get_binary_version")).get("version"):
            self.info = self.info._replace(version=await versions.require(self._launch, version))
        reads_project = self.info.capabilities["mcp"]  # The demo does not.
        await self._tell(await self._settings.begin(_read_text if reads_project else None))
        self._translator.content.todos.apply("TaskList", {}, {"tasks": self._conversation.todos()})

    async def learn_default_efforts(self) -> None:
        """It tells only that of its current model, so this is for a process that takes no prompt."""
        for model in self.info.options["models"]:
            if (
                model.get("efforts") and model["id"].partition("[")[0].isalpha()
            ):  # It would try out a full id.
                with suppress(ProviderError):
                    await self._request("set_model", model=model["id"])
                    applied = (await self._request("get_settings")).get("applied") or {}
                    if applied.get("effort") in model["efforts"]:
                        model["defaultEffort"] = applied["effort"]

    async def usage(self) -> dict[str, Any]:
        return await self._inquire("get_usage", skip_behaviors=True)

    def explain_refusal_to_start(self) -> None:
        """Claude Code gives its reason as a `result`, in place of the handshake's reply, and exits."""
        refusal = self._translator.refusal_to_start
        if refusal is None:
            return
        text = failure_text(refusal)
        is_lost = refusal.get("startup_failure_reason") == "resume_target_not_found"
        if is_lost or _GONE.fullmatch(text):
            raise ContextLostError(text) from None
        raise EyrieError("provider.failed", f"{self._launch.program.name} did not start: {text}") from None

    def stop_everything(self) -> None:
        """The end of its input does not stop Claude Code: it would finish the turn and wait for commands."""
        self._control.ask("interrupt", {"cancel_queued": True})
        self._stop_tasks(BACKGROUND)

    async def configure_turn(self, turn: TurnOptions) -> bool:
        if turn != self._launch.turn:
            return False  # It takes a schema only as it starts.
        translator = self._translator
        has_other_work = translator.tasks.has_background or translator.callbacks.has_schedule
        notices, is_behind = await trio.to_thread.run_sync(self._conversation.compare_with_log)
        has_current_settings = await self._settings.before_turn()
        if (is_behind or not has_current_settings) and not has_other_work:
            return False  # A new process reads the turns and the settings that this one lacks.
        await self._tell(notices)
        return True

    async def prompt(self, run_id: str, prompt: Prompt, *, is_steer: bool = False) -> None:
        translator, context = self._translator, self._translator.context
        if translator.spending.total_cost is None:
            translator.spending.total_cost = await self._cost_so_far()
        if not context.is_window_asked:
            self._control.ask("get_context_usage", {"detail": "summary"}, context.learn_usable_window)
        command = outgoing.command_in(prompt)
        context.is_window_asked = not command  # It may change the window, or the model.
        uuid = str(uuid4())  # Never a repeated one, which is acknowledged but not run.
        line = outgoing.user_line(uuid, prompt)
        notices = await self._withhold_guarded_files(line, is_command=bool(command))
        await self._tell(notices)
        if is_steer and not translator.turns.is_open(run_id):
            run_id = BACKGROUND
        if command and run_id != BACKGROUND:
            translator.choices.command = command.split()
        translator.turns.sent(uuid, run_id)
        self._process.send(self._launch.options.native.get("turn", {}) | line)

    async def control(self, run_id: str, command: str, args: Mapping[str, Any]) -> None:
        await self.prompt(run_id, [f"/{command} {args.get('instructions', '')}".strip()])

    async def steer(self, run_id: str, prompt: Prompt) -> None:
        await self.prompt(run_id, prompt, is_steer=True)

    async def interrupt(self, run_id: str) -> None:
        turns = self._translator.turns
        if run_id != BACKGROUND and not turns.is_open(run_id):
            return
        if run_id != BACKGROUND or not turns.has_user_run:
            self._control.ask("interrupt", {"cancel_queued": True})
        self._stop_tasks(run_id)

    async def stop_tool(self, tool_call_id: str) -> None:
        if not (task_id := self._translator.tasks.task_of(tool_call_id)):
            raise invalid(
                "toolCallId", "is not a background job of its own. Stop the call that it is part of"
            )
        await self._request("stop_task", task_id=task_id)

    async def configure(self, options: AgentOptions) -> bool:
        await self._tell(await self._settings.change(options))
        return True

    async def call_native(self, method: str, params: Mapping[str, Any]) -> Any:
        control.check_request(method, params)
        result = await self._request(method, **params)
        if method == "apply_flag_settings":  # It may have changed the model or the effort.
            await self._tell(self._translator.choices.changes(await self._inquire("get_settings")))
        return result

    def answer(self, request_id: str, answer: Answer) -> None:
        """An edited call is checked against the user's rules, so those are read again first."""
        request, send = self.pending.get(request_id), super().answer
        if request and isinstance(answer, ApprovalAnswer) and isinstance(answer.input, dict):
            assert isinstance(request.event, ApprovalRequested)
            self._translator.content.edit(request.event.tool_call_id, answer.input)
            self._settings.refresh_rules(lambda _error: send(request_id, answer))
        else:
            send(request_id, answer)

    def options(self) -> shapes.SessionOptions:
        commands = self._translator.commands
        return self.info.options if commands is None else {**self.info.options, "commands": commands}

    def translate(self, line: dict[str, Any]) -> Sequence[Body] | MoreText:
        meaning = self._translator.translate(line)
        if isinstance(meaning, str):
            return meaning
        told = control.events_in(line, self._native_events) if self._native_events else ()
        return [*told, *self._conversation.follow(line, meaning), *meaning]

    async def _withhold_guarded_files(self, line: dict[str, Any], *, is_command: bool) -> list[Body]:
        blocks, requests = line["message"]["content"], self._translator.requests
        if line.get("client_composed") or "@" not in blocks[-1].get("text", ""):
            return []
        cwd, home = self._launch.cwd, environment.home_for(self._launch.program, self._launch.environment)
        bases = (self._translator.callbacks.shell_folder or cwd, cwd)
        found = await trio.to_thread.run_sync(
            outgoing.find_mentions, blocks[-1]["text"], bases, home, is_command
        )
        guarded = set()
        if not requests.is_allowed_unasked("Read") or requests.own_settings.asks_about_reads:
            for path in {mention.path for mention in found}:
                # Claude Code answers `read_file` only for a file that it may read without asking.
                is_free = await self._inquire("read_file", path=path, max_bytes=1)
                if not is_free and not outgoing.is_folder_in(path, (cwd, *requests.folders)):
                    guarded.add(path)
        return outgoing.withhold(blocks, found, guarded, is_command=is_command) if guarded else []

    async def _tell(self, bodies: Sequence[Body]) -> None:
        if bodies:
            await self._process.say(*bodies)

    async def _cost_so_far(self) -> float | None:
        """What a resumed conversation brings along, where a run's cost has to be told from the sum."""
        if not self._launch.resume:
            return 0
        if self._reports_costs and "maxCostUsd" not in self._translator.limiter.limits:
            return None
        return total_cost_in(await self.usage())

    def _stop_tasks(self, run_id: str) -> None:
        """An interrupt ends the turn and background sub-agents, but leaves background commands running."""
        for task_id in self._translator.tasks.background_of(run_id):
            self._control.ask("stop_task", {"task_id": task_id})

    async def _request(self, subtype: str, /, **fields: Any) -> dict[str, Any]:
        waiter, replies = trio.open_memory_channel[tuple[dict[str, Any], str | None]](1)

        def wake(reply: dict[str, Any], error: str | None) -> list[Body]:
            waiter.send_nowait((reply, error))
            return []

        self._control.ask(subtype, fields, wake)
        reply, error = await replies.receive()
        if error is not None:
            raise EyrieError("provider.failed", f"{self._launch.program.name} refused {subtype}: {error}")
        return reply

    async def _inquire(self, subtype: str, **fields: Any) -> dict[str, Any]:
        """For what the session can do without."""
        with suppress(ProviderError):
            return await self._request(subtype, **fields)
        return {}


async def _wait_for_callback(start: Callable[[Callable[[str | None], None]], None]) -> str | None:
    waiter, errors = trio.open_memory_channel[str | None](1)
    start(waiter.send_nowait)
    return await errors.receive()


def _read_text(path: str) -> str:
    if os.path.exists(path) and not (os.path.isfile(path) and os.path.getsize(path) <= PREVIEW_BYTES_MAX):
        raise ValueError(f"{path} is not a small, regular file")  # Reading a pipe would block the daemon.
    with open(path, encoding="utf-8", newline="") as file:
        return file.read(PREVIEW_BYTES_MAX)
