"""What Claude Code offers, and the model, the effort and the title that the session has chosen.

A slash command may change those. Claude Code does not announce most such changes, so it is asked afterwards.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Final

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import ProviderError
from eyrie_trio.protocol.events import Body, SessionUpdated
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.scalars import without_absent
from eyrie_trio.protocol.signals import Remember
from eyrie_trio.providers import contract
from eyrie_trio.providers.claude.control import Control
from eyrie_trio.providers.claude.notices import LOGIN_COMMAND, LOGIN_HINT
from eyrie_trio.providers.claude.outgoing import effort_of
from eyrie_trio.providers.claude.results import ContextFill
from eyrie_trio.providers.claude.rules import Permissions
from eyrie_trio.providers.common.jsonrpc import Fields, fields_of, string_of
from eyrie_trio.providers.contract import Launch, ProviderInfo, choices_of, slash_command

ULTRACODE: Final = "ultracode"
"""A setting that `/effort` turns on beside the level. The session has no field for it."""

_RENAMED: Final = re.compile(r"Session renamed to: (.+)")
_EFFORTS: Final = {"low": "Low", "medium": "Medium", "high": "High", "xhigh": "Very high", "max": "Maximum"}
_EFFORT_FIELD: Final = shapes.ConfigField(
    id="effort", name="Reasoning effort", type="select", choices=choices_of(_EFFORTS)
)

DECLARED: Final = ProviderInfo(
    contract.FULL_CAPABILITIES | {"controls": ["compact"]},
    shapes.SessionOptions(
        models=[
            shapes.Model(id="default", name="Default", default=True),
            shapes.Model(id="opus", name="Opus"),
            shapes.Model(id="sonnet", name="Sonnet"),
            shapes.Model(id="haiku", name="Haiku"),
        ],
        sessionConfig=[contract.mode_field(contract.ALL_MODES), _EFFORT_FIELD],
        commands=[],
    ),
    shapes.Auth(status="unknown", command=LOGIN_COMMAND),
)


class ModelSettings:
    def __init__(
        self, launch: Launch, control: Control, permissions: Permissions, context: ContextFill
    ) -> None:
        self.aliases: dict[str, str] = {}  # The ids of the listed models, by what they resolve to.
        self.command: list[str] = []  # The words of the open run's slash command.
        self._launch = launch
        self._control = control
        self._permissions = permissions
        self._context = context
        # These are the session's choices. None leaves one to the user's own settings.
        self._model = launch.options.model
        self._effort = effort_of(launch.options)
        self._applied: Fields = {}

    async def begin(self) -> None:
        await self._read()
        if self._launch.resume and not self._launch.options.model and not self._own_model():
            await self._control.request("set_model", model="default")  # A resume keeps the last one chosen.
            await self._read()

    async def change(self, options: AgentOptions) -> None:
        effort, is_new_model = effort_of(options), options.model != self._model
        if not is_new_model and effort == self._effort:
            return
        self._applied = {}
        if is_new_model:
            await self._control.request("set_model", model=options.model or self._own_model() or "default")
            self._model, self._context.is_window_asked = options.model, False
        if effort != self._effort:
            await self._control.request("apply_flag_settings", settings={"effortLevel": effort})
            self._effort = effort
        await self._read()

    def observe_model(self, model: object, *, is_default: bool = False) -> list[Body]:
        known, model = self._applied.get("model"), string_of(model)
        self._applied["model"] = model or known
        if not model or known in (None, model):
            return []
        self._model = "default" if is_default else self.aliases.get(model, model)
        return [SessionUpdated(model=self._model)]

    def on_result(self, result: Fields) -> list[Body]:
        is_local = self.command and "terminal_reason" not in result
        renamed = _RENAMED.match(str(result.get("result"))) if is_local else None
        return [SessionUpdated(title=renamed[1], renamed=True)] if renamed else []

    def before_ending(self, last: list[Body]) -> list[Body]:
        """Holds back the end of a command's run, until what the command changed is known."""
        command, self.command = self.command, []
        if not command:
            return last
        self._control.ask("get_settings", then=lambda settings, _: self.changes(settings, command) + last)
        return []

    def changes(self, settings: Fields, command: Sequence[str] = ()) -> list[Body]:
        """Returns the events for what has changed, given a reply to `get_settings`."""
        applied = fields_of(settings.get("applied"))
        news = self.observe_model(applied.get("model"), is_default=command == ["/model", "default"])
        effort = string_of(applied.get("effort")) or None
        # Another model may come with another default, which is not a choice.
        has_changed_alone = not news and effort != self._applied.get("effort", effort)
        is_chosen = has_changed_alone or command == ["/effort", effort]
        if effort and is_chosen and effort != self._effort:
            self._effort = effort
            news.append(SessionUpdated(session_config={"effort": effort}))
        if (is_on := applied.get(ULTRACODE)) != self._applied.get(ULTRACODE, is_on):
            news.append(Remember(ULTRACODE, is_on or None))
        self._applied = dict(applied)
        return news

    async def _read(self) -> None:
        with suppress(ProviderError):
            self._applied = dict(fields_of((await self._control.request("get_settings")).get("applied")))

    def _own_model(self) -> str | None:
        """Returns the model that the user has chosen outside this session, which `default` would ignore."""
        return self._launch.env.get("ANTHROPIC_MODEL") or self._permissions.own.model


def info_from(reply: Fields, declared: ProviderInfo) -> ProviderInfo:
    options = shapes.SessionOptions(
        models=[_model(model) for model in reply.get("models", ())] or declared.options["models"],
        sessionConfig=declared.options["sessionConfig"],
        commands=commands_in(reply),
    )
    auth = _auth(reply["account"]) if "account" in reply else declared.auth
    account = _account(reply.get("account", {}))
    return ProviderInfo(declared.capabilities, options, auth, reply.get("claude_code_version"), account)


def commands_in(listing: Fields) -> list[shapes.SlashCommand]:
    return [slash_command(command, command.get("argumentHint")) for command in listing.get("commands", ())]


def aliases_in(reply: Fields) -> dict[str, str]:
    listed = [model for model in reply.get("models", ()) if model["value"] != "default"]
    return {model.get("resolvedModel", model["value"]): model["value"] for model in listed}


def _model(listed: Fields) -> shapes.Model:
    model = shapes.Model(id=listed["value"], name=listed.get("displayName") or listed["value"])
    if listed["value"] == "default":
        model["default"] = True
    if description := listed.get("description"):
        model["description"] = description
    model["efforts"] = listed.get("supportedEffortLevels", [])
    return model


def _auth(account: Fields) -> shapes.Auth:
    if account.get("apiProvider", "firstParty") != "firstParty":
        return shapes.Auth(status="unknown")  # A cloud's credentials show only when they are used.
    if account.get("tokenSource") == "none" and not account.get("apiKeySource"):
        return shapes.Auth(status="required", hint=LOGIN_HINT, command=LOGIN_COMMAND)
    return shapes.Auth(status="ok", command=LOGIN_COMMAND)


def _account(told: Fields) -> shapes.Account | None:
    sources = map(told.get, ("email", "organization", "apiKeySource", "tokenSource", "apiProvider"))
    label = next((source for source in sources if source not in (None, "none", "firstParty")), None)
    return without_absent(label=label or None, plan=told.get("subscriptionType") or None) or None
