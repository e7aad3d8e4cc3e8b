"""The state machine alone: every pair of a phase and an input, and every state that inputs can reach."""

import subprocess
import sys
from itertools import product

import pytest

from eyrie_trio.protocol.events import BACKGROUND
from eyrie_trio.sessions.live.state import (
    MOVES,
    Action,
    Background,
    Begin,
    Configure,
    Input,
    Interrupt,
    Job,
    Life,
    Process,
    Run,
    SessionState,
    Steer,
)
from eyrie_trio.store.log.append import Claim, Interruption, Outcome
from eyrie_trio.store.log.tail import OpenRun
from eyrie_trio.store.tables.queue import UserPrompt

MACHINES = {Life: "life", Run: "run", Background: "background", Process: "process"}
# Written out apart from the table. A pair that is not here must change nothing.
EXPECTED = """
Life.OPEN               STOP                  STOPPING
Life.OPEN               CLOSE                 CLOSING
Life.OPEN               FAIL                  FAILED
Life.STOPPING           CLOSE                 CLOSING
Life.STOPPING           FAIL                  FAILED
Life.CLOSING            FAIL                  FAILED
Life.CLOSING            DRAINED               ENDED
Life.FAILED             DRAINED               HOLDING
Life.HOLDING            HELD_WRITTEN          ENDED
Run.SEALED              CLAIM                 CLAIMED       PREPARE
Run.SEALED              CLAIM_FOR_DAEMON      IN_DAEMON     CARRY_OUT_JOB
Run.CLAIMED             CLEARED               PREPARING
Run.CLAIMED             END                   FINISHING     STOP_PREPARING
Run.CLAIMED             SEAL                  SEALED        STOP_PREPARING
Run.PREPARING           PREPARED              PREPARED
Run.PREPARING           END                   FINISHING     STOP_PREPARING
Run.PREPARING           SEAL                  SEALED        STOP_PREPARING
Run.PREPARED            GIVE                  RUNNING
Run.PREPARED            END                   FINISHING
Run.PREPARED            SEAL                  SEALED
Run.RUNNING             INTERRUPT             INTERRUPTING  SET_DEADLINE
Run.RUNNING             END                   FINISHING
Run.RUNNING             SEAL                  SEALED
Run.INTERRUPTING        END                   FINISHING     CLEAR_DEADLINE
Run.INTERRUPTING        SEAL                  SEALED        CLEAR_DEADLINE
Run.FINISHING           SEAL                  SEALED
Run.IN_DAEMON           SEAL                  SEALED
Background.NONE         BACKGROUND_SEEN       WORKING
Background.WORKING      INTERRUPT_BACKGROUND  INTERRUPTING  SET_DEADLINE
Background.WORKING      BACKGROUND_GONE       NONE
Background.INTERRUPTING BACKGROUND_GONE       NONE          CLEAR_DEADLINE
Process.ABSENT          START_AGENT           STARTING
Process.STARTING        AGENT_READY           READY
Process.STARTING        STOP_AGENT            STOPPING      STOP_AGENT
Process.STARTING        CLOSE                 STOPPING      STOP_AGENT
Process.STARTING        FAIL                  STOPPING      STOP_AGENT
Process.READY           STOP_AGENT            STOPPING      STOP_AGENT
Process.READY           CLOSE                 STOPPING      STOP_AGENT
Process.READY           FAIL                  STOPPING      STOP_AGENT
Process.STOPPING        AGENT_GONE            ABSENT
"""
TURN, NEXT, WORK = OpenRun("turn", "turn", 0), OpenRun("next", "turn", 5), OpenRun("work", "background", 0)
PROMPT = UserPrompt("Go")


def in_phases(*phases):
    state = SessionState()
    for phase in phases:
        setattr(state, MACHINES[type(phase)], phase)
    return state


def commit(run, *, claims=False, has_work=False, has_schedule=False):
    claim = Claim(run.id, PROMPT) if claims else None
    return Outcome(run, claim, has_work, has_schedule, False, None, ())


def with_turn(*inputs):
    state = SessionState()
    state.follow(commit(TURN, claims=True))
    state.apply(*inputs)
    return state


def test_every_pair_of_a_phase_and_an_input():
    expected = {(phase, given): rest for phase, given, *rest in map(str.split, EXPECTED.strip().splitlines())}
    for machine, given in product(MACHINES, Input):
        for phase in machine:
            state = in_phases(Life.ENDED, Run.FINISHING, phase)
            actions = [action.name for action in state.apply(given)]
            found = [getattr(state, MACHINES[machine]).name, *actions]
            assert found == expected.get((str(phase), given.name), [phase.name]), (phase, given)


@pytest.mark.parametrize("rest", [Life.ENDED, Run.SEALED, Background.NONE, Process.ABSENT])
def test_every_phase_can_be_reached_and_leads_to_rest(rest):
    def reachable(phase):
        found = [phase]
        for each in found:
            found += {following for following, _action in MOVES[each].values()} - set(found)
        return set(found)

    machine = type(rest)
    assert reachable(getattr(SessionState(), MACHINES[machine])) == set(machine)
    assert all(rest in reachable(phase) for phase in machine)


