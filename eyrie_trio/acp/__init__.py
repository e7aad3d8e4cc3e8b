"""`eyrie acp`: any provider as an Agent Client Protocol agent. It is a client of the shared daemon."""

import sys
from functools import partial
from typing import NoReturn

import trio

from eyrie_trio import host
from eyrie_trio.acp.agent import serve_editor
from eyrie_trio.acp.editor import Editor, Fields
from eyrie_trio.client import EyrieError, connect


def serve(provider_id: str, *, trusts: bool = False) -> int:
    """Speaks ACP on stdio until the editor hangs up. Returns the exit code."""
    return trio.run(_serve_stdio, provider_id, trusts)


async def _serve_stdio(provider_id: str, trusts: bool) -> int:
    editor = Editor(host.take_stdio())
    try:
        async with connect() as eyrie:
            await serve_editor(editor, eyrie, provider_id, trusts)
    except EyrieError as error:
        print(f"eyrie: {error.code}: {error.message}", file=sys.stderr)
        await editor.run(partial(_refuse, error))  # An editor shows an error reply, and hides stderr.
        return 1
    return 0


async def _refuse(error: EyrieError, _method: str, _params: Fields) -> NoReturn:
    raise error
