import time

import pytest
import trio

from eyrie_trio.protocol.events import RunCompleted
from eyrie_trio.protocol.signals import Used
from eyrie_trio.store.tables import usage
from eyrie_trio.store.tables.usage import summed
from eyrie_trio.testing import Background, Crash, Fail, Say, Wait
from tests.support.kit import Emit, only, refused, rig_of

TOKENS = {"inputTokens": 1000, "outputTokens": 100, "cachedTokens": 400}
PRICES = {"big": {"input": 10, "cached": 1, "output": 50}, "small": {"input": 1, "output": 2}}
DAY_SECONDS = 24 * 3600


def use(model="big", **more):
    return Emit(Used(TOKENS | more, model))


def times(count, **more):
    return {name: count * amount for name, amount in TOKENS.items()} | more


def today(kit):
    return time.strftime("%Y-%m-%d", time.localtime(rig_of(kit).now() / 1000))


async def totals(kit, *keys, **filters):
    return (await kit.client.usage.list(group_by=keys, **filters))["items"]


async def set_prices(kit, prices):
    rig_of(kit).config = rig_of(kit).config._replace(prices=prices)
    await kit.restart()


async def test_usage_grows_while_a_run_is_open_and_survives_a_kill(eyrie_kit):
    kit, session = eyrie_kit, await eyrie_kit.session()
    run = await kit.client.turn.start(session["id"], kit.script(use(), Wait(2), use("small"), Wait()))
    for count in (1, 2):
        await trio.sleep(1.5)
        found = await kit.client.run.get(run["id"])
        assert (found["status"], found["model"], found["usage"]) == ("running", "big", times(count))
        assert (await kit.client.session.get(session["id"]))["usage"] == times(count)

    await kit.restart(crash=True)
    [ending] = only(await kit.events(session), "run.completed")
    assert (ending["error"]["code"], ending["model"], ending["usage"]) == ("daemon.crashed", "big", times(2))
    assert (await kit.client.session.get(session["id"]))["usage"] == times(2)
    assert await totals(kit) == [{"runs": 1, "usage": times(2)}]
    assert await totals(kit, "model") == [
        {"model": it, "runs": 1, "usage": TOKENS} for it in ("big", "small")
    ]


@pytest.mark.parametrize("ending", [Fail(), Crash(), Emit(RunCompleted("completed", usage="much"))])
async def test_a_run_keeps_its_usage_however_it_ends(eyrie_kit, ending):
    events = await eyrie_kit.turn(await eyrie_kit.session(), use(), ending)
    assert events[-1]["usage"] == TOKENS


async def test_background_work_keeps_its_usage_when_a_turn_takes_over(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, Background(Wait(1), use(), Wait()))
    await trio.sleep(2)
    await eyrie_kit.turn(session, Say("Next."))
    runs = (await eyrie_kit.client.run.list(session["id"]))["items"]
    assert [run.get("usage") for run in runs] == [None, TOKENS, None, None]


async def test_totals_outlive_sessions_and_count_no_copy(eyrie_kit, tmp_path):
    kit, client = eyrie_kit, eyrie_kit.client
    throwaway, session = await kit.session(ephemeral=True), await kit.session()
    await kit.turn(session, use())
    await kit.turn(throwaway, use())
    await client.session.export(session["id"], tmp_path / "a.eyrie")
    for copy in (
        await client.session.fork(session["id"]),
        await client.session.import_(tmp_path / "a.eyrie"),
    ):
        [run] = (await client.run.list(copy["id"]))["items"]
        assert (run["model"], run["usage"]) == ("big", TOKENS)
        await kit.turn(copy, use())
    await client.session.close(throwaway["id"])
    await client.project.delete(session["projectId"])
    await trio.sleep(60)

    assert rig_of(kit).db.execute("SELECT count(*) FROM runs").get == 0
    assert await totals(kit, "provider") == [{"provider": "scripted", "runs": 4, "usage": times(4)}]
    own = {"project": session["projectId"], "runs": 3, "usage": times(3)}
    assert await totals(kit, "project") == [{"runs": 1, "usage": TOKENS}, own]
    assert await totals(kit, "project", project_id=session["projectId"]) == [own]


async def test_a_run_that_passes_midnight_is_split_and_its_cost_counts_once(eyrie_kit):
    kit = eyrie_kit
    await set_prices(kit, PRICES)
    first, noon = today(kit), rig_of(kit).now() + DAY_SECONDS * 500
    await kit.turn(await kit.session(), use(), Wait(DAY_SECONDS), use(costUsd=2))
    days = [
        {"day": first, "runs": 1, "usage": TOKENS},
        {"day": today(kit), "runs": 1, "usage": times(1, costUsd=2)},
    ]
    assert await totals(kit, "day", "day") == days
    assert await totals(kit, "day", until=noon) + await totals(kit, "day", since=noon) == days
    assert await totals(kit, since=rig_of(kit).now() + 1) == []


async def test_prices_give_a_cost_only_where_there_is_none(eyrie_kit):
    kit, session = eyrie_kit, await eyrie_kit.session()

    async def costs():
        return {each["model"]: each["usage"].get("costUsd") for each in await totals(kit, "model")}

    await kit.turn(session, use("small"))
    assert await costs() == {"small": None}
    await set_prices(kit, PRICES)
    assert (await kit.turn(session, use()))[-1]["usage"]["costUsd"] == 0.0114
    assert (await kit.turn(session, use(costUsd=1)))[-1]["usage"]["costUsd"] == 1
    await kit.turn(session, use("other"))
    assert await costs() == {"big": 1.0114, "small": 0.0012, "other": None}
    await set_prices(kit, {"big": {"input": 0, "output": 0}})
    assert (await costs())["big"] == 1.0114


async def test_a_correction_moves_usage_to_another_model(eyrie_kit):
    session = await eyrie_kit.session()
    await eyrie_kit.turn(session, use("alias"), Emit(Used(times(-1), "alias")), use())
    assert await totals(eyrie_kit, "model") == [{"model": "big", "runs": 1, "usage": TOKENS}]
    assert (await eyrie_kit.client.session.get(session["id"]))["usage"] == TOKENS


async def test_bad_requests_are_refused(eyrie_kit, monkeypatch):
    for field, params in {"groupBy": {"group_by": ["cost"]}, "until": {"since": 2, "until": 1}}.items():
        with refused("validation.failed", field):
            await eyrie_kit.client.usage.list(**params)
    with refused("project.notFound"):
        await totals(eyrie_kit, project_id="none")
    monkeypatch.setattr(usage, "USAGE_TOTALS_MAX", 1)
    await eyrie_kit.turn(await eyrie_kit.session(), use(), use("small"))
    with refused("limit.exceeded"):
        await totals(eyrie_kit, "model")


def test_reports_are_summed_but_never_across_a_model_or_a_cost():
    one, other = Used({"inputTokens": 1}, "a"), Used({"inputTokens": 5}, "b")
    cost, output = Used({"costUsd": 1.0}, "a"), Used({"outputTokens": 3}, "a")
    both = Used({"inputTokens": 2, "outputTokens": 3}, "a")

    assert list(summed([one, output, one, other, one, cost, one])) == [both, other, one, cost, one]
