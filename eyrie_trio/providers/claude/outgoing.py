"""What Claude Code is told: its command line, its prompts and its MCP servers."""

import re
from typing import Any, Final

from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.providers.claude.callbacks import HOOKS, SERVER_CONFIG
from eyrie_trio.providers.claude.rules import PERMISSION_MODES
from eyrie_trio.providers.common.jsonrpc import fields_of
from eyrie_trio.providers.common.lines import Base64
from eyrie_trio.providers.common.tool_server import SERVER_NAME
from eyrie_trio.providers.contract import File, Image, Launch, Prompt, Resource

ENVIRONMENT: Final = {
    "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1",
    "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1",  # The default model has no to-do list without it.
}

# In plan mode it would otherwise have a model decide on commands, in place of the user.
SETTINGS: Final = {"useAutoModeDuringPlan": False}

_ARGUMENTS: Final = (
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--verbose",
    "--include-partial-messages",
    "--permission-prompt-tool=stdio",
    "--thinking-display=summarized",
    "--forward-subagent-text",
    "--include-hook-events",
    "--replay-user-messages",  # Only the echo shows an image that it has dropped.
)
_COMMAND: Final = re.compile(r"/[^\s/]+(\s|$)")


def arguments(launch: Launch) -> list[str]:
    """Always as `--flag=value`, so that no value can be taken for a flag."""
    model = launch.options.model
    args = [*_ARGUMENTS, f"--permission-mode={PERMISSION_MODES[launch.options.mode]}"]
    if model:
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


def command_in(prompt: Prompt) -> str | None:
    """The user's words, if they begin with a slash command."""
    words = "\n".join(part for part in prompt if isinstance(part, str)).lstrip()
    return words if _COMMAND.match(words) else None


def start_request(launch: Launch) -> dict[str, Any]:
    """The fields of `initialize`."""
    options = launch.options
    fields: dict[str, Any] = {"hooks": HOOKS}
    if options.instructions or options.native:
        fields["systemPromptSnapshot"] = False  # Or it keeps its first one, whatever a later process is told.
    fields |= options.native.get("start", {})
    if options.instructions:
        fields["appendSystemPrompt"] = (
            f"{options.instructions}\n\n{fields.get('appendSystemPrompt', '')}".strip()
        )
    if launch.turn.output_schema is not None:
        fields["jsonSchema"] = launch.turn.output_schema
    return fields


def user_line(uuid: str, prompt: Prompt) -> dict[str, Any]:
    # `/commands` and `@files` are looked for in the last block, which must not be an attached file's text.
    parts = sorted(prompt, key=lambda part: not isinstance(part, Resource))
    if command := command_in(prompt):
        parts = [*(part for part in parts if not isinstance(part, str)), command]
    blocks = [_block(part) for part in parts if part]
    line: dict[str, Any] = {
        "type": "user",
        "uuid": uuid,
        "parent_tool_use_id": None,
        "message": {"role": "user", "content": blocks},
    }
    if all(isinstance(part, Resource) for part in parts if part):
        line["client_composed"] = True
    return line


def _block(part: str | Image | Resource) -> dict[str, Any]:
    if isinstance(part, Image):
        return {"type": "image", "source": _encoded(part.data, part.mime_type)}
    if isinstance(part, File) and part.data.startswith(b"%PDF-"):
        return {"type": "document", "source": _encoded(part.data, "application/pdf"), "title": part.name}
    return {"type": "text", "text": part if isinstance(part, str) else part.as_text()}


def _encoded(data: bytes, mime_type: str) -> dict[str, Any]:
    return {"type": "base64", "media_type": mime_type, "data": Base64(data)}


def mcp_config(options: AgentOptions) -> dict[str, Any]:
    servers: dict[str, Any] = {
        server["name"]: {
            "type": "http" if "url" in server else "stdio",
            **{key: value for key, value in server.items() if key != "name"},
        }
        for server in options.mcp_servers
    }
    if options.tools:
        servers[SERVER_NAME] = SERVER_CONFIG
    # These replace the servers that `initialize` was given.
    return fields_of(options.native.get("start", {}).get("mcpServers")) | servers
