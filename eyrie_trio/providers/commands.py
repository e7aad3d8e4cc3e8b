"""Keeping track of the commands that an agent starts, so that they can be stopped even once it is dead."""

from collections.abc import Sequence
from typing import Final

import trio

from eyrie_trio import host
from eyrie_trio.concurrency import Pulse
from eyrie_trio.protocol.events import RunCompleted, ToolCompleted, ToolStarted
from eyrie_trio.providers.contract import Ledger, Line

_PAUSES_SECONDS: Final = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


class CommandWatch:
    """Nothing announces a new process, so it looks a few times when one is likely, and otherwise sleeps."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._tree: host.ProcessTree
        self._pauses: Sequence[float] = ()
        self._changed = Pulse()

    def begin(self, tree: host.ProcessTree) -> None:
        self._tree = tree
        self._ledger.record(tree)

    def end(self) -> None:
        self._ledger.forget(self._tree.tag)

    def expect_command(self) -> None:
        self._pauses = _PAUSES_SECONDS
        self._changed.fire()

    def follow(self, lines: Sequence[Line]) -> None:
        for line in lines:
            for body in line.bodies:
                if type(body) in (ToolStarted, ToolCompleted):  # The next call may have waited for this one.
                    self.expect_command()
                elif type(body) is RunCompleted:
                    self._pauses = _PAUSES_SECONDS[:1]
                    self._changed.fire()

    async def run(self) -> None:
        while True:
            await self._changed.until(lambda: self._pauses)
            pauses, self._pauses = self._pauses, ()
            self.look()
            await trio.sleep(pauses[0])  # Not cut short, which bounds the cost of a flood of calls.
            self.look()
            for pause in pauses[1:]:
                with trio.move_on_after(pause):
                    await self._changed.until(lambda: self._pauses)
                    break
                self.look()
            if not self._pauses:
                self._ledger.record(self._tree)  # With the time of the last look.

    def look(self) -> host.ProcessTree:
        before, self._tree = self._tree, host.look_at(self._tree)
        if _sessions(self._tree) != _sessions(before):
            self._ledger.record(self._tree)
        return self._tree


def _sessions(tree: host.ProcessTree) -> set[int]:
    return {sighting[0] for sighting in tree.sightings or ()}
