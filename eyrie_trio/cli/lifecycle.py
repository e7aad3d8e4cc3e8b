"""`archive`, `restore` and `delete`, which are alike for sessions, tasks and projects."""

import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import click

from eyrie_trio.cli import output
from eyrie_trio.cli.command import client_command
from eyrie_trio.client import Client

Find = Callable[[Client, str], Awaitable[Mapping[str, Any]]]


def add_lifecycle_commands(group: click.Group, noun: str, find: Find, *, beneath: str) -> None:
    argument = click.argument("prefix", metavar=noun.upper())

    async def apply(eyrie: Client, verb: str, entity: Mapping[str, Any]) -> None:
        result = await eyrie.call(f"{noun}.{verb}", {f"{noun}Id": entity["id"]})
        output.report(result, f"{verb.capitalize()}d {noun} {_describe(entity)}.")

    @group.command(help=f"Stop a {noun}'s agents, and hide it from lists.")
    @argument
    @client_command
    async def archive(eyrie: Client, prefix: str) -> None:
        await apply(eyrie, "archive", await find(eyrie, prefix))

    @group.command(help=f"Bring back an archived {noun}.")
    @argument
    @client_command
    async def restore(eyrie: Client, prefix: str) -> None:
        await apply(eyrie, "restore", await find(eyrie, prefix))

    @group.command(help=f"Delete a {noun} and {beneath}, for good.")
    @argument
    @click.option("-y", "--yes", is_flag=True, help="Do not ask first. With no terminal it never does.")
    @client_command
    async def delete(eyrie: Client, prefix: str, yes: bool) -> None:
        entity = await find(eyrie, prefix)
        if not yes and sys.stdin.isatty():
            click.confirm(f"Delete {noun} {_describe(entity)} and {beneath}, for good?", abort=True, err=True)
        await apply(eyrie, "delete", entity)


def _describe(entity: Mapping[str, Any]) -> str:
    name = entity.get("title") or entity.get("name")
    return output.short(entity["id"]) + (f" ({output.visible(name)})" if name else "")
