"""What the native doors share: refusing, by name, what the daemon's hold on an agent rests on."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Final, NamedTuple

from eyrie_trio.protocol.errors import invalid
from eyrie_trio.protocol.options import NativeOptions

STREAM: Final = "it would break the daemon's hold on the stream"
CONVERSATION: Final = "the daemon chooses the conversation and its folder"
TURNS: Final = "the daemon starts and stops the turns"
MODE: Final = "use the session's mode"

Refused = Mapping[str, str]
"""By the reason, the names that it rules out, with spaces between them. A name may have a `*`."""


class NativeRules(NamedTuple):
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
