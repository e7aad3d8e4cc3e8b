"""The Codex agent, which starts `codex app-server` and passes the session's calls on to it."""

import base64
import mimetypes
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final

import trio

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import Body, Notice
from eyrie_trio.protocol.limits import UPLOAD_BYTES_MAX
from eyrie_trio.protocol.options import AgentOptions, TurnOptions
from eyrie_trio.providers.codex import handshake, permissions, reports, settings
from eyrie_trio.providers.codex.handshake import Greeting, ask_privately
from eyrie_trio.providers.codex.permissions import Modes
from eyrie_trio.providers.codex.reports import LOGIN_HINT, unused_hook_notices
from eyrie_trio.providers.codex.settings import OWN_COMMANDS, TERMINAL_COMMANDS
from eyrie_trio.providers.codex.translator import DELTA_MARK, Translator
from eyrie_trio.providers.common import tool_server, versions
from eyrie_trio.providers.common.approvals import cannot_deny, deferred_denial
from eyrie_trio.providers.common.jsonrpc import Fields, JsonRpc, RpcError, fields_of
from eyrie_trio.providers.common.notices import untrusted_project_notices
from eyrie_trio.providers.common.process import AgentProcess
from eyrie_trio.providers.contract import (
    Agent,
    Emit,
    Image,
    Launch,
    Prompt,
    ProviderInfo,
    command_in,
    discard,
)

LIMITS_SECONDS: Final = 5.0  # Codex fetches its usage limits online. A probe can do without them.

_PROVIDER_SETTINGS: Final = ("model_provider", "model_providers", "openai_base_url")
_PROJECT_SETTINGS: Final = [".codex/config.toml", ".codex/hooks.json", ".codex/rules"]
_PROJECT_INSTRUCTIONS: Final = ["AGENTS.md", "AGENTS.override.md", ".agents/skills", ".codex/skills"]


@asynccontextmanager
async def connect(launch: Launch, emit: Emit) -> AsyncIterator["CodexAgent"]:
    with TemporaryDirectory(prefix="eyrie-", ignore_cleanup_errors=True) as scratch:
        hook = Path(scratch, "hook") if launch.options.policy.get("deny") else None
        async with _greeted(launch, emit, hook) as agent:
            await agent.open(hook)
            yield agent


async def probe(launch: Launch) -> ProviderInfo:
    async with _greeted(launch, discard) as agent:
        return await agent.describe()


@asynccontextmanager
async def _greeted(launch: Launch, emit: Emit, hook: Path | None = None) -> AsyncIterator["CodexAgent"]:
    process = AgentProcess(launch, emit, DELTA_MARK)
    rpc = JsonRpc(process.send)
    translator = Translator(rpc, launch, _read_picture)
    hook_args = permissions.hook_arguments(hook) if hook else []
    args = ["app-server", *hook_args, *launch.options.native.get("args", ())]
    async with (
        versions.checking_version_on_failure(launch),
        tool_server.serving_relay(hook, translator.requests.on_hook, process.say) if hook else nullcontext(),
        process.running(args, translator.translate),
    ):
        greeting = await handshake.greet(rpc, launch)
        await translator.skills.load()
        yield CodexAgent(launch, process, rpc, translator, greeting)


