"""The invariants of a simulated world, checked once it has come to rest."""

from collections import Counter

from eyrie_trio.protocol import EyrieError, Timeline
from tests.support.invariants import check_log
from tests.support.kit import only


def watch_the_line(world, db):
    """Checks each start of a queued or automatic prompt as it happens, by triggers on this connection.

    It reads only the plain rows, and none of the columns from which the daemon finds the next prompt.
    """

    def check_start(session_id, since):
        if world.config.running_max is None:
            return
        at_work = """SELECT count(*) FROM runs JOIN sessions ON sessions.id = session_id
                     WHERE runs.status = 'running' AND kind = 'turn' AND session_id != ?
                     AND sessions.key NOT IN (SELECT session_key FROM open_items WHERE kind = 'clientTool')"""
        if db.execute(at_work, (session_id,)).get >= world.config.running_max:
            world.violations.append("a prompt started without a free place")
        older = """SELECT count(*) FROM queued_prompts JOIN sessions ON sessions.id = session_id
                   WHERE session_id != ? AND max(queued_at, ifnull(not_before, 0)) < ? AND NOT queue_held
                   AND visibility = 'shown' AND status != 'active' AND resumes_at IS NULL"""
        if db.execute(older, (session_id, since)).get:
            world.violations.append("a prompt passed an older one")

    db.connection.create_scalar_function("check_start", check_start)
    db.connection.create_scalar_function("too_early", lambda at: (at or 0) > db.now())
    db.connection.create_scalar_function("violate", world.violations.append)
    # No action of the simulation removes a prompt, so one that leaves a session that is not deleted starts.
    db.execute("""
        CREATE TEMP TRIGGER queued_starts BEFORE DELETE ON queued_prompts
        WHEN old.session_id IN (SELECT id FROM live_sessions) BEGIN
            SELECT check_start(old.session_id, min(max(queued_at, ifnull(not_before, 0))))
                FROM queued_prompts WHERE session_id = old.session_id;
            SELECT violate('a prompt started before its time') WHERE too_early(old.not_before);
        END;
        CREATE TEMP TRIGGER automatic_starts AFTER UPDATE OF automatic_turns ON sessions
        WHEN new.automatic_turns > old.automatic_turns BEGIN SELECT check_start(new.id, 0); END;
    """)


async def check(world):
    assert not world.violations, world.violations[0]
    logs = {}
    for session_id in world.sessions:
        try:
            session = await world.kit.client.session.get(session_id)
        except EyrieError:
            continue
        assert session_id not in world.deleted, "a deleted session came back"
        log = logs[session_id] = await world.kit.events(session)
        check_log(log)
        await _check_state_follows_the_log(world, session, log)
        _check_clients_saw_the_log(world, session_id, log)
        _check_nothing_said_was_lost(world, session, log)
        _check_rewound_turns_are_forgotten(world, log)
        _check_the_policy_held(session, log)
    await _check_nothing_is_left(world, logs)
    return logs


async def _check_state_follows_the_log(world, session, log):
    runs = (await world.kit.client.run.list(session["id"], limit=1000))["items"]
    endings = [(event["runId"], event["status"]) for event in only(log, "run.completed")]
    assert [(run["id"], run["status"]) for run in runs] == endings
    accepted = {run["id"] for run in world.accepted_runs if run["sessionId"] == session["id"]}
    assert accepted <= {run["id"] for run in runs}, "an accepted turn is missing"
    assert (session["lastSeq"], session["pendingRequests"]) == (len(log), 0)
    assert session["status"] != "active"
    assert "resumesAt" not in session["queue"], "an automatic prompt never came"
    are_automatic = "".join("A" if prompt.get("automatic") else "-" for prompt in only(log, "message.user"))
    assert "AAAA" not in are_automatic, "it went on by itself without end"
    assert session.get("autoContinue") or "A" not in are_automatic, "it went on unasked"
    assert session["queue"]["held"] == bool(session["queue"]["items"]), "the queue is stuck"
    assert Timeline(await world.kit.events(session, "settled")).items == Timeline(log).items


