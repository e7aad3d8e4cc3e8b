"""Lets a running program import the types of events and items, which the stub beside this file declares."""

import re
from pathlib import Path
from typing import Any


def __getattr__(name: str) -> Any:
    stub = Path(__file__).with_suffix(".pyi")
    if name.endswith(("Event", "Item", "Request")) and name in re.findall(r"\w+", stub.read_text("utf-8")):
        return dict[str, Any]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
