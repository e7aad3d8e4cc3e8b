"""Finding an agent's program, and the environment that it runs in."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Final, NamedTuple

from eyrie_trio import host
from eyrie_trio.protocol.errors import EyrieError

# Marks are the variables that an agent, Electron or a bundler sets for its own process. They would mislead an
# agent that inherited them. Each is listed, because the user's own settings have the same prefixes.
_CLAUDE_CODE: Final = """
    AI_AGENT CLAUDECODE CLAUDE_AGENT_SDK_VERSION CLAUDE_CODE_CHILD_NOTES_DIR CLAUDE_CODE_CHILD_SESSION
    CLAUDE_CODE_ENTRYPOINT CLAUDE_CODE_EXECPATH CLAUDE_CODE_MESSAGING_SOCKET CLAUDE_CODE_MESSAGING_TOKEN
    CLAUDE_CODE_PERSONS_COREDUMP_FILTER CLAUDE_CODE_SESSION_ATTENDED CLAUDE_CODE_SESSION_ID
    CLAUDE_CODE_SSE_PORT CLAUDE_CODE_STARTER_READS_FOLDER_SETTINGS CLAUDE_EFFORT CLAUDE_PID CLAUDE_PROJECT_DIR
"""
_OTHER_AGENTS: Final = """
    CODEX_CI CODEX_MANAGED_BY_NPM CODEX_MANAGED_PACKAGE_ROOT CODEX_SESSION_ID CODEX_THREAD_ID
    CODEX_TOOL_CALL_ID CODEX_VERSION GEMINI_CLI GEMINI_CLI_NO_RELAUNCH OPENCODE OPENCODE_PID QWEN_CODE
"""
_ELECTRON: Final = """
    CHROME_DESKTOP ELECTRON_NO_ASAR ELECTRON_NO_ATTACH_CONSOLE ELECTRON_RUN_AS_NODE NODE_CHANNEL_FD
    NODE_CHANNEL_SERIALIZATION_MODE NODE_UNIQUE_ID
"""
_BUNDLERS: Final = """
    APPIMAGE APPIMAGE_UUID ARGV0 BUN_BE_BUN NUITKA_ONEFILE_PARENT OWD PKG_EXECPATH
    PYINSTALLER_RESET_ENVIRONMENT _MEIPASS _MEIPASS2 __CFBundleIdentifier __PYVENV_LAUNCHER__
"""
_MARKS: Final = frozenset((_CLAUDE_CODE + _OTHER_AGENTS + _ELECTRON + _BUNDLERS).split())
_MARK_PREFIX: Final = "_PYI_"
_BUNDLE_FOLDERS: Final = ("_PYI_APPLICATION_HOME_DIR", "_MEIPASS", "_MEIPASS2")
_SAVED_ORIGINALS: Final = {
    "LD_LIBRARY_PATH_ORIG": "LD_LIBRARY_PATH",
    "DYLD_LIBRARY_PATH_ORIG": "DYLD_LIBRARY_PATH",
    "ORIGINAL_XDG_CURRENT_DESKTOP": "XDG_CURRENT_DESKTOP",
}


class Program(NamedTuple):
    """How to start an agent. `env` is laid over the daemon's own."""

    name: str
    executable: str
    args: Sequence[str] = ()
    env: Mapping[str, str] = {}
    install_hint: str = ""
    minimum_version: str | None = None
    is_preset: bool = False
    """Only a preset's command is known, so a program that the user configures with its id replaces it."""


def without_marks(environment: Mapping[str, str]) -> dict[str, str]:
    """Drops the marks, and undoes a bundle's changes to variables, such as putting its libraries first."""
    env = dict(environment)
    env.update({name: env.pop(saved) for saved, name in _SAVED_ORIGINALS.items() if saved in env})
    is_appimage = not env.keys().isdisjoint({"APPIMAGE", "ARGV0", "OWD"})  # Else APPDIR is the user's own.
    named = [*_BUNDLE_FOLDERS, "APPDIR"] if is_appimage else _BUNDLE_FOLDERS
    folders = [PurePath(env[name]) for name in named if os.path.isabs(env.get(name, ""))]
    bundles = [folder for folder in folders if not PurePath(env.get("HOME", "")).is_relative_to(folder)]
    kept = {}
    for name, value in env.items():
        if name not in _MARKS and not name.startswith(_MARK_PREFIX):
            entries = value.split(os.pathsep)
            outside = [it for it in entries if not any(PurePath(it).is_relative_to(top) for top in bundles)]
            if outside == entries:
                kept[name] = value
            elif any(outside):
                kept[name] = os.pathsep.join(filter(None, outside))  # An empty entry is the current folder.
    return kept


def environment_for(program: Program, client: Mapping[str, str] | None = None) -> dict[str, str]:
    """Returns the environment to run an agent in."""
    return inherit(client, program.env)


def inherit(client: Mapping[str, str] | None, own: Mapping[str, str]) -> dict[str, str]:
    """Lays `own` over the client's environment, or else the daemon's, and completes `PATH`."""
    inherited = without_marks(os.environ if client is None else client)
    env = {host.variable_name(name): value for each in (inherited, own) for name, value in each.items()}
    candidates = host.usual_program_folders(host.user_home(env))
    usual = [str(folder) for folder in candidates if os.path.isdir(folder)]
    # A relative entry would be looked up in the repository, which could then supply the agent or its node.
    given = [folder for folder in env.get("PATH", os.defpath).split(os.pathsep) if os.path.isabs(folder)]
    env["PATH"] = os.pathsep.join(dict.fromkeys(given + usual))
    return env


def locate(program: Program, env: dict[str, str]) -> str:
    """The program's absolute path. Raises `provider.unavailable`."""
    wanted = os.path.expanduser(program.executable)
    is_path = bool(os.path.dirname(wanted))
    found = host.find_program(wanted, env["PATH"])
    if found and os.path.isabs(found):
        return found
    if is_path:
        problem = f"{wanted} is not the absolute path of an executable file"
    else:
        problem = f"{wanted!r} is not in {env['PATH'].replace(os.pathsep, ', ')} or the usual install places"
    advice = f"Install it with `{program.install_hint}`, or set" if program.install_hint else "Set"
    raise EyrieError(
        "provider.unavailable",
        f"{program.name} was not found: {problem}. {advice} config.executablePath with provider.update.",
    )


def home_for(program: Program, client: Mapping[str, str] | None = None) -> Path:
    """The folder that `~` stands for in the agent's process."""
    return host.user_home(environment_for(program, client))
