"""The user's own Codex configuration, as a thread will have it."""

from functools import reduce

from eyrie_trio.git.layout import repository_of, top_above
from eyrie_trio.providers.jsonrpc import Fields, fields_of


def with_project_layers(reply: Fields) -> Fields:
    """From `config/read`, which lists a project's layers but applies them only if Codex itself trusts it."""
    layers = reply.get("layers") or []  # The highest comes first.
    last = max((at for at, layer in enumerate(layers) if layer["name"]["type"] == "project"), default=-1)
    return reduce(merged, [layer["config"] for layer in reversed(layers[: last + 1])], reply["config"])


def with_distrust(own: Fields, cwd: str) -> Fields:
    """In a folder or repository that the user has marked as untrusted, Codex asks about everything."""
    projects = fields_of(own.get("projects"))
    top = top_above(cwd) or cwd
    marked = fields_of(projects.get(cwd) or projects.get(top) or projects.get(repository_of(top)))
    is_distrusted = marked.get("trust_level") == "untrusted" and not own.get("approval_policy")
    return own | {"approval_policy": "untrusted"} if is_distrusted else own


def with_overrides(own: Fields, overrides: object) -> Fields:
    """`overrides` is a thread's `config`, whose keys may be dotted paths."""
    for path, value in fields_of(overrides).items():
        own = merged(own, reduce(lambda inner, key: {key: inner}, reversed(path.split(".")), value))
    return own


def merged(under: Fields, over: Fields) -> Fields:
    """Maps merge at every depth, as Codex's layers do."""
    return under | {
        key: merged(fields_of(under.get(key)), value) if isinstance(value, dict) else value
        for key, value in over.items()
    }
