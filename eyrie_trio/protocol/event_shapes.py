"""Lets a running program import the types of events and items, which the stub beside this file declares."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name.endswith(("Event", "Item", "Request")):
        return dict[str, Any]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
