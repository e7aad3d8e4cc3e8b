"""The native door: what may go through it, and which of the agent's messages come back."""

from collections.abc import Collection, Iterable
from typing import Final

from eyrie_trio.protocol.errors import invalid
from eyrie_trio.protocol.events import Body, Native
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers.acp.client_tools import SERVER_NAME
from eyrie_trio.providers.jsonrpc import Fields, fields_of

_OUR_METHODS: Final = (
    "initialize",
    "session/new",
    "session/load",
    "session/resume",
    "session/fork",
    "session/close",
    "session/delete",
    "session/prompt",
    "session/cancel",
    "session/set_mode",
    "session/set_model",
    "session/set_config_option",
)
_OUR_FLAGS: Final = (
    "--acp",
    "--no-acp",
    "--prompt",
    "--prompt-interactive",
    "--input-format",
    "--output-format",
    "--resume",
    "--continue",
)
_OUR_START: Final = ("sessionId", "cwd", "mcpServers", "additionalDirectories")
_OUR_TURN: Final = ("sessionId", "prompt")


def check_options(options: AgentOptions) -> None:
    native = options.native
    _refuse("native.args", (arg.partition("=")[0] for arg in native.get("args", ())), _OUR_FLAGS)
    _refuse("native.start", native.get("start", ()), _OUR_START)
    _refuse("native.turn", native.get("turn", ()), _OUR_TURN)
    if options.tools:
        _refuse("mcpServers", (server["name"] for server in options.mcp_servers), [SERVER_NAME])


def check_method(method: str) -> None:
    _refuse("method", [method], _OUR_METHODS)


def events_in(message: Fields, wanted: Collection[str]) -> list[Body]:
    """A message is named by its method, and an update also by its kind."""
    params = message.get("params")
    kind = fields_of(fields_of(params).get("update")).get("sessionUpdate")
    name = next((name for name in (kind, message.get("method")) if name in wanted), None)
    return [Native(name, params)] if name else []


def _refuse(field: str, given: Iterable[str], ours: Collection[str]) -> None:
    for name in given:
        if name in ours:
            raise invalid(field, f"must not have {name}, which is the daemon's own to use")
