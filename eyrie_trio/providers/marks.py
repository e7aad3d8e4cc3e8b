"""The variables by which whatever surrounds a client marks its own process. They would mislead an agent.

Each is named, since the user's own settings share their prefixes.
"""

import os
from collections.abc import Mapping
from pathlib import PurePath
from typing import Final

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


def without_marks(environment: Mapping[str, str]) -> dict[str, str]:
    """Also undoes what a bundle did to the user's variables, such as putting its libraries first."""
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
            outside = [entry for entry in entries if not any(map(PurePath(entry).is_relative_to, bundles))]
            if outside == entries:
                kept[name] = value
            elif any(outside):
                kept[name] = os.pathsep.join(filter(None, outside))  # An empty entry is the current folder.
    return kept
