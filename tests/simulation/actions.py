"""What clients and the machine do to a simulated world. Actions overlap, each in a task of its own."""

import math
from contextlib import suppress
from functools import partial

import trio

from eyrie_trio.protocol import EyrieError
from tests.simulation.scripts import random_script
from tests.support.kit import Wire

# Each scripted command is `mark` and a number.
POLICY = {"deny": [{"command": "mark*1"}, {"command": "mark*2"}], "allow": [{"command": "mark*3"}]}


async def create_session(world, client, _session_id):
    # The model's name tells which session an agent belongs to.
    options = {
        "model": f"model{next(world.numbers)}",
        "auto_continue": world.rng.choice([[], ["limit", "restart"]]),
        "policy": world.rng.choice([None, None, POLICY, POLICY | {"otherwise": "deny"}]),
    }
    request = client.session.create("scripted", cwd=str(world.kit.cwd), **options)
    if session := await world.attempt(request):
        world.sessions.append(session["id"])
        world.watchers.start_soon(_follow, world, client, session["id"], "full")


async def start_turn(world, client, session_id):
    recover = world.rng.random() < 0.8
    if run := await world.attempt(client.turn.start(session_id, random_script(world), recover=recover)):
        world.accepted_runs.append(run)


async def steer(world, client, session_id):
    await world.attempt(client.turn.steer(session_id, random_script(world)))


async def enqueue(world, client, session_id):
    options = {"output_schema": {"type": "object"}, "not_before": _some_time(world)}
    await world.attempt(client.queue.add(session_id, random_script(world), **options))


async def enqueue_everywhere(world, client, _session_id):
    await create_session(world, client, None)
    for session_id in world.sessions[-3:]:
        await enqueue(world, client, session_id)


async def update_queued(world, client, session_id):
    if (session := await world.attempt(client.session.get(session_id))) and session["queue"]["items"]:
        changes = {"position": world.rng.randrange(3), "not_before": _some_time(world)}
        queued_id = world.rng.choice(session["queue"]["items"])["id"]
        await world.attempt(client.queue.update(session_id, queued_id, random_script(world), **changes))


def _some_time(world):
    return world.rng.choice([None, None, None, world.rig.now() + 1000, world.rig.now() + 20_000])


async def resume_queue(world, client, session_id):
    await world.attempt(client.queue.resume(session_id))


async def compact(world, client, session_id):
    await world.attempt(client.control.run(session_id, "compact"))


async def compact_storage(world, client, session_id):
    runs = await world.attempt(client.run.list(session_id))
    reads = [partial(client.debug.raw, session_id, run["id"]) for run in (runs["items"][-2:] if runs else [])]
    earlier = [await world.attempt(read()) for read in reads]
    await world.attempt(client.storage.compact())
    for read, before in zip(reads, earlier, strict=True):
        if before and (after := await world.attempt(read())):
            assert after["items"][: len(before["items"])] == before["items"], "a raw line was lost or changed"
            numbers = [line["rawSeq"] for line in after["items"]]
            assert numbers == list(range(1, len(numbers) + 1)), "a raw line was doubled"


async def rewind(world, client, session_id):
    """The conversation only, since git cannot run on the virtual clock."""
    await interrupt(world, client, session_id)
    if (runs := await world.attempt(client.run.list(session_id))) and runs["items"]:
        await world.attempt(
            client.session.rewind(session_id, world.rng.choice(runs["items"])["id"], files=False)
        )
        await start_turn(world, client, session_id)


async def interrupt(world, client, session_id):
    await world.attempt(client.turn.interrupt(session_id))


async def answer(world, client, session_id):
    if snapshot := await world.attempt(client.session.snapshot(session_id, limit=3)):
        world.sent[session_id] += snapshot["page"]["events"] + snapshot["open"]
        for request in snapshot["approvals"]:
            decision = world.rng.choice(["allow", "allowSession", "deny", "cancel"])
            await world.attempt(client.approval.respond(session_id, request["approvalId"], decision))
        for request in snapshot["inputs"]:
            await world.attempt(client.input.respond(session_id, request["inputId"], {"answer": ["this "]}))
        for request in snapshot["clientTools"]:
            await world.attempt(client.client_tool.respond(session_id, request["callId"], "done"))


async def stop_job(world, client, session_id):
    if snapshot := await world.attempt(client.session.snapshot(session_id)):
        jobs = [event["toolCallId"] for event in snapshot["page"]["events"] if event.get("title") == "job"]
        if jobs:
            await world.attempt_of_agent(client.tool.stop(session_id, jobs[-1]))


async def call_native(world, client, session_id):
    await world.attempt_of_agent(client.session.native(session_id, "ping"))


