"""What forks and exports hold of turns that were rewound."""

import zipfile

import pytest

from eyrie_trio.protocol.events import SessionUpdated
from eyrie_trio.providers.contract import Resume
from eyrie_trio.testing.steps import Ask, Background, Say, Tool, Wait
from tests.history.support import PNG, count, last_agent, say, timeline, transcript_given
from tests.support.kit import Emit, first, only


async def paste_key(kit, session):
    upload = await kit.client.upload.create(session["id"], PNG, "image/png")
    parts = [{"type": "text", "text": "sk-pasted"}, {"type": "image", "uploadId": upload["id"]}]
    return (await say(kit, session, parts=parts))[0]["runId"]


async def rewind(kit, session, run_id):
    await kit.client.session.rewind(session["id"], run_id, files=False)


async def prompts(kit, session):
    await timeline(kit, session)  # It checks the log.
    return [event["text"].split()[0] for event in only(await kit.events(session), "message.user")]


async def exported_and_imported(kit, session, path, **params):
    await kit.client.session.export(session["id"], str(path), **params)
    return await kit.client.session.import_(str(path))


@pytest.fixture
async def session(kit):
    session = await kit.session()
    await say(kit, session, "one")
    await rewind(kit, session, await paste_key(kit, session))
    await say(kit, session, "two")
    earlier = await paste_key(kit, session)
    await rewind(kit, session, await paste_key(kit, session))
    await rewind(kit, session, earlier)
    await say(kit, session, "three")
    return session


async def test_copies_hold_rewound_prompts_and_their_uploads_only_if_asked(kit, session, tmp_path):
    fork = await kit.client.session.fork(session["id"])
    imported = await exported_and_imported(kit, session, tmp_path / "a")
    assert await prompts(kit, fork) == await prompts(kit, imported) == ["one", "two", "three"]
    assert count(kit, "uploads") == 3
    with zipfile.ZipFile(tmp_path / "a") as archive:
        assert not any(b"sk-pasted" in archive.read(name) or "/" in name for name in archive.namelist())

    fork = await kit.client.session.fork(session["id"], include_rewound=True)
    imported = await exported_and_imported(kit, session, tmp_path / "b", include_rewound=True)
    assert await prompts(kit, fork) == await prompts(kit, imported) == await prompts(kit, session)


@pytest.mark.parametrize("is_asked", [False, True])
async def test_markdown_marks_the_rewound_prompts_that_it_is_asked_for(kit, session, tmp_path, is_asked):
    path = tmp_path / "notes.md"
    await kit.client.session.export(session["id"], str(path), format="markdown", include_rewound=is_asked)
    text = path.read_text("utf-8")
    assert text.count("sk-pasted") == text.count("(rewound)") == 3 * is_asked


async def test_a_fork_through_a_rewound_run_has_the_conversation_as_it_stood(kit, session):
    pasted = [e for e in only(await kit.events(session), "message.user") if "sk-" in e["text"]][1]
    fork = await kit.client.session.fork(session["id"], through_run_id=pasted["runId"])
    assert await prompts(kit, fork) == ["one", "two", "sk-pasted"]
    await say(kit, fork, "Go on")
    assert last_agent(kit).launch.resume.fork_at == pasted["runId"]


async def test_the_forks_agent_remembers_what_its_renumbered_log_holds(kit, session):
    original = await kit.client.session.get(session["id"])
    fork = await kit.client.session.fork((await kit.client.session.fork(session["id"]))["id"])
    await say(kit, fork, "Go on")
    assert last_agent(kit).launch.resume == Resume(original["providerSessionId"], original["lastRunId"])

    await kit.client.provider.add("other", kind="scripted")
    moved = await kit.client.session.fork(session["id"], provider_id="other")
    await say(kit, moved, "Go on")
    assert "three" in transcript_given(kit)
    await say(kit, moved, "And on")
    assert transcript_given(kit) is None


async def test_a_session_whose_every_turn_was_rewound_gives_empty_copies(kit, tmp_path):
    session = await kit.session()
    await rewind(kit, session, await paste_key(kit, session))
    fork = await kit.client.session.fork(session["id"])
    for copy in fork, await exported_and_imported(kit, session, tmp_path / "a"):
        assert (copy["lastSeq"], copy.get("title")) == (0, None)
        assert (await say(kit, copy, "Anew"))[-1]["status"] == "completed"


async def test_background_work_that_a_rewind_ended_has_its_end_in_the_copy(kit, tmp_path):
    session = await kit.session()
    await kit.turn(session, Background(Tool("serve", seconds=600)), Background(Wait(5), Ask("rm")), Wait(1))
    await first(kit, session, "approval.requested")
    await rewind(kit, session, await paste_key(kit, session))
    await kit.turn(session, Tool("ls"), Say("Done"))

    fork = await kit.client.session.fork(session["id"])
    for copy in fork, await exported_and_imported(kit, session, tmp_path / "a"):
        items = await timeline(kit, copy)
        assert [item["status"] for item in only(items, "tool")] == ["cancelled", "cancelled", "completed"]
        assert [item["status"] for item in only(items, "approval")] == ["cancelled"]
        assert "sk-pasted" not in str(await kit.events(copy))


@pytest.mark.parametrize("earlier", [None, "The agent's first title"])
async def test_a_title_that_the_agent_took_from_a_rewound_prompt_is_in_no_copy(kit, tmp_path, earlier):
    session = await kit.session()
    await say(kit, session, "one")
    await kit.turn(session, Emit(SessionUpdated(title=earlier)))
    pasted = await kit.turn(session, Emit(SessionUpdated(title="Use the key sk-pasted")))
    await rewind(kit, session, pasted[0]["runId"])

    fork = await kit.client.session.fork(session["id"])
    for copy in fork, await exported_and_imported(kit, session, tmp_path / "a"):
        assert copy["title"] == (earlier or "one")
