"""The dialect for `codex app-server`. `agent` runs the process, and `translator` reads its output."""

from typing import Final

from eyrie_trio.providers.codex.agent import connect, probe
from eyrie_trio.providers.codex.history import HISTORY
from eyrie_trio.providers.codex.settings import (
    CAPABILITIES,
    TERMINAL_COMMANDS,
    check_options,
    offered_options,
)
from eyrie_trio.providers.contract import Dialect, Program, ProviderInfo

_PROGRAM: Final = Program(
    "Codex", "codex", install_hint="npm install -g @openai/codex", minimum_version="0.142.5"
)

DIALECT: Final = Dialect(
    connect=connect,
    probe=probe,
    declared=ProviderInfo(CAPABILITIES, offered_options([]), {"status": "unknown", "command": "codex login"}),
    builtins={"codex": _PROGRAM},
    history=HISTORY,
    check_options=check_options,
    unsteerable_commands=TERMINAL_COMMANDS,
)
