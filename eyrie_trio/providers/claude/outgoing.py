"""What Claude Code is told: its command line, its prompts and its MCP servers."""

import os
import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Final, NamedTuple

from eyrie_trio.protocol.events import Body, Notice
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

_SPACES: Final = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"  # JavaScript's `\s`.
_NAME_CHARS_MAX: Final = 1024
_ANY_MENTION: Final = re.compile(rf'@(?=("[^"]+"|[^{_SPACES}]{{1,{_NAME_CHARS_MAX}}}))')
_MENTION: Final = re.compile(rf"(?<![!-~]){_ANY_MENTION.pattern}")  # After a space, or a sign such as `。`.
_UP_TO_LAST_WORD: Final = re.compile(r"\A.*\w", re.ASCII | re.DOTALL)
_NOTE: Final = "[Some files that this message names were not attached. Read those that you need.]"
_PATHS_NAMED: Final = 5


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


# MERGED: Files that a prompt names as `@path`. Claude Code attaches them without asking, wherever they are.
# MERGED: A file whose reading needs approval is kept from being attached. The model can then ask to read it.


class Mention(NamedTuple):
    position: int
    text: str  # What follows the `@`.
    path: str


def find_mentions(text: str, bases: Sequence[str], home: Path, is_command: bool) -> list[Mention]:
    """The mentions of files that exist, erring towards finding one. Relative paths start at `bases`."""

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


def withhold(
    blocks: list[dict[str, Any]], mentions: Sequence[Mention], paths: Collection[str], *, is_command: bool
) -> list[Body]:
    """Changes a prompt's blocks so that these paths are not attached. Only the last block is searched."""
    positions = {mention.position for mention in mentions if mention.path in paths}
    if is_command:  # It has to stay the last block.
        blocks[-1]["text"] = re.sub(
            "@", lambda at: " " if at.start() in positions else "@", blocks[-1]["text"]
        )
    else:
        kept = {f"@{it.text}" for it in mentions if it.position not in positions and "@" not in it.text}
        blocks.append({"type": "text", "text": " ".join([_NOTE, *sorted(kept)])})
    named = ", ".join(sorted(paths)[:_PATHS_NAMED]) + (" and more" if len(paths) > _PATHS_NAMED else "")
    text = f"The prompt names {named} with @. That was not attached, so the agent has to ask to read it."
    return [Notice("warning", "input.skipped", text)]
