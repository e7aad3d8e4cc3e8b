"""Builds what Claude Code is sent: its command line, MCP servers and prompts, with their `native` parts."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Final, NamedTuple

from eyrie_trio.protocol.events import Notice
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers.claude.rules import PERMISSION_MODES
from eyrie_trio.providers.common.approvals import cannot_deny
from eyrie_trio.providers.common.jsonrpc import Fields, fields_of
from eyrie_trio.providers.common.lines import Base64
from eyrie_trio.providers.common.native import CONVERSATION, MODE, STREAM, NativeRules, flags_in, refuse
from eyrie_trio.providers.common.tool_server import SERVER_NAME, check_name_is_free
from eyrie_trio.providers.contract import File, Image, Launch, Prompt, Resource
from eyrie_trio.text import first_few

ENVIRONMENT: Final = {
    "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1",
    "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1",  # The default model has no to-do list without it.
}

# In plan mode, Claude Code would otherwise let a model decide on commands, in place of the user.
SETTINGS: Final = {"useAutoModeDuringPlan": False}

_HOOKS: Final = ("PreToolUse", "PostToolUse", "PostToolUseFailure", "PostToolBatch", "Stop")

# A client may answer after a restart of its app, so a call neither times out nor moves to the background.
_TOOL_SERVER: Final = {"type": "sdk", "timeout": 2**31 - 1, "disableAutoBackground": True}

_ARGUMENTS: Final = (
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--verbose",
    "--include-partial-messages",
    "--permission-prompt-tool=stdio",
    "--thinking-display=summarized",
    "--forward-subagent-text",
    "--include-hook-events",
    "--replay-user-messages",  # Only the echo of a prompt shows that Claude Code has dropped an image.
)
_COMMAND: Final = re.compile(r"/[^\s/]+(\s|$)")

_SPACES: Final = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"  # JavaScript's `\s`.
_NAME_CHARS_MAX: Final = 1024
_ANY_MENTION: Final = re.compile(rf'@(?=("[^"]+"|[^{_SPACES}]{{1,{_NAME_CHARS_MAX}}}))')
_MENTION: Final = re.compile(rf"(?<![!-~]){_ANY_MENTION.pattern}")  # After a space, or a sign such as `。`.
_UP_TO_LAST_WORD: Final = re.compile(r"\A.*\w", re.ASCII | re.DOTALL)
_NOTE: Final = "[Some files that this message names were not attached. Read those that you need.]"
_PATHS_NAMED: Final = 5

_NATIVE: Final = NativeRules(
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
_REFUSED_EVENTS: Final = {"it may hold keys and secret answers": "control_response*"}
_REFUSED_SETTINGS: Final = {
    "it would replace rules that the daemon has set": "permissions sandbox useAutoModeDuringPlan"
}


def check_options(options: AgentOptions) -> None:
    native, args = options.native, options.native.get("args", [])
    _NATIVE.check_options(native)
    # `-pc` is two flags.
    letters = [f"-{letter}" for arg in args if re.fullmatch(r"-[a-zA-Z]+", arg) for letter in arg[1:]]
    refuse("native.args", letters, _NATIVE.args)
    refuse("native.args", args[:1], {"it would be taken for a prompt or a subcommand": "[!-]*"})
    refuse("native.events", native.get("events", ()), _REFUSED_EVENTS)
    if options.instructions:
        clash = {"the session's instructions would take its place": "--append-system-prompt*"}
        refuse("native.args", flags_in(native), clash)
    if options.limits:
        no_hooks = {"it turns off the hooks that enforce limits": "--bare CLAUDE_CODE_SIMPLE"}
        refuse("native.args", args, no_hooks)
        refuse("env", options.env, no_hooks)
    require_hooks(options, (), options.env)
    check_name_is_free(options)


def require_hooks(options: AgentOptions, args: Sequence[str], env: Mapping[str, str]) -> None:
    is_bare = "--bare" in (*args, *options.native.get("args", ())) or env.get("CLAUDE_CODE_SIMPLE")
    if is_bare and options.policy.get("deny"):
        raise cannot_deny("Claude Code", "--bare and CLAUDE_CODE_SIMPLE turn its hooks off")


def check_request(method: str, params: Mapping[str, Any]) -> None:
    _NATIVE.check_method(method)
    if method == "apply_flag_settings" and isinstance(params.get("settings"), dict):
        refuse("params.settings", params["settings"], _REFUSED_SETTINGS)


def arguments(launch: Launch) -> list[str]:
    """Writes each value as `--flag=value`, so that no value can be taken for a flag."""
    args = [*_ARGUMENTS, f"--permission-mode={PERMISSION_MODES[launch.options.mode]}"]
    if model := launch.options.model:
        args.append(f"--model={model}")
    if effort := effort_of(launch.options):
        args.append(f"--effort={effort}")
    if not launch.trusted:
        args.append("--setting-sources=user")  # There is no trust prompt: hooks would just run.
    if launch.resume:
        args.append(f"--resume={launch.resume.provider_session_id}")
        if launch.resume.fork_at:
            entry = launch.resume.fork_at.partition("/")[0]  # The rest is the to-do list.
            args += ["--fork-session", f"--resume-session-at={entry}"]
    if launch.options.ephemeral:
        args.append("--no-session-persistence")
    return args + launch.options.native.get("args", [])


def effort_of(options: AgentOptions) -> str | None:
    return str(effort) if (effort := options.session_config.get("effort")) else None


def command_text(prompt: Prompt) -> str | None:
    """Returns the user's words, if they begin with a slash command."""
    words = "\n".join(part for part in prompt if isinstance(part, str)).lstrip()
    return words if _COMMAND.match(words) else None


