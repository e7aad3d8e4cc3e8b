"""All that may be particular to an agent. One that is not built in gets the defaults."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Final, Literal, NamedTuple

import orjson

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.providers.common.jsonrpc import Fields
from eyrie_trio.providers.contract import Launch

_USUAL_COMMANDS: Final = "clear compact exit help login logout mcp model new quit resume review status undo"

_STRING: Final = r'("(?:\\.|[^"\\])*")'
_PLACEHOLDER: Final = re.compile(rf"{_STRING}|{{(?:env|file):[^}}]*}}")  # OpenCode's, outside a string.
_COMMENT: Final = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA: Final = re.compile(rf"{_STRING}|,(?=\s*[]}}])")


class Site(NamedTuple):
    """Where an agent is about to start. `scratch` is a private folder that lasts as long as its process."""

    launch: Launch
    env: Mapping[str, str]
    scratch: Path


class Trust(NamedTuple):
    """The repository's own files, which the agent is kept from until the project is trusted."""

    settings: Sequence[str]
    instructions: Sequence[str]
    stops_all_mcp: bool = False


class Edit(NamedTuple):
    """A file that the agent asks to change."""

    path: str
    old_text: str
    new_text: str
    offers_always: bool


class Profile(NamedTuple):
    env: Mapping[str, str] = {}
    """What keeps to the mode and to the project's trust. It outranks all other variables."""
    args: Sequence[str] = ()
    carries: Sequence[str] = ()
    """The session's options that `env` and `args` take care of, by wire name."""
    login_command: str | None = None
    login_hint: str = "Log in with the agent's own program, or give it a key with provider.update."
    trust: Trust | None = None
    stops_commands: bool = False
    """It ends a cancelled turn's commands itself. `codex-acp` does not."""

    never_asks: bool = False
    """It has no approvals at all, whatever the mode."""
    asking_mode: str | None = None
    """The agent's mode for `ask`, and for `acceptEdits` and `full`, whose approvals we give ourselves."""
    full_mode: str | None = None
    """Its mode for `full`, if it has work that cannot ask and so is refused."""
    like_modes: Mapping[str, str] = {}
    """Its modes that mean one of ours, for when it switches by itself."""
    launch_modes: Sequence[str] = ()
    """Our modes that it takes a new process to enter or to leave."""
    switches_mid_turn: bool = False
    rule_asks_about: Callable[[Edit], bool] = lambda _edit: False
    """Whether a rule of the user's may be why it asks, which `acceptEdits` must then not answer."""

    session_options: Sequence[str] = ()
    """The "always" options that end with the process. Any other may write to the user's settings."""
    all_edits_option: str | None = None
    """One of those that we honour ourselves. The agent would change mode, which it refuses if untrusted."""
    plan_option_modes: Mapping[str, str] = {}

    tool_name_in: Literal["title", "id"] | None = None
    plan_tool: str | None = None
    todo_tool: str | None = None
    question_tool: str | None = None
    agent_tool: str | None = None
    command_in_title_of: str | None = None
    """A tool that reports no input, and whose title is its command."""

    unknown_session: re.Pattern[str] | None = None
    """Its whole message for a conversation that is gone, if it has no code for that and cannot list them."""
    delete_args: Sequence[str] = ()
    """What deletes a conversation, in place of `acp`, if it lists empty ones and has no `session/delete`."""
    replays_before_reply: bool = False
    forgets_resources: bool = False
    """It keeps only a prompt's text for a resume, so an attached transcript would be lost."""
    unlisted_commands: Sequence[str] | None = None
    """Given if it ignores any other prompt that starts with a slash and is not a command that it listed."""
    terminal_commands: Sequence[str] = _USUAL_COMMANDS.split()
    """The slash commands of its own terminal, if it would pass one that it has not listed to the model."""
    hidden_commands: Sequence[str] = ()
    """Commands that it lists, but that work properly only in its own terminal."""

    idle_requests: Mapping[str, Mapping[str, object]] = {}
    """Requests that it makes of any client, and that ask for nothing to be done, with their replies."""
    mode_echo: re.Pattern[str] | None = None
    """Message text that only reports the new mode."""
    retry_thought: re.Pattern[str] | None = None
    """Reasoning text that only reports a retry."""
    has_thought_subjects: bool = False
    counts_last_call_only: bool = False
    """The tokens that it reports for a turn are only those of the last call to the model."""


def folder_args(site: Site) -> list[str]:
    """For Gemini CLI and its fork, Qwen Code. They split at commas, which would open another folder."""
    folders = site.launch.options.additional_dirs
    if any("," in folder for folder in folders):
        message = f"{site.launch.program.name} cannot take additionalDirs that have a comma in their path."
        raise EyrieError("provider.unsupported", message)
    return [f"--include-directories={folder}" for folder in folders]


# Reading an agent's own settings, which are JSON with comments and trailing commas.


def parse(text: str, source: object) -> Fields:
    """Settings that cannot be read may hold a rule, so the agent is not started without them."""
    text = _PLACEHOLDER.sub(lambda found: found[1] or "null", _COMMENT.sub(r"\1", text))
    try:
        settings = orjson.loads(_TRAILING_COMMA.sub(r"\1", text).strip() or "{}")
    except ValueError as error:
        raise EyrieError("provider.failed", f"{source} must be JSON: {error}.") from None
    if not isinstance(settings, dict):
        raise EyrieError("provider.failed", f"{source} must be a JSON object.")
    return settings


def read(path: Path) -> Fields:
    return parse(text_of(path), path)


def text_of(path: Path) -> str:
    """Nothing for a file that the agent cannot open either."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    except OSError:
        return ""
