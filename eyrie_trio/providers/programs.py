"""Finding an agent's program, and the environment that it runs in."""

import os
from collections.abc import Mapping
from pathlib import Path

from eyrie_trio import host
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.providers.contract import Program
from eyrie_trio.providers.marks import without_marks


def environment_for(program: Program, client: Mapping[str, str] | None = None) -> dict[str, str]:
    """The client's environment, or else the daemon's, under the provider's own."""
    inherited = without_marks(os.environ if client is None else client)
    env = {
        host.variable_name(name): value for each in (inherited, program.env) for name, value in each.items()
    }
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
