"""The list of dialects. To add one, give its package a `DIALECT`, and name the package here."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Final

from eyrie_trio.providers.contract import Dialect

_PACKAGES: Final[dict[str, str]] = {
    "claude-code": "eyrie_trio.providers.claude",
    "demo": "eyrie_trio.providers.demo",
    "codex": "eyrie_trio.providers.codex",
    "acp": "eyrie_trio.providers.acp",
}


class _Registry(Mapping[str, Dialect]):
    """Dialects by kind, each imported on first use so that the daemon answers sooner."""

    def __getitem__(self, kind: str) -> Dialect:
        dialect: Dialect = import_module(_PACKAGES[kind]).DIALECT
        return dialect

    def __iter__(self) -> Iterator[str]:
        return iter(_PACKAGES)

    def __len__(self) -> int:
        return len(_PACKAGES)


DIALECTS: Final[Mapping[str, Dialect]] = _Registry()
