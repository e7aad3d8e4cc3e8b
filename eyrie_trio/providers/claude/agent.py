"""Runs Claude Code, and carries out what the session asks of it."""

import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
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
from eyrie_trio.providers import contract
from eyrie_trio.providers.claude import outgoing
from eyrie_trio.providers.claude.conversation import Conversation
from eyrie_trio.providers.claude.notices import limits_in
from eyrie_trio.providers.claude.results import failure_text, total_cost_in
from eyrie_trio.providers.claude.settings import DECLARED, ULTRACODE, aliases_in, info_from
from eyrie_trio.providers.claude.translator import DELTA_MARK, Translator
from eyrie_trio.providers.common import versions
from eyrie_trio.providers.common.jsonrpc import Fields
from eyrie_trio.providers.common.notices import native_events
from eyrie_trio.providers.common.process import AgentProcess

_QUOTA_SECONDS: Final = 3.0  # Claude Code asks its API for the limits, and a probe can do without them.
_GONE: Final = re.compile(r"No (conversation found with session ID|message found with message\.uuid of): \S+")


@asynccontextmanager
async def connect(
    launch: contract.Launch, emit: contract.Emit, declared: contract.ProviderInfo = DECLARED
) -> AsyncIterator["ClaudeAgent"]:
    """Starts Claude Code. Another program that speaks this dialect passes its own `declared`."""
    process = AgentProcess(launch, emit, DELTA_MARK)
    agent = ClaudeAgent(launch, process, declared)
    try:
        async with (
            versions.checking_version_on_failure(launch),
            process.running(outgoing.arguments(launch), agent.translate, outgoing.ENVIRONMENT),
        ):
            await agent.shake_hands()
            process.ready()
            process.relay_stderr()  # Warnings go there, such as that the sandbox cannot start.
            try:
                yield agent
            finally:
                agent.stop_everything()
    except EyrieError:
        agent.explain_refusal_to_start()
        raise


async def probe(launch: contract.Launch, declared: contract.ProviderInfo = DECLARED) -> contract.ProviderInfo:
    async with connect(launch, contract.discard, declared) as agent:
        await agent.learn_default_efforts()
        with trio.move_on_after(_QUOTA_SECONDS):
            if "plan" in (agent.info.account or {}):
                return agent.info._replace(limits=limits_in(await agent.usage()))
        return agent.info