def test_what_each_state_asks_of_the_provider_task():
    for life, run, process in product(Life, Run, Process):
        state, takes_work = in_phases(life, run, process), life.name in ("OPEN", "STOPPING")
        assert state.wants_agent == (takes_work and run.name in ("PREPARING", "PREPARED"))
        assert state.is_needed == (takes_work and run.name != "SEALED")
        assert state.is_waiting_for_agent == (run.name in ("CLAIMED", "PREPARING", "PREPARED"))
        assert state.is_with_agent == (run.name in ("RUNNING", "INTERRUPTING"))
        assert state.is_idle == (process.name == "READY")
        state.calls = state.commands = 1
        assert state.wants_agent == (takes_work and run.name in ("SEALED", "PREPARING", "PREPARED"))
        assert (state.is_needed, state.is_idle) == (True, False)


@pytest.mark.parametrize("outcome", [commit(WORK, has_work=True), commit(None, has_schedule=True)])
def test_an_agent_with_background_or_scheduled_work_is_not_idle(outcome):
    state = in_phases(Process.READY)
    state.follow(outcome)
    assert not state.is_idle
    state.follow(commit(None))
    assert state.is_idle


def test_a_commit_that_ends_one_run_and_claims_the_next_makes_both_moves():
    state = with_turn(Input.CLEARED, Input.PREPARED, Input.GIVE, Input.INTERRUPT)
    assert state.follow(commit(TURN)) == []
    assert state.follow(commit(NEXT, claims=True)) == [Action.CLEAR_DEADLINE, Action.PREPARE]
    assert (state.run, state.is_claimed("next"), state.is_claimed("turn")) == (Run.CLAIMED, True, False)


def test_a_commit_that_ends_background_work_and_its_run_clears_the_deadline():
    state = SessionState()
    state.follow(commit(WORK, has_work=True))
    state.interrupt(WORK, "user")
    assert state.follow(commit(None)) == [Action.CLEAR_DEADLINE]


def test_a_claim_with_a_job_wants_no_agent():
    state = SessionState()
    state.job = Job(TURN.id, print)
    assert state.follow(commit(TURN, claims=True)) == [Action.CARRY_OUT_JOB]
    assert (state.wants_agent, state.is_needed, state.interrupt(TURN, "user")) == (False, True, [])


def test_a_steer_waits_for_its_prompt_and_other_orders_do_not():
    state, steer, late = with_turn(Input.CLEARED), Steer("turn", PROMPT), Steer("earlier", PROMPT)
    for order in (steer, Configure(), late):
        state.orders.append(order)
    assert [state.take_order() for _ in range(3)] == [Configure(), late, None]
    state.apply(Input.PREPARED)
    assert state.take_order() == Begin(state.claim)
    state.apply(Input.GIVE)
    assert [state.take_order(), state.take_order()] == [steer, None]


def test_only_a_steer_that_waits_outlasts_the_process_and_it_goes_with_its_turn():
    kept, withdrawn = with_turn(Input.CLEARED, Input.PREPARED), with_turn()
    for state in (kept, withdrawn):
        state.orders.append(Configure())
        state.orders.append(Steer("turn", PROMPT))
    kept.orders.append(Interrupt("earlier"))
    kept.drop_orders()
    kept.apply(Input.GIVE)
    withdrawn.follow(commit(None))

    assert [kept.take_order(), kept.take_order()] == [Steer("turn", PROMPT), None]
    assert [withdrawn.take_order(), withdrawn.take_order()] == [Configure(), None]


def test_a_run_is_interrupted_once_and_by_the_first_to_ask():
    state = with_turn(Input.CLEARED, Input.PREPARED, Input.GIVE)
    assert [state.interrupt(TURN, "user"), state.interrupt(TURN, "shutdown")] == [[Action.SET_DEADLINE], []]
    assert [state.take_order(), state.take_order()] == [Interrupt("turn"), None]
    assert state.interruption == Interruption("turn", "user")
    state.interrupt(NEXT, "shutdown")
    assert state.interruption == Interruption("next", "shutdown")


def test_a_turn_is_kept_back_while_background_work_is_being_interrupted():
    state = SessionState()
    state.follow(commit(WORK, has_work=True))
    state.interrupt(WORK, "user")
    state.follow(commit(TURN, claims=True, has_work=True))
    state.apply(Input.CLEARED, Input.PREPARED)
    assert [state.take_order(), state.take_order()] == [Interrupt(BACKGROUND), None]
    assert state.follow(commit(TURN)) == [Action.CLEAR_DEADLINE]
    assert state.take_order() == Begin(state.claim)


def test_it_imports_no_trio():
    program = "import sys, eyrie_trio.sessions.live.state; sys.exit('trio' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
