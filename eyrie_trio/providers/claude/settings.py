"""Brings a running Claude Code in line with its session's options, and with the project's own limits."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Final

from eyrie_trio.processes import environment
from eyrie_trio.protocol.errors import EyrieError, ProviderError
from eyrie_trio.protocol.events import Body
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers.claude import outgoing
from eyrie_trio.providers.claude import rules as project_rules
from eyrie_trio.providers.claude.choices import ULTRACODE
from eyrie_trio.providers.claude.rules import PERMISSION_MODES, as_permissions, own_settings_in
from eyrie_trio.providers.claude.tools import ReadText
from eyrie_trio.providers.claude.translator import Translator
from eyrie_trio.providers.common import notices as trust
from eyrie_trio.providers.contract import Launch

Request = Callable[..., Awaitable[dict[str, Any]]]
"""Makes a control request of a subtype and its fields, and gives the reply."""

Wait = Callable[[Callable[[Callable[[str | None], None]], None]], Awaitable[str | None]]
"""Starts work that takes a callback, and gives what the work calls back with."""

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


class Settings:
    """Each method that changes something returns the notices that it calls for."""

    def __init__(self, launch: Launch, translator: Translator, request: Request, wait: Wait) -> None:
        self._launch = launch
        self._translator = translator
        self._request = request
        self._wait = wait
        self._read_project_file: ReadText | None = None
        self._given_rules: dict[str, Any] = {"permissions": as_permissions((), ())}
        self._seen_permissions: object = None
        self._began_sandboxed = False
        translator.callbacks.refresh_rules = self.refresh_rules
        options, choices = launch.options, translator.choices
        choices.model, choices.effort = options.model, outgoing.effort_of(options)
        translator.requests.folders = options.additional_dirs
        translator.requests.is_trusted = launch.trusted
        translator.requests.has_client_tools = bool(options.tools)
        translator.tool_server.tools = {
            tool["name"]: {**tool, "_meta": {"anthropic/alwaysLoad": True}} for tool in options.tools
        }
        translator.limiter.limits = options.limits
        translator.expects_output = launch.turn.output_schema is not None

    async def begin(self, read_project_file: ReadText | None) -> list[Body]:
        launch, notices = self._launch, list[Body]()
        kept = {ULTRACODE: True} if launch.memo.get(ULTRACODE) else {}
        self._translator.control.ask("apply_flag_settings", {"settings": outgoing.SETTINGS | kept})
        if read_project_file and not launch.trusted:
            notices += trust.untrusted_project_notices(launch.cwd, _PROJECT_SETTINGS, _PROJECT_INSTRUCTIONS)
            self._read_project_file = read_project_file
        await self._until_rules_are_fresh()
        self._began_sandboxed = self._translator.requests.own_settings.is_sandboxed
        await self._read()
        notices += self._check_mode(launch.options.mode)
        if launch.resume and not launch.options.model and not self._own_model():
            await self._request("set_model", model="default")  # It would go on with the last one chosen.
            await self._read()
        # By stdin, their secrets are neither on the command line nor in a file.
        if servers := outgoing.mcp_config(launch.options):
            errors = (await self._request("mcp_set_servers", servers=servers)).get("errors", {})
            for name, reason in errors.items():
                notices += self._translator.failures.of_server(name, reason)
        return notices

    async def change(self, options: AgentOptions) -> list[Body]:
        modes, notices = self._translator.modes, list[Body]()
        if options.mode != modes.current:  # First, since a stricter one guards the rest of the turn.
            if options.mode == "full":
                await self._until_rules_are_fresh()
            notices += self._check_mode(options.mode)
            modes.choose(options.mode)
            await self._request("set_permission_mode", mode=PERMISSION_MODES[options.mode])
        self._translator.limiter.limits = options.limits
        if options.additional_dirs != self._translator.requests.folders:
            self._translator.requests.folders = options.additional_dirs
            await self._until_rules_are_fresh()
        await self._choose(options.model, outgoing.effort_of(options))
        return notices

    async def before_turn(self) -> bool:
        """False if the sandbox was turned on since. Only a new process warns that it cannot start."""
        await self._until_rules_are_fresh()
        self._check_mode(self._translator.modes.current)
        return self._began_sandboxed or not self._translator.requests.own_settings.is_sandboxed

    def refresh_rules(self, then: Callable[[str | None], None]) -> None:
        """Reads the settings, and has Claude Code take any change at once. By itself it takes seconds.

        `then` is given the reason if Claude Code has refused the rules.
        """
        control = self._translator.control

        def compare(settings: dict[str, Any], error: str | None) -> list[Body]:
            if error is None:
                self._translator.requests.own_settings = own_settings_in(settings)
            notices = self._translator.failures.in_settings(settings)
            rules, seen = self._rules(), (settings.get("effective") or {}).get("permissions", {})
            before, self._seen_permissions = self._seen_permissions, seen
            if rules == self._given_rules and before in (None, seen):
                then(None)
            else:
                whole = dict.fromkeys(self._given_rules) | rules  # None takes a section away.
                control.ask("apply_flag_settings", {"settings": whole}, partial(check, rules))
            return notices

        def check(rules: dict[str, Any], _reply: dict[str, Any], error: str | None) -> list[Body]:
            if error is None:
                self._given_rules, self._seen_permissions = rules, None
                control.ask("get_settings", then=compare)
            else:
                then(f"{self._launch.program.name} refused the session's permission rules: {error}")
            return []

        control.ask("get_settings", then=compare)

    async def _until_rules_are_fresh(self) -> None:
        if error := await self._wait(self.refresh_rules):
            raise EyrieError("provider.failed", error)

    async def _choose(self, model: str | None, effort: str | None) -> None:
        choices = self._translator.choices
        if (model, effort) == (choices.model, choices.effort):
            return
        choices.settle({})
        if model != choices.model:
            await self._request("set_model", model=model or self._own_model() or "default")
            choices.model, self._translator.context.is_window_asked = model, False
        if effort != choices.effort:
            await self._request("apply_flag_settings", settings={"effortLevel": effort})
            choices.effort = effort
        await self._read()

    def _rules(self) -> dict[str, Any]:
        """All that the daemon adds to Claude Code's rules, since each `permissions` replaces the last."""
        requests, rules = self._translator.requests, {}
        if self._read_project_file:
            is_sandboxed = requests.own_settings.is_sandboxed_by_user
            rules = project_rules.restrictions(
                self._launch.cwd, self._read_project_file, is_sandboxed=is_sandboxed
            )
        granted = as_permissions(self._launch.grants, requests.folders)
        return rules | {"permissions": rules.get("permissions", {}) | granted}

    async def _read(self) -> None:
        with suppress(ProviderError):
            self._translator.choices.settle(await self._request("get_settings"))

    def _own_model(self) -> str | None:
        """The one that the user has chosen outside this session, which `default` would pass over."""
        env = environment.environment_for(self._launch.program, self._launch.environment)
        return env.get("ANTHROPIC_MODEL") or self._translator.requests.own_settings.model

    def _check_mode(self, mode: str) -> list[Body]:
        own = self._translator.requests.own_settings
        if mode == "full" and own.forbids_full_access:
            message = "Claude Code's disableBypassPermissionsMode forbids the mode 'full'. Choose another."
            raise EyrieError("provider.unsupported", message)
        return [*own.overridden_by(mode)]
