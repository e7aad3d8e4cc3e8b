"""The home's settings, from its optional `config.toml`."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Final, NamedTuple, get_args

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import NAME_CHARS_MAX
from eyrie_trio.protocol.shapes import Mode

_FILE_NAME: Final = "config.toml"


class Config(NamedTuple):
    roots: tuple[str, ...] = ()
    default_provider: str = "claude-code"
    idle_seconds: float = 30 * 60
    idle_agents_max: int = 16
    raw_bytes_max: int = 2**30
    durability: str = "normal"
    snapshots: bool = True
    running_max: int | None = None
    prices: Mapping[str, Mapping[str, float]] = {}
    default_mode: str | None = None  # Only the `eyrie` commands use this and the next.
    default_model: Mapping[str, str] = {}

    @property
    def survives_power_loss(self) -> bool:
        return self.durability == "full"


def _is_root(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value and os.path.isabs(os.path.expanduser(value))


def _is_name(value: object) -> bool:
    return type(value) is str and 0 < len(value) <= NAME_CHARS_MAX


def _is_price(value: object) -> bool:
    return (
        type(value) is dict
        and value.keys() - {"cached"} == {"input", "output"}
        and all(type(dollars) in (int, float) and 0 <= dollars < 2**53 for dollars in value.values())
    )


_RULES: Final[dict[str, tuple[str, Callable[[Any], bool]]]] = {
    "roots": (
        "a list of paths that are absolute or start with ~/",
        lambda value: type(value) is list and all(map(_is_root, value)),
    ),
    "default_provider": ("a provider's id", _is_name),
    "default_mode": (f"one of {', '.join(get_args(Mode))}", lambda value: value in get_args(Mode)),
    "default_model": (
        'a model of the default provider, or a table by provider, such as { codex = "gpt-5" }',
        lambda value: all(map(_is_name, value.values() if type(value) is dict else [value])),
    ),
    "idle_seconds": (
        "a number above 0",
        lambda value: type(value) in (int, float) and 0 < value < 2**63,
    ),
    "idle_agents_max": ("a whole number, 0 or more", lambda value: type(value) is int and value >= 0),
    "running_max": ("a whole number, 1 or more", lambda value: type(value) is int and value >= 1),
    "raw_bytes_max": (
        "a whole number of bytes, or 0 for no limit",
        lambda value: type(value) is int and 0 <= value < 2**63,
    ),
    "snapshots": ("true or false", lambda value: type(value) is bool),
    "prices": (
        'a table for each model, such as [prices."gpt-5.5"], with input, output and optionally cached, '
        "in dollars for a million tokens",
        lambda value: type(value) is dict and all(map(_is_price, value.values())),
    ),
    "durability": ('"normal" or "full"', lambda value: value in ("normal", "full")),
}


def read_config(home: Path) -> Config:
    """Reads the settings. A bad one raises `validation.failed`, naming the file and the mistake."""
    path = home / _FILE_NAME
    if not os.path.lexists(path):
        return Config()
    import tomllib  # It is slow to import, and most homes have no such file.

    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise _refusal(path, f"it cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise _refusal(path, "it is not UTF-8. Save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise _refusal(path, f"it is not valid TOML: {error}") from None
    for key, value in settings.items():
        if key not in _RULES:
            raise _refusal(path, f"{key!r} is not a setting. These are: {', '.join(_RULES)}", key)
        expected, is_valid = _RULES[key]
        if not is_valid(value):
            raise _refusal(path, f"{key} must be {expected}, not {value!r}", key)
    settings["roots"] = tuple(map(os.path.expanduser, settings.get("roots", ())))
    if isinstance(model := settings.get("default_model"), str):
        settings["default_model"] = {settings.get("default_provider", Config().default_provider): model}
    return Config(**settings)


def check_default_provider(
    config: Config, home: Path, builtins: Iterable[str], added: Collection[str]
) -> None:
    """Checks `default_provider`. `read_config` cannot, since added providers are in the database."""
    wanted = config.default_provider
    if wanted == Config().default_provider or wanted in added:  # Listing `builtins` would slow the start.
        return
    if wanted not in (known := [*builtins, *added]):
        problem = f"default_provider must be one of {', '.join(known)}, not {wanted!r}"
        raise _refusal(home / _FILE_NAME, problem, "default_provider")


def _refusal(path: Path, problem: str, key: str | None = None) -> EyrieError:
    return EyrieError("validation.failed", f"{path}: {problem}.", {"field": key} if key else None)
