"""Starting `codex app-server`, shaking hands with it, and passing on what the session asks."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import takewhile
from typing import Any, Final

from eyrie_trio import __version__
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Notice
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.providers import versions
from eyrie_trio.providers.codex.errors import LOGIN_HINT
from eyrie_trio.providers.codex.modes import Modes
from eyrie_trio.providers.codex.own_settings import with_project_layers
from eyrie_trio.providers.codex.settings import CAPABILITIES, model_params, offered_options, thread_params
from eyrie_trio.providers.codex.translator import Translator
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
from eyrie_trio.providers.jsonrpc import Fields, JsonRpc, RpcError, fields_of
from eyrie_trio.providers.process import AgentProcess
from eyrie_trio.providers.trust import skipped_notices

_ARGS: Final = ["app-server"]
_PROJECT_SETTINGS: Final = [".codex/config.toml", ".codex/hooks.json", ".codex/rules"]
_PROJECT_INSTRUCTIONS: Final = ["AGENTS.md", "AGENTS.override.md"]
# Codex gives nearly every error the same code, so only the words tell that a thread or a turn is gone.
_GONE: Final = re.compile(r"no rollout found|invalid (session|thread) id|not found", re.IGNORECASE)


@asynccontextmanager
async def connect(launch: Launch, emit: Emit) -> AsyncIterator["CodexAgent"]:
    process = AgentProcess(launch, emit)
    agent = CodexAgent(launch, process)
    async with versions.blaming_old_age(launch), process.running(_ARGS, agent.translator.translate):
        info = await agent.greet()
        await agent.open_thread()
        if info.auth["status"] == "required":
            text = f"Codex is logged out. {LOGIN_HINT}"
            await process.say(Notice("warning", "provider.unauthenticated", text))
        if not launch.trusted:
            await process.say(*skipped_notices(launch.cwd, _PROJECT_SETTINGS, _PROJECT_INSTRUCTIONS))
        process.ready()
        yield agent


async def probe(launch: Launch) -> ProviderInfo:
    process = AgentProcess(launch, discard)
    agent = CodexAgent(launch, process)
    async with versions.blaming_old_age(launch), process.running(_ARGS, agent.translator.translate):
        return await agent.greet()


class CodexAgent(Agent):
    """One thread, and the user's own configuration, which fills in what the session leaves unset."""

    def __init__(self, launch: Launch, process: AgentProcess) -> None:
        self._launch = launch
        self._process = process
        self._rpc = JsonRpc(process.send)
        self.translator = Translator(self._rpc)
        self._mode = launch.options.mode
        self._modes = Modes({}, {})
        self._own_config: Fields = {}
        self._options = offered_options([])

    async def greet(self) -> ProviderInfo:
        """Begins the handshake, and learns what this Codex offers."""
        client = {"name": "eyrie", "title": "Eyrie", "version": __version__}
        # Plan mode and ending a command are both among the experimental methods.
        capabilities = {"experimentalApi": True}
        hello = await self._ask("initialize", {"clientInfo": client, "capabilities": capabilities})
        reported = re.match(r"[^/]*/(\S+)", hello.get("userAgent", ""))
        version = await versions.require(self._launch, reported[1] if reported else None)
        self._rpc.notify("initialized", {})
        account = await self._ask("account/read", {})
        project = {"cwd": self._launch.cwd, "includeLayers": True} if self._launch.trusted else {}
        self._own_config = with_project_layers(await self._ask("config/read", project))
        catalogue = await self._list_models()
        if not self._own_config.get("model"):
            self._own_config["model"] = next((each["id"] for each in catalogue if each["isDefault"]), None)
        self._options = offered_options(catalogue, self._own_config["model"])
        await self.translator.skills.load(self._launch.cwd, trusted=self._launch.trusted)

        auth = shapes.Auth(status="ok")
        if account.get("requiresOpenaiAuth") and not account.get("account"):
            auth = shapes.Auth(status="required", hint=LOGIN_HINT)
        return ProviderInfo(CAPABILITIES, self.options(), auth, version)

    async def open_thread(self) -> None:
        requirements = fields_of((await self._ask("configRequirements/read", {})).get("requirements"))
        self._modes = Modes(self._own_config, requirements)
        method, params, resume = "thread/start", thread_params(self._launch, self._modes), self._launch.resume
        if resume:
            method = "thread/fork" if resume.fork_at else "thread/resume"
            params |= {"threadId": resume.provider_session_id, "excludeTurns": True}
            if resume.fork_at:
                params["lastTurnId"] = resume.fork_at
            # Named, it has Codex choose the model and effort afresh, and not go on with the thread's last.
            with suppress(RpcError):  # If the thread is gone, opening it says so.
                stored = await self._ask("thread/read", {"threadId": resume.provider_session_id})
                params["modelProvider"] = stored["thread"]["modelProvider"]
        on_opened = partial(self.translator.thread_opened, bool(resume and not resume.fork_at))
        try:
            opened = await self._rpc.request(method, params, on_opened)
        except RpcError as error:
            if resume and _GONE.search(error.reason):
                raise ContextLostError(error.reason) from None
            raise
        if resume and resume.fork_at:
            await self._drop_turns_after(resume.fork_at)
        # A trusted project's own settings count too, and only the thread has read them.
        self._own_config["model_reasoning_effort"] = opened.get("reasoningEffort")
        if not self._launch.options.model:
            self._own_config["model"] = opened["model"]
        await self._update(model_params(self._launch.options, self._own_config))
        if notices := self._modes.notices(self._mode):
            await self._process.say(*notices)

    async def prompt(self, run_id: str, prompt: Prompt) -> None:
        self.translator.prompt(run_id, prompt)

    async def control(self, run_id: str, command: str, args: Mapping[str, Any]) -> None:
        self.translator.control(run_id, command, args)

    async def steer(self, run_id: str, prompt: Prompt) -> None:
        self.translator.steer(prompt)

    async def interrupt(self, run_id: str) -> None:
        self.translator.lifecycle.interrupt(run_id)

    async def configure(self, options: AgentOptions) -> bool:
        await self._update(model_params(options, self._own_config))
        if options.mode == self._mode:
            return True
        if self.translator.lifecycle.is_working:
            text = (
                f"The mode {options.mode} starts with the next turn. Until then Codex works in {self._mode}."
            )
            await self._process.say(Notice("warning", "mode.deferred", f"{text} Interrupt it to stop that."))
        try:
            await self._update(self._modes.for_changing(options.mode))
        except RpcError:  # Older versions forget a profile that only the thread was given.
            return False
        self._mode = options.mode
        if notices := self._modes.notices(self._mode):
            await self._process.say(*notices)
        return True

    def answer_approval(self, approval_id: str, answer: ApprovalAnswer) -> None:
        self.translator.requests.answer_approval(approval_id, answer)

    def answer_input(self, input_id: str, answers: InputAnswers) -> None:
        self.translator.requests.answer_input(input_id, answers)

    def options(self) -> shapes.SessionOptions:
        return {**self._options, "commands": self.translator.skills.commands()}

    async def _drop_turns_after(self, turn_id: str) -> None:
        """Older versions ignore `lastTurnId`, and fork the whole thread."""
        fork = {"threadId": self.translator.lifecycle.thread_id}
        newest = await self._ask("thread/turns/list", fork | {"limit": 1, "itemsView": "notLoaded"})
        if [turn["id"] for turn in newest["data"]] == [turn_id]:
            return
        turns = (await self._ask("thread/read", fork | {"includeTurns": True}))["thread"]["turns"]
        later = list(takewhile(lambda turn: turn["id"] != turn_id, reversed(turns)))
        # A rollback counts messages, and a steered turn has several.
        prompts = {sum(item["type"] == "userMessage" for item in turn["items"]) for turn in later}
        with suppress(RpcError):
            if len(later) < len(turns) and prompts == {1}:
                await self._ask("thread/rollback", fork | {"numTurns": len(later)})
                return
            await self._ask("thread/delete", fork)
        raise ContextLostError("This version of Codex cannot fork there.")

    async def _update(self, settings: Fields) -> None:
        params = {"threadId": self.translator.lifecycle.thread_id, **settings}
        await self._rpc.request("thread/settings/update", params)

    async def _list_models(self) -> list[Fields]:
        page = await self._ask("model/list", {})
        catalogue: list[Fields] = page["data"]
        while cursor := page.get("nextCursor"):
            page = await self._ask("model/list", {"cursor": cursor})
            catalogue += page["data"]
        return catalogue

    async def _ask(self, method: str, params: Fields) -> Fields:
        """The reply is not kept raw: it may hold the user's address, or keys from their configuration."""
        return await self._rpc.request(method, params, lambda _result: [NoRaw()])
