"""The built-in agents. Each has a module with its `PROGRAM` and its `profile`."""

from pathlib import Path
from typing import Final

from eyrie_trio.providers.acp import gemini, opencode, qwen
from eyrie_trio.providers.acp.profile import Profile, Site
from eyrie_trio.providers.contract import Launch, Program
from eyrie_trio.providers.programs import environment_for

_AGENTS: Final = {"gemini": gemini, "opencode": opencode, "qwen": qwen}

BUILTINS: Final[dict[str, Program]] = {name: agent.PROGRAM for name, agent in _AGENTS.items()}


def profile_for(launch: Launch, scratch: Path) -> Profile:
    """A built-in agent is also known by its program, as when it is added again with another key."""
    agent = _AGENTS.get(launch.provider_id) or _AGENTS.get(Path(launch.program.executable).stem)
    site = Site(launch, environment_for(launch.program, launch.environment), scratch)
    return agent.profile(site) if agent else Profile()
