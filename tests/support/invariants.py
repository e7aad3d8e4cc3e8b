"""What must hold of every session's log, checked on its full view."""

from itertools import groupby


def check_log(events, *, is_finished=True):
    """With `is_finished` false, the last run may still be open."""
    assert [event["sessionSeq"] for event in events] == list(range(1, len(events) + 1)), "a gap in sessionSeq"
    runs = [list(run) for _run_id, run in groupby(events, lambda event: event["runId"])]
    assert len({run[0]["runId"] for run in runs}) == len(runs), "a run went on after another began"
    for run in runs:
        _check_run(run, may_be_open=run is runs[-1] and not is_finished)
    _check_items(events)


def _check_run(run, may_be_open):
    types = [event["type"] for event in run]
    assert [event["seq"] for event in run] == list(range(1, len(run) + 1)), "a gap in seq"
    assert types.count("run.started") == 1, f"a run must start once: {types}"
    started = types.index("run.started")
    opening = {"turn": ["message.user"], "control": ["control.requested"], "background": []}
    assert types[:started] == opening[run[started]["kind"]], f"a run opened wrongly: {types}"
    assert "run.completed" not in types[:-1], f"an event after the end of its run: {types}"
    assert may_be_open or types[-1] == "run.completed", f"a run was left open: {types}"


def _check_items(events):
    open_items, messages = set(), set()
    for event, following in zip(events, [*events[1:], None], strict=False):
        kind, _dot, step = event["type"].partition(".")
        match kind, step:
            case "message", "delta" | "completed" | "retracted":
                _follow_message(event, step, open_items, messages)
            case "tool", "started":
                assert event["openedSeq"] == event["sessionSeq"]
                open_items.add((kind, event["openedSeq"]))
            case "tool", _:
                assert (kind, event["openedSeq"]) in open_items, f"a row for a closed tool: {event}"
                if step == "completed":
                    open_items.remove((kind, event["openedSeq"]))
            case "approval" | "input" | "clientTool" | "control", "requested":
                open_items.add((kind, event.get(f"{kind}Id", event.get("callId"))))
            case "clientTool", "released":
                assert (kind, event["callId"]) in open_items, f"released after its end: {event}"
            case "approval" | "input" | "clientTool" | "control", _:
                assert (kind, event.get(f"{kind}Id", event.get("callId"))) in open_items, (
                    f"resolved twice: {event}"
                )
                open_items.remove((kind, event.get(f"{kind}Id", event.get("callId"))))
            case "run", "completed":
                # Only background work stays open, and then the next run begins in the same transaction.
                handed_on = following and following["createdAt"] == event["createdAt"]
                assert handed_on or not open_items, f"left open at the end of a run: {open_items}"


def _follow_message(event, step, open_items, messages):
    item = ("message", event["openedSeq"])
    if event["openedSeq"] == event["sessionSeq"]:
        messages.add(item)
        open_items.add(item)
    assert item in (messages if step == "retracted" else open_items), f"a row for a closed message: {event}"
    if step != "delta":
        open_items.discard(item)
