"""What follows from a login that was refused."""

from eyrie_trio.testing import Background, Fail, Wait
from tests.support.kit import only, rig_of

REFUSED = Fail("provider.unauthenticated", "The key was revoked.")


def running(kit):
    return [agent.is_running for agent in rig_of(kit).provider.agents]


async def test_the_provider_is_not_ok_again_until_a_turn_has_worked(eyrie_kit):
    async def auth(**params):
        return (await eyrie_kit.client.provider.get("scripted", **params))["auth"]

    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, Fail())
    assert await auth() == {"status": "ok"}
    await eyrie_kit.turn(session, REFUSED)
    assert await auth() == {"status": "required", "hint": "The key was revoked."}
    command = await eyrie_kit.client.turn.start(session["id"], "/cost")
    assert [event async for event in eyrie_kit.client.follow_run(command)][-1]["status"] == "completed"
    assert (await auth())["status"] == "required"
    assert (await auth(refresh=True))["status"] == "unknown"
    await eyrie_kit.turn(session)
    assert await auth() == {"status": "ok"}


async def test_other_sessions_agents_are_replaced_once_unless_they_have_work(eyrie_kit):
    idle, busy, refused = [await eyrie_kit.session() for _ in range(3)]
    await eyrie_kit.turn(idle)
    await eyrie_kit.turn(busy, Background(Wait()))
    await eyrie_kit.turn(refused, REFUSED)

    for session in (idle, busy, idle):
        assert only(await eyrie_kit.turn(session), "notice") == []
    assert running(eyrie_kit) == [False, True, True, True]


async def test_an_agent_that_was_warmed_after_the_refusal_is_replaced_too(eyrie_kit):
    await eyrie_kit.turn(await eyrie_kit.session(), REFUSED)
    session = await eyrie_kit.session()
    await eyrie_kit.client.session.warm(session["id"])
    await eyrie_kit.turn(session)
    assert running(eyrie_kit) == [True, False, True]