async def warm(world, client, session_id):
    await world.attempt_of_agent(client.session.warm(session_id))


async def reconfigure(world, client, session_id):
    servers = [{"name": "server", "command": "serve"}] * world.rng.randint(0, 1)
    config = {"mode": world.rng.choice(["ask", "plan"])}
    options = world.rng.choice([{"mcp_servers": servers}, {"instructions": f"{world.rng.random()}"}, {}])
    await world.attempt(client.session.update(session_id, session_config=config, **options))


async def close(world, client, session_id):
    await world.attempt(client.session.close(session_id))


async def archive_for_a_while(world, client, session_id):
    if session := await world.attempt(client.session.get(session_id)):
        owner, owner_id = world.rng.choice([(client.session, session_id), (client.task, session["taskId"])])
        await world.attempt(owner.archive(owner_id))
        await trio.sleep(world.rng.choice([0, 1]))
        await world.attempt(owner.restore(owner_id))


async def delete(world, client, session_id):
    if session := await world.attempt(client.session.get(session_id)):
        owner, owner_id = world.rng.choice([(client.session, session_id), (client.task, session["taskId"])])
        if await world.attempt(owner.delete(owner_id)):
            world.deleted.add(session_id)
    await create_session(world, client, None)


async def follow(world, client, session_id):
    world.watchers.start_soon(_follow, world, client, session_id, world.rng.choice(["full", "settled"]))


async def _follow(world, client, session_id, view):
    received = []
    world.followed.append((session_id, received))
    try:
        async for event in client.follow(session_id, view=view, window_ms=world.rng.choice([None, None, 16])):
            received.append(event)
            world.sent[session_id].append(event)
    except EyrieError as error:
        if error.code != "session.notFound":
            raise


async def stall(world, _client, session_id):
    world.watchers.start_soon(_stall, world, session_id)


async def _stall(world, session_id):
    async with world.rig.open_stream() as stream:
        with suppress(trio.BrokenResourceError):
            await (wire := Wire(stream)).send("events.subscribe", sessionId=session_id, view="full")
            await world.is_over.wait()
            for message in await wire.read_all():
                world.sent[session_id] += message.get("params", {}).get("events", [])


async def leave_mid_request(world, _client, session_id):
    method, params = world.rng.choice(
        [("turn.interrupt", {}), ("turn.start", {"text": random_script(world)})]
    )
    async with world.rig.open_stream() as stream:
        with suppress(trio.BrokenResourceError):
            await Wire(stream).send(method, sessionId=session_id, **params)


async def fail_writes(world, client, session_id):
    await start_turn(world, client, session_id)
    await trio.sleep(world.rng.choice([0, 0.1, 0.3]))
    world.failing_commits = world.rng.choice([1, 2, 7, math.inf])
    await trio.sleep(world.rng.choice([0.5, 4, 20]))
    world.failing_commits = 0


async def restart(world, _client, _session_id):
    await world.rig.ready_daemon()
    crash, failures = world.rng.random() < 0.5, world.failed_commits
    agents = list(world.rig.provider.agents)
    await world.kit.restart(crash=crash)
    # The old daemon may have started one in its last moment.
    agents += [agent for agent in world.rig.provider.agents if not agent.is_running]
    if crash or world.failed_commits > failures:  # Shutdown does not wait for a disk that keeps failing.
        world.may_have_lost_text.update(agents)


async def wind_down(world):
    """Lets all work end, and then the agents go quiet. Whatever is still open afterwards is stuck."""
    for session_id in world.sessions:
        await answer(world, world.kit.client, session_id)
    await trio.sleep(120)
    # Only open runs are interrupted, since an interrupt would hold, and so hide, a queue that is stuck.
    open_runs = "SELECT session_id FROM runs WHERE status = 'running'"
    for _round in range(100):
        for (session_id,) in world.rig.db.execute(open_runs).fetchall():
            await interrupt(world, world.kit.client, session_id)
        await trio.sleep(60)
        if not world.rig.db.execute(open_runs).fetchall():
            break
    await trio.sleep(31 * 60)


WEIGHTS = {
    create_session: 2,
    start_turn: 14,
    steer: 3,
    enqueue: 4,
    enqueue_everywhere: 1,
    update_queued: 1,
    resume_queue: 2,
    compact: 1,
    compact_storage: 2,
    rewind: 2,
    interrupt: 4,
    answer: 8,
    reconfigure: 2,
    stop_job: 1,
    call_native: 1,
    warm: 4,
    close: 2,
    archive_for_a_while: 1,
    delete: 1,
    follow: 1,
    stall: 1,
    leave_mid_request: 1,
    fail_writes: 2,
    restart: 2,
}
