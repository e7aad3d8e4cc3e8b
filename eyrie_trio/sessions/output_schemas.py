"""Checking a run's `output` against its `outputSchema`. Few sessions need this, and it is slow to import."""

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
    """Refuses an invalid schema. One that names no draft is read by the newest in which it is valid."""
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
    """Why the output cannot be passed on as an answer to the schema, if it cannot."""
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
    r"""Python's `re` lacks JavaScript's `\p{L}`, and one slow match in it would stop every session."""
    if isinstance(instance, str) and not regex.search(pattern, instance, timeout=_MATCH_SECONDS_MAX):
        yield jsonschema.ValidationError(f"{instance!r} does not match {pattern!r}")


def _multiple_of(validator: Any, step: float, instance: object, _schema: object) -> Iterator[Exception]:
    """The library divides floats, and so finds that 19.99 is not a multiple of 0.01."""
    if validator.is_type(instance, "number") and Fraction(str(instance)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{instance!r} is not a multiple of {step}")


def _unique_items(_validator: object, wanted: bool, instance: object, _schema: object) -> Iterator[Exception]:
    """The library compares every pair of objects, which for a long list stops every session for seconds."""
    if wanted and isinstance(instance, list):
        distinct = {orjson.dumps(item, option=orjson.OPT_SORT_KEYS) for item in instance}
        if len(distinct) < len(instance):
            yield jsonschema.ValidationError("an item is repeated")


def _describe(error: Any) -> str:
    """The message begins with the value, which may be long."""
    message = error.message
    if len(message) > _PROBLEM_CHARS_MAX:
        message = f"…{message[-_PROBLEM_CHARS_MAX:]}"
    return f"at {error.json_path[:_PROBLEM_CHARS_MAX]}, {message}"
