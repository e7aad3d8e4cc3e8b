"""Strict checks of wire values, built from type hints on first use.

A check returns the clean value: what ordinary encoders produce (nil for an absent field, `[]` for an empty
map, a whole float for an integer) is normalised, and what it returns can always be packed and stored.
"""

import math
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Literal, NamedTuple, NotRequired, Union, get_args, get_origin

from eyrie_trio.protocol.limits import NESTING_MAX

Check = Callable[[Any], Any]


class Between(NamedTuple):
    """Bounds, both included, on a number or on the length of a text or list."""

    least: int
    most: int


class Field(NamedTuple):
    """One key of a map on the wire."""

    name: str
    hint: Any
    required: bool


class InvalidValueError(Exception):
    """A value failed its check. The path is added as the error rises, so valid values pay nothing for it."""

    def __init__(self, problem: str, path: str = "") -> None:
        self.problem = problem
        self.path = path

    def under(self, step: str) -> "InvalidValueError":
        joint = "." if self.path and not self.path.startswith("[") else ""
        return InvalidValueError(self.problem, f"{step}{joint}{self.path}")


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def field_for(name: str, hint: Any, default: object) -> Field:
    """Returns the field for a Python parameter or attribute. It is optional if its default is None."""
    if get_origin(hint) in (Union, UnionType):
        members = tuple(member for member in get_args(hint) if member is not NoneType)
        hint = Union[members]  # noqa: UP007 (`|` cannot take a tuple)
    return Field(camel_case(name), hint, default is not None)


def shape_fields(shape: Any) -> list[Field]:
    """Returns the fields of a TypedDict."""
    return [
        Field(name, get_args(hint)[0], False) if get_origin(hint) is NotRequired else Field(name, hint, True)
        for name, hint in typing.get_type_hints(shape, include_extras=True).items()
    ]


@cache
def check_for(hint: Any, *, keeps_unknown: bool = False) -> Check:
    """Builds the check for a type hint. With `keeps_unknown`, undeclared fields are kept at any depth."""
    origin, arguments = get_origin(hint), get_args(hint)
    check_part = partial(check_for, keeps_unknown=keeps_unknown)
    if origin is Annotated:
        return partial(_check_bounded, check_part(arguments[0]), arguments[1])
    if origin is Literal:
        return partial(_check_choice, arguments)
    if origin in (list, Sequence):
        return partial(_check_list, check_part(arguments[0]))
    if origin in (dict, Mapping):
        return partial(_check_map, check_part(arguments[1]), arguments[1] is object)
    if origin in (Union, UnionType) and typing.is_typeddict(arguments[0]):
        by_tag = {get_args(typing.get_type_hints(it)["type"])[0]: check_part(it) for it in arguments}
        return partial(_check_tagged, by_tag)
    if origin in (Union, UnionType):
        return partial(_check_kind, arguments)
    if typing.is_typeddict(hint):
        return check_fields(shape_fields(hint), keeps_unknown=keeps_unknown)
    return _PLAIN_CHECKS[hint]


def check_fields(fields: Sequence[Field], *, keeps_unknown: bool = False) -> Check:
    checks = {field.name: check_for(field.hint, keeps_unknown=keeps_unknown) for field in fields}
    required = [field.name for field in fields if field.required]

    def check(value: Any) -> dict[str, Any]:
        clean = {}
        for name, member in _as_map(value).items():
            if name not in checks:
                if not keeps_unknown:
                    expected = ", ".join(checks) or "nothing"
                    raise InvalidValueError(f"is not known; expected {expected}", f"{name}")
                clean[name] = check_free_form(member)
            elif member is not None:
                try:
                    clean[name] = checks[name](member)
                except InvalidValueError as error:
                    raise error.under(name) from None
        for name in required:
            if name not in clean:
                raise InvalidValueError("is required", name)
        return clean

    return check


def _wrong_kind(expected: str, value: object) -> InvalidValueError:
    return InvalidValueError(f"must be {expected}, not {_KIND_NAMES.get(type(value), 'an extension type')}")


