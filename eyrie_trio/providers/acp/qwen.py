"""Qwen Code's profile.

Its safe mode would keep it from an untrusted repository, but drops the user's own rules, hooks and sandbox
too. So its folder trust is used, switched on in a copy of the machine's settings, which outrank all others.
"""

from pathlib import Path
from typing import Final

import orjson

from eyrie_trio import host
from eyrie_trio.providers.acp.profile import Profile, Trust, folder_args, read_settings
from eyrie_trio.providers.contract import Launch, Program

PROGRAM: Final = Program(
    "Qwen Code",
    "qwen",
    ["--acp"],
    install_hint="npm install -g @qwen-code/qwen-code",
    minimum_version="0.24.4",
)


def profile(launch: Launch, scratch: Path) -> Profile:
    trusted = launch.trusted
    return Profile(
        env={} if trusted else _untrusted_env(launch, scratch),
        args=[*folder_args(launch), *(["--no-chat-recording"] if launch.options.ephemeral else [])],
        handled_options=["additionalDirs", "ephemeral"],
        login_command="qwen",
        login_hint="Run `qwen` once to log in, or set OPENAI_API_KEY.",
        trust=Trust([".qwen", ".mcp.json"], ["QWEN.md", "AGENTS.md"], stops_all_mcp=True),
        stops_commands=True,
        asking_mode="default",
        full_mode="yolo" if trusted else None,
        equivalent_modes={"auto-edit": "acceptEdits", "yolo": "full"},
        switches_mid_turn=True,
        rule_asks_about=lambda edit: not edit.offers_always,  # A rule's request has no "always".
        rule_asks_about_tool=lambda _tool, _command, offers_always: not offers_always,
        session_options=["proceed_always"],
        all_edits_option="proceed_always",
        plan_option_modes={"proceed_once": "ask"},
        plan_tool="exit_plan_mode",
        question_tool="ask_user_question",
        agent_tool="agent",
        replays_before_reply=True,
        forgets_resources=True,
        terminal_commands=("clear", "new", "reset"),  # Qwen Code refuses the others itself.
        # After `/clear` Qwen Code uses a new id that it does not report, so a resume would lose later turns.
        hidden_commands=("clear",),
        idle_requests={"craft/drainMidTurnQueue": {"messages": [], "hasQueuedPrompt": False}},
    )


def _untrusted_env(launch: Launch, scratch: Path) -> dict[str, str]:
    usual = host.machine_settings_folder("qwen-code", on_macos="QwenCode") / "settings.json"
    original = Path(launch.env.get("QWEN_CODE_SYSTEM_SETTINGS_PATH") or usual)
    settings = read_settings(original) or {"$version": 4}
    settings.setdefault("security", {})["folderTrust"] = {"enabled": True}
    # Folder trust does not cover the repository's skills, nor the MCP servers of its sub-agents.
    settings.setdefault("skills", {}).setdefault("disabledLevels", []).append("project")
    if Path(launch.cwd, ".qwen", "agents").exists():
        settings.setdefault("permissions", {}).setdefault("deny", []).append("agent")
    copy, folders = scratch / "settings.json", scratch / "folders.json"
    copy.write_bytes(orjson.dumps(settings))
    folders.write_bytes(orjson.dumps({Path(launch.cwd).anchor: "DO_NOT_TRUST"}))
    defaults = launch.env.get("QWEN_CODE_SYSTEM_DEFAULTS_PATH") or original.with_name("system-defaults.json")
    return {
        "QWEN_CODE_SYSTEM_SETTINGS_PATH": str(copy),
        "QWEN_CODE_SYSTEM_DEFAULTS_PATH": str(defaults),
        "QWEN_CODE_TRUSTED_FOLDERS_PATH": str(folders),
    }
