"""A program that speaks the protocol on its stdio, as a stream."""

import shlex
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Final

import trio

from eyrie_trio import host
from eyrie_trio.client.connection import lost
from eyrie_trio.concurrency import LastRead

_STDERR_TAIL_BYTES: Final = 2000
_LAST_READ_SECONDS: Final = 0.2


@asynccontextmanager
async def open_process_stream(
    argv: Sequence[str], env: Mapping[str, str], *, needs_terminal: bool, exit_seconds: float
) -> AsyncIterator[trio.abc.Stream]:
    """Leaving closes the program's stdin and waits for it. If it failed, the error quotes its stderr."""
    process = await trio.lowlevel.open_process(
        argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=env,
        # Ctrl-C is for our caller, who may have more to send.
        **({} if needs_terminal else host.away_from_terminal()),
    )
    assert process.stdio is not None
    assert process.stderr is not None
    stderr_tail = bytearray()
    last_read = LastRead(shield=True)
    async with process.stderr, trio.open_nursery() as nursery:
        nursery.start_soon(_keep_tail, process.stderr, stderr_tail, last_read)
        try:
            yield process.stdio
        finally:
            with trio.CancelScope(shield=True):
                await process.stdio.aclose()
                await _wait_or_kill(process, exit_seconds)
                await last_read.allow(_LAST_READ_SECONDS)
    if process.returncode:
        said = stderr_tail.decode(errors="replace").strip()
        ending = f"The daemon went away: `{shlex.join(argv)}` ended with status {process.returncode}."
        raise lost(f"{ending}\n{said}".strip())


async def _keep_tail(stream: trio.abc.ReceiveStream, tail: bytearray, last_read: LastRead) -> None:
    with last_read.reading():
        async for chunk in stream:
            tail += chunk
            del tail[:-_STDERR_TAIL_BYTES]


async def _wait_or_kill(process: trio.Process, seconds: float) -> None:
    with trio.move_on_after(seconds):
        await process.wait()
    process.kill()
    await process.wait()
