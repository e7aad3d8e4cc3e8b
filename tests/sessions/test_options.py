import json

import pytest
import trio

from eyrie_trio.protocol.options import OPTIONS
from eyrie_trio.testing import Output, Wait
from tests.support.kit import first, manager_of, only, refused, rig_of, taking

TOOL = {"name": "open_file", "description": "Opens it.", "inputSchema": {"type": "object"}}
SCHEMA = {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]}


def every_option(kit):
    return {
        "model": "big",
        "session_config": {"mode": "plan"},
        "mcp_servers": [{"name": "db", "command": "db"}],
        "instructions": "Be brief.",
        "policy": {"deny": [{"command": "git push *"}]},
        "env": {"TOKEN": "s3cret"},
        "additional_dirs": [str(kit.cwd.parent)],
        "limits": {"maxTurns": 3, "maxCostUsd": 0.5},
        "tools": [TOOL],
        "auto_continue": ["limit"],
        "native": {"args": ["--s3cret"]},
    }


def latest_launch(kit):
    return rig_of(kit).provider.agents[-1].launch


def lacking(kit, *flags, **changes):
    provider = rig_of(kit).provider
    declared = provider.dialect.declared
    capabilities = declared.capabilities | dict.fromkeys(flags, False) | changes
    dialect = provider.dialect._replace(declared=declared._replace(capabilities=capabilities))
    manager_of(kit).services.catalog._dialects["scripted"] = dialect


async def test_options_hold_over_a_restart_and_a_fork_and_reach_no_other_session(eyrie_kit):
    given = every_option(eyrie_kit)
    assert {option.attribute for option in OPTIONS.values()} - given.keys() == {"ephemeral"}
    session = await eyrie_kit.session(**given)
    await eyrie_kit.turn(session)
    await eyrie_kit.restart()
    for each in (session, await eyrie_kit.client.session.fork(session["id"])):
        await eyrie_kit.turn(each)
        launch = latest_launch(eyrie_kit)
        assert {name: getattr(launch.options, name) for name in given} == given
        assert launch.program.env == given["env"]

    await eyrie_kit.turn(await eyrie_kit.session())
    assert latest_launch(eyrie_kit).options.stored() == {"sessionConfig": {"mode": "ask"}}


async def test_secret_options_are_never_sent_back_and_env_changes_by_name(eyrie_kit):
    session = await eyrie_kit.session(**every_option(eyrie_kit))
    assert "s3cret" not in str(session)
    update = eyrie_kit.client.session.update

    assert (await update(session["id"], set_env={"A": "1", "B": "2"}))["envNames"] == ["A", "B", "TOKEN"]
    assert (await update(session["id"], unset_env=["B"]))["envNames"] == ["A", "TOKEN"]
    assert (await update(session["id"], env={"C": "3"}))["envNames"] == ["C"]
    assert not {"envNames", "tools"} & (await update(session["id"], clear=["env", "tools"])).keys()


async def test_an_mcp_server_keeps_the_secrets_that_a_write_does_not_mention(eyrie_kit):
    servers = [
        {"name": "a", "command": "a", "env": {"K": "1"}},
        {"name": "b", "url": "u", "headers": {"K": "2"}},
    ]
    session, added = await eyrie_kit.session(mcp_servers=servers), {"name": "c", "command": "c"}
    await eyrie_kit.client.session.update(session["id"], mcp_servers=[*session["mcpServers"], added])
    await eyrie_kit.turn(session)
    assert latest_launch(eyrie_kit).options.mcp_servers == [*servers, added]

    changed = [{"name": "a", "command": "a", "env": {}}, {"name": "b", "command": "b"}]
    await eyrie_kit.client.session.update(session["id"], mcp_servers=changed)
    await eyrie_kit.turn(session)
    assert latest_launch(eyrie_kit).options.mcp_servers == changed


