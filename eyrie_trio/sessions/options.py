"""Changing a session's options, and carrying them into a fork. Both follow each option's rule."""

from collections.abc import Collection, Mapping
from typing import Any

import attrs

from eyrie_trio.protocol.errors import EyrieError, invalid
from eyrie_trio.protocol.options import OPTIONS, AgentOptions
from eyrie_trio.protocol.validation import InvalidValueError
from eyrie_trio.sessions.catalog import Catalog
from eyrie_trio.store.db.database import setting_to_json


def changed(
    catalog: Catalog,
    provider_id: str,
    options: AgentOptions,
    given: Mapping[str, Any],
    clear: Collection[str] = (),
) -> AgentOptions:
    """The options after a request. `given` has a handler's keyword arguments."""
    changes = {}
    for name, (attribute, _hint, default, rule) in OPTIONS.items():
        value = default if name in clear else getattr(options, attribute)
        if (new := given.get(attribute)) is not None:
            _check(catalog, provider_id, name, new)
            value = rule.merge(value, new)
            setting_to_json(name, value)
        changes[attribute] = value
    return attrs.evolve(options, **changes)


def for_other_provider(
    catalog: Catalog, provider_id: str, options: AgentOptions
) -> tuple[AgentOptions, list[str]]:
    """What a fork keeps of them, and the names of those that its provider cannot take."""
    kept, refused = {}, []
    for name, whole in options.stored().items():
        if value := OPTIONS[name].rule.portable(whole):
            try:
                _check(catalog, provider_id, name, value)
            except EyrieError:
                refused.append(name)
            else:
                kept[name] = value
    return AgentOptions.from_stored(kept), refused


def _check(catalog: Catalog, provider_id: str, name: str, value: Any) -> None:
    rule = OPTIONS[name].rule
    try:
        if rule.check:
            rule.check(value)
    except InvalidValueError as error:
        raise invalid(error.under(name).path, error.problem) from None
    if value and rule.needs:
        catalog.require_capability(provider_id, rule.needs(value), f"take this {name}")
    if name == "sessionConfig":  # Only the agent knows its own settings.
        catalog.check_config(provider_id, value)
