"""A running Claude Code: its handshake, and the requests that the session makes of it."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Final
from uuid import uuid4

import trio

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, ProviderError
from eyrie_trio.protocol.events import BACKGROUND, Body
from eyrie_trio.protocol.limits import PREVIEW_BYTES_MAX
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers import programs, trust, versions
from eyrie_trio.providers.claude import outgoing, project_rules
from eyrie_trio.providers.claude.info import DECLARED, aliases_in, info_from
from eyrie_trio.providers.claude.modes import PERMISSION_MODES
from eyrie_trio.providers.claude.own_settings import own_settings_in
from eyrie_trio.providers.claude.results import failure_text
from eyrie_trio.providers.claude.translator import Translator
from eyrie_trio.providers.contract import (
    Agent,
    ApprovalAnswer,
    ContextLostError,
    Emit,
    InputAnswers,
    Launch,
    Prompt,
    ProviderInfo,
    discard,
)
from eyrie_trio.providers.process import AgentProcess

_PROJECT_SETTINGS: Final = (
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/agents",
    ".claude/commands",
    ".claude/skills",
    ".mcp.json",
)
_PROJECT_INSTRUCTIONS: Final = (
    "CLAUDE.md",
    "CLAUDE.local.md",
    "AGENTS.md",
    ".claude/CLAUDE.md",
    ".claude/rules",
)


@asynccontextmanager
async def connect(
    launch: Launch, emit: Emit, declared: ProviderInfo = DECLARED
) -> AsyncIterator["ClaudeAgent"]:
    """`declared` is for another program that speaks this dialect."""
    process = AgentProcess(launch, emit)
    agent = ClaudeAgent(launch, process, declared)
    try:
        async with (
            versions.blaming_old_age(launch),
            process.running(outgoing.arguments(launch), agent.translate, outgoing.ENVIRONMENT),
        ):
            await agent.shake_hands()
            process.ready()
            try:
                yield agent
            finally:
                agent.stop_everything()
    except EyrieError:
        agent.explain_refusal_to_start()
        raise


async def probe(launch: Launch, declared: ProviderInfo = DECLARED) -> ProviderInfo:
    async with connect(launch, discard, declared) as agent:
        return agent.info


class ClaudeAgent(Agent):
    def __init__(self, launch: Launch, process: AgentProcess, declared: ProviderInfo) -> None:
        self.info = declared
        self._launch = launch
        self._process = process
        self._translator = Translator(launch.cwd, launch.options.mode, process.send, _read_text)
        self._control, self._choices = self._translator.control, self._translator.choices
        self._choices.model, self._choices.effort = launch.options.model, outgoing.effort_of(launch.options)
        self._knows_window = False
        self._reports_costs = False
        self.translate = self._translator.translate

    async def shake_hands(self) -> None:
        launch = self._launch
        reply = await self._request("initialize", hooks=outgoing.HOOKS)
        self.info, self._choices.aliases = info_from(reply, self.info), aliases_in(reply)
        self._reports_costs = self.info.version is not None  # Both came after the oldest version.
        version = self.info.version or (await self._inquire("get_binary_version")).get("version")
        if version:
            self.info = self.info._replace(version=await versions.require(launch, version))
        self._control.ask("apply_flag_settings", {"settings": outgoing.SETTINGS})
        await self._read_settings()
        notices: list[Body] = []
        if not launch.trusted and self.info.capabilities["mcp"]:  # The demo reads no project files.
            notices += trust.skipped_notices(launch.cwd, _PROJECT_SETTINGS, _PROJECT_INSTRUCTIONS)
            is_sandboxed = self._translator.requests.own_settings.is_sandboxed
            if rules := project_rules.restrictions(launch.cwd, _read_text, is_sandboxed=is_sandboxed):
                await self._request("apply_flag_settings", settings=rules)
                await self._read_settings()
        notices += self._check_mode(launch.options.mode)
        if launch.resume and not launch.options.model and not self._own_model():
            await self._request("set_model", model="default")  # It would go on with the last one chosen.
            await self._read_settings()
        # By stdin, their secrets are neither on the command line nor in a file.
        if servers := outgoing.mcp_config(launch.options.mcp_servers):
            errors = (await self._request("mcp_set_servers", servers=servers)).get("errors", {})
            for name, reason in errors.items():
                notices += self._translator.failures.of_server(name, reason)
        if notices:
            await self._process.say(*notices)

    def explain_refusal_to_start(self) -> None:
        """Claude Code gives its reason as a `result`, in place of the handshake's reply, and exits."""
        refusal = self._translator.refusal_to_start
        if refusal is None:
            return
        text = failure_text(refusal)
        is_lost = refusal.get("startup_failure_reason") == "resume_target_not_found"
        if is_lost or text.startswith(("No conversation found", "No message found")):
            raise ContextLostError(text) from None
        raise EyrieError("provider.failed", f"{self._launch.program.name} did not start: {text}") from None

    def stop_everything(self) -> None:
        """The end of its input does not stop Claude Code: it would finish the turn and wait for commands."""
        self._control.ask("interrupt", {"cancel_queued": True})
        self._stop_tasks(BACKGROUND)

    async def prompt(self, run_id: str, prompt: Prompt) -> None:
        translator = self._translator
        if translator.spending.total_cost is None:
            translator.spending.total_cost = await self._cost_so_far()
        if not self._knows_window:
            then = translator.context.learn_usable_window
            self._control.ask("get_context_usage", {"detail": "summary"}, then)
        command = outgoing.command_in(prompt)
        self._knows_window = not command  # It may change the window, or the model.
        if command and run_id != BACKGROUND:
            self._choices.command = command.split()
        uuid = str(uuid4())  # Never a repeated one, which is acknowledged but not run.
        translator.turns.sent(uuid, run_id)
        self._process.send(outgoing.user_line(uuid, prompt))

    async def control(self, run_id: str, command: str, args: Mapping[str, Any]) -> None:
        await self.prompt(run_id, [f"/{command} {args.get('instructions', '')}".strip()])

    async def steer(self, run_id: str, prompt: Prompt) -> None:
        await self.prompt(run_id if self._translator.turns.is_open(run_id) else BACKGROUND, prompt)

    async def interrupt(self, run_id: str) -> None:
        turns = self._translator.turns
        if run_id != BACKGROUND and not turns.is_open(run_id):
            return
        if run_id != BACKGROUND or not turns.has_user_run:
            self._control.ask("interrupt", {"cancel_queued": True})
        self._stop_tasks(run_id)

    async def configure(self, options: AgentOptions) -> bool:
        modes, choices, mode = self._translator.modes, self._choices, options.mode
        if mode != modes.current:  # First, since a stricter one guards the rest of the turn.
            notices = self._check_mode(mode)
            modes.choose(mode)
            await self._request("set_permission_mode", mode=PERMISSION_MODES[mode])
            await self._process.say(*notices)
        effort = outgoing.effort_of(options)
        if (options.model, effort) == (choices.model, choices.effort):
            return True
        choices.settle({})
        if options.model != choices.model:
            await self._request("set_model", model=options.model or self._own_model() or "default")
            choices.model, self._knows_window = options.model, False
        if effort != choices.effort:
            await self._request("apply_flag_settings", settings={"effortLevel": effort})
            choices.effort = effort
        await self._read_settings()
        return True

    def answer_approval(self, approval_id: str, answer: ApprovalAnswer) -> None:
        self._translator.requests.answer_approval(approval_id, answer)

    def answer_input(self, input_id: str, answers: InputAnswers) -> None:
        self._translator.requests.answer_input(input_id, answers)

    def options(self) -> shapes.SessionOptions:
        commands = self._translator.commands
        return self.info.options if commands is None else {**self.info.options, "commands": commands}

    def _own_model(self) -> str | None:
        """The one that the user has chosen outside this session, which `default` would pass over."""
        env = programs.environment_for(self._launch.program, self._launch.environment)
        return env.get("ANTHROPIC_MODEL") or self._translator.requests.own_settings.model

    async def _read_settings(self) -> None:
        if settings := await self._inquire("get_settings"):
            self._translator.requests.own_settings = own_settings_in(settings)
            self._choices.settle(settings)

    async def _cost_so_far(self) -> float | None:
        """What a resumed conversation brings along, where a turn's cost can only be told from the sum."""
        if not self._launch.resume:
            return 0
        if self._reports_costs:
            return None
        usage = await self._inquire("get_usage", skip_behaviors=True)
        return float(usage.get("session", {}).get("total_cost_usd", 0))

    def _check_mode(self, mode: str) -> Sequence[Body]:
        own = self._translator.requests.own_settings
        if mode == "full" and own.forbids_full_access:
            message = "Claude Code's disableBypassPermissionsMode forbids the mode 'full'. Choose another."
            raise EyrieError("provider.unsupported", message)
        return own.overridden_by(mode)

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


def _read_text(path: str) -> str:
    if os.path.exists(path) and not (os.path.isfile(path) and os.path.getsize(path) <= PREVIEW_BYTES_MAX):
        raise ValueError(f"{path} is not a small, regular file")  # Reading a pipe would block the daemon.
    with open(path, encoding="utf-8", newline="") as file:
        return file.read(PREVIEW_BYTES_MAX)
