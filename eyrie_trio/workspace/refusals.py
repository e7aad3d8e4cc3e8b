"""Naming the files that stand in a request's way."""

from collections.abc import Sequence
from typing import Final

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import CHANGED_FILES_MAX
from eyrie_trio.store.db.rows import without_absent
from eyrie_trio.workspace.tree_diffs import shown_path

_NAMED_MAX: Final = 10


def refusal(
    top: str, names: Sequence[str], problem: str, advice: str, reason: str | None = None
) -> EyrieError:
    """`reason` is a short code by which a program can tell one kind of refusal from another."""
    paths = [shown_path(top, name) for name in names[:CHANGED_FILES_MAX]]
    named = f": {some_of(names)}" if names else ""
    data = without_absent(paths=paths, reason=reason)
    return EyrieError("resource.conflict", f"{problem}{named}. {advice}", data)


def some_of(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _NAMED_MAX:,} more" if len(names) > _NAMED_MAX else ""
    return ", ".join(name.encode(errors="replace").decode() for name in names[:_NAMED_MAX]) + rest
