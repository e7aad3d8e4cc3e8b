"""How a handler is tied to its method, so that mypy fails when the two disagree."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, Final, Generic, ParamSpec, TypeVar

from eyrie_trio.protocol.methods.table import name_of
from eyrie_trio.server.request import Request
from eyrie_trio.store.db.database import Database

HANDLERS: Final[dict[str, Callable[..., Any]]] = {}

_Params = ParamSpec("_Params")
_Result = TypeVar("_Result")


class handles(Generic[_Params, _Result]):  # noqa: N801 (it is used as a decorator)
    """A handler runs as its request is read. If it returns an awaitable, that is finished in a task."""

    def __init__(self, method: Callable[Concatenate[Any, _Params], Coroutine[Any, Any, _Result]]) -> None:
        self._name = name_of(method)

    def __call__(
        self, handler: Callable[Concatenate[Request, _Params], _Result | Awaitable[_Result]]
    ) -> None:
        HANDLERS[self._name] = handler

    def by(self, pick: Callable[[Request], Callable[_Params, _Result | Awaitable[_Result]]]) -> None:
        """For a method that one of the daemon's parts answers."""
        HANDLERS[self._name] = lambda request, **params: pick(request)(**params)  # type: ignore[call-arg]

    def from_store(self, read: Callable[Concatenate[Database, _Params], _Result]) -> None:
        HANDLERS[self._name] = lambda request, **params: read(request.db, **params)  # type: ignore[call-arg]
