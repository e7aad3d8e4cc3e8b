"""What a tree offers to programs: its protocol, commands, and Python, TypeScript and Neovim names.

To record a release: python tests/surface/describe.py CHECKOUT > tests/surface/released/VERSION.txt

A line is a thing and its facts. Later trees keep every fact. Those that start with `!` are what a caller must
give, and of these later trees may have fewer but no more.
"""

import importlib
import inspect
import json
import re
import sys
import tempfile
import typing
from pathlib import Path

import click
import trio
from trio.testing import MockClock

PUBLIC_PACKAGES = ["client", "testing", "protocol"]
MADE_BY_US = ["Client", "Kit", "SyncClient"]  # No caller builds one, so a live one is described instead.


def describe(tree):
    """It imports the tree's package, so a process can describe only one."""
    sys.path.insert(0, str(tree))
    from eyrie_trio.cli.app import eyrie
    from eyrie_trio.protocol.schema import json_schema

    assert Path(sys.modules["eyrie_trio"].__file__).is_relative_to(tree)
    things = [*protocol(json_schema()), *commands(eyrie, "eyrie"), *python(), *typescript(tree), neovim(tree)]
    return "".join(" ".join([f"{name}:", *dict.fromkeys(facts)]) + "\n" for name, facts in things)


def protocol(schema):
    def facts(node, path, *, is_input):
        """Output names its maps, which have lines of their own. Input spells them out, with their demands."""
        if "$ref" in node:
            name = node["$ref"].rpartition("/")[2]
            if not is_input and (name == "Event" or "properties" in schema["$defs"][name]):
                yield f"{path}:{name}"
                return
            node = schema["$defs"][name]
        for member in node.get("allOf", []) + node.get("oneOf", []):
            tag = schema["$defs"].get(member.get("$ref", "").rpartition("/")[2], {}).get("properties", {})
            variant = f"({tag['type']['const']})" if is_input and "type" in tag else ""
            yield from facts(member, path + variant, is_input=is_input)
        if values := node.get("enum") or ("const" in node and [node["const"]]):
            yield from (f"{path}={value}" for value in values)
        elif "items" in node:
            yield from facts(node["items"], f"{path}[]", is_input=is_input)
        elif "properties" in node:
            for name, field in node["properties"].items():
                inner = f"{path}.{name}".lstrip(".")
                if name in node["required"]:
                    yield f"!{inner}" if is_input else f"+{inner}"  # `+` is always there.
                yield from facts(field, inner, is_input=is_input)
        elif "additionalProperties" in node:
            yield from facts(node["additionalProperties"], f"{path}{{}}", is_input=is_input)
        elif "oneOf" not in node:
            yield f"{path}:{node.get('type', 'any')}"

    for name, method in schema["methods"].items():
        yield f"method {name}", facts(method["params"], "", is_input=True)
        yield f"result {name}", facts(method["result"], "", is_input=False)
    for kind, table in [("event", "events"), ("notification", "notifications"), ("type", "$defs")]:
        for name, node in schema[table].items():
            yield f"{kind} {name}", facts(node, "", is_input=False)
    yield "protocol version", [str(schema["protocolVersion"])]
    yield "error codes", schema["errorCodes"]
    yield "limits", schema["limits"]


def commands(command, path):
    context, facts = click.Context(command), []
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        if each in arguments:
            names = [f"#{arguments.index(each)}"]
            facts += ["#many"] if each.nargs == -1 else []
        else:
            names = [name + ("" if each.is_flag else "=") for name in each.opts + each.secondary_opts]
            facts += [f"{names[-1]}many"] if each.multiple else []
        facts += names + [f"{names[-1]}{choice}" for choice in getattr(each.type, "choices", [])]
        facts += [f"!{names[-1]}"] if each.required else []
    yield f"command {path}", facts
    for name in command.list_commands(context) if isinstance(command, click.Group) else []:
        yield from commands(command.get_command(context, name), f"{path} {name}")


