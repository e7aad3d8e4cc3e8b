"""`eyrie completion`, and the ids that the shell is offered."""

from collections.abc import Callable
from typing import Any, Final

import click
import trio
from click.shell_completion import CompletionItem, get_completion_class

from eyrie_trio.cli.connecting import connect_here
from eyrie_trio.cli.terminal import output
from eyrie_trio.client import EyrieError

_OFFERED_MAX: Final = 200
_PATIENCE_SECONDS: Final = 3


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands, flags and ids.

    \b
    In ~/.bashrc:   eval "$(eyrie completion bash)"
    In ~/.zshrc:    eval "$(eyrie completion zsh)"
    For fish:       eyrie completion fish > ~/.config/fish/completions/eyrie.fish
    """
    script = get_completion_class(shell)
    assert script is not None
    print(script(context.find_root().command, {}, "eyrie", "_EYRIE_COMPLETE").source())


def ids_of(noun: str) -> Callable[[click.Context, click.Parameter, str], list[CompletionItem]]:
    """A `shell_complete` for the entities that `<noun>.list` gives. If the daemon is in trouble, none."""

    async def list_some() -> Any:
        with trio.move_on_after(_PATIENCE_SECONDS):
            async with connect_here() as eyrie:
                return (await eyrie.call(f"{noun}.list", {"limit": _OFFERED_MAX}))["items"]
        return []

    def complete(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[CompletionItem]:
        try:
            found = trio.run(list_some)
        except EyrieError:
            return []
        return [
            CompletionItem(
                each["id"] if noun == "provider" or len(typed) > 8 else output.short(each["id"]),
                help=" ".join(output.visible(each.get("title") or each.get("name", "")).split()),
            )
            for each in found
            if each["id"].startswith(typed)
        ]

    return complete
