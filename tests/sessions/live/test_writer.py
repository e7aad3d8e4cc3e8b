"""The writer alone, on a disk that fails when told to."""

from contextlib import closing
from itertools import count

import pytest
import trio

from eyrie_trio.protocol.errors import StorageError
from eyrie_trio.protocol.events import MessageCompleted, Notice, PlanUpdated, RunCompleted
from eyrie_trio.protocol.limits import HELD_READS_MAX
from eyrie_trio.protocol.signals import AgentStopped
from eyrie_trio.sessions.live import writer
from eyrie_trio.sessions.live.coalescer import Command
from eyrie_trio.sessions.live.state import Input, SessionState
from eyrie_trio.store.log.append import Interruption
from eyrie_trio.store.log.effects import EFFECTS
from eyrie_trio.store.tables import queue
from eyrie_trio.store.tables.queue import UserPrompt
from tests.support.bare_log import BareLog


class Bench(BareLog):
    """It stands in for the provider task too. A turn is open, and a prompt is queued."""

    def __init__(self):
        super().__init__()
        self.run_id = self.turn()
        with self.db.transaction():
            queue.add(self.db, self.id, UserPrompt("Next"))
        self.state = SessionState()
        self.writer = writer.Writer(self.db, self.id, {"hunter2"}, self.state, self, None)

    def follow(self, outcome):
        self.state.follow(outcome)

    def fail(self, error):
        self.state.failure = error

    def refuse_commits(self, times):
        attempts = count()
        self.db.connection.set_commit_hook(lambda: next(attempts) < times)

    async def write(self, *batches):
        sending, receiving = trio.open_memory_channel(len(batches))
        with sending:
            for batch in batches:
                sending.send_nowait(batch)
        await self.writer.run(receiving)


@pytest.fixture
def bench():
    with closing(Bench()) as bench:
        yield bench


def said(code):
    return Notice("info", code, "Hello")


def bug(*_):
    raise KeyError("bug")


async def test_a_command_is_followed_by_the_state_then_by_its_own_sequel(bench):
    seen = []
    command = Command(lambda log: log.run, lambda run: seen.append((run, bench.state.open_run)))
    await bench.write(command)

    run = await command.reply.wait()
    assert (run.id, seen) == (bench.run_id, [(run, run)])


async def test_a_command_that_raises_writes_nothing_and_fails_alone(bench):
    command = Command(lambda log: bug(log.append([said("undone")])))
    await bench.write(command, [said("next")])

    with pytest.raises(KeyError):
        await command.reply.wait()
    assert bench.news() == ["notice info next"]


async def test_the_sessions_secrets_and_its_interruption_reach_the_log(bench):
    bench.state.interruption = Interruption(bench.run_id, "user")
    await bench.write([MessageCompleted("assistant", "hunter2"), RunCompleted("failed", run_id=bench.run_id)])

    message, ending = bench.events()[-2:]
    assert (message["text"], ending["interruptedBy"]) == ("[REDACTED]", "user")


@pytest.mark.parametrize("is_stopping", [False, True])
async def test_an_ending_starts_the_next_prompt_unless_the_session_is_stopping(bench, is_stopping):
    bench.state.apply(*[Input.STOP] * is_stopping)
    await bench.write([said("not an ending")])
    assert not bench.session()["queue"]["held"]
    await bench.write([RunCompleted("completed", run_id=bench.run_id)])

    assert (bench.state.claim is None, bench.session()["queue"]["held"]) == (is_stopping, False)


async def test_a_write_is_tried_for_three_seconds(bench, autojump_clock, caplog):
    bench.refuse_commits(6)
    await bench.write([said("one")], [said("two")])

    assert (trio.current_time(), bench.state.failure) == (pytest.approx(3.15), None)
    assert bench.news() == ["notice info one", "notice info two"]
    assert caplog.messages[0].startswith(f"Session {bench.id} could not be written: The ")


async def test_after_that_all_is_held_and_the_run_can_only_fail(bench, autojump_clock):
    bench.refuse_commits(7)
    command = Command(lambda log: log.append([said("refused")]))
    await bench.write([said("one")], command, [said("two"), RunCompleted("completed", run_id=bench.run_id)])
    with pytest.raises(StorageError):
        await command.reply.wait()
    assert bench.news() == []

    bench.refuse_commits(1)
    with pytest.raises(StorageError):
        bench.writer.write_held_batches()
    bench.writer.write_held_batches()
    assert bench.news() == ["notice info one", "notice info two", "run.completed failed storage.failed"]
    assert (bench.session()["status"], bench.session()["queue"]["held"]) == ("suspended", True)


@pytest.mark.parametrize(
    ("more", "told"), [(said("lost"), ["notice error output.lost"]), (AgentStopped(), [])]
)
async def test_only_so_much_is_held_and_a_loss_is_told_once(bench, autojump_clock, more, told):
    bench.refuse_commits(7)
    await bench.write(*[[said("held")]] * HELD_READS_MAX, [more], [more])
    bench.writer.write_held_batches()

    assert bench.news()[:-1] == [*["notice info held"] * HELD_READS_MAX, *told]


async def test_a_bug_costs_the_one_event_that_meets_it(bench, monkeypatch, caplog):
    monkeypatch.setitem(EFFECTS, "plan.updated", bug)
    await bench.write([said("one"), PlanUpdated([]), said("two")], [PlanUpdated([]), said("three")])

    skipped = "notice warning event.invalid"
    assert bench.news() == ["notice info one", skipped, "notice info two", skipped, "notice info three"]
    assert "The daemon's log has the details" in bench.events()[-2]["text"]
    assert caplog.messages == [f"An event of session {bench.id} could not be stored"] * 2


async def test_a_failed_session_holds_its_queue_even_with_no_run_open(bench):
    bench.append(RunCompleted("completed", run_id=bench.run_id))
    bench.fail(StorageError("storage.failed", "The disk is full."))
    bench.writer.write_held_batches()

    assert bench.session()["queue"]["held"]


async def test_a_bug_in_ending_a_failed_session_is_only_logged(bench, monkeypatch, caplog):
    monkeypatch.setitem(EFFECTS, "run.completed", bug)
    bench.fail(StorageError("storage.failed", "The disk is full."))
    bench.writer.write_held_batches()

    assert caplog.messages == [f"Session {bench.id} could not be ended"]


@pytest.mark.parametrize("event_type", ["notice", "run.completed"])
async def test_a_bug_that_cannot_be_told_or_keeps_a_run_open_is_raised(bench, monkeypatch, event_type):
    monkeypatch.setitem(EFFECTS, event_type, bug)
    with pytest.raises(KeyError):
        await bench.write([said("one"), RunCompleted("completed", run_id=bench.run_id)])


@pytest.mark.parametrize(("seconds", "slow_appends"), [(0.04, 0), (0.06, 2)])
async def test_slow_appends_are_counted(bench, monkeypatch, seconds, slow_appends):
    monkeypatch.setattr(writer.time, "perf_counter", count(100, seconds).__next__)
    await bench.write([said("one")], [said("two")])

    assert bench.db.counters.slow_appends == slow_appends
