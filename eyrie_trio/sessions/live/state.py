"""Every state of a live session, and every move between them. Nothing here waits, or does I/O.

A session is four small machines: its own life, its run, its background work and its agent's process. An input
goes to all four. A machine with no move for it stays as it is, which is how an input that lost a race is
dropped. The moves' actions are carried out by the provider task.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import Any, Final, NamedTuple

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import BACKGROUND
from eyrie_trio.protocol.shapes import Interrupter
from eyrie_trio.store.log.append import Claim, Interruption, Outcome
from eyrie_trio.store.log.tail import OpenRun
from eyrie_trio.store.tables.queue import UserPrompt


class Life(Enum):
    OPEN = auto()
    STOPPING = auto()  # The run is being interrupted. No new request or queued prompt is taken.
    CLOSING = auto()  # The agent is stopped, no other starts, and the channels drain.
    FAILED = auto()  # Like CLOSING, but the disk has refused a batch, so what follows is held in memory.
    HOLDING = auto()  # The nursery has ended, and what was held has still to be written.
    ENDED = auto()


class Run(Enum):
    """The turn or control run. A background run is not one of these: see `Background`."""

    SEALED = auto()  # No run is open.
    CLAIMED = auto()  # The run is stored, and waits for the `before_start` hooks.
    PREPARING = auto()  # The `before_prompt` hooks run while the agent starts.
    PREPARED = auto()  # Once the agent is ready, `take_order` offers it the run as a `Begin`.
    RUNNING = auto()  # The agent is at work on the run.
    INTERRUPTING = auto()  # The agent must end the run in time, or it is stopped.
    FINISHING = auto()  # The run's ending is known, and is written after the `before_ending` hooks.
    IN_DAEMON = auto()  # The run is a `Job`, which needs no agent and cannot be interrupted.


class Background(Enum):
    NONE = auto()
    WORKING = auto()
    INTERRUPTING = auto()  # A new turn waits: stopping an agent that ignores this would end that turn too.


class Process(Enum):
    ABSENT = auto()
    STARTING = auto()
    READY = auto()
    STOPPING = auto()  # The process is ending, and its last output may not be in the log yet.


class Input(Enum):
    STOP = auto()
    CLOSE = auto()
    FAIL = auto()
    DRAINED = auto()
    HELD_WRITTEN = auto()
    CLAIM = auto()
    CLAIM_FOR_DAEMON = auto()
    CLEARED = auto()
    PREPARED = auto()
    GIVE = auto()
    INTERRUPT = auto()
    END = auto()
    SEAL = auto()
    BACKGROUND_SEEN = auto()
    INTERRUPT_BACKGROUND = auto()
    BACKGROUND_GONE = auto()
    START_AGENT = auto()
    AGENT_READY = auto()
    STOP_AGENT = auto()
    AGENT_GONE = auto()


class Action(Enum):
    PREPARE = auto()
    STOP_PREPARING = auto()
    CARRY_OUT_JOB = auto()
    SET_DEADLINE = auto()
    CLEAR_DEADLINE = auto()
    STOP_AGENT = auto()


Phase = Life | Run | Background | Process
Move = tuple[Phase, Action | None]

_ENDING_EARLY: Final[dict[Input, Move]] = {
    Input.END: (Run.FINISHING, Action.STOP_PREPARING),
    Input.SEAL: (Run.SEALED, Action.STOP_PREPARING),
}
_STOPPING_AGENT: Final[dict[Input, Move]] = dict.fromkeys(
    (Input.STOP_AGENT, Input.CLOSE, Input.FAIL), (Process.STOPPING, Action.STOP_AGENT)
)

MOVES: Final[dict[Phase, dict[Input, Move]]] = {
    Life.OPEN: {
        Input.STOP: (Life.STOPPING, None),
        Input.CLOSE: (Life.CLOSING, None),
        Input.FAIL: (Life.FAILED, None),
    },
    Life.STOPPING: {Input.CLOSE: (Life.CLOSING, None), Input.FAIL: (Life.FAILED, None)},
    Life.CLOSING: {Input.FAIL: (Life.FAILED, None), Input.DRAINED: (Life.ENDED, None)},
    Life.FAILED: {Input.DRAINED: (Life.HOLDING, None)},
    Life.HOLDING: {Input.HELD_WRITTEN: (Life.ENDED, None)},
    Life.ENDED: {},
    Run.SEALED: {
        Input.CLAIM: (Run.CLAIMED, Action.PREPARE),
        Input.CLAIM_FOR_DAEMON: (Run.IN_DAEMON, Action.CARRY_OUT_JOB),
    },
    Run.CLAIMED: {Input.CLEARED: (Run.PREPARING, None), **_ENDING_EARLY},
    Run.PREPARING: {Input.PREPARED: (Run.PREPARED, None), **_ENDING_EARLY},
    Run.PREPARED: {
        Input.GIVE: (Run.RUNNING, None),
        Input.END: (Run.FINISHING, None),
        Input.SEAL: (Run.SEALED, None),
    },
    Run.RUNNING: {
        Input.INTERRUPT: (Run.INTERRUPTING, Action.SET_DEADLINE),
        Input.END: (Run.FINISHING, None),
        Input.SEAL: (Run.SEALED, None),
    },
    Run.INTERRUPTING: {
        Input.END: (Run.FINISHING, Action.CLEAR_DEADLINE),
        Input.SEAL: (Run.SEALED, Action.CLEAR_DEADLINE),
    },
    Run.FINISHING: {Input.SEAL: (Run.SEALED, None)},
    Run.IN_DAEMON: {Input.SEAL: (Run.SEALED, None)},
    Background.NONE: {Input.BACKGROUND_SEEN: (Background.WORKING, None)},
    Background.WORKING: {
        Input.INTERRUPT_BACKGROUND: (Background.INTERRUPTING, Action.SET_DEADLINE),
        Input.BACKGROUND_GONE: (Background.NONE, None),
    },
    Background.INTERRUPTING: {Input.BACKGROUND_GONE: (Background.NONE, Action.CLEAR_DEADLINE)},
    Process.ABSENT: {Input.START_AGENT: (Process.STARTING, None)},
    Process.STARTING: {Input.AGENT_READY: (Process.READY, None), **_STOPPING_AGENT},
    Process.READY: _STOPPING_AGENT,
    Process.STOPPING: {Input.AGENT_GONE: (Process.ABSENT, None)},
}


# Orders: what the agent is told, one at a time and in the order of their commits.


class Begin(NamedTuple):
    claim: Claim


class Steer(NamedTuple):
    run_id: str
    prompt: UserPrompt


class Interrupt(NamedTuple):
    run_id: str  # Or `BACKGROUND`.


class Configure(NamedTuple):
    pass


Order = Begin | Steer | Interrupt | Configure


class Job(NamedTuple):
    """A control run that the daemon carries out itself, with no agent, as it does a rewind."""

    run_id: str
    carry_out: Callable[[str], Awaitable[None]]


class SessionState:
    def __init__(self) -> None:
        self.life = Life.OPEN
        self.run = Run.SEALED
        self.background = Background.NONE
        self.process = Process.ABSENT
        self.open_run: OpenRun | None = None  # As last committed. It may be a background run.
        self.claim: Claim | None = None  # What the run is to do. None once it is sealed.
        self.job: Job | None = None  # The latest job that was asked for.
        self.interruption: Interruption | None = None
        self.has_scheduled_work = False
        self.failure: EyrieError | None = None
        self.commands = 0  # How many commands are on their way to the writer.
        self.calls = 0  # How many requests are going straight to the agent, outside any run.
        self.orders: deque[Order] = deque()
        self.order_in_hand: Order | None = None  # The agent is being given it now.

    def apply(self, *inputs: Input) -> list[Action]:
        actions = []
        for each in inputs:
            for machine in ("life", "run", "background", "process"):
                phase: Any = getattr(self, machine)
                phase, action = MOVES[phase].get(each, (phase, None))
                setattr(self, machine, phase)
                actions += [action] if action else []
        return actions

    def follow(self, outcome: Outcome) -> list[Action]:
        """Makes the moves that follow from a commit, and returns their actions."""
        actions = self.apply(Input.BACKGROUND_SEEN if outcome.has_background_work else Input.BACKGROUND_GONE)
        self.has_scheduled_work = outcome.has_scheduled_work
        if outcome.run != self.open_run:
            # If a run ends before the agent had it, the messages that steer it are dropped.
            self.orders = deque(order for order in self.orders if not self._must_wait(order))
            self.open_run, self.claim = outcome.run, outcome.claim
            actions += self.apply(Input.SEAL)
            if self.claim:
                is_job = self.job and self.is_claimed(self.job.run_id)
                actions += self.apply(Input.CLAIM_FOR_DAEMON if is_job else Input.CLAIM)
        return actions

    def interrupt(self, run: OpenRun, by: Interrupter) -> list[Action]:
        """Starts to interrupt the run, which stays open until its agent ends it or is stopped."""
        if self.run is not Run.IN_DAEMON and not (self.interruption and self.interruption.run_id == run.id):
            self.interruption = Interruption(run.id, by)
        is_background = run.kind == "background"
        actions = self.apply(Input.INTERRUPT_BACKGROUND if is_background else Input.INTERRUPT)
        if actions:
            self.orders.append(Interrupt(BACKGROUND if is_background else run.id))
        return actions

    def take_order(self) -> Order | None:
        """Returns the agent's next order. A prepared run gives a `Begin` each time, until it moves on."""
        for order in self.orders:
            if not self._must_wait(order):
                self.orders.remove(order)
                return order
        may_begin = self.run is Run.PREPARED and self.background is not Background.INTERRUPTING
        return Begin(self.claim) if may_begin and self.claim else None

    def drop_orders(self) -> None:
        """Drops the orders for a process that has gone. The next process starts with the current options."""
        self.orders = deque(filter(self._must_wait, self.orders))

    def _must_wait(self, order: Order) -> bool:
        return isinstance(order, Steer) and self.is_waiting_for_agent and self.is_claimed(order.run_id)

    def is_claimed(self, run_id: str) -> bool:
        return self.claim is not None and self.claim.run_id == run_id

    @property
    def is_waiting_for_agent(self) -> bool:
        return self.run in (Run.CLAIMED, Run.PREPARING, Run.PREPARED)

    @property
    def is_with_agent(self) -> bool:
        return self.run in (Run.RUNNING, Run.INTERRUPTING)

    @property
    def wants_agent(self) -> bool:
        has_work = self.run in (Run.PREPARING, Run.PREPARED) or (self.calls > 0 and self.run is Run.SEALED)
        return has_work and self.life in (Life.OPEN, Life.STOPPING)

    @property
    def is_needed(self) -> bool:
        """Whether the nursery must stay although it has no agent."""
        is_at_work = self.life in (Life.OPEN, Life.STOPPING) and self.run is not Run.SEALED
        return is_at_work or self.commands > 0

    @property
    def is_idle(self) -> bool:
        """Whether the agent could be stopped with nothing lost."""
        return self.process is Process.READY and not (self.open_run or self.has_scheduled_work or self.calls)
