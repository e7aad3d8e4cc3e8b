"""The JSON Schemas that clients bring. Here only their form is checked, with no library to load."""

from collections.abc import Mapping
from typing import Any, Final

from eyrie_trio.protocol.validation import InvalidValueError

_TYPES: Final = ("object", "array", "string", "number", "integer", "boolean", "null")


def check_object_schema(schema: Mapping[str, Any], path: str = "") -> None:
    """Models' APIs take only the schema of an object, for a tool's input and for a turn's output alike."""
    if schema.get("type") != "object":
        raise InvalidValueError('must be a JSON Schema whose type is "object"', path)
    _check(schema, path)


def _check(schema: object, path: str) -> None:
    if isinstance(schema, bool):
        return
    if not isinstance(schema, Mapping):
        raise InvalidValueError("must be a JSON Schema", path)
    inside = f"{path}." if path else ""
    types, required = schema.get("type", []), schema.get("required", [])
    if not all(name in _TYPES for name in (types if isinstance(types, list) else [types])):
        raise InvalidValueError(f"must be among {', '.join(_TYPES)}", f"{inside}type")
    if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
        raise InvalidValueError("must be a list of names", f"{inside}required")
    if not isinstance(properties := schema.get("properties", {}), Mapping):
        raise InvalidValueError("must be a map", f"{inside}properties")
    for name, member in properties.items():
        _check(member, f"{inside}properties.{name}")
    if not isinstance(items := schema.get("items", True), list):
        _check(items, f"{inside}items")
