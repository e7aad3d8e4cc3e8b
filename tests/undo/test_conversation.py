"""Rewinding the conversation alone, on the virtual clock."""

from eyrie_trio.protocol.events import Notice, PlanUpdated
from eyrie_trio.protocol.fold import Timeline
from eyrie_trio.providers.contract import ContextLostError, Resume
from eyrie_trio.testing import open_kit
from eyrie_trio.testing.steps import Background, Say, Tool, Wait
from tests.history.support import last_agent, say, timeline, transcript_given
from tests.support.kit import Emit, only, refused, rig_of


async def rewind(kit, session, events):
    return await kit.client.session.rewind(session["id"], events[0]["runId"], files=False)


async def said(kit, session):
    return [item["text"] for item in only(await timeline(kit, session), "message")]


async def conversation_of(kit, session):
    return (await kit.client.session.get(session["id"]))["providerSessionId"]


async def test_the_agent_branches_before_the_run_also_after_a_restart_and_after_other_rewinds(eyrie_kit):
    kit, session = eyrie_kit, await eyrie_kit.session()
    one, two = await kit.turn(session, Say("One")), await kit.turn(session, Say("Two"))
    at_one, log = Resume(await conversation_of(kit, session), one[0]["runId"]), await kit.events(session)

    await rewind(kit, session, two)
    await kit.restart(crash=True)
    three = await kit.turn(session, Say("Three"))
    assert (last_agent(kit).launch.resume, transcript_given(kit)) == (at_one, None)
    assert await said(kit, session) == ["One", "Three"]
    await rewind(kit, session, three)
    await say(kit, session, "Four")

    assert last_agent(kit).launch.resume == at_one
    assert (await kit.events(session))[: len(log)] == log
    runs = (await kit.client.run.list(session["id"]))["items"]
    assert [run.get("rewound", False) for run in runs if run["kind"] == "turn"] == [False, True, True, False]


async def test_before_the_first_prompt_the_session_starts_afresh_without_its_background_work(eyrie_kit):
    kit, session = eyrie_kit, await eyrie_kit.session()
    one = await kit.turn(session, Background(Tool("serve", seconds=600)), Wait(1))

    await rewind(kit, session, one)
    assert kit.agents_running == 0
    events = await say(kit, session, "Another start")

    assert (last_agent(kit).launch.resume, transcript_given(kit), only(events, "notice")) == (None, None, [])
    assert only(await timeline(kit, session), "tool") == []
    assert (await kit.client.session.get(session["id"]))["title"] == "Another start"


async def test_an_agent_that_cannot_branch_is_told_only_what_remains(eyrie_kit):
    async def cannot_branch(launch):
        if launch.resume:
            raise ContextLostError

    kit, session = eyrie_kit, await eyrie_kit.session()
    await kit.turn(session, Say("One"))
    two = await kit.turn(session, Emit(Notice("info", "context.cleared", "Cleared.")), Say("Two"))
    rig_of(kit).provider.handshake = cannot_branch

    await rewind(kit, session, two)
    await say(kit, session, "Go on")

    assert transcript_given(kit).endswith("[user]\n[script 1]\n\n[assistant]\nOne")


async def test_a_fork_remembers_what_the_session_did_at_its_run(eyrie_kit):
    kit, session = eyrie_kit, await eyrie_kit.session()
    one, two = await kit.turn(session, Say("One")), await kit.turn(session, Say("Two"))
    await rewind(kit, session, two)

    for through, texts, checkpoint in [(None, ["One"], one), (two[0]["runId"], ["One", "Two"], two)]:
        fork = await kit.client.session.fork(session["id"], through_run_id=through)
        assert await said(kit, fork) == texts
        await say(kit, fork, "Go on")
        assert last_agent(kit).launch.resume.fork_at == checkpoint[0]["runId"]


async def test_search_snapshots_exports_and_imports_leave_it_out(tmp_path):
    async with open_kit(tmp_path) as kit:  # On the real clock, as exports use threads.
        session, client = await kit.session(), kit.client
        plans = [Emit(PlanUpdated([{"text": text, "status": "pending"}])) for text in ("Kept", "Dropped")]
        await kit.turn(session, plans[0], Say("Kept word"))
        two = await kit.turn(session, plans[1], Say("Dropped word"))
        assert len((await client.search.query("word"))["items"]) == 2
        await rewind(kit, session, two)

        await client.session.export(session["id"], str(tmp_path / "a.md"), format="markdown")
        await client.session.export(session["id"], str(tmp_path / "a.eyrie"), include_rewound=True)
        copy = await client.session.import_(str(tmp_path / "a.eyrie"))
        snapshot = await client.session.snapshot(session["id"], limit=1)

        assert [word in (tmp_path / "a.md").read_text() for word in ("Kept", "Dropped")] == [True, False]
        assert [hit["snippet"] for hit in (await client.search.query("word"))["items"]] == ["Kept word"] * 2
        assert only(Timeline(snapshot["open"]).items, "plan.updated")[0]["steps"][0]["text"] == "Kept"
        (rewound,) = only(await kit.events(copy), "session.rewound")
        assert (await client.run.get(rewound["beforeRunId"]))["sessionId"] == copy["id"]


async def test_what_cannot_be_rewound_is_refused(eyrie_kit):
    kit, session, stranger = eyrie_kit, await eyrie_kit.session(), await eyrie_kit.session()
    one = await kit.turn(session, Say("One"))
    with refused("resource.conflict", "not in a git checkout"):
        await kit.client.session.rewind(session["id"], one[0]["runId"])
    with refused("validation.failed"):
        await kit.client.session.rewind(session["id"], one[0]["runId"], files=False, conversation=False)
    with refused("run.notFound"):
        await rewind(kit, stranger, one)
    await kit.client.turn.start(session["id"], kit.script(Wait()))
    with refused("resource.conflict", "run open"):
        await rewind(kit, session, one)


async def test_on_the_virtual_clock_no_git_runs_even_in_a_checkout(eyrie_kit, repository):
    session = await eyrie_kit.client.session.create("scripted", cwd=str(repository))

    assert only(await eyrie_kit.turn(session, Say("One")), "notice") == []
    assert not (rig_of(eyrie_kit).home / "file-snapshots").exists()
