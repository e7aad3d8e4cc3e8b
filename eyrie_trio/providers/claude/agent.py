"""A running Claude Code: its handshake, and the requests that the session makes of it."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Final
from uuid import uuid4

import trio

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import BACKGROUND, Body
from eyrie_trio.protocol.limits import PREVIEW_BYTES_MAX
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.providers import programs, trust
from eyrie_trio.providers.claude import outgoing
from eyrie_trio.providers.claude.info import DECLARED, info_from
from eyrie_trio.providers.claude.modes import PERMISSION_MODES
from eyrie_trio.providers.claude.notices import mcp_failure
from eyrie_trio.providers.claude.own_settings import own_settings_in
from eyrie_trio.providers.claude.results import failure_text
from eyrie_trio.providers.claude.translator import Translator
from eyrie_trio.providers.contract import (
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
        async with process.running(outgoing.arguments(launch), agent.translate, outgoing.ENVIRONMENT):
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


class ClaudeAgent:
    def __init__(self, launch: Launch, process: AgentProcess, declared: ProviderInfo) -> None:
        self.info = declared
        self._launch = launch
        self._process = process
        self._options = launch.options
        self._translator = Translator(launch.cwd, launch.options.mode, process.send, _read_text)
        self._translator.handlers["control_response"] = self._hear_reply
        self._replies: dict[str, trio.MemorySendChannel[dict[str, Any]]] = {}
        self.translate = self._translator.translate

    async def shake_hands(self) -> None:
        launch = self._launch
        self.info = info_from(await self._request("initialize"), self.info)
        self._send("apply_flag_settings", settings=outgoing.SETTINGS)
        with suppress(EyrieError):  # Older versions have no such request.
            self._translator.requests.own_settings = own_settings_in(await self._request("get_settings"))
        self._check_mode(launch.options)
        if launch.resume and not launch.options.model and not self._own_model():
            await self._request("set_model", model="default")  # It would go on with the last one chosen.
        notices = []
        if not launch.trusted and self.info.capabilities["mcp"]:  # The demo reads no project files.
            notices += trust.skipped_notices(launch.cwd, _PROJECT_SETTINGS, _PROJECT_INSTRUCTIONS)
        if (
            launch.options.mcp_servers
        ):  # By stdin, their secrets are neither on the command line nor in a file.
            reply = await self._request(
                "mcp_set_servers", servers=outgoing.mcp_config(launch.options.mcp_servers)
            )
            notices += [mcp_failure(name, reason) for name, reason in reply.get("errors", {}).items()]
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
        self._send("interrupt", cancel_queued=True)
        self._stop_tasks(BACKGROUND)

    async def prompt(self, run_id: str, prompt: Prompt) -> None:
        uuid = str(uuid4())  # Never a repeated one, which is acknowledged but not run.
        self._translator.turns.sent(uuid, run_id)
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
            self._send("interrupt", cancel_queued=True)
        self._stop_tasks(run_id)

    async def configure(self, options: AgentOptions) -> bool:
        if options.session_config.get("effort") != self._options.session_config.get("effort"):
            return False
        self._check_mode(options)
        modes, mode = self._translator.modes, options.mode
        if mode != modes.current:
            modes.choose(mode)
            await self._request("set_permission_mode", mode=PERMISSION_MODES[mode])
        if options.model != self._options.model:
            await self._request("set_model", model=options.model or self._own_model() or "default")
            self._translator.model = None
        self._options = options
        return True

    def answer_approval(self, approval_id: str, answer: ApprovalAnswer) -> None:
        self._translator.requests.answer_approval(approval_id, answer)

    def answer_input(self, input_id: str, answers: InputAnswers) -> None:
        self._translator.requests.answer_input(input_id, answers)

    def options(self) -> shapes.SessionOptions:
        return self.info.options

    def _own_model(self) -> str | None:
        """The one that the user has chosen outside this session, which `default` would pass over."""
        env = programs.environment_for(self._launch.program)
        return env.get("ANTHROPIC_MODEL") or self._translator.requests.own_settings.model

    def _check_mode(self, options: AgentOptions) -> None:
        if options.mode == "full" and self._translator.requests.own_settings.forbids_full_access:
            message = "Claude Code's disableBypassPermissionsMode forbids the mode 'full'. Choose another."
            raise EyrieError("provider.unsupported", message)

    def _stop_tasks(self, run_id: str) -> None:
        """An interrupt ends the turn and background sub-agents, but leaves background commands running."""
        for task_id in self._translator.tasks.background_of(run_id):
            self._send("stop_task", task_id=task_id)

    def _send(self, subtype: str, **fields: Any) -> str:
        request_id = str(uuid4())
        request = {"subtype": subtype, **fields}
        self._process.send({"type": "control_request", "request_id": request_id, "request": request})
        return request_id

    async def _request(self, subtype: str, **fields: Any) -> dict[str, Any]:
        waiter, replies = trio.open_memory_channel[dict[str, Any]](1)
        self._replies[self._send(subtype, **fields)] = waiter
        reply = await replies.receive()
        if reply.get("subtype") == "error":
            name = self._launch.program.name
            raise EyrieError("provider.failed", f"{name} refused {subtype}: {reply.get('error')}")
        return reply.get("response") or {}

    def _hear_reply(self, line: dict[str, Any]) -> list[Body]:
        if waiter := self._replies.pop(line["response"]["request_id"], None):
            waiter.send_nowait(line["response"])
        return [NoRaw()]  # It may hold the user's address, or keys from their settings.


def _read_text(path: str) -> str:
    if os.path.exists(path) and not (os.path.isfile(path) and os.path.getsize(path) <= PREVIEW_BYTES_MAX):
        raise ValueError(f"{path} is not a small, regular file")  # Reading a pipe would block the daemon.
    with open(path, encoding="utf-8", newline="") as file:
        return file.read(PREVIEW_BYTES_MAX)