def python():
    for package in PUBLIC_PACKAGES:
        module = importlib.import_module(f"eyrie_trio.{package}")
        yield f"python {package}", [name for name in module.__all__ if name in dir(module)]
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isclass(value) and name not in MADE_BY_US:
                yield f"python {package}.{name}()", list(parameters(value.__init__, skip=1))
                yield f"python {package}.{name}", attributes(value)
            elif inspect.isfunction(value):
                yield f"python {package}.{name}()", list(parameters(value))
    shapes = vars(importlib.import_module("eyrie_trio.protocol.shapes"))
    yield (
        "python protocol.shapes",
        [name for name in shapes if name[0].isupper() and name not in vars(typing)],
    )
    with tempfile.TemporaryDirectory() as folder:
        yield from trio.run(live_objects, folder, clock=MockClock(autojump_threshold=0))
    with (
        tempfile.TemporaryDirectory() as folder,
        sys.modules["eyrie_trio.testing"].open_kit_sync(folder) as kit,
    ):
        yield "python client.SyncClient", attributes(kit.client)


async def live_objects(folder):
    """Only an instance has the attributes that its constructor sets."""
    from eyrie_trio.client import EyrieError, Timeline
    from eyrie_trio.testing import open_kit

    async with open_kit(folder) as kit:
        objects = {"kit": kit, "client": kit.client, "follower": kit.client.follow_changes()}
        objects |= {"error": EyrieError("internal", ""), "timeline": Timeline()}
        namespaces = {method.partition(".")[0] for method in kit.client.info["methods"] if "." in method}
        namespaces &= set(dir(kit.client))
        objects |= {f"client.{name}": getattr(kit.client, name) for name in sorted(namespaces)}
        things = []
        for name, value in objects.items():
            things.append((f"python {name} object", attributes(value)))
            for attribute in attributes(value):
                if inspect.ismethod(method := getattr(value, attribute)):
                    things.append((f"python {name}.{attribute}()", list(parameters(method))))
        return things


def attributes(value):
    return [name for name in dir(value) if not name.startswith("_") and name not in dir(Exception)]


def parameters(function, skip=0):
    """`2:name` may be given third, or by name."""
    if function is object.__init__:
        return
    if inspect.iscoroutinefunction(function):
        yield "async"
    for index, each in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        if each.kind is each.VAR_KEYWORD:
            hint = typing.get_type_hints(function).get(each.name)
            is_spelled_out = typing.get_origin(hint) is typing.Unpack
            yield from typing.get_args(hint)[0].__annotations__ if is_spelled_out else ["**"]
        elif each.kind is each.VAR_POSITIONAL:
            yield f"{index}:*"
        else:
            yield each.name
            if each.kind is not each.KEYWORD_ONLY:
                yield f"{index}:{each.name}"
            if each.default is each.empty:
                yield f"!{each.name}"


def typescript(tree):
    package = tree / "tools/typescript"

    def exports(module):
        """Each exported name, with its members. Those of the wire's types are in the schema."""
        source = (package / "src" / f"{Path(module).stem}.ts").read_text()
        source = re.sub(r"/\*\* @internal \*/\nexport ", "", source)
        found = {}
        for name, body in re.findall(
            r"^export (?:async )?\w+\*? (\w+)(.*\{\n(?:(?: .*)?\n)*)?", source, re.M
        ):
            member = r"^(?:  (?:\w+ )*\*?|    readonly )([a-zA-Z]\w*)\??(?:[:(<]| =)"
            found[name] = re.findall(member, body, re.M) if name != "Methods" else []
        for names, other in re.findall(r'^export (?:type )?(\*|\{[^}]*\}) from "(.+)"', source, re.M):
            offered = exports(other)
            wanted = offered if names == "*" else re.findall(r"(\w+)\s*[,}]", names)
            # A class that a module declares again extends the one that it would have passed on.
            found |= {name: found.get(name, []) + offered.get(name, []) for name in wanted}
        return found

    for entry, files in json.loads((package / "package.json").read_text())["exports"].items():
        found = exports(files["default"])
        yield f"typescript {entry}", found
        yield from ((f"typescript {entry} {name}", members) for name, members in found.items() if members)


def neovim(tree):
    plugin = (tree / "tools/neovim/plugin/eyrie.lua").read_text()
    return "neovim commands", re.findall(r'^command\("(\w+)"', plugin, re.M)


if __name__ == "__main__":
    print(describe(Path(sys.argv[1]).resolve()), end="")
