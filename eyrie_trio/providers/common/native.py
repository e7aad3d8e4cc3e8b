"""Refuses the `native` options and requests that would take an agent out of the daemon's control."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Final, NamedTuple

from eyrie_trio.protocol.errors import invalid
from eyrie_trio.protocol.scalars import NativeOptions

STREAM: Final = "the daemon needs it to talk to the agent"
CONVERSATION: Final = "the daemon chooses the conversation and its folder"
TURNS: Final = "the daemon starts and stops the turns"
MODE: Final = "use the session's mode"

Refused = Mapping[str, str]
"""Maps a reason to the names that are refused for it, separated by spaces. A name may have a `*`."""


class NativeRules(NamedTuple):
    """What one dialect refuses in each part of the `native` option, and as a native request."""

    args: Refused
    start: Refused
    turn: Refused
    methods: Refused

    def check_options(self, native: NativeOptions) -> None:
        refuse("native.args", flags_in(native), self.args)
        refuse("native.start", native.get("start", ()), self.start)
        refuse("native.turn", native.get("turn", ()), self.turn)

    def check_method(self, method: str) -> None:
        refuse("method", [method], self.methods)


def flags_in(native: NativeOptions) -> list[str]:
    return [arg.partition("=")[0] for arg in native.get("args", ())]


def refuse(field: str, names: Iterable[str], refused: Refused) -> None:
    for name in names:
        for reason, patterns in refused.items():
            if any(fnmatchcase(name, pattern) for pattern in patterns.split()):
                raise invalid(field, f"may not have {name}: {reason}")
