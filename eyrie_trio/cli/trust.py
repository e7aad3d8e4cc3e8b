"""Asking, once for each project, whether its repository's own agent settings may be used."""

import os
from pathlib import Path
from typing import Final

from eyrie_trio.cli import output
from eyrie_trio.cli.asking import Keyboard
from eyrie_trio.client import Client
from eyrie_trio.git.layout import project_folders
from eyrie_trio.protocol.shapes import Project, Session

# Trust is the project's, for whichever agent comes next, so every agent's files count.
AGENT_FILES: Final = (
    *("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", "QWEN.md"),
    *(".agents", ".claude", ".codex", ".gemini", ".mcp.json", ".opencode", ".qwen"),
    *("opencode.json", "opencode.jsonc"),
)
_DECLINED: Final = "eyrie.trustDeclined"  # In the project's metadata.


async def set_trust(eyrie: Client, project_id: str, *, trusted: bool) -> Project:
    return await eyrie.project.update(project_id, trusted=trusted, metadata={_DECLINED: not trusted or None})


async def offer_trust(eyrie: Client, session: Session, keyboard: Keyboard) -> None:
    found = _agent_files(session["cwd"])
    if not (found and session["projectId"]):  # A throwaway session may have no project.
        return
    project = await eyrie.project.get(session["projectId"])
    if project["trusted"] or _DECLINED in project.get("metadata", {}):
        return
    output.say(
        output.err, output.asking(f"{project['name']} has its own settings for agents: {', '.join(found)}")
    )
    output.say(output.err, "  They can run programs as you, so they are skipped unless you trust it.")
    trusted = await keyboard.confirm("Trust this project?", default=False)
    await set_trust(eyrie, project["id"], trusted=trusted)
    output.say(output.err)


def _agent_files(cwd: str) -> list[str]:
    folders = project_folders(cwd)
    return [name for name in AGENT_FILES if any(_has_content(folder / name) for folder in folders)]


def _has_content(path: Path) -> bool:
    """Codex's sandbox leaves empty folders of these names behind."""
    return os.path.isfile(path) or any(path.glob("*"))
