from eyrie_trio.protocol import Timeline
from eyrie_trio.protocol.events import (
    EVENT_TYPES,
    MessageCompleted,
    MessageDelta,
    MessageRetracted,
    Notice,
    PlanUpdated,
    RunCompleted,
    ToolCompleted,
    ToolDelta,
    ToolStarted,
    ToolUpdated,
)
from eyrie_trio.protocol.fold import GROUPING
from eyrie_trio.store.log.effects import EFFECTS
from tests.support.invariants import check_log
from tests.support.kit import Emit, only, types

START = ToolStarted("t", "sh", "execute", "ls")


async def logged(kit, *bodies):
    """The full and the settled rows of a turn in which the agent says this."""
    session = await kit.session()
    full = await kit.turn(session, Emit(*bodies))
    check_log(full)
    return full[3:-1], (await kit.events(session, "settled"))[3:-1]


def texts(events):
    return [item.get("text", item.get("output")) for item in Timeline(events).items]


def test_the_registry_the_effects_and_the_fold_cover_the_same_types():
    assert EVENT_TYPES.keys() == EFFECTS.keys() == GROUPING.keys()


async def test_the_completion_outranks_its_deltas_and_needs_none(eyrie_kit):
    full, settled = await logged(
        eyrie_kit,
        MessageDelta("assistant", "he", "a"),
        MessageDelta("assistant", "l", "a"),
        MessageCompleted("assistant", "hello", "a"),
        MessageCompleted("assistant", "alone", "b"),
    )

    assert texts(full) == texts(settled) == ["hello", "alone"]
    assert types(settled) == ["message.completed"] * 2


async def test_a_reused_id_is_a_new_item(eyrie_kit):
    message = [MessageDelta("assistant", "x", "a"), MessageCompleted("assistant", None, "a")]
    full, _ = await logged(eyrie_kit, *message, *message)

    assert [event["openedSeq"] for event in full] == [4, 4, 6, 6]


async def test_a_completion_takes_the_open_anonymous_item_of_its_role(eyrie_kit):
    full, _ = await logged(
        eyrie_kit,
        MessageDelta("reasoning", "hm"),
        MessageDelta("assistant", "x"),
        MessageCompleted("assistant", "xy", "named"),
    )

    assert texts(full) == ["hm", "xy"]


async def test_a_retraction_takes_the_latest_such_item_even_a_finished_one(eyrie_kit):
    full, settled = await logged(
        eyrie_kit,
        MessageCompleted("assistant", "kept", "a"),
        MessageDelta("assistant", "gone", "a"),
        MessageCompleted("assistant", None, "a"),
        *[MessageRetracted("assistant", "a")] * 2,
        MessageRetracted("assistant", "never said"),
    )

    assert texts(full) == texts(settled) == ["kept"]
    assert (len(only(full, "message.retracted")), only(settled, "message.delta")) == (1, [])


async def test_empty_completions_and_rows_for_closed_tools_are_dropped(eyrie_kit):
    late = [ToolDelta("t", "x"), ToolUpdated("t", title="x"), ToolCompleted("t", "failed")]
    full, _ = await logged(
        eyrie_kit, MessageCompleted("assistant", ""), START, ToolCompleted("t", "completed"), *late
    )

    assert types(full) == ["tool.started", "tool.completed"]


async def test_a_completion_describes_its_call_as_last_updated(eyrie_kit):
    full, _ = await logged(eyrie_kit, START, ToolUpdated("t", title="ls -l"), ToolCompleted("t", "completed"))

    assert [full[-1][field] for field in ("name", "kind", "title")] == ["sh", "execute", "ls -l"]


async def test_only_a_whole_non_empty_completion_hides_deltas(eyrie_kit):
    full, settled = await logged(
        eyrie_kit,
        *[START, ToolDelta("t", "all of it"), ToolCompleted("t", "completed", "all...", truncated=True)],
        *[START, ToolDelta("t", "streamed"), ToolCompleted("t", "completed", "")],
        *[MessageDelta("plan", "step"), PlanUpdated([])],
    )

    assert settled == full
    assert texts(full)[:3] == ["all of it", "streamed", "step"]


async def test_an_invalid_event_becomes_a_notice_and_its_batch_commits(eyrie_kit):
    deep = []
    for _ in range(500):
        deep = [deep]
    full, _ = await logged(
        eyrie_kit,
        MessageDelta("poet", "x"),
        MessageDelta("assistant", "\ud800"),
        ToolStarted("t", "sh", "execute", "ls", deep),
        Notice("info", "fine", "Still here."),
    )

    assert [event["code"] for event in full] == ["event.invalid"] * 3 + ["fine"]


async def test_a_run_ends_even_if_its_ending_is_invalid(eyrie_kit):
    ending = RunCompleted("completed", usage={"inputTokens": 10**30})
    events = await eyrie_kit.turn(await eyrie_kit.session(), Emit(ending))

    assert (events[-2]["code"], events[-1]["status"]) == ("event.invalid", "completed")
