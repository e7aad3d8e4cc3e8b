"""Changing a session's options, and carrying them into a fork. Both follow each option's rule."""

from collections.abc import Collection, Mapping
from typing import Any

import attrs

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, invalid
from eyrie_trio.protocol.options import OPTIONS, AgentOptions
from eyrie_trio.protocol.validation import InvalidValueError
from eyrie_trio.providers.contract import COMMON_MODES
from eyrie_trio.sessions.catalog import Catalog
from eyrie_trio.store.db.database import setting_to_json


def changed(
    catalog: Catalog,
    provider_id: str,
    options: AgentOptions,
    given: Mapping[str, Any],
    clear: Collection[str] = (),
) -> AgentOptions:
    """Checks the changes, and returns the new options. `given` has the handler's keyword arguments."""
    changes = {}
    for name, (attribute, _hint, default, rule) in OPTIONS.items():
        value = default if name in clear else getattr(options, attribute)
        if (new := given.get(attribute)) is not None:
            _check(catalog, provider_id, name, new)
            if rule.lists_folders:
                new = [catalog.check_directory(f"{name}[{index}]", path) for index, path in enumerate(new)]
            value = rule.merge(value, new)
            setting_to_json(name, value)
        changes[attribute] = value
    chosen = attrs.evolve(options, **changes)
    if differences := chosen.differences(options):
        catalog.entry(provider_id).dialect.check_options(chosen)
    if "tools" in differences:
        _check_tool_names(catalog, provider_id, chosen)
    if "model" in differences or chosen.session_config.get("effort") != options.session_config.get("effort"):
        _check_effort(catalog.offers(provider_id)[-1]["models"], chosen)
    return chosen


def require_changeable(before: AgentOptions, after: AgentOptions) -> None:
    for name in after.differences(before):
        if OPTIONS[name].rule.is_fixed:
            raise invalid(name, "can be set only when a session is made")


def for_other_provider(
    catalog: Catalog, provider_id: str, options: AgentOptions
) -> tuple[AgentOptions, list[str]]:
    """Returns the options that a fork to another provider keeps, and the names of those that it loses."""
    kept, refused = {}, []
    for name, whole in options.stored().items():
        if value := OPTIONS[name].rule.portable(whole):
            try:
                _check(catalog, provider_id, name, value)
            except EyrieError:
                refused.append(name)
            else:
                kept[name] = value
        elif not OPTIONS[name].rule.is_live:  # Nobody expects a model to carry over.
            refused.append(name)
    return AgentOptions.from_stored(kept), refused


def _check(catalog: Catalog, provider_id: str, name: str, value: Any) -> None:
    rule = OPTIONS[name].rule
    if rule.count_max and len(value) > rule.count_max:
        raise invalid(name, f"must have at most {rule.count_max} entries")
    try:
        if rule.check:
            rule.check(value)
    except InvalidValueError as error:
        raise invalid(error.under(name).path, error.problem) from None
    if value and (capability := rule.needs(value) if callable(rule.needs) else rule.needs):
        action = "keep a policy's deny rules" if name == "policy" else f"take the option {name} as given"
        catalog.require_capability(provider_id, capability, action)
    if name == "sessionConfig":  # Only the agent knows its own settings.
        _check_config(catalog, provider_id, value)


def _check_tool_names(catalog: Catalog, provider_id: str, options: AgentOptions) -> None:
    chars_max = catalog.entry(provider_id).dialect.tool_name_chars_max(provider_id)
    for index, tool in enumerate(options.tools):
        if len(tool["name"]) > chars_max:
            problem = f"must have at most {chars_max} characters, since {provider_id} adds a prefix to it"
            raise invalid(f"tools[{index}].name", problem)


def _check_config(catalog: Catalog, provider_id: str, config: Mapping[str, shapes.ConfigValue]) -> None:
    fields = [field for offer in catalog.offers(provider_id) for field in offer["sessionConfig"]]
    for name, value in config.items():
        path, named = f"sessionConfig.{name}", [field for field in fields if field["id"] == name]
        choices = dict.fromkeys(choice["value"] for field in named for choice in field.get("choices", []))
        if not named and not catalog.entry(provider_id).dialect.has_open_config:
            settings = ", ".join(dict.fromkeys(field["id"] for field in fields))
            raise invalid(path, f"is not a setting of {provider_id}: {settings}")
        if named and isinstance(value, bool) != (named[-1]["type"] == "boolean"):
            raise invalid(path, "must be a string" if isinstance(value, bool) else "must be a boolean")
        if choices and value not in choices:
            raise invalid(path, f"must be one of {', '.join(choices)}")


def _check_effort(models: list[shapes.Model], options: AgentOptions) -> None:
    effort = options.session_config.get("effort")
    for model in models:
        is_chosen = model["id"] == options.model if options.model else model.get("default")
        if effort and is_chosen and "efforts" in model and effort not in model["efforts"]:
            taken = ", ".join(model["efforts"]) or "none"
            raise invalid("sessionConfig.effort", f"is not one that the model {model['id']} takes ({taken})")


def needs_probe(catalog: Catalog, provider_id: str, options: AgentOptions, given: Mapping[str, Any]) -> bool:
    """Whether the agent must be asked what it offers before this change can be checked."""
    config = given.get("session_config") or {}
    if given.get("model") and "effort" in options.session_config:
        config = {"effort": options.session_config["effort"], **config}
    if (given.get("policy") or {}).get("deny") and not catalog.has_heard_from(provider_id):
        return not catalog.known_info(provider_id).capabilities.get("policy")
    if not config or catalog.has_heard_from(provider_id):
        return False
    has_own_modes = catalog.entry(provider_id).dialect.has_open_config
    return config.get("mode", "ask") not in COMMON_MODES if has_own_modes else "effort" in config
