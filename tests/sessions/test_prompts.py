import pytest

from eyrie_trio.protocol.limits import UPLOAD_BYTES_MAX
from eyrie_trio.providers.contract import Image, Resource
from tests.support.kit import refused, rig_of


async def test_parts_outrank_text_and_are_logged_by_name_only(eyrie_kit):
    session = await eyrie_kit.session()
    upload = await eyrie_kit.client.upload.create(session["id"], b"png", "image/png")
    text, image = {"type": "text", "text": "Look"}, {"type": "image", "uploadId": upload["id"]}
    resource = {"type": "resource", "uri": "file:///a.py", "name": "a.py"}
    parts = [text, image, {**resource, "text": "unsaved"}]
    run = await eyrie_kit.client.turn.start(session["id"], "ignored", parts=parts, client_message_id="m1")

    message, *_ = [event async for event in eyrie_kit.client.follow_run(run)]
    assert (message["text"], message["clientMessageId"]) == (
        "Look\n[image: image/png]\n[resource: a.py]",
        "m1",
    )
    assert message["parts"] == [text, {**image, "mimeType": "image/png"}, resource]
    [agent] = rig_of(eyrie_kit).provider.agents
    assert agent.prompts == [
        ["Look", Image(b"png", "image/png"), Resource("file:///a.py", "a.py", "unsaved")]
    ]


@pytest.mark.parametrize(
    "prompt",
    [{}, {"text": " \n"}, {"parts": []}, {"parts": [{"type": "audio"}]}, {"parts": [{"type": "text"}]}],
)
async def test_an_empty_or_unknown_prompt_starts_nothing(eyrie_kit, prompt):
    session = await eyrie_kit.session()
    with refused("validation.failed"):
        await eyrie_kit.client.turn.start(session["id"], **prompt)

    assert (await eyrie_kit.events(session), rig_of(eyrie_kit).provider.agents) == ([], [])


async def test_an_upload_belongs_to_its_session(eyrie_kit):
    owner, other = await eyrie_kit.session(), await eyrie_kit.session()
    upload = await eyrie_kit.client.upload.create(owner["id"], b"png", "image/png")

    assert await eyrie_kit.client.upload.get(owner["id"], upload["id"]) == {**upload, "data": b"png"}
    with refused("upload.notFound"):
        await eyrie_kit.client.turn.start(other["id"], parts=[{"type": "image", "uploadId": upload["id"]}])
    with refused("limit.exceeded"):
        await eyrie_kit.client.upload.create(owner["id"], bytes(UPLOAD_BYTES_MAX + 1), "image/png")


async def test_the_first_prompt_titles_a_session_until_the_user_does(eyrie_kit):
    session, sessions = await eyrie_kit.session(), eyrie_kit.client.session
    await eyrie_kit.client.turn.start(session["id"], "\n Fix the build\nIt is red.")

    assert (await sessions.get(session["id"]))["title"] == "Fix the build"
    assert (await sessions.update(session["id"], title="Mine"))["title"] == "Mine"
    assert "title" not in await sessions.update(session["id"], clear=["title"])
