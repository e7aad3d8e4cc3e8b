from itertools import combinations, permutations

import pytest

from eyrie_trio.protocol import Timeline
from eyrie_trio.protocol.events import EVENT_TYPES
from eyrie_trio.protocol.fold import GROUPING
from tools.codegen.vectors import LOGS, settled_view

each_log = pytest.mark.parametrize("log", LOGS.values(), ids=LOGS)


def folded(events, *fields):
    return [tuple(item.get(field) for field in fields) for item in Timeline(events).items]


def test_the_fold_and_its_vectors_cover_every_type_of_event():
    assert GROUPING.keys() == EVENT_TYPES.keys()
    assert {event["type"] for log in LOGS.values() for event in log} >= EVENT_TYPES.keys()


def test_a_message_grows_by_its_deltas_until_its_completion_replaces_them():
    log = LOGS["completed message"]
    assert folded(log[:2], "text", "done") == [("Helo 世界", False)]
    assert folded(log, "text", "done") == [("Hello 世界 🦅", True)]


def test_an_empty_completion_leaves_the_deltas_standing():
    assert folded(LOGS["empty completion"], "text", "done") == [("Cut short", True)]


@each_log
def test_a_later_versions_field_is_not_taken_for_an_items_text(log):
    unknown = {"tool.completed": {"text": "Later."}, "message.completed": {"output": "Later."}}
    later = [event | unknown.get(event["type"], {}) for event in log]

    def texts(events):
        return [it.get("output" if it["type"] == "tool" else "text") for it in Timeline(events).items]

    assert texts(later) == texts(settled_view(later)) == texts(log)


def test_a_retracted_message_vanishes_even_after_its_completion():
    log = LOGS["retractions"]
    assert folded(log[:3], "text") == [("Whole",)]
    assert Timeline(log).items == []


def test_items_stand_in_the_order_in_which_they_opened():
    assert folded(LOGS["interleaved messages"], "openedSeq", "role", "parentToolCallId") == [
        (1, "reasoning", None),
        (2, "assistant", "t"),
    ]


def test_a_tool_call_gathers_its_events_and_stays_in_the_run_that_began_it():
    log = LOGS["completed tool"]
    assert folded(log[:3], "status", "output") == [("running", "cc")]
    assert Timeline(log).items == [
        {
            "type": "tool",
            "openedSeq": 1,
            "runId": "r",
            "createdAt": 10,
            "toolCallId": "t1",
            "name": "sh",
            "kind": "execute",
            "title": "make",
            "input": {"target": "all"},
            "locations": [{"path": "/Makefile"}],
            "status": "completed",
            "output": "cc -o app",
            "exitCode": 0,
        }
    ]


def test_truncated_output_is_used_only_when_nothing_was_streamed():
    assert folded(LOGS["truncated tools"], "output") == [("all of it",), ("some",)]


def test_a_request_is_pending_until_its_answer_joins_it():
    log = LOGS["requests"]
    assert folded(log[:2], "type", "status") == [("approval", "pending"), ("input", "pending")]
    assert folded(log, "openedSeq", "status", "decision", "answers") == [
        (1, "resolved", "deny", None),
        (2, "resolved", None, {"q": ["Ada"]}),
    ]


def test_an_item_that_began_on_an_earlier_page_shows_once_it_can_be_drawn():
    assert Timeline(LOGS["requests"][2:]).items == []
    assert Timeline(LOGS["completed tool"][1:3]).items == []
    assert folded(LOGS["completed tool"][1:], "openedSeq", "title") == [(1, "make")]


def test_a_rewind_takes_out_what_began_between_its_number_and_its_own_run():
    assert folded(LOGS["rewind"], "type") == [
        ("files.changed",),
        ("control.requested",),
        ("session.rewound",),
    ]


def test_unknown_types_of_event_are_ignored():
    assert Timeline(LOGS["unknown types"]).items == []


@each_log
def test_order_repeats_and_looking_in_between_change_nothing(log):
    for order in permutations(log):
        timeline = Timeline()
        for count, event in enumerate(order, 1):
            timeline.add([event, order[0]])
            assert timeline.items == Timeline(filter(order[:count].__contains__, log)).items


@each_log
def test_any_mix_of_the_full_and_settled_views_folds_alike(log):
    settled = settled_view(log)
    hidden = [event for event in log if event not in settled]
    for count in range(len(hidden) + 1):
        for seen in combinations(hidden, count):
            assert Timeline([*seen, *settled]).items == Timeline(log).items


@each_log
def test_last_is_the_end_of_the_items(log):
    items = Timeline(log).items
    for count in range(len(items) + 2):
        assert Timeline(log).last(count) == items[::-1][:count][::-1]


def test_a_delta_reads_no_earlier_event_and_changes_no_list_that_was_given_out():
    first = LOGS["completed message"][0]
    earlier = [first | {"sessionSeq": seq, "openedSeq": min(seq, 50), "text": "a"} for seq in range(1, 100)]
    timeline = Timeline(earlier)
    before = timeline.items
    for event in earlier[:-1]:
        event.clear()

    timeline.add([earlier[-1] | {"sessionSeq": 100, "text": "b"}])

    assert (before[-1]["text"], timeline.items[-1]["text"]) == ("a" * 50, "a" * 50 + "b")
    assert timeline.items[0] is before[0]
