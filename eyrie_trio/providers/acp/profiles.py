"""The built-in agents, and all that is particular to each. Any other agent gets the defaults."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Final, Literal, NamedTuple

from eyrie_trio.providers.acp import opencode
from eyrie_trio.providers.contract import Launch, Program

Variables = Mapping[str, str]


class Trust(NamedTuple):
    """How to keep an agent from the repository's own files, and which those are."""

    untrusted_env: Variables
    settings: Sequence[str]
    instructions: Sequence[str]
    trusted_env: Mapping[str, str] = {}
    stops_all_mcp: bool = False


class Profile(NamedTuple):
    login_hint: str = "Log in with the agent's own program, or give it a key with provider.update."
    trust: Trust | None = None

    asking_mode: str = "default"
    """The agent's mode for `ask`, and for `acceptEdits` and `full`, whose approvals we give ourselves."""
    full_mode: str | None = None
    """Its mode for `full` in a trusted project, if it has work that cannot ask and so is refused."""
    like_modes: Mapping[str, str] = {}
    """Its modes that mean one of ours, for when it switches by itself."""
    mode_env: Callable[[str, Variables], Variables] | None = None
    """What a mode needs at launch, given the environment that the agent would have without it."""

    session_options: Sequence[str] = ()
    """The "always" options that end with the session. Any other may write to the user's settings."""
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
    """How it words that a conversation is gone, if it has no code for that and cannot list them."""

    mode_echo: re.Pattern[str] | None = None
    """Message text that only reports the new mode."""
    retry_thought: re.Pattern[str] | None = None
    """Reasoning text that only reports a retry."""
    has_thought_subjects: bool = False
    counts_last_call_only: bool = False


BUILTINS: Final = {
    "gemini": Program("Gemini CLI", "gemini", ["--acp"], install_hint="npm install -g @google/gemini-cli"),
    "opencode": Program("OpenCode", "opencode", ["acp"], install_hint="npm install -g opencode-ai"),
    "qwen": Program("Qwen Code", "qwen", ["--acp"], install_hint="npm install -g @qwen-code/qwen-code"),
}

PROFILES: Final = {
    "gemini": Profile(
        login_hint="Run `gemini` once to log in, or set GEMINI_API_KEY.",
        trust=Trust(
            untrusted_env={"GEMINI_CLI_TRUST_WORKSPACE": "false"},
            trusted_env={"GEMINI_CLI_TRUST_WORKSPACE": "true"},
            settings=[".gemini"],
            instructions=["GEMINI.md"],
            stops_all_mcp=True,
        ),
        like_modes={"autoEdit": "acceptEdits", "yolo": "full"},
        session_options=["proceed_always", "proceed_always_tool", "proceed_always_server"],
        all_edits_option="proceed_always",
        plan_option_modes={"proceed_once": "ask"},
        tool_name_in="id",
        agent_tool="invoke_agent",
        command_in_title_of="run_shell_command",
        unknown_session=re.compile("Invalid session identifier|No previous sessions found"),
        plan_tool="exit_plan_mode",
        mode_echo=re.compile(r"\[MODE_UPDATE\] (\w+)"),
        retry_thought=re.compile(r"\[Retry \d+/\d+\] .*", re.DOTALL),
        has_thought_subjects=True,
    ),
    "opencode": Profile(
        login_hint="Run `opencode auth login`.",
        trust=Trust(
            untrusted_env={"OPENCODE_DISABLE_PROJECT_CONFIG": "1"},
            settings=["opencode.json", "opencode.jsonc", ".opencode"],
            instructions=["AGENTS.md", "CLAUDE.md"],
        ),
        asking_mode="build",
        mode_env=opencode.environment,
        session_options=["always"],
        tool_name_in="title",
        todo_tool="todowrite",
        agent_tool="task",
        counts_last_call_only=True,
    ),
    "qwen": Profile(
        login_hint="Run `qwen` once to log in, or set OPENAI_API_KEY.",
        trust=Trust(
            # Safe mode alone still reads the repository's settings, and folder trust alone is the user's to
            # switch off. It is set only in files.
            untrusted_env={
                "QWEN_CODE_SAFE_MODE": "true",
                "QWEN_CODE_SYSTEM_DEFAULTS_PATH": str(Path(__file__).with_name("qwen-defaults.json")),
                "QWEN_CODE_TRUSTED_FOLDERS_PATH": str(Path(__file__).with_name("qwen-folders.json")),
            },
            settings=[".qwen", ".mcp.json"],
            instructions=["QWEN.md", "AGENTS.md"],
            stops_all_mcp=True,
        ),
        full_mode="yolo",
        like_modes={"auto-edit": "acceptEdits", "yolo": "full"},
        session_options=["proceed_always"],
        all_edits_option="proceed_always",
        plan_option_modes={"proceed_once": "ask"},
        plan_tool="exit_plan_mode",
        question_tool="ask_user_question",
        agent_tool="agent",
    ),
}


def profile_for(launch: Launch) -> Profile:
    """A built-in agent is also known by its program, as when it is added again with another key."""
    program = os.path.basename(launch.program.executable)
    profile = PROFILES.get(launch.provider_id) or PROFILES.get(program) or Profile()
    return profile if launch.trusted else profile._replace(full_mode=None)
