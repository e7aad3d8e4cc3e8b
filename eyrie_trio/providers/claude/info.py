"""What Claude Code offers: what is known beforehand, and what its reply to `initialize` adds."""

from typing import Final

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.scalars import without_absent
from eyrie_trio.providers.common.jsonrpc import Fields
from eyrie_trio.providers.contract import (
    ALL_MODES,
    FULL_CAPABILITIES,
    ProviderInfo,
    choices_of,
    mode_field,
    slash_command,
)

_LOGIN_COMMAND: Final = "claude auth login"
LOGIN_HINT: Final = f"Run `{_LOGIN_COMMAND}`, or set ANTHROPIC_API_KEY."

_EFFORTS: Final = {"low": "Low", "medium": "Medium", "high": "High", "xhigh": "Very high", "max": "Maximum"}
_EFFORT_FIELD: Final = shapes.ConfigField(
    id="effort", name="Reasoning effort", type="select", choices=choices_of(_EFFORTS)
)

DECLARED: Final = ProviderInfo(
    FULL_CAPABILITIES | {"controls": ["compact"]},
    shapes.SessionOptions(
        models=[
            shapes.Model(id="default", name="Default", default=True),
            shapes.Model(id="opus", name="Opus"),
            shapes.Model(id="sonnet", name="Sonnet"),
            shapes.Model(id="haiku", name="Haiku"),
        ],
        sessionConfig=[mode_field(ALL_MODES), _EFFORT_FIELD],
        commands=[],
    ),
    shapes.Auth(status="unknown", command=_LOGIN_COMMAND),
)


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
        return shapes.Auth(status="required", hint=LOGIN_HINT, command=_LOGIN_COMMAND)
    return shapes.Auth(status="ok", command=_LOGIN_COMMAND)


def _account(told: Fields) -> shapes.Account | None:
    sources = map(told.get, ("email", "organization", "apiKeySource", "tokenSource", "apiProvider"))
    label = next((source for source in sources if source not in (None, "none", "firstParty")), None)
    return without_absent(label=label or None, plan=told.get("subscriptionType") or None) or None
