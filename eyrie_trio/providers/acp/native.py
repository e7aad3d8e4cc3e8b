"""The native door: what may go through it, and which of the agent's messages come back."""

from collections.abc import Collection
from typing import Final

from eyrie_trio.protocol.events import Body, Native
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers import tool_server
from eyrie_trio.providers.jsonrpc import Fields, fields_of
from eyrie_trio.providers.native import CONVERSATION, STREAM, TURNS, Door

_DOOR: Final = Door(
    args={
        STREAM: "--acp --no-acp --input-format --output-format",
        TURNS: "--prompt --prompt-interactive",
        CONVERSATION: "--resume --continue",
    },
    start={CONVERSATION: "sessionId cwd", "use the session's option": "mcpServers additionalDirectories"},
    turn={TURNS: "sessionId prompt"},
    methods={
        STREAM: "initialize",
        CONVERSATION: "session/new session/load session/resume session/fork session/close session/delete",
        TURNS: "session/prompt session/cancel",
        "use session.update": "session/set_mode session/set_model session/set_config_option",
    },
)
check_method: Final = _DOOR.check_method


def check_options(options: AgentOptions) -> None:
    _DOOR.check_options(options.native)
    tool_server.check_name_is_free(options)


def events_in(message: Fields, wanted: Collection[str]) -> list[Body]:
    """A message is named by its method, and an update also by its kind."""
    params = message.get("params")
    kind = fields_of(fields_of(params).get("update")).get("sessionUpdate")
    name = next((name for name in (kind, message.get("method")) if name in wanted), None)
    return [Native(name, params)] if name else []
