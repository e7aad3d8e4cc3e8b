"""Gemini CLI's profile, and reading the user's policy rules that make it ask about edits."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

import orjson

from eyrie_trio import host
from eyrie_trio.providers.acp.profile import Edit, Profile, Trust, folder_args, read_settings, read_text
from eyrie_trio.providers.common.jsonrpc import Fields, fields_of, objects_in
from eyrie_trio.providers.common.tool_calls import short_path
from eyrie_trio.providers.contract import Launch, Program

PROGRAM: Final = Program(
    "Gemini CLI",
    "gemini",
    ["--acp"],
    install_hint="npm install -g @google/gemini-cli",
    minimum_version="0.72.0",  # 0.61.0 can forget the conversation when it is loaded.
)

_EDIT_TOOLS: Final = ("write_file", "replace")
_UNSEEN_ARGUMENTS: Final = re.compile("_string|instruction")  # A request has the file's texts, not these.
_UNKNOWN_SESSION: Final = re.compile(
    r"No previous sessions found for this project\.|Invalid session identifier format\."
    r'|Invalid session identifier "[^"]*"\.\s+Searched for sessions.*\s+Use --list-sessions .*'
)
_TERMINAL_COMMANDS: Final = """
    about agents auth bashes bug chat clear commands compact compress copy dir directory docs editor exit
    extensions help hooks ide init mcp memory model new permissions plan policies privacy quit restore resume
    rewind settings setup-github shells shortcuts skills stats summarize tasks terminal-setup theme tools
    upgrade usage vim
"""


def profile(launch: Launch, _scratch: Path) -> Profile:
    rules = [rule for rule in _rules(launch) if rule.get("decision") == "ask_user"]
    return Profile(
        env={"GEMINI_CLI_TRUST_WORKSPACE": "true" if launch.trusted else "false"},
        args=folder_args(launch),
        handled_options=["additionalDirs"],
        login_command="gemini",
        login_hint="Run `gemini` once to log in, or set GEMINI_API_KEY.",
        trust=Trust([".gemini"], ["GEMINI.md"], stops_all_mcp=True),
        stops_commands=True,
        asking_mode="default",
        equivalent_modes={"autoEdit": "acceptEdits", "yolo": "full"},
        switches_mid_turn=True,
        rule_asks_about=partial(_rule_asks_about, launch.cwd, rules),
        rule_asks_about_tool=partial(_rule_asks_about_tool, rules),
        session_options=["proceed_always", "proceed_always_tool", "proceed_always_server"],
        all_edits_option="proceed_always",
        plan_option_modes={"proceed_once": "ask"},
        tool_name_in="id",
        agent_tool="invoke_agent",
        command_in_title_of="run_shell_command",
        unknown_session=_UNKNOWN_SESSION,
        terminal_commands=_TERMINAL_COMMANDS.split(),
        plan_tool="exit_plan_mode",
        replays_before_reply=True,
        mode_echo=re.compile(r"\[MODE_UPDATE\] (\w+)"),
        retry_thought=re.compile(r"\[Retry \d+/\d+\] .*", re.DOTALL),
        has_thought_subjects=True,
    )


def _rule_asks_about(cwd: str, rules: list[Fields], edit: Edit) -> bool:
    """Searches for each rule's `argsPattern` in the tool's arguments as JSON. A path may be relative."""
    asking = (it for it in rules if _is_for(it, *_EDIT_TOOLS) and "autoEdit" in it.get("modes", ["autoEdit"]))
    patterns = [str(rule.get("argsPattern", "")) for rule in asking]
    calls = [
        orjson.dumps({"content": edit.new_text, "file_path": path, "old": edit.old_text}).decode()
        for path in (edit.path, Path(short_path(edit.path, cwd)).as_posix())
    ]
    try:
        return any(_UNSEEN_ARGUMENTS.search(it) or re.search(it, call) for it in patterns for call in calls)
    except re.error:  # The pattern uses JavaScript's syntax, so it may match.
        return True


def _rule_asks_about_tool(rules: list[Fields], tool: str, command: str, _offers_always: bool) -> bool:
    starts = (start for it in rules if _is_for(it, tool) for start in _as_list(it.get("commandPrefix", "")))
    return any(str(start) in " ".join(command.split()) for start in starts)


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _is_for(rule: Fields, *tools: str) -> bool:
    names = {str(name).partition("(")[0] for name in _as_list(rule.get("toolName", "*"))}
    if "mcpName" in rule:
        return any(tool.startswith("mcp_") for tool in tools)
    return not names.isdisjoint({"*", *tools})


def _rules(launch: Launch) -> Iterator[Fields]:
    home = Path(launch.env.get("GEMINI_CLI_HOME") or host.user_home(launch.env))
    machine = host.machine_settings_folder("gemini-cli", on_macos="GeminiCli")
    folders = [machine, home / ".gemini"]
    if launch.trusted:
        folders.append(Path(launch.cwd, ".gemini"))
    files = [folder / "settings.json" for folder in folders]
    files.append(Path(launch.env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or machine / "system-defaults.json"))
    places = [folder / "policies" for folder in folders]
    for settings in map(read_settings, files):
        if names := fields_of(settings.get("tools")).get("confirmationRequired"):
            yield {"toolName": names, "decision": "ask_user"}
        for given in [*settings.get("policyPaths", ()), *settings.get("adminPolicyPaths", ())]:
            places.append(home / given[2:] if given.startswith("~/") else Path(launch.cwd, given))
    for place in places:
        for path in (place, *place.glob("*.toml")):
            with suppress(tomllib.TOMLDecodeError):  # Gemini CLI skips a broken file too.
                yield from objects_in(tomllib.loads(read_text(path)).get("rule"))
