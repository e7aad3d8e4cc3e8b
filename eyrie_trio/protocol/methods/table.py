"""How a method is declared: as a typed, documented signature with no body, in a `Namespace`.

That one declaration is the daemon's validation, the generated reference and the Python client's method.
"""

import inspect
from collections.abc import Awaitable, Callable
from functools import cached_property, wraps
from typing import Any, Final, get_args, get_type_hints

from eyrie_trio.protocol import validation
from eyrie_trio.protocol.errors import invalid

Call = Callable[[str, dict[str, Any]], Awaitable[Any]]


class Method:
    """One method of the protocol. Its hints are read on first use, which keeps start-up quick."""

    def __init__(self, name: str, declaration: Callable[..., Any]) -> None:
        self.name = name
        self.declaration = declaration

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.declaration)

    @cached_property
    def params(self) -> dict[str, validation.Field]:
        """The method's parameters, by their Python names."""
        hints = get_type_hints(self.declaration, include_extras=True)
        _self, *params = self.signature.parameters.values()
        fields: dict[str, validation.Field] = {}
        for param in params:
            if param.kind is param.VAR_KEYWORD:  # `Unpack` of a TypedDict, all optional.
                members = get_type_hints(get_args(hints[param.name])[0], include_extras=True)
                fields |= {name: validation.field_for(name, hint, None) for name, hint in members.items()}
            else:
                fields[param.name] = validation.field_for(param.name, hints[param.name], param.default)
        return fields

    @property
    def result(self) -> Any:
        return get_type_hints(self.declaration)["return"]

    @cached_property
    def _check(self) -> validation.Check:
        return validation.check_fields(list(self.params.values()))

    def parse(self, params: object) -> dict[str, Any]:
        """Returns the checked parameters of a request, as keyword arguments."""
        try:
            clean = self._check({} if params is None else params)
        except validation.InvalidValueError as error:
            raise invalid(error.path or "params", error.problem) from None
        return {key: clean[field.name] for key, field in self.params.items() if field.name in clean}


METHODS: Final[dict[str, Method]] = {}


class Namespace:
    """Methods whose names share a prefix. Calling one on an instance sends it through `call`."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def __init_subclass__(cls, prefix: str | None = None) -> None:
        if prefix is None:
            return
        for attribute, declaration in list(vars(cls).items()):
            if inspect.iscoroutinefunction(declaration):
                name = prefix + validation.camel_case(attribute)
                METHODS[name] = Method(name, declaration)
                setattr(cls, attribute, _sender(METHODS[name]))


def name_of(method: Callable[..., Any]) -> str:
    """Returns the wire name of a `Namespace`'s method."""
    declaration = inspect.unwrap(method)
    return next(name for name, row in METHODS.items() if row.declaration is declaration)


def _sender(method: Method) -> Callable[..., Any]:
    @wraps(method.declaration)
    async def send(self: Namespace, *args: Any, **kwargs: Any) -> Any:
        _self, *names = method.signature.bind(self, *args, **kwargs).arguments
        given = (dict(zip(names, args, strict=False)) | kwargs).items()
        params = {validation.camel_case(key): value for key, value in given if value is not None}
        return await self._call(method.name, params)

    return send
