"""Keeping secret answers out of later events."""

from collections.abc import Collection
from typing import Any, Final

from eyrie_trio.protocol.shapes import Event

REDACTED: Final = "[REDACTED]"

# These fields hold the protocol's own words, which even a secret such as "e" must not damage.
_STRUCTURAL: Final = frozenset(
    {
        "type",
        "role",
        "kind",
        "status",
        "stopReason",
        "level",
        "code",
        "decision",
        "mode",
        "model",
        "mimeType",
        "id",
        "interruptedBy",
    }
)
_FREE_FORM: Final = frozenset({"input", "args", "result", "answers", "data", "params", "output"})


def holds_secret(value: Any, secrets: Collection[str]) -> bool:
    return mask({"data": value}, secrets) != {"data": value}


def mask(event: Event, secrets: Collection[str]) -> Event:
    """Returns the event with each secret in its text replaced by `[REDACTED]`."""
    longest_first = sorted(secrets, key=len, reverse=True)

    def masked(value: Any, is_free_form: bool) -> Any:
        match value:
            case str():
                for secret in longest_first:
                    value = REDACTED.join(piece.replace(secret, REDACTED) for piece in value.split(REDACTED))
                return value
            case list():
                return [masked(member, is_free_form) for member in value]
            case dict() if is_free_form:
                return {name: masked(member, True) for name, member in value.items()}
            case dict():
                names = [name for name in value if name not in _STRUCTURAL and not name.endswith("Id")]
                return value | {name: masked(value[name], name in _FREE_FORM) for name in names}
        return value

    clean: Event = masked(event, False)
    return clean
