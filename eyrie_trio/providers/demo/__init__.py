"""The demo: a scripted agent that needs no account. It is a real process, in Claude Code's dialect."""

import sys
from pathlib import Path
from typing import Final

from eyrie_trio.installation import own_script
from eyrie_trio.protocol import shapes
from eyrie_trio.providers.claude.agent import connect, probe
from eyrie_trio.providers.contract import Dialect, Launch, Program, ProviderInfo, mode_field

_DECLARED: Final = ProviderInfo(
    shapes.Capabilities(
        images=False, steer=True, fork=False, mcp=False, controls=[], env=True, ephemeral=True
    ),
    shapes.SessionOptions(
        models=[shapes.Model(id="scripted", name="Scripted", default=True)],
        sessionConfig=[mode_field()],
        commands=[],
    ),
    shapes.Auth(status="ok"),
)

_SCRIPT: Final = str(Path(__file__).with_name("program.py"))
# Isolated and without site-packages: it starts sooner, and no file in the project can stand in for a module.
_PROGRAM: Final = Program("Demo (scripted)", sys.executable, ["-I", "-S", _SCRIPT])


def _for_demo(launch: Launch) -> Launch:
    """The demo reads none of a project's settings, so there is nothing to distrust."""
    args = [own_script(arg) if arg == _SCRIPT else arg for arg in launch.program.args]
    return launch._replace(program=launch.program._replace(args=args), trusted=True)


DIALECT: Final = Dialect(
    connect=lambda launch, emit: connect(_for_demo(launch), emit, _DECLARED),
    probe=lambda launch: probe(_for_demo(launch), _DECLARED),
    declared=_DECLARED,
    builtins={"demo": _PROGRAM},
)
