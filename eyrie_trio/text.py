"""Small helpers for the text of messages and of versions."""

import re
from collections.abc import Sequence

from eyrie_trio import __version__


def repaired(text: str) -> str:
    """Replaces lone surrogates, which MessagePack and SQLite refuse. File names and JSON can hold them."""
    return text.encode(errors="replace").decode()


def first_few(names: Sequence[str], count: int) -> str:
    """Lists the first `count` names, and counts the rest: "a, b and 3 more"."""
    rest = f" and {len(names) - count:,} more" if len(names) > count else ""
    return repaired(", ".join(names[:count])) + rest


def is_older(version: str) -> bool:
    def numbers(version: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", version)[:3]]

    return numbers(version) < numbers(__version__)
