"""What the commands have in common: a client, `--json`, shared options, and the lookup of ids.

A parameter that `entity_argument` or `id_option` declares is looked up before its command runs.
"""

import os
import sys
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any, Final, NamedTuple, TypeVar

import click
from click.shell_completion import CompletionItem

from eyrie_trio.cli import lookup
from eyrie_trio.cli.connecting import ask, ask_under_trio
from eyrie_trio.cli.errors import Exit, explain
from eyrie_trio.cli.terminal import output
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.client.client import is_absent_preset

_Found = TypeVar("_Found")
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_COMPLETIONS_MAX: Final = 200
_COMPLETION_SECONDS: Final = 3


class UserPath(click.Path):
    """A path that is made absolute, since the daemon has its own current directory. `~` is expanded."""

    def __init__(self, *, resolve_path: bool = True, **checks: Any) -> None:
        super().__init__(resolve_path=resolve_path, **checks)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


def ids_of(noun: str) -> Callable[[click.Context, click.Parameter, str], list[CompletionItem]]:
    """Returns a `shell_complete` that offers the ids in `<noun>.list`, or none if the daemon fails."""

    def fetch(found: list[Any]) -> None:
        with suppress(EyrieError):
            found += ask(lambda eyrie: eyrie.call(f"{noun}.list", {"limit": _COMPLETIONS_MAX}))["items"]

    def complete(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[CompletionItem]:
        found: list[Any] = []
        fetching = threading.Thread(target=fetch, args=[found], daemon=True)  # A shell must not hang on Tab.
        fetching.start()
        fetching.join(_COMPLETION_SECONDS)
        return [
            CompletionItem(
                each["id"] if noun == "provider" or len(typed) > 8 else output.short(each["id"]),
                help=" ".join(output.visible(each.get("title") or each.get("name", "")).split()),
            )
            for each in found
            if each["id"].startswith(typed) and not (noun == "provider" and is_absent_preset(each))
        ]

    return complete


class _Unresolved(NamedTuple):
    """What the user typed for an id, until its `Command` has a client to look it up with."""

    find: lookup.Find[Any]
    prefix: str | None


def looked_up(find: lookup.Find[Any], noun: str) -> dict[str, Any]:
    """Returns the settings of a parameter whose command gets what `find` returns for it."""
    return {
        "callback": lambda _context, _parameter, prefix: _Unresolved(find, prefix),
        "shell_complete": ids_of(noun),
    }


def entity_argument(noun: str, *, required: bool = True) -> Decorator:
    """Gives a command `found`: the session, task or project that the argument names."""
    metavar = noun.upper() if required else f"[{noun.upper()}]"
    return click.argument(
        "found", metavar=metavar, required=required, **looked_up(lookup.FINDERS[noun], noun)
    )


def id_option(noun: str, *flags: str, help: str, metavar: str = "ID") -> Decorator:
    """Gives a command a whole id, or None. The name comes from the last flag: `--task` gives `task_id`."""
    name = flags[-1].removeprefix("--") + "_id"
    settings = looked_up(partial(lookup.find_id, noun=noun), noun)
    return click.option(*flags, name, metavar=metavar, help=help, **settings)


DIRECTORY: Final = UserPath(exists=True, file_okay=False)
FILE: Final = UserPath(exists=True, dir_okay=False)

json_option: Final = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _option, value: context.meta.update(json=value),
    help="Print JSON, for scripts.",
)
provider_option: Final = id_option(
    "provider", "-p", "--provider", help="The agent. `eyrie provider list` names them."
)
provider_argument: Final = click.argument(
    "provider_id", metavar="PROVIDER", **looked_up(lookup.find_provider_id, "provider")
)
task_option: Final = id_option("task", "--task", help="Put the session under this task.")
trust_option: Final = click.option(
    "--trust",
    is_flag=True,
    help="Trust the project from now on: its own instructions, hooks and MCP servers count.",
)
session_argument: Final = entity_argument("session", required=False)
# This is for a command that must first decide whether the word is a session or its next argument.
optional_session_argument: Final = click.argument(
    "prefix", metavar="[SESSION]", required=False, shell_complete=ids_of("session")
)
archived_option: Final = click.option("--archived", is_flag=True, help="Include what is archived.")
limit_option: Final = click.option(
    "-n", "--limit", type=click.IntRange(1), metavar="N", help="At most N. By default 50; all with --json."
)