@pytest.mark.parametrize(
    ("given", "field"),
    [
        ({"env": {"A=B": "c"}}, "env"),
        ({"additional_dirs": ["relative"]}, "additionalDirs[0]"),
        ({"additional_dirs": ["/"] * 101}, "additionalDirs"),
        ({"limits": {"maxTurns": 0}}, "limits.maxTurns"),
        ({"limits": {"maxCostUsd": -1}}, "limits.maxCostUsd"),
        ({"tools": [TOOL, TOOL]}, "tools[1].name"),
        ({"tools": [TOOL | {"name": "open file"}]}, "tools[0].name"),
        ({"tools": [TOOL | {"inputSchema": {"type": "string"}}]}, "tools[0].inputSchema"),
        ({"auto_continue": ["always"]}, "autoContinue[0]"),
        ({"native": {"args": ["\0"]}}, "native.args"),
        ({"ephemeral": True}, "ephemeral"),
    ],
)
async def test_a_bad_value_names_its_field_and_changes_nothing(eyrie_kit, given, field):
    session = await eyrie_kit.session()
    with refused("validation.failed") as refusal:
        await eyrie_kit.client.session.update(session["id"], title="New", **given)

    assert refusal.value.data == {"field": field}
    assert await eyrie_kit.client.session.get(session["id"]) == session


async def test_what_the_agent_lacks_is_said_beforehand_and_refused(eyrie_kit):
    lacking(eyrie_kit, "tools", "costLimit", "outputSchema", "native", "files", imageTypes=["image/png"])
    client, session = eyrie_kit.client, await eyrie_kit.session(limits={"maxTurns": 1})
    svg = await client.upload.create(session["id"], b"<svg/>", "image/svg+xml")

    assert (await client.provider.list())["items"][0]["capabilities"]["tools"] is False
    for request in (
        eyrie_kit.session(tools=[TOOL]),
        eyrie_kit.session(limits={"maxCostUsd": 1}),
        client.turn.start(session["id"], "Go", output_schema=SCHEMA),
        client.turn.start(session["id"], parts=[{"type": "file", "uploadId": svg["id"]}]),
        client.turn.start(session["id"], parts=[{"type": "image", "uploadId": svg["id"]}]),
        client.session.native(session["id"], "ping"),
    ):
        with refused("provider.unsupported"):
            await request


async def test_a_fork_to_another_provider_says_which_options_it_left_behind(eyrie_kit):
    session = await eyrie_kit.session(**every_option(eyrie_kit))
    await eyrie_kit.turn(session)
    lacking(eyrie_kit, "tools")
    fork = await eyrie_kit.client.session.fork(session["id"], provider_id="codex")

    assert (fork["instructions"], "tools" in fork) == ("Be brief.", False)
    assert only(await eyrie_kit.turn(fork), "notice")[0]["text"].endswith("them: tools, native.")


def offering_a_small_model(kit):
    provider = rig_of(kit).provider
    models = [{"id": "small", "name": "S", "default": True, "efforts": ["low"]}, {"id": "big", "name": "B"}]
    declared = provider.dialect.declared

    async def probe(_launch):
        return declared._replace(options=declared.options | {"models": models})

    manager_of(kit).services.catalog._dialects["scripted"] = provider.dialect._replace(probe=probe)


async def test_a_setting_that_only_the_agent_can_judge_is_put_to_it(eyrie_kit):
    offering_a_small_model(eyrie_kit)
    with refused("validation.failed", "small takes .low"):
        await eyrie_kit.session(session_config={"effort": "high"})
    session = await eyrie_kit.session(model="big", session_config={"effort": "high"})
    with refused("validation.failed", "sessionConfig.effort"):
        await eyrie_kit.client.session.update(session["id"], model="small")


async def test_a_mode_that_the_running_agent_offers_is_taken(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session)
    mode = {
        "id": "mode",
        "name": "Mode",
        "type": "select",
        "choices": [{"value": "review", "name": "Review"}],
    }
    rig_of(eyrie_kit).provider.agents[0].options = lambda: {
        "models": [],
        "sessionConfig": [mode],
        "commands": [],
    }

    updated = await eyrie_kit.client.session.update(session["id"], session_config={"mode": "review"})
    assert updated["sessionConfig"] == {"mode": "review"}


async def test_an_output_schema_comes_from_the_queue_after_a_restart(eyrie_kit):
    client, session = eyrie_kit.client, await eyrie_kit.session()
    await client.turn.start(session["id"], eyrie_kit.script(Wait()))
    await client.queue.add(session["id"], eyrie_kit.script(Output({"title": "T"})), output_schema=SCHEMA)
    await eyrie_kit.restart()
    await client.queue.resume(session["id"])

    ending = await first(eyrie_kit, session, "run.completed", status="completed")
    assert ending["output"] == (await client.run.get(ending["runId"]))["output"] == {"title": "T"}
    assert latest_launch(eyrie_kit).turn.output_schema == SCHEMA


