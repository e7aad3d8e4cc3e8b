"""The demo: a scripted agent that needs no account. It is a real process, in Claude Code's dialect."""

import sys
from functools import partial
from pathlib import Path

from eyrie_trio.protocol import shapes
from eyrie_trio.providers.claude.agent import connect, probe
from eyrie_trio.providers.contract import Dialect, Offer, Program, mode_field

_DECLARED = Offer(
    shapes.Capabilities(images=False, steer=True, fork=False, mcp=False, controls=[]),
    shapes.SessionOptions(
        models=[shapes.Model(id="scripted", name="Scripted", default=True)],
        sessionConfig=[mode_field()],
        commands=[],
    ),
    shapes.Auth(status="ok"),
)

# Isolated and without site-packages: it starts sooner, and no file in the project can stand in for a module.
_PROGRAM = Program(
    "Demo (scripted)", sys.executable, ["-I", "-S", str(Path(__file__).with_name("program.py"))]
)

DIALECT = Dialect(
    partial(connect, declared=_DECLARED), partial(probe, declared=_DECLARED), _DECLARED, {"demo": _PROGRAM}
)
