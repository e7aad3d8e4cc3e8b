"""Commands that are imported when they are asked for, so that one does not wait for all the others."""

from collections import UserDict
from importlib import import_module
from typing import Any

import click

from eyrie_trio import imports


class LazyCommands(UserDict[str, Any]):
    """A group's `commands`. In place of a command it may be given a function that returns one."""

    def __getitem__(self, name: str) -> click.Command:
        if not isinstance(self.data[name], click.Command):
            self.data[name] = self.data[name]()
        command: click.Command = self.data[name]
        return command


def load(place: str) -> click.Command:
    """`place` is a module of this package and a name in it, such as `turns.run`."""
    module, name = place.split(".")
    with imports.uncollected():
        command: click.Command = getattr(import_module(f"eyrie_trio.cli.{module}"), name)
    return command
