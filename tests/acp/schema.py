"""ACP's published schema, which tools/install-agents installs."""

import functools
import json

import jsonschema

from tests.support.agents import ACP_SCHEMA


@functools.cache
def definitions():
    return json.loads(ACP_SCHEMA.read_text(encoding="utf-8"))["$defs"]


@functools.cache
def _validator(name):
    return jsonschema.Draft202012Validator({"$defs": definitions(), "$ref": f"#/$defs/{name}"})


def _definition_of(method, *, is_reply):
    [name] = [
        name
        for name, definition in definitions().items()
        if definition.get("x-method") == method and name.endswith("Response") == is_reply
    ]
    return name


def check_message(message, methods_by_id):
    """Each is checked against its own method's definition, since the envelope alone admits anything."""
    assert message["jsonrpc"] == "2.0"
    if "method" in message:
        _validator(_definition_of(message["method"], is_reply=False)).validate(message["params"])
    elif "error" in message:
        _validator("Error").validate(message["error"])
    else:
        _validator(_definition_of(methods_by_id[message["id"]], is_reply=True)).validate(message["result"])