class CodexAgent(Agent):
    """One Codex process, with the one thread that holds the session's conversation."""

    live_options = ("additionalDirs", "limits", "native")
    terminal_commands = TERMINAL_COMMANDS

    def __init__(
        self, launch: Launch, process: AgentProcess, rpc: JsonRpc, translator: Translator, greeting: Greeting
    ) -> None:
        self._launch = launch
        self._process = process
        self._rpc = rpc
        self._translator = translator
        self._lifecycle = translator.lifecycle
        self._skills = translator.skills
        self._requests = translator.requests
        self.pending = self._requests.pending
        self._greeting = greeting
        self._own = greeting.own
        self._offered = settings.offered_options(greeting.catalogue, greeting.own["model"])
        self._modes: Modes
        self._turn = TurnOptions()

    async def describe(self) -> ProviderInfo:
        greeting, limits = self._greeting, []
        with trio.move_on_after(LIMITS_SECONDS), suppress(RpcError):  # Only a subscription has limits.
            reply = await ask_privately(self._rpc, "account/rateLimits/read", {})
            for snapshot in fields_of(reply.get("rateLimitsByLimitId")).values() or [reply["rateLimits"]]:
                limits += reports.limits_in(snapshot)
        return ProviderInfo(
            settings.CAPABILITIES, self.options(), greeting.auth, greeting.version, greeting.account, limits
        )

    async def open(self, hook: Path | None) -> None:
        """Opens the thread, applies the session's settings, and logs any warnings about them."""
        launch, own = self._launch, self._own
        requirements = (await ask_privately(self._rpc, "configRequirements/read", {})).get("requirements")
        self._modes = Modes(own, fields_of(requirements))
        self._translator.compacts_at = own.get("model_auto_compact_token_limit")
        params = settings.thread_params(launch, own, self._modes, self._skills)
        self._requests.is_restricted_by_user = self._modes.is_restricted_by_user
        self._requests.server_names = [*fields_of(own.get("mcp_servers")) | params["config"]["mcp_servers"]]
        hooks = await ask_privately(self._rpc, "hooks/list", {"cwds": [launch.cwd]})
        if hook and hook.drive:
            raise cannot_deny("Codex", "the hook that applies them needs a POSIX shell")
        if hook:
            params["config"] |= permissions.hook_config(hook, hooks, own)
        opened, bodies = await handshake.open_thread(self._rpc, self._translator, launch, params)
        await self._process.say(*bodies)
        own["model_reasoning_effort"] = opened.get("reasoningEffort")
        if not launch.options.model:
            own["model"] = opened["model"]
        await self._set_model(launch.options)

        notices: list[Body] = [*self._modes.notices(launch.options.mode), *self._skills.warnings]
        notices += settings.renamed_server_notices(launch, own) + unused_hook_notices(hooks)
        if self._greeting.auth["status"] == "required":
            text = f"Codex is logged out. {LOGIN_HINT}"
            notices.append(Notice("warning", "provider.unauthenticated", text))
        notices += untrusted_project_notices(launch, _PROJECT_SETTINGS, _PROJECT_INSTRUCTIONS)
        await self._process.say(*notices)
        self._process.ready()

    async def configure_turn(self, turn: TurnOptions) -> bool:
        """Returns False, for a restart, if the model's provider or the thread was changed outside."""
        self._turn = turn
        if self._lifecycle.is_working or self._launch.options.ephemeral:
            return True
        own = await handshake.read_own_settings(self._rpc, self._launch)
        has_same_provider = all(own.get(key) == self._own.get(key) for key in _PROVIDER_SETTINGS)
        return has_same_provider and not await handshake.has_other_turns(self._rpc, self._lifecycle)

    async def prompt(self, run_id: str, prompt: Prompt) -> None:
        name, arguments = command_in(prompt)
        if name in OWN_COMMANDS:
            await self._run_command(run_id, name, arguments, prompt)
        else:
            await self._warn_of_unseen_images(prompt)
            self._translator.prompt(run_id, prompt, self._turn.output_schema)

    async def control(self, run_id: str, command: str, args: Mapping[str, Any]) -> None:
        self._translator.control(run_id, command, args)

    async def steer(self, run_id: str, prompt: Prompt) -> None:
        self._translator.steer(prompt)
        await self._warn_of_unseen_images(prompt)

    async def interrupt(self, run_id: str) -> None:
        self._lifecycle.interrupt(run_id)

    async def stop_tool(self, tool_call_id: str) -> None:
        self._lifecycle.stop_call(tool_call_id)

    async def configure(self, options: AgentOptions) -> bool:
        self._requests.gate.options = options
        if options.policy.get("deny") and not self._launch.options.policy.get("deny"):
            if self._lifecycle.is_working:
                await self._process.say(deferred_denial())
            return False
        await self._set_model(options)
        if options.mode != self._translator.options.mode and not await self._change_mode(options.mode):
            return False
        self._translator.options = options
        started_with = self._launch.options.native
        return all(options.native.get(key) == started_with.get(key) for key in ("args", "start"))

    async def call_native(self, method: str, params: Mapping[str, Any]) -> Any:
        settings.NATIVE_RULES.check_method(method)
        is_about_a_thread = method.startswith(("thread/", "mcpServer/"))
        thread = {"threadId": self._lifecycle.thread_id} if is_about_a_thread else {}
        return await ask_privately(self._rpc, method, {**thread, **params})

    def options(self) -> shapes.SessionOptions:
        return {**self._offered, "commands": self._skills.commands()}

    async def _run_command(self, run_id: str, name: str, arguments: str, prompt: Prompt) -> None:
        if self._turn.output_schema or any(isinstance(part, Image) for part in prompt):
            raise EyrieError("provider.unsupported", f"Codex's /{name} takes no image and no outputSchema.")
        if arguments and name == "compact":
            raise EyrieError("provider.unsupported", "Codex's /compact takes no instructions. Send it alone.")
        attached = [part.as_text() for part in prompt if not isinstance(part, str | Image)]
        if name == "review" and arguments:  # The reviewer sees only its instructions.
            arguments = "\n\n".join([arguments, *attached])
        if attached:  # An attachment may be a transcript, which later turns need too.
            await handshake.inject(self._rpc, self._lifecycle.thread_id, "user", "\n\n".join(attached))
        self._translator.control(run_id, name, {"instructions": arguments} if arguments else {}, is_turn=True)

    async def _set_model(self, options: AgentOptions) -> None:
        await self._update(settings.model_params(options, self._own, self._offered))
        self._translator.meter.model = options.model or self._own["model"]

    async def _change_mode(self, mode: str) -> bool:
        if self._lifecycle.is_working:
            text = f"The mode {mode} starts with the next turn. Interrupt this one to start it sooner."
            await self._process.say(Notice("warning", "mode.deferred", text))
        if self._lifecycle.has_had_sub_agents:  # A sub-agent keeps the mode that it started in.
            return False
        try:
            await self._update(self._modes.for_changing(mode))
        except RpcError:  # Older versions forget a profile that only the thread was given.
            return False
        await self._process.say(*self._modes.notices(mode))
        return True

    async def _warn_of_unseen_images(self, prompt: Prompt) -> None:
        model_id = self._translator.meter.model
        model = next((listed for listed in self._greeting.catalogue if listed["id"] == model_id), {})
        await self._process.say(*settings.unseen_images(prompt, model))

    async def _update(self, changes: Fields) -> None:
        thread = {"threadId": self._lifecycle.thread_id}
        await self._rpc.request("thread/settings/update", thread | changes)


def _read_picture(path: str) -> list[tuple[str, str]]:
    """Reads an image that the model has viewed or made, for which Codex gives only the path."""
    with suppress(OSError, ValueError):
        if Path(path).is_file() and Path(path).stat().st_size <= UPLOAD_BYTES_MAX:
            data = base64.b64encode(Path(path).read_bytes()).decode()
            return [(data, mimetypes.guess_type(path)[0] or "image/png")]
    return []
