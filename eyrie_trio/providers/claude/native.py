"""The native door: what may not pass it, because the daemon's hold on Claude Code rests on it."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Final

from eyrie_trio.protocol.errors import invalid
from eyrie_trio.protocol.events import Body, Native
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers.claude.tools import CLIENT_SERVER


def _by_name(names_by_reason: Mapping[str, str]) -> dict[str, str]:
    return {name: reason for reason, names in names_by_reason.items() for name in names.split()}


_STREAM: Final = "it would break the daemon's hold on the stream"
_CONVERSATION: Final = "the daemon chooses the conversation and its folder"
_MODE: Final = "use the session's mode"

_FLAGS: Final = _by_name(
    {
        _STREAM: "-- -h -v --help --version --input-format --output-format --permission-prompt-tool "
        "--permission-prompts --sdk-url --bg --background --cloud --remote --remote-control --init-only",
        _CONVERSATION: "-c -r -w --continue --resume --resume-session-at --session-id --fork-session "
        "--from-pr --teleport --worktree",
        _MODE: "--permission-mode --dangerously-skip-permissions --allow-dangerously-skip-permissions",
        "use the session's model": "--model",
        "use the session's effort": "--effort",
        "use ephemeral": "--no-session-persistence",
        "use outputSchema": "--json-schema",
        "trust the project instead": "--setting-sources",
    }
)
_START_FIELDS: Final = _by_name(
    {
        _STREAM: "subtype hooks supportedDialogKinds",
        "use tools": "sdkMcpServers",
        "use outputSchema": "jsonSchema",
        "put --settings in native.args": "settings",
    }
)
_TURN_FIELDS: Final = _by_name({_STREAM: "type uuid message parent_tool_use_id session_id shouldQuery"})
_EVENTS: Final = _by_name({"it may hold keys and secret answers": "control_response"})
_REQUESTS: Final = _by_name(
    {
        _STREAM: "initialize user can_use_tool hook_callback mcp_message remote_control",
        _CONVERSATION: "rewind_conversation set_cwd",
        _MODE: "set_permission_mode",
        "use the session's model": "set_model",
        "use turn.interrupt": "interrupt cancel_async_message",
        "use session.close": "end_session",
        "use mcpServers": "mcp_set_servers",
    }
)
_SETTINGS: Final = _by_name(
    {"it would replace rules that the daemon has set": "permissions sandbox useAutoModeDuringPlan"}
)


def check_options(options: AgentOptions) -> None:
    native, args = options.native, options.native.get("args", [])
    flags = [arg.partition("=")[0] for arg in args]
    # `-pc` is two flags.
    flags += [f"-{letter}" for arg in args if re.fullmatch(r"-[a-zA-Z]+", arg) for letter in arg[1:]]
    _refuse("native.args", flags, _FLAGS)
    if args and not args[0].startswith("-"):
        _refuse("native.args", args[:1], {args[0]: "it would be taken for a prompt or a subcommand"})
    _refuse("native.start", native.get("start", ()), _START_FIELDS)
    _refuse("native.turn", native.get("turn", ()), _TURN_FIELDS)
    _refuse("native.events", native.get("events", ()), _EVENTS)
    if options.tools:
        names = [server["name"] for server in options.mcp_servers]
        _refuse("mcpServers", names, {CLIENT_SERVER: "the session's tools are served under that name"})


def check_request(method: str, params: Mapping[str, Any]) -> None:
    _refuse("method", [method], _REQUESTS)
    if method == "apply_flag_settings" and isinstance(params.get("settings"), dict):
        _refuse("params.settings", params["settings"], _SETTINGS)


def events_in(line: dict[str, Any], wanted: Collection[str]) -> list[Body]:
    """A line is named by its subtype, by its type, or by both, as in `system/init`."""
    kind, subtype = line.get("type"), line.get("subtype")
    name = next((name for name in (f"{kind}/{subtype}", subtype, kind) if name in wanted), None)
    return [Native(name, line)] if name else []


def _refuse(field: str, names: Iterable[str], reasons: Mapping[str, str]) -> None:
    for name in names:
        if name in reasons:
            raise invalid(field, f"may not have {name}: {reasons[name]}")