@pytest.mark.parametrize(
    ("schema", "field"),
    [
        ({"type": "array"}, "outputSchema"),
        (SCHEMA | {"required": "title"}, "outputSchema.required"),
        (SCHEMA | {"properties": {"a": {"items": {"type": "text"}}}}, "outputSchema.properties.a.items.type"),
    ],
)
async def test_a_malformed_schema_is_refused(eyrie_kit, schema, field):
    with refused("validation.failed") as refusal:
        await eyrie_kit.client.turn.start((await eyrie_kit.session())["id"], "Go", output_schema=schema)
    assert refusal.value.data == {"field": field}


async def test_a_native_request_starts_the_agent_logs_no_run_and_leaves_it_idle(eyrie_kit):
    session = await eyrie_kit.session()
    answer = await eyrie_kit.client.session.native(session["id"], "ping", {"n": 1})

    assert answer == {"result": {"method": "ping", "params": {"n": 1}}}
    assert (await eyrie_kit.events(session), eyrie_kit.agents_running) == ([], 1)
    await trio.sleep(31 * 60)
    assert eyrie_kit.agents_running == 0


async def test_a_native_request_fails_with_an_agent_that_cannot_start_or_is_closed(eyrie_kit):
    provider, session = rig_of(eyrie_kit).provider, await eyrie_kit.session()

    async def never(*_):
        await trio.sleep_forever()

    async def ask(code):
        with refused(code):
            await eyrie_kit.client.session.native(session["id"], "ping")

    await eyrie_kit.turn(session)
    provider.agents[0].call_native = never
    async with trio.open_nursery() as nursery:
        nursery.start_soon(ask, "resource.conflict")
        await trio.sleep(1)
        await eyrie_kit.client.session.close(session["id"])
    provider.handshake = lambda _launch: {}["bug"]
    await ask("internal")
    assert trio.current_time() == 1


async def test_a_native_answer_that_cannot_be_sent_on_is_the_agents_fault(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session)

    async def call_native(_method, _params):
        return json.loads("[" * 200 + "]" * 200)

    rig_of(eyrie_kit).provider.agents[0].call_native = call_native
    with refused("provider.failed", "answer is nested"):
        await eyrie_kit.client.session.native(session["id"], "ping")


async def test_a_new_model_is_judged_against_the_sessions_effort_by_a_daemon_that_has_yet_to_ask(eyrie_kit):
    session = await eyrie_kit.session(session_config={"effort": "high"})
    await eyrie_kit.restart()
    offering_a_small_model(eyrie_kit)

    with refused("validation.failed", "small takes .low"):
        await eyrie_kit.client.session.update(session["id"], model="small")


async def test_an_update_does_not_overtake_one_that_waits_for_the_agents_word(eyrie_kit):
    session, update = await eyrie_kit.session(), eyrie_kit.client.session.update
    rig_of(eyrie_kit).provider.handshake = taking(5)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: update(session["id"], session_config={"mode": "full", "effort": "low"}))
        await trio.sleep(1)
        await update(session["id"], session_config={"mode": "plan"})

    assert (await eyrie_kit.client.session.get(session["id"]))["sessionConfig"]["mode"] == "plan"


async def test_an_update_that_needs_the_agents_word_gets_it_while_a_turns_agent_starts(eyrie_kit):
    session = await eyrie_kit.session(session_config={"effort": "high"})
    await eyrie_kit.restart()
    offering_a_small_model(eyrie_kit)
    rig_of(eyrie_kit).provider.handshake = taking(3)
    await eyrie_kit.client.turn.start(session["id"], "Go")
    await trio.sleep(1)

    with refused("validation.failed", "small takes .low"):
        await eyrie_kit.client.session.update(session["id"], model="small")


async def test_a_mode_that_one_sessions_agent_offered_is_not_forgotten_for_anothers(eyrie_kit):
    def offering(name):
        mode = {"id": "mode", "name": "Mode", "type": "select", "choices": [{"value": name, "name": name}]}
        return lambda: {"models": [], "sessionConfig": [mode], "slashCommands": []}

    sessions = {name: await eyrie_kit.session() for name in ("review", "other")}
    for name, session in sessions.items():
        await eyrie_kit.turn(session)
        rig_of(eyrie_kit).provider.agents[-1].options = offering(name)
        await eyrie_kit.client.session.options(session["id"])
        await eyrie_kit.client.session.close(session["id"])

    updated = await eyrie_kit.client.session.update(
        sessions["review"]["id"], session_config={"mode": "review"}
    )
    assert updated["sessionConfig"]["mode"] == "review"
