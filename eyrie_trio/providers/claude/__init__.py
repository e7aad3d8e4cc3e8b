"""The dialect of Claude Code's stream-json protocol. `agent` runs it, and `translator` reads its lines."""

from typing import Final

from eyrie_trio.providers.claude.agent import connect, probe
from eyrie_trio.providers.claude.history import HISTORY
from eyrie_trio.providers.claude.outgoing import check_options
from eyrie_trio.providers.claude.settings import DECLARED
from eyrie_trio.providers.contract import Dialect, Program

_PROGRAM: Final = Program(
    "Claude Code",
    "claude",
    install_hint="npm install -g @anthropic-ai/claude-code",
    minimum_version="2.1.257",
)

DIALECT: Final = Dialect(
    connect,
    probe,
    DECLARED,
    {"claude-code": _PROGRAM},
    history=HISTORY,
    check_options=check_options,
    tool_name_chars_max=lambda _provider_id: 52,  # Claude Code puts `mcp__eyrie__` in front.
)
