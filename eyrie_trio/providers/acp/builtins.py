"""The built-in ACP agents.

Three agents have a module with a `PROGRAM` and a `profile`. The others are presets: only a command is known.
"""

from pathlib import Path
from typing import Final

from eyrie_trio.providers.acp import gemini, opencode, qwen
from eyrie_trio.providers.acp.profile import Profile
from eyrie_trio.providers.contract import Launch, Program

_AGENTS: Final = {"gemini": gemini, "opencode": opencode, "qwen": qwen}

# By id: the agent's name, its command, and how to install it.
_PRESETS: Final = {
    "auggie": ("Auggie", "auggie --acp", "npm install -g @augmentcode/auggie"),
    "cline": ("Cline", "cline --acp", "npm install -g cline"),
    "copilot": ("GitHub Copilot", "copilot --acp", "npm install -g @github/copilot"),
    "cursor": ("Cursor", "cursor-agent acp", "curl https://cursor.com/install -fsS | bash"),
    "devin": ("Devin", "devin acp", "curl -fsSL https://cli.devin.ai/install.sh | bash"),
    "droid": ("Factory Droid", "droid exec --output-format acp", "npm install -g droid"),
    "goose": ("Goose", "goose acp", "brew install block-goose-cli"),
    "grok": ("Grok Build", "grok agent stdio", "npm install -g @xai-official/grok"),
    "junie": ("Junie", "junie --acp=true", "npm install -g @jetbrains/junie"),
    "kilo": ("Kilo Code", "kilo acp", "npm install -g @kilocode/cli"),
    "kimi": ("Kimi Code", "kimi acp", "npm install -g @moonshot-ai/kimi-code"),
    "kiro": ("Kiro", "kiro-cli acp", "curl -fsSL https://cli.kiro.dev/install | bash"),
    "pi": ("Pi", "pi-acp", "npm install -g @earendil-works/pi-coding-agent pi-acp"),
    "qoder": ("Qoder", "qodercli --acp", "npm install -g @qoder-ai/qodercli"),
    "vibe": ("Mistral Vibe", "vibe-acp", "uv tool install mistral-vibe"),
}


def _preset(name: str, command: str, install_hint: str) -> Program:
    executable, *args = command.split()
    return Program(name, executable, args, install_hint=install_hint, is_preset=True)


BUILTINS: Final[dict[str, Program]] = {
    **{provider_id: agent.PROGRAM for provider_id, agent in _AGENTS.items()},
    **{provider_id: _preset(*row) for provider_id, row in _PRESETS.items()},
}


def profile_for(launch: Launch, scratch: Path) -> Profile:
    """Finds the profile by the provider's id, or else by its program, since a user may add it again."""
    program_name = Path(launch.program.executable).stem
    agent = _AGENTS.get(launch.provider_id) or _AGENTS.get(program_name)
    return agent.profile(launch, scratch) if agent else Profile(never_asks=program_name == "pi-acp")
