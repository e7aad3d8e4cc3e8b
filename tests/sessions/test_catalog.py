import pytest

from eyrie_trio.protocol import EyrieError
from tests.support.kit import refused, rig_of


async def test_only_get_asks_the_agent_and_its_answer_is_kept_until_refresh_or_update(eyrie_kit):
    providers, probes = eyrie_kit.client.provider, []

    async def count(launch):
        probes.append(launch)

    rig_of(eyrie_kit).provider.handshake = count
    assert (await providers.list())["items"][0]["auth"] == {"status": "unknown"}
    for _ in range(2):
        assert (await providers.get("scripted"))["auth"] == {"status": "ok"}
    assert len(probes) == 1

    await providers.get("scripted", refresh=True)
    await providers.update("scripted", config={"args": ["--fast"]})
    await providers.get("scripted")
    assert [launch.program.args for launch in probes] == [(), (), ("--fast",)]


async def test_an_agent_that_does_not_answer_is_described_with_its_problem(eyrie_kit):
    async def fail(_launch):
        raise EyrieError("provider.failed", "It exited with code 3.")

    rig_of(eyrie_kit).provider.handshake = fail

    assert (await eyrie_kit.client.provider.get("scripted"))["problem"] == "It exited with code 3."


async def test_an_added_provider_keeps_its_environment_to_itself(eyrie_kit):
    providers = eyrie_kit.client.provider
    await providers.add("mine", kind="scripted", config={"env": {"KEY": "secret"}})
    updated = await providers.update("mine", config={"executablePath": "/no/such/agent"})
    assert not updated["available"]
    assert updated["config"] == {"executablePath": "/no/such/agent", "envNames": ["KEY"]}
    assert (await providers.update("mine", clear=["executablePath"]))["available"]

    await eyrie_kit.turn(await eyrie_kit.client.session.create("mine", cwd=str(eyrie_kit.cwd)))
    assert rig_of(eyrie_kit).provider.agents[0].launch.program.env == {"KEY": "secret"}


async def test_single_variables_change_without_the_others(eyrie_kit):
    providers = eyrie_kit.client.provider
    added = await providers.add("mine", kind="scripted", config={"env": {"KEY": "secret", "OLD": "1"}})
    updated = await providers.update("mine", config=added["config"], set_env={"PORT": "1"}, unset_env=["OLD"])
    assert updated["config"] == {"envNames": ["KEY", "PORT"]}
    with refused("validation.failed"):
        await providers.update("mine", set_env={"A=B": "c"})

    await eyrie_kit.turn(await eyrie_kit.client.session.create("mine", cwd=str(eyrie_kit.cwd)))
    assert rig_of(eyrie_kit).provider.agents[0].launch.program.env == {"KEY": "secret", "PORT": "1"}


async def test_providers_are_paged_and_only_added_ones_can_be_removed(eyrie_kit):
    providers = eyrie_kit.client.provider
    await providers.add("mine", kind="scripted")
    page = await providers.list(limit=1)
    assert [item["id"] for item in (await providers.list(cursor=page["nextCursor"]))["items"]] == ["mine"]

    with refused("resource.conflict"):
        await providers.add("scripted", kind="scripted")
    with refused("resource.conflict"):
        await providers.remove("scripted")
    await providers.remove("mine")
    with refused("provider.notFound"):
        await providers.get("mine")


@pytest.mark.parametrize("config", [{"executablePath": "~a\0"}, {"args": ["\0"]}, {"env": {"A=B": "c"}}])
async def test_a_config_that_no_program_could_be_given_is_not_saved(eyrie_kit, config):
    with refused("validation.failed"):
        await eyrie_kit.client.provider.update("scripted", config=config)

    assert (await eyrie_kit.client.provider.list())["items"][0]["config"] == {}


async def test_a_home_directory_that_cannot_be_searched_hides_no_program(eyrie_kit):
    updated = await eyrie_kit.client.provider.update("scripted", config={"env": {"HOME": "/" + "x" * 5000}})

    assert updated["available"]
