"""The parts of showing a turn that need Trio: the moving foot, and a dialog that another client can end."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext

import trio

from eyrie_trio.cli.terminal.dialogs import Keyboard, answer_approval, answer_questions
from eyrie_trio.cli.terminal.output import Console, err
from eyrie_trio.cli.terminal.screen import FRAMES_PER_SECOND, Screen
from eyrie_trio.cli.terminal.transcript import Transcript
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.protocol.shapes import Event


@asynccontextmanager
async def live_transcript(aside: Console) -> AsyncIterator[Transcript]:
    async def animate(screen: Screen) -> None:
        while aside.is_terminal:
            await trio.sleep(1 / FRAMES_PER_SECOND)
            screen.draw_frame()

    with Transcript(aside) as transcript:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(animate, transcript.screen)
            yield transcript
            nursery.cancel_scope.cancel()


async def ask_until_resolved(eyrie: Client, request: Event, keyboard: Keyboard | None) -> None:
    """Asks until the request is resolved: from here, by another client, or by the end of its run."""
    if request.get("answered"):
        return
    kind = request["type"].removesuffix(".requested")

    async def ask() -> None:
        if keyboard:
            err.print(end="\a")
        try:
            async with keyboard.reserved() if keyboard else nullcontext():
                await (answer_approval if kind == "approval" else answer_questions)(eyrie, request, keyboard)
        except EyrieError as error:
            if error.code not in ("resource.conflict", "daemon.crashed"):  # The log shows how it ended.
                raise

    later_events = eyrie.follow(request["sessionId"], after_seq=request["sessionSeq"])
    async with aclosing(later_events), trio.open_nursery() as nursery:
        nursery.start_soon(ask)
        async for event in later_events:
            if event["type"] == f"{kind}.resolved" and event[f"{kind}Id"] == request[f"{kind}Id"]:
                break
        nursery.cancel_scope.cancel()
