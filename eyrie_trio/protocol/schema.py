"""The whole protocol as one JSON Schema document, read from the tables that the daemon itself runs on."""

import typing
from collections.abc import Iterable, Mapping, Sequence
from types import UnionType
from typing import Annotated, Any, Final, Literal, NotRequired, TypedDict, Union, get_args, get_origin

from eyrie_trio.protocol import PROTOCOL_VERSION, shapes
from eyrie_trio.protocol.errors import ERROR_CODES, NoticeCode
from eyrie_trio.protocol.events import EVENT_TYPES, EventType
from eyrie_trio.protocol.limits import LIMITS
from eyrie_trio.protocol.methods import METHODS, NOTIFICATIONS
from eyrie_trio.protocol.methods.table import Method
from eyrie_trio.protocol.validation import Field, shape_fields

Schema = dict[str, Any]


class Envelope(TypedDict):
    """What every event has. `sessionSeq` counts in the session and `seq` in the run, from 1 with no gap.

    `createdAt` is when it was stored and `occurredAt` when the agent said it. `parentToolCallId` marks a
    sub-agent's work.
    """

    sessionId: str
    runId: str
    providerId: str
    sessionSeq: int
    seq: int
    createdAt: int
    occurredAt: NotRequired[int]
    parentToolCallId: NotRequired[str]


_PLAIN: Final[dict[Any, Schema]] = {
    str: {"type": "string"},
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    bytes: {"type": "string", "contentEncoding": "base64"},  # On the wire it is MessagePack's bin.
    Any: {},
    object: {},
}
_BOUND_KEYWORDS: Final = {
    "integer": ("minimum", "maximum"),
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
}
_ALIAS_NAMES: Final = {
    hint: name for name, hint in vars(shapes).items() if get_origin(hint) in (Literal, Union, UnionType)
}


def json_schema() -> Schema:
    """Types are under `$defs`; `methods`, `events` and `notifications` refer to them by their wire names."""
    types = _Types()
    events = {name: types.event(event_type) for name, event_type in EVENT_TYPES.items()}
    types.defined["Event"] = {"oneOf": list(events.values())}
    notice_codes = [*get_args(NoticeCode), *(code for code in ERROR_CODES if "<" not in code)]
    types.defined["NoticeCode"] = {"enum": notice_codes}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "The eyrie-trio protocol",
        "protocolVersion": PROTOCOL_VERSION,
        "methods": {name: types.method(method) for name, method in METHODS.items()},
        "events": events,
        "notifications": {name: types.of(shape) for name, shape in NOTIFICATIONS.items()},
        "error": types.of(shapes.ErrorInfo),
        "errorCodes": dict(ERROR_CODES),
        "limits": {name: limit._asdict() for name, limit in LIMITS.items()},
        "$defs": dict(sorted(types.defined.items())),
    }


class _Types:
    """Turns type hints into schemas, and collects the named ones."""

    def __init__(self) -> None:
        self.defined: dict[str, Schema] = {}

    def method(self, method: Method) -> Schema:
        params = {**self._object(method.params.values()), "additionalProperties": False}
        return {**_described(method.declaration), "params": params, "result": self.of(method.result)}

    def event(self, event_type: EventType) -> Schema:
        shared = {field.name for field in shape_fields(Envelope)}
        own = [field for field in event_type.fields.values() if field.name not in shared]
        if event_type.item:
            own.append(Field("openedSeq", int, True))
        schema = {**_described(event_type.body), "allOf": [self.of(Envelope)], **self._object(own)}
        schema["properties"] = {"type": {"const": event_type.name}, **schema["properties"]}
        schema["required"].insert(0, "type")
        return self._define(f"{event_type.body.__name__}Event", schema)

    def of(self, hint: Any) -> Schema:
        if hint is shapes.Event:  # It equals any other free-form map, so only identity tells.
            return {"$ref": "#/$defs/Event"}
        if hint in _ALIAS_NAMES:
            return self._define(_ALIAS_NAMES[hint], self._unnamed(hint))
        if typing.is_typeddict(hint):
            return self._define(hint.__name__, {**_described(hint), **self._object(shape_fields(hint))})
        return self._unnamed(hint)

    def _unnamed(self, hint: Any) -> Schema:
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is Annotated:
            schema = self.of(arguments[0])
            return schema | dict(zip(_BOUND_KEYWORDS[schema["type"]], arguments[1], strict=True))
        if origin is Literal:
            return {"enum": list(arguments)} if len(arguments) > 1 else {"const": arguments[0]}
        if origin in (list, Sequence):
            return {"type": "array", "items": self.of(arguments[0])}
        if origin in (dict, Mapping):
            return {"type": "object", "additionalProperties": self.of(arguments[1])}
        if origin in (Union, UnionType):
            return {"oneOf": [self.of(member) for member in arguments]}
        if origin is shapes.Listing:
            return self._object(
                field._replace(hint=field.hint[arguments]) if field.name == "items" else field
                for field in shape_fields(origin)
            )
        return dict(_PLAIN[hint])

    def _object(self, fields: Iterable[Field]) -> Schema:
        fields = list(fields)
        return {
            "type": "object",
            "properties": {field.name: self.of(field.hint) for field in fields},
            "required": [field.name for field in fields if field.required],
        }

    def _define(self, name: str, schema: Schema) -> Schema:
        self.defined[name] = schema
        return {"$ref": f"#/$defs/{name}"}


def _described(declaration: Any) -> Schema:
    # Not `inspect.getdoc`, which would give an undocumented TypedDict the docstring of `dict`.
    text = " ".join((declaration.__doc__ or "").split())
    return {"description": text} if text else {}
