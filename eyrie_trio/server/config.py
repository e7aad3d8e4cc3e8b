"""The home's settings."""

from typing import NamedTuple


class Config(NamedTuple):
    roots: tuple[str, ...] = ()
    default_provider: str = "claude-code"
    idle_seconds: float = 30 * 60
    raw_bytes_max: int = 2**30
    survives_power_loss: bool = False
