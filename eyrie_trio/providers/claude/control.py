"""Control requests: ours with their replies, and the answers to Claude Code's."""

import logging
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Final
from uuid import uuid4

from eyrie_trio.protocol.events import Body, Native
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.providers.common import tool_server
from eyrie_trio.providers.common.jsonrpc import Send, fields_of, string_of
from eyrie_trio.providers.common.native import CONVERSATION, MODE, STREAM, NativeRules, flags_in, refuse

Then = Callable[[dict[str, Any], str | None], list[Body]]
"""Is given a reply's body, which is empty if the request was refused, and then also the reason."""

_logger = logging.getLogger(__name__)

_DOOR: Final = NativeRules(
    args={
        STREAM: "-- -h -v --help --version --input-format --output-format --permission-prompt-tool "
        "--permission-prompts --sdk-url --bg --background --cloud --remote --remote-control --init-only "
        "--desktop --environment --tmux",
        CONVERSATION: "-c -r -w --continue --resume --resume-session-at --session-id --fork-session "
        "--from-pr --teleport --worktree",
        MODE: "--permission-mode --dangerously-skip-permissions --allow-dangerously-skip-permissions",
        "use the session's model": "--model",
        "use the session's effort": "--effort",
        "use ephemeral": "--no-session-persistence",
        "use outputSchema": "--json-schema",
        "trust the project instead": "--setting-sources",
    },
    start={
        STREAM: "subtype hooks supportedDialogKinds",
        "use tools": "sdkMcpServers",
        "use outputSchema": "jsonSchema",
        "put --settings in native.args": "settings",
    },
    turn={STREAM: "type uuid message parent_tool_use_id session_id shouldQuery"},
    methods={
        STREAM: "initialize user can_use_tool hook_callback mcp_message remote_control",
        CONVERSATION: "rewind_conversation set_cwd",
        MODE: "set_permission_mode",
        "use the session's model": "set_model",
        "use turn.interrupt": "interrupt cancel_async_message",
        "use session.close": "end_session",
        "use mcpServers": "mcp_set_servers",
    },
)
_EVENTS: Final = {"it may hold keys and secret answers": "control_response*"}
_SETTINGS: Final = {
    "it would replace rules that the daemon has set": "permissions sandbox useAutoModeDuringPlan"
}


class Control:
    def __init__(self, send: Send) -> None:
        self._send = send
        self._waiting: dict[str, Then] = {}

    def ask(self, subtype: str, fields: Mapping[str, Any] | None = None, then: Then | None = None) -> None:
        request_id = str(uuid4())
        if then:
            self._waiting[request_id] = then
        request = {**(fields or {}), "subtype": subtype}
        self._send({"type": "control_request", "request_id": request_id, "request": request})

    def hear(self, line: dict[str, Any]) -> list[Body]:
        """A reply is never kept raw: it may hold the user's address, or keys from their settings."""
        reply = fields_of(line.get("response"))
        if not (then := self._waiting.pop(string_of(reply.get("request_id")), None)):
            return [NoRaw()]
        error = str(reply.get("error")) if reply.get("subtype") == "error" else None
        try:
            return [NoRaw(), *then(fields_of(reply.get("response")), error)]
        except Exception:  # A run's ending, or a hook's verdict, may be waiting for it.
            _logger.exception("A reply could not be read")
            return [NoRaw(), *then({}, "its reply could not be read")]

    def reply(self, request_id: str, body: Mapping[str, Any]) -> None:
        self._respond({"subtype": "success", "request_id": request_id, "response": body})

    def refuse(self, request_id: str, reason: str) -> None:
        self._respond({"subtype": "error", "request_id": request_id, "error": reason})

    def _respond(self, response: dict[str, Any]) -> None:
        self._send({"type": "control_response", "response": response})


# The native door: what may not pass it, because the daemon's hold on Claude Code rests on it.


def check_options(options: AgentOptions) -> None:
    native, args = options.native, options.native.get("args", [])
    _DOOR.check_options(native)
    # `-pc` is two flags.
    letters = [f"-{letter}" for arg in args if re.fullmatch(r"-[a-zA-Z]+", arg) for letter in arg[1:]]
    refuse("native.args", letters, _DOOR.args)
    refuse("native.args", args[:1], {"it would be taken for a prompt or a subcommand": "[!-]*"})
    refuse("native.events", native.get("events", ()), _EVENTS)
    if options.instructions:
        clash = {"the session's instructions would take its place": "--append-system-prompt*"}
        refuse("native.args", flags_in(native), clash)
    if options.limits:
        no_hooks = {"it turns off the hooks that enforce limits": "--bare CLAUDE_CODE_SIMPLE"}
        refuse("native.args", args, no_hooks)
        refuse("env", options.env, no_hooks)
    tool_server.check_name_is_free(options)


def check_request(method: str, params: Mapping[str, Any]) -> None:
    _DOOR.check_method(method)
    if method == "apply_flag_settings" and isinstance(params.get("settings"), dict):
        refuse("params.settings", params["settings"], _SETTINGS)


def events_in(line: dict[str, Any], wanted: Collection[str]) -> list[Body]:
    """A line is named by its subtype, by its type, or by both, as in `system/init`."""
    kind, subtype = line.get("type"), line.get("subtype")
    name = next((name for name in (f"{kind}/{subtype}", subtype, kind) if name in wanted), None)
    return [Native(name, line)] if name else []
