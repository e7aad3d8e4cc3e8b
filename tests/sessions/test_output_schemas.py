import pytest

from eyrie_trio.testing import Output
from tests.support.kit import refused


async def ending_of(kit, member, value):
    schema = {"type": "object", "properties": {"ok": member}, "$defs": {"flag": {"type": "boolean"}}}
    prompt = kit.script(Output({"ok": value}))
    run = await kit.client.turn.start((await kit.session())["id"], prompt, output_schema=schema)
    return [event async for event in kit.client.follow_run(run)][-1]


@pytest.mark.parametrize(
    ("member", "good", "bad"),
    [
        ({"type": "boolean"}, True, "no"),
        ({"$ref": "#/$defs/flag"}, False, 0),
        ({"enum": ["a"]}, "a", "b" * 100_000),
        ({"pattern": r"^\p{L}+$"}, "Zoë", "R2"),
        ({"prefixItems": [{"type": "string"}]}, ["a"], [1]),
        ({"items": [{"type": "string"}]}, ["a"], [1]),  # As older drafts spell the same.
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"uniqueItems": True}, [{"a": 1}, {"a": True}], [{"a": 1, "b": 2}, {"b": 2, "a": 1}]),
    ],
    ids=["type", "ref", "long", "pattern", "tuple", "old tuple", "price", "unique"],
)
async def test_an_output_that_does_not_fit_fails_its_run(eyrie_kit, member, good, bad):
    assert (await ending_of(eyrie_kit, member, good))["output"] == {"ok": good}
    ending = await ending_of(eyrie_kit, member, bad)
    assert (ending["status"], ending.get("output")) == ("failed", None)
    assert "does not fit outputSchema: at $.ok" in ending["error"]["message"]
    assert len(ending["error"]["message"]) < 1000


async def test_no_schema_is_fetched(eyrie_kit, tmp_path):
    (tmp_path / "any.json").write_text("{}")
    ending = await ending_of(eyrie_kit, {"$ref": (tmp_path / "any.json").as_uri()}, 1)
    assert "no schema is ever fetched" in ending["error"]["message"]


@pytest.mark.parametrize("member", [{"$ref": "#/properties/ok"}, {"pattern": "^(a|aa)+$"}])
async def test_a_schema_that_cannot_be_applied_fails_only_its_run(eyrie_kit, member):
    ending = await ending_of(eyrie_kit, member, "a" * 100 + "b")
    assert "could not be checked" in ending["error"]["message"]


@pytest.mark.parametrize(("keyword", "value"), [("minimum", "one"), ("pattern", "(")])
async def test_an_invalid_schema_costs_no_turn(eyrie_kit, keyword, value):
    with refused("validation.failed", keyword):
        await ending_of(eyrie_kit, {keyword: value}, 1)