class ClaudeAgent(contract.Agent):
    live_options = ("additionalDirs", "limits")

    def __init__(
        self, launch: contract.Launch, process: AgentProcess, declared: contract.ProviderInfo
    ) -> None:
        self.info = declared
        self._launch = launch
        self._process = process
        self._conversation = Conversation(launch)
        translator = Translator(launch, process.send, _read_text, self._conversation.resumed_at)
        self._translator = translator
        self.pending = translator.pending
        self._control = translator.control
        self._permissions = translator.permissions
        self._settings = translator.settings
        self._turns = translator.turns
        self._tasks = translator.tasks
        self._callbacks = translator.callbacks
        self._content = translator.content
        self._gate = translator.gate
        self._limiter = translator.limiter
        self._reports_costs = False
        self._native_events = launch.options.native.get("events", [])

    async def shake_hands(self) -> None:
        launch, translator = self._launch, self._translator
        self._take_policy(launch.options)
        reply = await self._control.request("initialize", **outgoing.start_request(launch))
        self.info, self._settings.aliases = info_from(reply, self.info), aliases_in(reply)
        version = self.info.version
        self._reports_costs = version is not None  # The oldest versions report neither.
        version = version or (await self._control.try_request("get_binary_version")).get("version")
        if version:
            self.info = self.info._replace(version=await versions.require(launch, version))
        remembered = {ULTRACODE: True} if launch.memo.get(ULTRACODE) else {}
        self._control.ask("apply_flag_settings", {"settings": outgoing.SETTINGS | remembered})
        notices = await self._permissions.begin()
        await self._settings.begin()
        # Sent by stdin, the servers' secrets are neither on the command line nor in a file.
        if servers := outgoing.mcp_config(launch.options):
            reply = await self._control.request("mcp_set_servers", servers=servers)
            for name, reason in reply.get("errors", {}).items():
                notices += translator.failures.of_server(name, reason)
        await self._process.say(*notices)
        self._content.todos.apply("TaskList", {}, {"tasks": self._conversation.todos()})

    async def learn_default_efforts(self) -> None:
        """Switches to each model to learn its default effort, so only a probe may call this."""
        for model in self.info.options["models"]:
            is_alias = model["id"].partition("[")[0].isalpha()  # Claude Code would try a full id on its API.
            if model.get("efforts") and is_alias:
                with suppress(ProviderError):
                    await self._control.request("set_model", model=model["id"])
                    applied = (await self._control.request("get_settings")).get("applied") or {}
                    if applied.get("effort") in model["efforts"]:
                        model["defaultEffort"] = applied["effort"]

    async def usage(self) -> Fields:
        return await self._control.try_request("get_usage", skip_behaviors=True)

    def explain_refusal_to_start(self) -> None:
        """Raises Claude Code's reason for not starting, if it gave one in place of the handshake's reply."""
        if (refusal := self._translator.refusal_to_start) is None:
            return
        text = failure_text(refusal)
        is_lost = refusal.get("startup_failure_reason") == "resume_target_not_found"
        if is_lost or _GONE.fullmatch(text):
            raise contract.ContextLostError(text) from None
        raise EyrieError("provider.failed", f"{self._launch.program.name} did not start: {text}") from None

    def stop_everything(self) -> None:
        """Stops the turn and all tasks. If its input were only closed, Claude Code would finish them."""
        self._control.ask("interrupt", {"cancel_queued": True})
        self._stop_tasks(BACKGROUND)

    async def configure_turn(self, turn: TurnOptions) -> bool:
        if turn != self._launch.turn:
            return False  # Claude Code takes a schema only as it starts.
        has_other_work = self._tasks.has_background or self._callbacks.has_schedule
        notices, is_behind = await trio.to_thread.run_sync(self._conversation.compare_with_log)
        has_current_settings = await self._permissions.before_turn()
        if (is_behind or not has_current_settings) and not has_other_work:
            return False  # A new process reads the turns and the settings that this one lacks.
        await self._process.say(*notices)
        return True

    async def prompt(self, run_id: str, prompt: contract.Prompt, *, is_steer: bool = False) -> None:
        translator, context = self._translator, self._translator.context
        if translator.spending.total_cost is None:
            translator.spending.total_cost = await self._cost_so_far()
        if not context.is_window_asked:
            self._control.ask("get_context_usage", {"detail": "summary"}, context.learn_usable_window)
        command = outgoing.command_text(prompt)
        context.is_window_asked = not command  # A command may change the window, or the model.
        uuid = str(uuid4())  # Claude Code would acknowledge a repeated one, but not run it.
        line = outgoing.user_line(uuid, prompt)
        await self._withhold_guarded_files(line, is_command=bool(command))
        if is_steer and not self._turns.is_open(run_id):
            run_id = BACKGROUND
        if command and run_id != BACKGROUND:
            self._settings.command = command.split()
        self._turns.sent(uuid, run_id)
        self._process.send(self._launch.options.native.get("turn", {}) | line)

    async def control(self, run_id: str, command: str, args: Mapping[str, Any]) -> None:
        await self.prompt(run_id, [f"/{command} {args.get('instructions', '')}".strip()])

    async def steer(self, run_id: str, prompt: contract.Prompt) -> None:
        await self.prompt(run_id, prompt, is_steer=True)

    async def interrupt(self, run_id: str) -> None:
        if run_id != BACKGROUND and not self._turns.is_open(run_id):
            return
        if run_id != BACKGROUND or not self._turns.has_user_run:
            self._control.ask("interrupt", {"cancel_queued": True})
        self._stop_tasks(run_id)

    async def stop_tool(self, tool_call_id: str) -> None:
        if not (task_id := self._tasks.task_of(tool_call_id)):
            reason = "is not a background job of its own. Stop the call that it is part of"
            raise invalid("toolCallId", reason)
        await self._control.request("stop_task", task_id=task_id)

    async def configure(self, options: AgentOptions) -> bool:
        self._take_policy(options)
        notices = await self._permissions.change(options)  # A stricter mode guards the rest of the turn.
        self._limiter.limits = options.limits
        await self._settings.change(options)
        await self._process.say(*notices)
        return True

    async def call_native(self, method: str, params: Mapping[str, Any]) -> Any:
        outgoing.check_request(method, params)
        result = await self._control.request(method, **params)
        if method == "apply_flag_settings":  # That may have changed the model or the effort.
            await self._process.say(*self._settings.changes(await self._control.try_request("get_settings")))
        return result

    def answer(self, request_id: str, answer: Answer) -> None:
        """Sends the answer. An edited call is checked against the user's rules, so they are read first."""
        request, send = self.pending.get(request_id), super().answer
        if request and isinstance(answer, contract.ApprovalAnswer) and isinstance(answer.input, dict):
            assert isinstance(request.event, ApprovalRequested)
            self._content.edit(request.event.tool_call_id, answer.input)
            self._permissions.refresh(lambda _error: send(request_id, answer))
        else:
            send(request_id, answer)

    def options(self) -> shapes.SessionOptions:
        commands = self._translator.commands
        return self.info.options if commands is None else {**self.info.options, "commands": commands}

    def translate(self, line: Fields) -> Sequence[Body] | contract.MoreText:
        meaning = self._translator.translate(line)
        if isinstance(meaning, contract.MoreText):
            return meaning
        kind, subtype, wanted = line.get("type"), line.get("subtype"), self._native_events
        told = native_events([f"{kind}/{subtype}", subtype, kind], wanted, line) if wanted else ()
        return [*told, *self._conversation.follow(line, meaning), *meaning]

    def _take_policy(self, options: AgentOptions) -> None:
        outgoing.require_hooks(options, self._launch.program.args, self._launch.env)
        self._gate.options = options

    async def _withhold_guarded_files(self, line: Fields, *, is_command: bool) -> None:
        blocks, permissions = line["message"]["content"], self._permissions
        if line.get("client_composed") or "@" not in (text := blocks[-1].get("text", "")):
            return
        cwd, home = self._launch.cwd, environment.home_for(self._launch.program, self._launch.environment)
        bases = (self._callbacks.shell_folder or cwd, cwd)
        found = await trio.to_thread.run_sync(outgoing.find_mentions, text, bases, home, is_command)
        guarded = set()
        if not permissions.is_allowed_unasked("Read") or permissions.own.asks_about_reads:
            for path in {mention.path for mention in found}:
                # Claude Code answers `read_file` only for a file that it may read without asking.
                is_free = await self._control.try_request("read_file", path=path, max_bytes=1)
                if not is_free and not outgoing.is_folder_in(path, (cwd, *permissions.folders)):
                    guarded.add(path)
        if guarded:
            await self._process.say(outgoing.withhold_mentions(blocks, found, guarded, is_command=is_command))

    async def _cost_so_far(self) -> float | None:
        """Returns what a resumed conversation has cost before, if a run's cost must be taken from the sum."""
        if not self._launch.resume:
            return 0
        if self._reports_costs and "maxCostUsd" not in self._limiter.limits:
            return None
        return total_cost_in(await self.usage())

    def _stop_tasks(self, run_id: str) -> None:
        """Stops a run's background tasks, since an interrupt leaves background commands running."""
        for task_id in self._tasks.background_of(run_id):
            self._control.ask("stop_task", {"task_id": task_id})


def _read_text(path: str) -> str:
    if os.path.exists(path) and not (os.path.isfile(path) and os.path.getsize(path) <= PREVIEW_BYTES_MAX):
        raise ValueError(f"{path} is not a small, regular file")  # Reading a pipe would block the daemon.
    with open(path, encoding="utf-8", newline="") as file:
        return file.read(PREVIEW_BYTES_MAX)
