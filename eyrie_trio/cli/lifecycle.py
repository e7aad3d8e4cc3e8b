"""`archive`, `restore` and `delete`, which are alike for sessions, tasks and projects."""

import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import click

from eyrie_trio.cli import output
from eyrie_trio.cli.command import Exit, client_command, for_each, ids_argument
from eyrie_trio.client import Client

Find = Callable[[Client, Any], Awaitable[Mapping[str, Any]]]


def add_lifecycle_commands(
    group: click.Group, noun: str, find: Find, *, beneath: str, find_archived: Find | None = None
) -> None:
    """With `find_archived`, the ids may be left out: both functions then get None."""
    argument = ids_argument(noun, required=find_archived is None)

    async def apply(eyrie: Client, verb: str, entity: Mapping[str, Any]) -> tuple[object, str]:
        result = await eyrie.call(f"{noun}.{verb}", {f"{noun}Id": entity["id"]})
        return result, f"{verb.capitalize()}d {noun} {_describe(entity)}."

    @group.command(help=f"Stop a {noun}'s agents, and hide it from lists.")
    @argument
    @client_command
    async def archive(eyrie: Client, prefixes: Sequence[str]) -> Exit:
        async def archive_one(prefix: str | None) -> tuple[object, str]:
            return await apply(eyrie, "archive", await find(eyrie, prefix))

        return await for_each(prefixes or [None], archive_one)

    @group.command(help=f"Bring back an archived {noun}.")
    @argument
    @client_command
    async def restore(eyrie: Client, prefixes: Sequence[str]) -> Exit:
        async def restore_one(prefix: str | None) -> tuple[object, str]:
            return await apply(eyrie, "restore", await (find_archived or find)(eyrie, prefix))

        return await for_each(prefixes or [None], restore_one)

    @group.command(help=f"Delete a {noun} and {beneath}, for good.")
    @argument
    @click.option("-y", "--yes", is_flag=True, help="Do not ask first. With no terminal it never does.")
    @client_command
    async def delete(eyrie: Client, prefixes: Sequence[str], yes: bool) -> Exit:
        asks_first = not yes and sys.stdin.isatty()
        if not (prefixes or asks_first):  # A script's list of ids may have come out empty.
            raise click.UsageError(f"Name the {noun}: one that is left out is deleted only after asking.")

        async def delete_one(prefix: str | None) -> tuple[object, str]:
            entity = await find(eyrie, prefix)
            if asks_first:
                question = f"Delete {noun} {_describe(entity)} and {beneath}, for good?"
                click.confirm(question, abort=True, err=True)
            return await apply(eyrie, "delete", entity)

        return await for_each(prefixes or [None], delete_one)


def _describe(entity: Mapping[str, Any]) -> str:
    name = entity.get("title") or entity.get("name")
    return output.short(entity["id"]) + (f" ({output.visible(name)})" if name else "")