def _as_map(value: Any) -> dict[Any, Any]:
    if type(value) is dict:
        return value
    if value == []:  # Lua has one empty table.
        return {}
    raise _wrong_kind("a map", value)


def _check_text(value: Any) -> str:
    if type(value) is not str:
        raise _wrong_kind("a string", value)
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise InvalidValueError("is not valid Unicode") from None
    return value


def _check_integer(value: Any) -> int:
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not int:
        raise _wrong_kind("an integer", value)
    if not -(2**63) <= value < 2**63:
        raise InvalidValueError("must fit in 64 bits")
    return value


def _check_number(value: Any) -> float:
    if type(value) is int:
        return _check_integer(value)
    if type(value) is not float or not math.isfinite(value):
        raise _wrong_kind("a finite number", value)
    return value


def check_free_form(value: Any, depth: int = 0) -> Any:
    """Accepts any value that JSON can hold, within the nesting limit."""
    kind = type(value)
    if kind is str:
        return _check_text(value)
    if value is None or kind is bool:
        return value
    if kind in (int, float):
        return float(value) if abs(value) >= 2**63 else value
    if depth >= NESTING_MAX:
        raise InvalidValueError(f"is nested more than {NESTING_MAX} deep")
    if kind is dict:
        return {_check_text(key): check_free_form(member, depth + 1) for key, member in value.items()}
    if kind is list:
        return [check_free_form(member, depth + 1) for member in value]
    raise _wrong_kind("a JSON value", value)


def _check_bounded(check: Check, bounds: Between, value: Any) -> Any:
    clean = check(value)
    is_number = isinstance(clean, int)
    if not bounds.least <= (clean if is_number else len(clean)) <= bounds.most:
        verb = "be" if is_number else "have a length"
        raise InvalidValueError(f"must {verb} from {bounds.least} to {bounds.most}")
    return clean


def _check_choice(choices: tuple[str, ...], value: Any) -> Any:
    if value not in choices:
        raise InvalidValueError(f"must be one of {', '.join(choices)}")
    return value


def _check_list(check_member: Check, value: Any) -> list[Any]:
    if type(value) is not list:
        raise _wrong_kind("a list", value)
    clean: list[Any] = []
    try:
        for member in value:
            clean.append(check_member(member))
    except InvalidValueError as error:
        raise error.under(f"[{len(clean)}]") from None
    return clean


def _check_map(check_member: Check, keeps_nil: bool, value: Any) -> dict[str, Any]:
    clean = {}
    for key, member in _as_map(value).items():
        try:
            if member is not None or keeps_nil:
                clean[_check_text(key)] = check_member(member)
        except InvalidValueError as error:
            raise error.under(f"{key}") from None
    return clean


def _check_tagged(checks: Mapping[str, Check], value: Any) -> Any:
    tag = _as_map(value).get("type")
    if type(tag) is not str or tag not in checks:
        raise InvalidValueError(f"must be one of {', '.join(checks)}", "type")
    return checks[tag](value)


def _check_kind(kinds: tuple[type, ...], value: Any) -> Any:
    if type(value) not in kinds:
        raise _wrong_kind(" or ".join(_KIND_NAMES[kind] for kind in kinds), value)
    return value if type(value) in (bool, bytes) else _PLAIN_CHECKS[type(value)](value)


_KIND_NAMES: Final[dict[type, str]] = {
    str: "a string",
    int: "an integer",
    float: "a float",
    bool: "a boolean",
    bytes: "bytes",
    list: "a list",
    dict: "a map",
    NoneType: "nil",
}

_PLAIN_CHECKS: Final[dict[Any, Check]] = {
    str: _check_text,
    int: _check_integer,
    float: _check_number,
    bool: partial(_check_kind, (bool,)),
    bytes: partial(_check_kind, (bytes,)),
    Any: check_free_form,
    object: check_free_form,  # Like `Any`, but a map's value may be nil.
}
