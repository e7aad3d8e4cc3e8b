"""Real processes that stream at once, so that their pipes are read ahead: by threads, or on a tick."""

import pytest

from eyrie_trio.providers.common.pacing import CROWD_SESSIONS
from tests.support.kit import only

UNTIL_TOLD = "say(*(f'{number} ' for number in range(100_000)), every=0.02)"


@pytest.mark.parametrize("others", [1, CROWD_SESSIONS])
def test_no_held_text_is_lost_before_a_boundary_an_interrupt_or_a_death(daemon, tmp_path, others):
    *crowd, asks, dies = [daemon.session("fake", tmp_path) for _ in range(others + 2)]
    runs = [session.start(UNTIL_TOLD) for session in crowd]
    for session in crowd:
        session.wait_for("message.delta")

    asks.start("say(*'abcdef', every=0.02); ask()")
    asks.wait_for("approval.requested")
    dies.turn("say(*'abcde', every=0.02); say(*'vwxyz', every=0.02); os._exit(1)")
    for session, run in zip(crowd, runs, strict=True):
        session.call("turn.interrupt")
        session.finish(run)

    assert [streamed(asks), streamed(dies)] == ["abcdef", "abcdevwxyz"]
    for session in crowd:
        numbers = streamed(session).split()
        assert numbers == [str(number) for number in range(len(numbers))]
        session.check()


def streamed(session):
    return "".join(event["text"] for event in only(session.stored(), "message.delta"))