def _check_the_policy_held(session, log):
    if policy := session.get("policy"):
        ran = [event["title"] for event in only(log, "tool.completed") if event["status"] == "completed"]
        assert not any(title.endswith(("1", "2")) for title in ran), "a denied command ran"
        for request in only(log, "approval.requested"):
            is_ruled = "otherwise" in policy or request["title"].endswith(("1", "2"))
            assert request.get("answered") or not is_ruled, "a person was asked what the policy decides"
    assert all("by" in it for it in only(log, "approval.resolved") if it["status"] == "resolved")


def _check_clients_saw_the_log(world, session_id, log):
    for event in world.sent[session_id]:
        assert log[event["sessionSeq"] - 1 : event["sessionSeq"]] == [event], (
            "a client was sent what is not stored"
        )
    for received in (received for followed, received in world.followed if followed == session_id):
        numbers = [event["sessionSeq"] for event in received]
        assert numbers == sorted(set(numbers)), "a follower got an event twice, or out of order"
        assert Timeline(received).items == Timeline(log).items, "a follower did not catch up"


def _check_nothing_said_was_lost(world, session, log):
    stored = []
    for event in log:
        if event["type"] in ("message.delta", "tool.delta", "tool.started"):
            stored += event.get("text", event.get("title")).split()
    assert "leftover" not in stored, "an event passed the seal"
    prompts = [event["text"] for event in only(log, "message.user")]
    for agent in (agent for agent in world.rig.provider.agents if agent.settings.model == session["model"]):
        assert all(text in prompts for *_, text in agent.prompts), "an agent got a prompt that is not logged"
        said = [word for word in world.said[agent] if word.startswith("mark")]
        kept = [word for word in stored if word in set(said)]
        expected = said[: len(kept)] if agent in world.may_have_lost_text else said
        assert kept == expected, "what an agent said was lost or reordered"


def _check_rewound_turns_are_forgotten(world, log):
    for rewind in only(log, "session.rewound"):
        earlier, gone = log[: rewind["sessionSeq"]], log[rewind["afterSeq"] : rewind["sessionSeq"]]
        forgotten = set(_scripts_in(gone))
        later = set(_scripts_in(log[rewind["sessionSeq"] :]))
        for agent in world.rig.provider.agents:
            if later.isdisjoint(text for *_, text in agent.prompts):
                continue
            told = " ".join(getattr(part, "text", part) for prompt in agent.prompts for part in prompt)
            assert not any(script in told for script in forgotten), "an agent was told a rewound turn"
            if (resume := agent.launch.resume) and resume.fork_at:
                assert resume.fork_at not in {event["runId"] for event in gone}, (
                    "it branched at a rewound turn"
                )
            elif resume:
                old = {event.get("providerSessionId") for event in earlier}
                assert resume[0] not in old, "an agent went on with the conversation from before a rewind"


def _scripts_in(events):
    return [prompt["text"] for prompt in only(events, "message.user") if not prompt.get("automatic")]


async def _check_nothing_is_left(world, logs):
    prompts = Counter(
        text for agent in world.rig.provider.agents for *_, text in agent.prompts if "[script" in text
    )
    assert set(prompts.values()) <= {1}, "a prompt was sent twice"
    assert world.kit.agents_running == 0, "an agent was left running"
    storage = await world.kit.client.storage.compact()
    assert storage["backlog"] == 0, "the reaper is stuck"
    raw_files = list(world.rig.home.glob("agent-events/*/*"))
    assert all(file.suffix == ".xz" or not file.stat().st_size for file in raw_files), (
        "a raw file stays plain"
    )
    assert storage["rawBytes"] == sum(file.stat().st_size for file in raw_files), "raw files are miscounted"
    # A session whose creation was never answered is unknown to the world, and has no events.
    assert world.rig.db.execute("SELECT count(*) FROM events").get == sum(map(len, logs.values()))
    assert {folder.name for folder in world.rig.home.glob("agent-events/*")} <= logs.keys()
