"""What agents do in a simulated world. Each chunk and title is a unique mark, to be traced in the log."""

from eyrie_trio.protocol.events import MessageDelta
from eyrie_trio.testing import (
    Ask,
    Background,
    CallTool,
    Crash,
    Fail,
    Hang,
    Limit,
    Output,
    Question,
    Say,
    Tool,
    Wait,
)
from eyrie_trio.testing.steps import Step


class Recorded(Step):
    """First in every script: from here on the world hears what this agent emits."""

    def __init__(self, world):
        self._world = world

    async def _play(self, stage):
        agent = stage.agent
        if agent not in self._world.said:
            self._world.said[agent], emit = [], agent.emit

            async def record_and_emit(lines):
                self._world.record(agent, [body for _raws, bodies in lines for body in bodies])
                await emit(lines)

            agent.emit = record_and_emit


class Leftover(Step):
    """Says something more for a run that has ended."""

    def __init__(self, world):
        self._world = world

    async def _play(self, stage):
        sent = [event for events in self._world.sent.values() for event in events]
        if ended := [event["runId"] for event in sent if event["type"] == "run.completed"]:
            await stage.emit(MessageDelta("assistant", "leftover ", run_id=ended[-1]))


def random_script(world):
    endings = [[]] * 8 + [[Fail()], [Crash()], [Hang()], [Wait()], [Limit(resets_in=3)], [Output({})]]
    return world.kit.script(Recorded(world), *_steps(world, may_detach=True), *world.rng.choice(endings))


def _steps(world, may_detach):
    return [_step(world, may_detach) for _ in range(world.rng.randint(1, 4))]


def _step(world, may_detach):
    rng, seconds = world.rng, world.rng.choice([0, 0.1, 0.3, 2])

    def mark():
        return f"mark{next(world.numbers)}"

    match rng.randrange(9):
        case 0 | 1 | 2:
            chunks = [f"{mark()} " for _ in range(rng.randint(1, 4))]
            return Say(*chunks, every=rng.choice([0, 0.1]), complete=rng.random() < 0.7)
        case 3:
            return Tool(mark(), f"{mark()} ", seconds)
        case 4:
            return Ask(mark(), f"{mark()} ", seconds)
        case 5:
            return rng.choice([Question("Which?"), CallTool("tool"), Limit(50)])
        case 6:
            return Leftover(world)
        case 7 if may_detach:
            ending = rng.choice([[], [], [], [Wait(60)], [Crash()], [Hang()]])
            return Background(*_steps(world, may_detach=False), *ending, title=rng.choice([None, "job"]))
        case _:
            return Wait(seconds)
