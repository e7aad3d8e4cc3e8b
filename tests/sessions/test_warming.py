import pytest
import trio

from eyrie_trio.protocol import EyrieError
from eyrie_trio.protocol.events import Notice, RunCompleted
from eyrie_trio.protocol.signals import Detached
from eyrie_trio.providers.contract import Line
from eyrie_trio.sessions.live.agent import CALL_SECONDS
from eyrie_trio.sessions.live.context import Hook
from eyrie_trio.testing import Background, Crash, Fail, Limit, Say, Wait
from tests.support.kit import Wire, first, manager_of, only, refused, rig_of, taking


@pytest.fixture
async def session(eyrie_kit):
    return await eyrie_kit.session()


@pytest.fixture
def warm(eyrie_kit, session):
    return lambda: eyrie_kit.client.session.warm(session["id"])


def agents(kit):
    return rig_of(kit).provider.agents


def running(kit):
    return [agent.is_running for agent in agents(kit)]


def notice_codes(events):
    return [notice["code"] for notice in only(events, "notice")]


async def remark(kit, *bodies):
    await agents(kit)[-1].emit([Line((), bodies)])


def before_start(kit, act):
    manager_of(kit).services.hooks.before_start.append(Hook("get ready", 1000, act))


async def test_it_answers_once_the_agent_is_ready_and_the_turn_then_waits_for_none(eyrie_kit, session, warm):
    rig_of(eyrie_kit).provider.handshake = taking(5)
    began = trio.current_time()
    warmed = await warm()

    assert trio.current_time() - began == 5
    assert (warmed["status"], warmed["lastSeq"], warmed["updatedAt"]) == ("idle", 0, session["updatedAt"])
    assert (await eyrie_kit.client.run.list(session["id"]))["items"] == []
    assert agents(eyrie_kit)[0].prompts == []

    await eyrie_kit.turn(session, Say("Hi"))
    assert trio.current_time() - began < 6
    assert running(eyrie_kit) == [True]


async def test_warming_twice_and_a_turn_that_comes_meanwhile_share_one_process(eyrie_kit, session, warm):
    rig_of(eyrie_kit).provider.handshake = taking(5)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(warm)
        nursery.start_soon(warm)
        await trio.sleep(1)
        events = await eyrie_kit.turn(session, Say("Hi"))
    await warm()

    assert (events[-1]["status"], notice_codes(events)) == ("completed", [])
    assert running(eyrie_kit) == [True]


@pytest.mark.parametrize("step", [Wait(), Background(Wait())])
async def test_it_leaves_an_agent_that_is_at_work_alone(eyrie_kit, session, warm, step):
    await eyrie_kit.client.turn.start(session["id"], eyrie_kit.script(step))
    await trio.sleep(1)
    await eyrie_kit.client.session.update(session["id"], instructions="Be brief.")

    assert (await warm())["lastRunStatus"] == "running"
    assert running(eyrie_kit) == [True]


async def test_a_warm_agent_is_an_idle_one(eyrie_kit, session, warm):
    await warm()
    for _ in range(16):
        await trio.sleep(1)
        await eyrie_kit.client.session.warm((await eyrie_kit.session())["id"])
    await trio.sleep(1)
    assert running(eyrie_kit) == [False, *[True] * 16]

    await trio.sleep(31 * 60)
    assert not any(running(eyrie_kit))
    assert (await eyrie_kit.client.session.get(session["id"]))["status"] == "suspended"
    assert (await warm())["status"] == "idle"


async def test_a_closed_session_wakes_and_a_close_that_follows_wins(eyrie_kit, session, warm):
    await eyrie_kit.client.session.close(session["id"])
    assert (await warm())["status"] == "idle"

    await eyrie_kit.client.session.close(session["id"])
    async with rig_of(eyrie_kit).open_stream() as stream:
        wire, params = Wire(stream), {"sessionId": session["id"]}
        await wire.send_together(("session.warm", params), ("session.close", params))
        assert len(await wire.read_all()) == 2
    assert (await eyrie_kit.client.session.get(session["id"]))["status"] == "closed"
    assert not any(running(eyrie_kit))


async def test_a_session_in_error_gets_its_agent_but_must_still_recover(eyrie_kit, session, warm):
    await eyrie_kit.turn(session, Crash())
    assert (await warm())["status"] == "error"
    with refused("resource.conflict"):
        await eyrie_kit.client.turn.start(session["id"], "Hi")

    run = await eyrie_kit.client.turn.start(session["id"], "Hi", recover=True)
    await first(eyrie_kit, session, "run.completed", runId=run["id"], status="completed")
    assert running(eyrie_kit) == [False, True]


