"""For what a translator keeps from one line for a later one. Kept unchecked, an odd value costs that too."""

from typing import Final

_LARGEST: Final = 2**48  # Sums of these still fit an event. As milliseconds, it is thousands of years.


def amount_of(value: object) -> float:
    """A cost, a share or a time. What cannot be one is 0, which stands for unknown."""
    return value if isinstance(value, int | float) and value is not True and 0 < value <= _LARGEST else 0


def count_of(value: object) -> int:
    return int(amount_of(value))


def string_of(value: object) -> str:
    return value if isinstance(value, str) else ""
