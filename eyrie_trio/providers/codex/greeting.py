"""The start of the handshake, which tells what this Codex offers. It calls no model."""

import re
import shlex
from typing import Final, NamedTuple

from eyrie_trio import __version__
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.providers import versions
from eyrie_trio.providers.codex import own_settings
from eyrie_trio.providers.codex.errors import LOGIN_HINT
from eyrie_trio.providers.contract import Launch, Program
from eyrie_trio.providers.jsonrpc import Fields, JsonRpc

_ACCOUNT_LABELS: Final = {"apiKey": "API key", "amazonBedrock": "Amazon Bedrock", "gcp": "Google Cloud"}


class Greeting(NamedTuple):
    version: str | None
    auth: shapes.Auth
    account: shapes.Account | None
    catalogue: list[Fields]
    own: Fields
    """The user's own configuration, which fills in what the session leaves unset."""


async def greet(rpc: JsonRpc, launch: Launch) -> Greeting:
    client = {"name": "eyrie", "title": "Eyrie", "version": __version__}
    # Plan mode and ending a command are both among the experimental methods.
    hello = await ask(rpc, "initialize", {"clientInfo": client, "capabilities": {"experimentalApi": True}})
    reported = re.match(r"[^/]*/(\S+)", hello.get("userAgent", ""))
    version = await versions.require(launch, reported[1] if reported else None)
    rpc.notify("initialized", {})

    login = await ask(rpc, "account/read", {})
    own = await read_own_settings(rpc, launch)
    catalogue = await _list_models(rpc)
    if not own.get("model"):
        own["model"] = next((model["id"] for model in catalogue if model["isDefault"]), None)
    return Greeting(version, _auth(login, launch.program), _account(login.get("account")), catalogue, own)


async def read_own_settings(rpc: JsonRpc, launch: Launch) -> Fields:
    project = {"cwd": launch.cwd, "includeLayers": True} if launch.trusted else {}
    own = own_settings.with_project_layers(await ask(rpc, "config/read", project))
    if not launch.trusted:
        own = own_settings.with_distrust(own, launch.cwd)
    return own_settings.with_overrides(own, launch.options.native.get("start", {}).get("config"))


async def ask(rpc: JsonRpc, method: str, params: Fields) -> Fields:
    """The reply is not kept raw: it may hold the user's address, or keys from their configuration."""
    return await rpc.request(method, params, lambda _result: [NoRaw()])


async def _list_models(rpc: JsonRpc) -> list[Fields]:
    page = await ask(rpc, "model/list", {})
    catalogue: list[Fields] = page["data"]
    while cursor := page.get("nextCursor"):
        page = await ask(rpc, "model/list", {"cursor": cursor})
        catalogue += page["data"]
    return catalogue


def _auth(login: Fields, program: Program) -> shapes.Auth:
    auth = shapes.Auth(status="ok", command=shlex.join([program.executable, *program.args, "login"]))
    if login.get("requiresOpenaiAuth") and not login.get("account"):
        auth["status"], auth["hint"] = "required", LOGIN_HINT
    return auth


def _account(stored: Fields | None) -> shapes.Account | None:
    if not stored:
        return None
    kind: str = stored["type"]
    account = shapes.Account(label=stored.get("email") or _ACCOUNT_LABELS.get(kind, kind))
    if plan := stored.get("planType"):
        account["plan"] = plan
    return account
