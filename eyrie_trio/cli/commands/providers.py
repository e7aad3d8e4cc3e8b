"""`eyrie provider`: the agents, and how each is started."""

import os
from collections.abc import Iterator, Sequence
from typing import Final

import click

from eyrie_trio.cli.errors import Exit, in_commands, set_hint_ids
from eyrie_trio.cli.lookup import current_directory, find_provider_id, list_all
from eyrie_trio.cli.options import Group, all_of, for_each, ids_argument, ids_of, provider_argument
from eyrie_trio.cli.terminal import output
from eyrie_trio.cli.terminal.transcript import describe_limit
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.client.client import is_absent_preset
from eyrie_trio.protocol.shapes import ConfigField, Model, Provider, ProviderConfig

_program_parameters: Final = all_of(
    click.option("--name", help="What to call it in lists."),
    click.option("--env", metavar="NAME=VALUE", multiple=True, help="A variable for it. Repeatable."),
    click.argument("argv", nargs=-1, metavar="[-- PROGRAM [ARGS]...]"),
)


@click.group(cls=Group)
def provider() -> None:
    """The agents, and how each is started."""


@provider.command("list")
async def list_(eyrie: Client) -> None:
    """List the agents, without starting any."""
    providers = await list_all(eyrie.provider.list)
    rows: Iterator[list[output.Cell]] = (
        [
            found["id"],
            found["name"] + (" (default)" if found["id"] == eyrie.info["defaultProvider"] else ""),
            output.status("found" if found["available"] else "missing"),
            output.short_path(found.get("path", "")),
        ]
        for found in listed_providers(providers, eyrie)
    )
    output.report_table(providers, ["id", "name", "status", "program"], rows, if_empty="No providers.")
    tell_of_absent_presets(providers, eyrie)


def listed_providers(providers: Sequence[Provider], eyrie: Client) -> list[Provider]:
    return [it for it in providers if not is_absent_preset(it) or it["id"] == eyrie.info["defaultProvider"]]


def tell_of_absent_presets(providers: Sequence[Provider], eyrie: Client) -> None:
    shown = listed_providers(providers, eyrie)
    if (absent := [it["id"] for it in providers if it not in shown]) and not output.wants_json():
        advice = "`eyrie provider show ID` says how to install one."
        text = f"\nAlso known, but not installed: {', '.join(absent)}. {advice}"
        output.say(output.out, output.styled(text, "dim"))


@provider.command()
@provider_argument
async def show(eyrie: Client, provider_id: str) -> None:
    """Ask an agent for its login, models, settings and commands."""
    found = await eyrie.provider.get(provider_id, cwd=current_directory(), refresh=True)
    abilities = [name for name, is_able in found["capabilities"].items() if is_able is True]
    fields = {
        "Provider": f"{found['id']} ({found['name']})",
        "Program": " ".join([output.short_path(found.get("path", "")), *found["config"].get("args", [])]),
        "Variables": " ".join(found["config"].get("envNames", [])),
        "Version": found.get("version"),
        "Problem": in_commands(found.get("problem", "")),
        "Login": ". ".join(filter(None, [found["auth"]["status"], login_advice(found)])),
        "Account": describe_account(found),
        "Usage": "\n".join(map(describe_limit, found.get("limits", []))),
        "Supports": ", ".join(abilities + found["capabilities"]["controls"]),
        "Models": "\n".join(map(_model, found["models"])),
        "Settings": "\n".join(map(_setting, found["sessionConfig"])),
        "Commands": " ".join(f"/{command['name']}" for command in found["commands"]),
    }
    output.report_fields(found, fields)


def login_advice(found: Provider) -> str:
    hint, command = in_commands(found["auth"].get("hint", "")), found["auth"].get("command", "")
    is_needed = found["auth"]["status"] == "required" and command not in hint
    return f"{hint} To log in: {command}".strip() if is_needed else hint


def describe_account(found: Provider) -> str:
    account = found.get("account", {})
    return ", ".join(filter(None, [account.get("label"), account.get("plan")]))


def _model(model: Model) -> str:
    efforts = f"  effort: {', '.join(model['efforts'])}" if model.get("efforts") else ""
    return model["id"] + (" (default)" if model.get("default") else "") + efforts


def _setting(field: ConfigField) -> str:
    choices = ", ".join(choice["value"] for choice in field.get("choices", []))
    return f"{field['id']}: {choices or field['type']}"


def _config(argv: Sequence[str], env: Sequence[str]) -> ProviderConfig:
    config = ProviderConfig()
    if argv:
        program, *arguments = os.path.expanduser(argv[0]), *argv[1:]
        # A bare name is looked up on PATH. A link is kept as it is, since upgrades repoint it.
        config["executablePath"] = os.path.abspath(program) if os.path.dirname(program) else program
        if arguments:
            config["args"] = arguments
    for variable in env:
        name, equals, value = variable.partition("=")
        if not (name and equals):
            raise click.UsageError("--env takes NAME=VALUE.")
        config.setdefault("env", {})[name] = value
    return config


@provider.command()
@click.option("--kind", default="acp", show_default=True, help="The dialect that it speaks.")
@click.argument("provider_id", metavar="PROVIDER", shell_complete=ids_of("provider"))
@_program_parameters
async def add(
    eyrie: Client, provider_id: str, kind: str, name: str | None, env: Sequence[str], argv: Sequence[str]
) -> None:
    """Add an agent: eyrie provider add stakpak -- stakpak acp"""
    _report("Added", await eyrie.provider.add(provider_id, kind=kind, name=name, config=_config(argv, env)))


@provider.command()
@click.option("--reset", is_flag=True, help="Forget its program, arguments and variables.")
@click.option("--unset-env", metavar="NAME", multiple=True, help="A variable to forget. Repeatable.")
@provider_argument
@_program_parameters
async def update(
    eyrie: Client,
    provider_id: str,
    reset: bool,
    unset_env: Sequence[str],
    name: str | None,
    env: Sequence[str],
    argv: Sequence[str],
) -> None:
    """Change how an agent is started."""
    config = _config(argv, env)
    set_env = config.pop("env", None)  # Sent as `config.env`, these would replace all the variables.
    updated = await eyrie.provider.update(
        provider_id,
        name=name,
        config=config or None,
        clear=["config"] if reset else None,
        set_env=set_env,
        unset_env=unset_env or None,
    )
    _report("Updated", updated)


def _report(verb: str, found: Provider) -> None:
    output.report(found, f"{verb} provider {found['id']}.")
    if not found["available"]:
        set_hint_ids(provider=found["id"])
        output.hint(in_commands(found.get("problem", "Its program was not found.")))


@provider.command()
@ids_argument("provider")
async def remove(eyrie: Client, prefixes: Sequence[str]) -> Exit:
    """Remove an agent that was added, by its whole id. Its sessions stay readable."""
    return await for_each(eyrie, prefixes, _find_exactly, _remove)


async def _find_exactly(eyrie: Client, name: str) -> str:
    """Refuses a prefix. Removing `goose` a second time must not remove `goose-dev` and its keys."""
    if (provider_id := await find_provider_id(eyrie, name)) != name:
        advice = f"To remove {provider_id}: `eyrie provider remove {provider_id}`"
        raise EyrieError("provider.notFound", f"There is no provider {name!r}. {advice}")
    return provider_id


async def _remove(eyrie: Client, provider_id: str) -> tuple[object, str]:
    return await eyrie.provider.remove(provider_id), f"Removed provider {provider_id}."
