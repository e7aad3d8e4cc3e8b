import trio

from eyrie_trio.protocol.signals import Scheduled
from eyrie_trio.sessions import manager
from eyrie_trio.testing import Background, Fail, Say, Wait
from tests.support.kit import Emit, only, rig_of


async def after_a_turn(kit, *steps):
    session = await kit.session()
    await kit.turn(session, *steps)
    await trio.sleep(1)
    return session


def running(kit):
    return [agent.is_running for agent in rig_of(kit).provider.agents]


def notice_codes(events):
    return [notice["code"] for notice in only(events, "notice")]


async def test_past_sixteen_idle_agents_the_longest_idle_stops_but_none_with_work(eyrie_kit):
    await after_a_turn(eyrie_kit, Background(Wait()))
    await after_a_turn(eyrie_kit, Emit(Scheduled(True)))
    used_again, *_ = [await after_a_turn(eyrie_kit) for _ in range(16)]
    await eyrie_kit.turn(used_again)
    await after_a_turn(eyrie_kit)

    assert running(eyrie_kit) == [True, True, True, False, *[True] * 15]


async def test_at_the_limit_of_live_sessions_an_idle_agent_makes_room(eyrie_kit, monkeypatch):
    monkeypatch.setattr(manager, "LIVE_SESSIONS_MAX", 2)
    for _ in range(3):
        await after_a_turn(eyrie_kit)

    assert running(eyrie_kit) == [False, True, True]


async def test_scheduled_work_keeps_its_agent_until_it_is_done(eyrie_kit):
    await after_a_turn(eyrie_kit, Emit(Scheduled(True)))
    await trio.sleep(24 * 3600)
    assert running(eyrie_kit) == [True]

    await rig_of(eyrie_kit).provider.agents[0].emit([((), [Scheduled(False)])])
    await trio.sleep(31 * 60)
    assert running(eyrie_kit) == [False]


async def test_scheduled_work_that_is_lost_with_the_daemon_is_told(eyrie_kit):
    for crash in (False, True):
        session = await after_a_turn(eyrie_kit, Emit(Scheduled(True)))
        await eyrie_kit.restart(crash=crash)

        assert notice_codes(await eyrie_kit.turn(session)) == ["schedule.ended"]


async def test_a_change_that_takes_a_new_process_says_that_it_ended_background_work(eyrie_kit):
    session = await after_a_turn(eyrie_kit, Background(Wait()))
    await eyrie_kit.client.session.update(session["id"], instructions="Be brief.")
    await trio.sleep(60)
    assert running(eyrie_kit) == [True]

    assert notice_codes(await eyrie_kit.turn(session, Say("Hi"))) == ["background.ended"]


async def test_the_turn_after_a_failure_gets_a_new_process(eyrie_kit):
    session = await after_a_turn(eyrie_kit, Fail())
    await eyrie_kit.turn(session)
    await eyrie_kit.turn(session)

    assert running(eyrie_kit) == [False, True]


async def test_background_work_outlasts_a_failure_unless_the_login_was_refused(eyrie_kit):
    session = await after_a_turn(eyrie_kit, Background(Wait()), Fail())
    await eyrie_kit.turn(session, Fail("provider.unauthenticated"))
    assert running(eyrie_kit) == [True]

    await eyrie_kit.turn(session)
    assert running(eyrie_kit) == [False, True]