def start_request(launch: Launch) -> Fields:
    """Returns the fields of the `initialize` request."""
    options = launch.options
    fields: Fields = {"hooks": {event: [{"hookCallbackIds": [event]}] for event in _HOOKS}}
    fields["askWhenAutoModeCannotCheck"] = True  # Behind a gateway, `auto` would refuse every call.
    if options.instructions or options.native:
        fields["systemPromptSnapshot"] = False  # Otherwise a resume keeps the first system prompt.
    fields |= options.native.get("start", {})
    if options.instructions:
        appended = fields.get("appendSystemPrompt", "")
        fields["appendSystemPrompt"] = f"{options.instructions}\n\n{appended}".strip()
    if launch.turn.output_schema is not None:
        fields["jsonSchema"] = launch.turn.output_schema
    return fields


def user_line(uuid: str, prompt: Prompt) -> Fields:
    # `/commands` and `@files` are looked for in the last block, which must not be an attached file's text.
    parts = sorted(prompt, key=lambda part: not isinstance(part, Resource))
    if command := command_text(prompt):
        parts = [*(part for part in parts if not isinstance(part, str)), command]
    message = {"role": "user", "content": [_block(part) for part in parts if part]}
    line: Fields = {"type": "user", "uuid": uuid, "parent_tool_use_id": None, "message": message}
    if all(isinstance(part, Resource) for part in parts if part):
        line["client_composed"] = True
    return line


def _block(part: str | Image | Resource) -> Fields:
    if isinstance(part, Image):
        return {"type": "image", "source": _encoded(part.data, part.mime_type)}
    if isinstance(part, File) and part.data.startswith(b"%PDF-"):
        return {"type": "document", "source": _encoded(part.data, "application/pdf"), "title": part.name}
    return {"type": "text", "text": part if isinstance(part, str) else part.as_text()}


def _encoded(data: bytes, mime_type: str) -> Fields:
    return {"type": "base64", "media_type": mime_type, "data": Base64(data)}


def mcp_config(options: AgentOptions) -> Fields:
    servers: Fields = {
        server["name"]: {"type": "http" if "url" in server else "stdio"}
        | {key: value for key, value in server.items() if key != "name"}
        for server in options.mcp_servers
    }
    if options.tools:
        servers[SERVER_NAME] = _TOOL_SERVER | {"name": SERVER_NAME}
    # These replace the servers that `initialize` was given.
    return fields_of(options.native.get("start", {}).get("mcpServers")) | servers


class Mention(NamedTuple):
    """A file that a prompt names as `@path`. Claude Code attaches it without asking, wherever it is.

    So a file that needs approval to be read is withheld. The model can then ask to read it.
    """

    position: int
    text: str  # What follows the `@`.
    path: str


def find_mentions(text: str, bases: Sequence[str], home: Path, is_command: bool) -> list[Mention]:
    """Finds mentions of files that exist, and errs towards finding one. Relative paths start at `bases`."""

    @cache
    def paths_of(named: str) -> list[str]:
        if len(named) == _NAME_CHARS_MAX:  # The rest is unread, and may lead anywhere.
            return [f"{named[:40]}…"]
        names = [re.sub(r"^~(?=$|[/\\])", lambda _: str(home), name) for name in _readings(named)]
        paths = {os.path.normpath(os.path.join(base, name)) for name in names for base in bases}
        return sorted(filter(_may_exist, paths))

    # A command may take its arguments out of their quotes, so there any `@` may begin a mention.
    matches = (_ANY_MENTION if is_command else _MENTION).finditer(text)
    return [Mention(found.start(), found[1], path) for found in matches for path in paths_of(found[1])]


def _readings(text: str) -> set[str]:
    """A name may be in quotes, and may be followed by punctuation or by lines, as in `#L10`."""
    names = {text.strip("\"'"), *_UP_TO_LAST_WORD.findall(text)}
    return {part.strip() for name in names for part in (name, name.partition("#")[0])} - {""}


def _may_exist(path: str) -> bool:
    """A Windows network share is not looked at, since that would log in to its host."""
    return Path(path).drive.startswith("\\\\") or os.path.exists(path)


def is_folder_in(path: str, folders: Sequence[str]) -> bool:
    if not any(map(Path(path).is_relative_to, folders)) or not os.path.isdir(path):
        return False
    return any(Path(path).resolve().is_relative_to(Path(folder).resolve()) for folder in folders)


def withhold_mentions(
    blocks: list[Fields], mentions: Sequence[Mention], paths: Collection[str], *, is_command: bool
) -> Notice:
    """Edits a prompt so that these paths are not attached. Claude Code searches only the last block."""
    positions = {mention.position for mention in mentions if mention.path in paths}
    if is_command:  # It has to stay the last block.
        last = blocks[-1]
        last["text"] = re.sub("@", lambda at: " " if at.start() in positions else "@", last["text"])
    else:
        kept = {f"@{it.text}" for it in mentions if it.position not in positions and "@" not in it.text}
        blocks.append({"type": "text", "text": " ".join([_NOTE, *sorted(kept)])})
    named = first_few(sorted(paths), _PATHS_NAMED)
    text = f"The prompt names {named} with @. That was not attached, so the agent has to ask to read it."
    return Notice("warning", "input.skipped", text)
