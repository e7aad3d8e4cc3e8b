"""An agent's profile, which lists how it differs from plain ACP, and helpers for building one."""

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
_PLACEHOLDER: Final = re.compile(rf"{_STRING}|{{(?:env|file):[^}}]*}}")  # OpenCode allows these.
_COMMENT: Final = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA: Final = re.compile(rf"{_STRING}|,(?=\s*[]}}])")


class Trust(NamedTuple):
    """The repository's files that the agent may not load until the project is trusted."""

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
    """An agent that is not built in gets the defaults."""

    env: Mapping[str, str] = {}
    """Variables that enforce the mode and the project's trust. They override all others."""
    args: Sequence[str] = ()
    handled_options: Sequence[str] = ()
    """The session's options that `env` and `args` take care of, by wire name."""
    login_command: str | None = None
    login_hint: str = "Log in with the agent's own program, or give it a key with provider.update."
    trust: Trust | None = None
    stops_commands: bool = False
    """The agent ends a cancelled turn's commands itself, which `codex-acp` does not."""

    never_asks: bool = False
    """The agent has no approvals, whatever the mode."""
    asking_mode: str | None = None
    """The agent's mode for `ask`, and for `acceptEdits` and `full`, whose approvals we give ourselves."""
    full_mode: str | None = None
    """The agent's mode for `full`, if it would otherwise refuse work that cannot ask for approval."""
    equivalent_modes: Mapping[str, str] = {}
    """Maps the agent's modes to ours, for when it switches by itself."""
    launch_modes: Sequence[str] = ()
    """Our modes that the agent can enter or leave only by restarting."""
    switches_mid_turn: bool = False
    rule_asks_about: Callable[[Edit], bool] = lambda _edit: False
    """Whether a rule of the user's may have caused the request. If so, `acceptEdits` does not answer it."""
    rule_asks_about_tool: Callable[[str, str, bool], bool] = lambda _tool, _command, _offers_always: False
    """The same for any other call, which a policy's `allow` then does not answer."""
    bypasses_deny: str | None = "it may run some commands without asking"
    """Why the agent might not ask about a command or an edit that the policy denies, if it might not."""

    session_options: Sequence[str] = ()
    """The "always" options that end with the process. Any other may write to the user's settings."""
    all_edits_option: str | None = None
    """The "allow all edits" option. We apply it ourselves, as an untrusted agent refuses to change mode."""
    plan_option_modes: Mapping[str, str] = {}

    tool_name_in: Literal["title", "id"] | None = None
    plan_tool: str | None = None
    todo_tool: str | None = None
    question_tool: str | None = None
    agent_tool: str | None = None
    command_in_title_of: str | None = None
    """A tool that reports no input, and whose title is its command."""

    unknown_session: re.Pattern[str] | None = None
    """The error message for a lost conversation, if the agent has no code for that and no `session/list`."""
    delete_args: Sequence[str] = ()
    """Arguments that replace `acp` to delete an empty conversation, if there is no `session/delete`."""
    replays_before_reply: bool = False
    forgets_resources: bool = False
    """The agent stores only a prompt's text, so a resume would lose an attached transcript."""
    unlisted_commands: Sequence[str] | None = None
    """Commands that work but are not listed. If set, the agent ignores a prompt with an unknown command."""
    terminal_commands: Sequence[str] = _USUAL_COMMANDS.split()
    """The commands of the agent's own terminal, which it would send to the model unless it lists them."""
    hidden_commands: Sequence[str] = ()
    """Commands that the agent lists, but that work properly only in its own terminal."""

    idle_requests: Mapping[str, Mapping[str, object]] = {}
    """Replies to requests that the agent makes of every client, and that need no action."""
    mode_echo: re.Pattern[str] | None = None
    """Message text that only reports the new mode."""
    retry_thought: re.Pattern[str] | None = None
    """Reasoning text that only reports a retry."""
    has_thought_subjects: bool = False
    counts_last_call_only: bool = False
    """The agent reports a turn's tokens only for its last call to the model."""


def folder_args(launch: Launch) -> list[str]:
    """Passes `additionalDirs` to Gemini CLI or Qwen Code, which would split a path at a comma."""
    folders = launch.options.additional_dirs
    if any("," in folder for folder in folders):
        message = f"{launch.program.name} cannot take additionalDirs that have a comma in their path."
        raise EyrieError("provider.unsupported", message)
    return [f"--include-directories={folder}" for folder in folders]


def parse_settings(text: str, source: object) -> Fields:
    """Parses JSON with comments and trailing commas. Bad settings stop the start, as they may hold a rule."""
    text = _PLACEHOLDER.sub(lambda found: found[1] or "null", _COMMENT.sub(r"\1", text))
    try:
        settings = orjson.loads(_TRAILING_COMMA.sub(r"\1", text).strip() or "{}")
    except ValueError as error:
        raise EyrieError("provider.failed", f"{source} must be JSON: {error}.") from None
    if not isinstance(settings, dict):
        raise EyrieError("provider.failed", f"{source} must be a JSON object.")
    return settings


def read_settings(path: Path) -> Fields:
    return parse_settings(read_text(path), path)


def read_text(path: Path) -> str:
    """Returns an empty text for a file that cannot be opened, since the agent cannot open it either."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    except OSError:
        return ""
