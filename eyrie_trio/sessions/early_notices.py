"""The notices of an agent that was started ahead of any work."""

from collections import deque
from collections.abc import Sequence

from eyrie_trio.protocol.events import Body, Notice
from eyrie_trio.protocol.limits import WAITING_EVENTS_MAX
from eyrie_trio.providers.contract import Emit, Line
from eyrie_trio.store.log.append import begins_background_work


class EarlyNotices:
    """Holds them until it has work. They tell how it was started, which may be untrue of the next process."""

    def __init__(self, emit: Emit, *, is_early: bool) -> None:
        self._emit = emit
        self._is_holding = is_early
        self._held = deque[Notice](maxlen=WAITING_EVENTS_MAX)

    async def emit(self, lines: Sequence[Line]) -> None:
        if self._is_holding:
            bodies = [body for line in lines for body in line.bodies]
            if any(map(begins_background_work, bodies)):
                lines = [Line((), self.release()), *lines]
            else:
                self._held += (body for body in bodies if type(body) is Notice)
                lines = [Line(raws, [it for it in said if type(it) is not Notice]) for raws, said in lines]
        await self._emit(lines)

    def holds(self, code: str) -> bool:
        return any(notice.code == code for notice in self._held)

    def release(self) -> list[Body]:
        """Gives those held, and holds no more."""
        self._is_holding, held = False, list[Body](self._held)
        self._held.clear()
        return held