def session_option(name: str, *, help: str) -> Decorator:
    """Gives a command what was typed after `--session`, for it to look up itself."""
    return click.option("-s", "--session", name, metavar="ID", shell_complete=ids_of("session"), help=help)


def all_of(*decorators: Decorator) -> Decorator:
    """Combines parameters that go together into one decorator."""
    return lambda command: reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


def ids_argument(noun: str, *, required: bool = True) -> Decorator:
    """Gives a command `prefixes`, for `for_each`."""
    metavar = f"{noun.upper()}..." if required else f"[{noun.upper()}]..."
    return click.argument(
        "prefixes", metavar=metavar, nargs=-1, required=required, shell_complete=ids_of(noun)
    )


class Command(click.Command):
    """A command whose function is async. It gets a client and `--json`, and returns its exit code.

    The function runs with no event loop, so it may await only the client. A `TrioCommand` may await more.
    """

    run_with_client = staticmethod(ask)

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        json_option(self)

    def invoke(self, ctx: click.Context) -> None:
        async def run(eyrie: Client) -> Any:
            for name in (each.name or "" for each in self.params):
                if isinstance(given := ctx.params.get(name), _Unresolved):
                    ctx.params[name] = await given.find(eyrie, given.prefix)
            assert self.callback
            return await self.callback(eyrie, **ctx.params)

        ctx.meta["flags"] = [name for each in self.params for name in each.opts]
        sys.exit(self.run_with_client(run))


class TrioCommand(Command):
    run_with_client = staticmethod(ask_under_trio)


class Group(click.Group):
    command_class = Command


async def for_each(
    eyrie: Client,
    prefixes: Sequence[str | None],
    find: lookup.Find[_Found],
    act: Callable[[Client, _Found], Awaitable[tuple[object, str]]],
) -> Exit:
    """Finds each id, acts on it, and reports the value or the text that `act` returns.

    A failure does not stop the others. With no `prefixes`, `find` gets None and chooses the default.
    """
    results, outcome = [], Exit.OK
    for prefix in dict.fromkeys(prefixes or [None]):
        try:
            result, text = await act(eyrie, await find(eyrie, prefix))
        except EyrieError as error:
            outcome = explain(error)
        else:
            results.append(result)
            if len(prefixes) <= 1 or not output.wants_json():
                output.report(result, text)
    if len(prefixes) > 1 and output.wants_json():
        output.print_json(results)
    return outcome


def add_lifecycle_commands(group: click.Group, noun: str, *, beneath: str) -> None:
    """Adds `archive`, `restore` and `delete` to a group. Only a session's id may be left out."""
    is_session = noun == "session"
    find = lookup.find_session_to_remove if is_session else lookup.FINDERS[noun]
    find_archived = lookup.find_archived_session if is_session else find
    argument = ids_argument(noun, required=not is_session)

    async def apply(verb: str, eyrie: Client, found: Any, *, asks_first: bool = False) -> tuple[object, str]:
        name = found.get("title") or found.get("name")
        described = f"{noun} {output.short(found['id'])}" + (f" ({output.visible(name)})" if name else "")
        if asks_first:
            click.confirm(f"Delete {described} and {beneath}, for good?", abort=True, err=True)
        result = await eyrie.call(f"{noun}.{verb}", {f"{noun}Id": found["id"]})
        return result, f"{verb.capitalize()}d {described}."

    @group.command(help=f"Stop a {noun}'s agents, and hide it from lists.")
    @argument
    async def archive(eyrie: Client, prefixes: Sequence[str]) -> Exit:
        return await for_each(eyrie, prefixes, find, partial(apply, "archive"))

    @group.command(help=f"Bring back an archived {noun}.")
    @argument
    async def restore(eyrie: Client, prefixes: Sequence[str]) -> Exit:
        return await for_each(eyrie, prefixes, find_archived, partial(apply, "restore"))

    @group.command(help=f"Delete a {noun} and {beneath}, for good.")
    @argument
    @click.option("-y", "--yes", is_flag=True, help="Do not ask first. With no terminal it never does.")
    async def delete(eyrie: Client, prefixes: Sequence[str], yes: bool) -> Exit:
        asks_first = not yes and sys.stdin.isatty()
        if not (prefixes or asks_first):  # A script's list of ids may have come out empty.
            raise click.UsageError(f"Name the {noun}: one that is left out is deleted only after asking.")
        return await for_each(eyrie, prefixes, find, partial(apply, "delete", asks_first=asks_first))