async def test_an_archived_or_deleted_session_starts_nothing(eyrie_kit, session, warm):
    await eyrie_kit.client.session.archive(session["id"])
    with refused("resource.conflict"):
        await warm()
    await eyrie_kit.client.session.delete(session["id"])
    with refused("session.notFound"):
        await warm()
    await trio.sleep(1)
    assert agents(eyrie_kit) == []


async def test_a_failing_start_is_the_reply_and_costs_the_next_turn_nothing(eyrie_kit, session, warm):
    async def fail(_launch):
        raise EyrieError("provider.failed", "It would not start.")

    rig_of(eyrie_kit).provider.handshake = fail
    with refused("provider.failed", "would not start"):
        await warm()
    rig_of(eyrie_kit).provider.handshake = taking(0)

    events = await eyrie_kit.turn(session)
    assert (events[0]["sessionSeq"], events[-1]["status"], notice_codes(events)) == (1, "completed", [])


async def test_after_a_failed_turn_the_new_process_still_starts_with_the_next(eyrie_kit, session, warm):
    await eyrie_kit.turn(session, Fail("provider.unauthenticated"))
    await warm()
    assert running(eyrie_kit) == [True]

    await eyrie_kit.turn(session)
    assert running(eyrie_kit) == [False, True]


@pytest.mark.parametrize("warms_again", [False, True])
async def test_a_change_of_trust_replaces_it_and_its_notices(eyrie_kit, session, warm, warms_again):
    await warm()
    await remark(eyrie_kit, Notice("warning", "project.untrusted", "Its hooks are skipped."))
    await eyrie_kit.client.project.update(session["projectId"], trusted=True)
    if warms_again:
        await warm()
        assert running(eyrie_kit) == [False, True]

    assert notice_codes(await eyrie_kit.turn(session, Say("Hi"))) == []
    assert [agent.launch.trusted for agent in agents(eyrie_kit)] == [False, True]


async def test_an_option_that_is_live_reaches_it_and_its_notices_reach_its_turn(eyrie_kit, session, warm):
    await warm()
    await remark(eyrie_kit, Notice("warning", "mcp.failed", "A server did not start."))
    await eyrie_kit.client.session.update(session["id"], session_config={"mode": "plan"})
    await warm()

    assert notice_codes(await eyrie_kit.turn(session, Say("Hi"))) == ["mcp.failed"]
    assert [agent.settings.mode for agent in agents(eyrie_kit)] == ["plan"]


async def test_its_notices_are_logged_with_work_that_it_begins_itself(eyrie_kit, session, warm):
    await warm()
    await remark(eyrie_kit, Notice("warning", "mcp.failed", "A server did not start."))
    await remark(eyrie_kit, Detached())
    await trio.sleep(1)

    assert notice_codes(await eyrie_kit.events(session)) == ["mcp.failed"]


async def test_its_callers_environment_is_not_that_of_an_automatic_prompt(eyrie_kit):
    session = await eyrie_kit.session(auto_continue=["limit"])
    [connection] = rig_of(eyrie_kit).daemon._connections
    connection.environment = {"ACCOUNT": "work"}
    await eyrie_kit.turn(session, Limit(resets_in=3 * 3600))
    await trio.sleep(3600)
    connection.environment = {"ACCOUNT": "editor"}
    await eyrie_kit.client.session.warm(session["id"])
    await trio.sleep(3 * 3600)

    assert [agent.launch.environment["ACCOUNT"] for agent in agents(eyrie_kit)] == ["work", "editor", "work"]


async def test_after_a_rewind_it_branches_once(eyrie_kit, session, warm):
    kept = await eyrie_kit.turn(session, Say("One"))
    undone = await eyrie_kit.turn(session, Say("Two"))
    await warm()
    await eyrie_kit.client.session.rewind(session["id"], undone[0]["runId"], files=False)
    await warm()
    await eyrie_kit.turn(session, Say("Three"))

    assert running(eyrie_kit) == [False, True]
    assert agents(eyrie_kit)[1].launch.resume.fork_at == kept[0]["runId"]


async def test_it_waits_for_what_a_turn_would_however_long_that_takes(eyrie_kit, warm):
    async def set_up(_session_id, _run_id):
        await trio.sleep(2 * CALL_SECONDS)
        assert agents(eyrie_kit) == []
        return []

    before_start(eyrie_kit, set_up)
    began = trio.current_time()
    await warm()
    assert (trio.current_time() - began, running(eyrie_kit)) == (2 * CALL_SECONDS, [True])


async def test_it_is_refused_where_a_turn_would_be_and_so_is_a_native_request(eyrie_kit, session, warm):
    async def refuse(_session_id, _run_id):
        return [RunCompleted("failed", error={"code": "workingDir.missing", "message": "It was removed."})]

    before_start(eyrie_kit, refuse)
    with refused("workingDir.missing"):
        await warm()
    with refused("workingDir.missing"):
        await eyrie_kit.client.session.native(session["id"], "ping")
    assert agents(eyrie_kit) == []
