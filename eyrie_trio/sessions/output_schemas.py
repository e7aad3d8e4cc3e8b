"""Checking a run's `output` against its `outputSchema`. The module is slow, so it is imported late."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any, Final

import jsonschema
import orjson
import referencing
import referencing.exceptions
import regex

from eyrie_trio.protocol.errors import invalid

_DRAFTS: Final = (jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator)
_MATCH_SECONDS_MAX: Final = 0.25
_PROBLEM_CHARS_MAX: Final = 500


def validator_for(schema: Mapping[str, Any]) -> Any:
    """Returns a validator, or refuses the schema. Without `$schema`, the newest draft that fits is used."""
    named = isinstance(schema.get("$schema"), str) and jsonschema.validators.validator_for(schema, None)
    keywords = {"pattern": _pattern, "multipleOf": _multiple_of, "uniqueItems": _unique_items}
    formats = jsonschema.FormatChecker(())
    formats.checks("regex", raises=regex.error)(lambda text: not isinstance(text, str) or regex.compile(text))
    errors = []
    for draft in [named] if named else _DRAFTS:
        error = next(draft(draft.META_SCHEMA, format_checker=formats).iter_errors(schema), None)
        if error is None:
            # At a `$ref` to the root, `$schema` would bring back the library's own keywords.
            bare = {key: value for key, value in schema.items() if key != "$schema"}
            # Without a registry of its own, the library would download what a `$ref` names.
            return jsonschema.validators.extend(draft, keywords)(bare, registry=referencing.Registry())
        errors.append(error)
    raise invalid("outputSchema", f"is not a valid JSON Schema: {_describe(errors[0])}")


def problem_with(output: object, schema: Mapping[str, Any]) -> str | None:
    """Returns a message if the output does not fit the schema, or cannot be checked against it."""
    try:
        error = jsonschema.exceptions.best_match(validator_for(schema).iter_errors(output))
    except referencing.exceptions.Unresolvable as fault:
        cause = f"its $ref {fault.ref!r} is not within it, and no schema is ever fetched"
    except Exception as fault:  # Such as a pattern that is too slow, or a $ref that leads to itself.
        cause = str(fault)
    else:
        return f"The agent's output does not fit outputSchema: {_describe(error)}." if error else None
    return f"The agent's output could not be checked against outputSchema: {cause[:_PROBLEM_CHARS_MAX]}."


def _pattern(_validator: object, pattern: str, instance: object, _schema: object) -> Iterator[Exception]:
    r"""Checks `pattern` with `regex`. Python's `re` lacks `\p{L}`, and has no timeout for a slow match."""
    if isinstance(instance, str) and not regex.search(pattern, instance, timeout=_MATCH_SECONDS_MAX):
        yield jsonschema.ValidationError(f"{instance!r} does not match {pattern!r}")


def _multiple_of(validator: Any, step: float, instance: object, _schema: object) -> Iterator[Exception]:
    """Checks `multipleOf` exactly. The library divides floats, so 19.99 would be no multiple of 0.01."""
    if validator.is_type(instance, "number") and Fraction(str(instance)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{instance!r} is not a multiple of {step}")


def _unique_items(_validator: object, wanted: bool, instance: object, _schema: object) -> Iterator[Exception]:
    """Checks `uniqueItems` quickly. The library compares every pair, which can take seconds."""
    if wanted and isinstance(instance, list):
        distinct = {orjson.dumps(item, option=orjson.OPT_SORT_KEYS) for item in instance}
        if len(distinct) < len(instance):
            yield jsonschema.ValidationError("an item is repeated")


def _describe(error: Any) -> str:
    """Describes an error by the end of its message, which begins with a value that may be long."""
    message = error.message
    if len(message) > _PROBLEM_CHARS_MAX:
        message = f"…{message[-_PROBLEM_CHARS_MAX:]}"
    return f"at {error.json_path[:_PROBLEM_CHARS_MAX]}, {message}"
