import pytest

from eyrie_trio.cli.terminal import markdown, output
from eyrie_trio.cli.terminal.transcript import Transcript

ESCAPE = "\x1b]52;c;AAAA\x07\r\x9b\u202e"


@pytest.fixture(params=["pipe", "terminal"])
def render(request, capsys, monkeypatch):
    monkeypatch.setattr(type(output.out), "is_terminal", request.param == "terminal")
    monkeypatch.setenv("TERM", "dumb")  # Our own styles are left out, so any escape code is an agent's.

    def render(*events, whole=False):
        with Transcript(output.out, whole=whole) as transcript:
            for event in events:
                transcript.add({"openedSeq": 1, "role": "assistant", **event})
        return capsys.readouterr().out

    return render


def delta(text, **fields):
    return {"type": "message.delta", "text": text, **fields}


def completed(text, **fields):
    return {"type": "message.completed", "text": text, **fields}


def tool(**fields):
    return {"type": "tool.completed", "toolCallId": "t", "title": "Run", "status": "completed", **fields}


def test_no_text_of_an_agent_is_obeyed(render):
    diffs = [{"path": ESCAPE, "kind": "add", "unified": ESCAPE}]
    question = {"text": ESCAPE, "options": [{"label": ESCAPE, "description": ESCAPE}]}
    shown = render(
        {"type": "message.user", "text": ESCAPE},
        completed(f"{ESCAPE} [a](http://x/%1B[2J) <http://x/%1B[2J> &#13;&#x202e;\n```\n{ESCAPE}\n```"),
        completed(ESCAPE, role="reasoning"),
        tool(title=ESCAPE, output=ESCAPE),
        {"type": "approval.requested", "kind": "plan", "title": ESCAPE, "text": ESCAPE, "diffs": diffs},
        {"type": "approval.requested", "kind": "tool", "title": "t", "input": {ESCAPE: [ESCAPE]}},
        {"type": "input.requested", "questions": [question]},
        {"type": "plan.updated", "steps": [{"text": ESCAPE, "status": "pending"}]},
        {"type": "notice", "level": "error", "text": ESCAPE},
        {"type": "run.completed", "status": "failed", "error": {"code": ESCAPE, "message": ESCAPE}},
    )
    assert not set(shown) & set("\x1b\x07\r\x9b\u202e")
    assert shown.count("␛]52;c;AAAA␇␍") == 18


@pytest.mark.parametrize("step", [1, 7])
def test_streamed_text_reads_as_the_whole_text_does(render, step):
    text = "# Title\n\nOne\ntwo.\n\n- a\n- b\n  - c\n\n```py\nx = 1\n\ny = 2\n```\n\n1. d\n2. e\n\nEnd."
    deltas = [delta(text[start : start + step]) for start in range(0, len(text) - 10, step)]
    assert render(*deltas, completed(text)) == render(completed(text))


def test_a_long_streamed_block_is_not_parsed_again_for_every_line(render, monkeypatch):
    parsed, split = [], markdown.split_finished
    monkeypatch.setattr(markdown, "split_finished", lambda text: parsed.append(text) or split(text))
    lines = ["```\n", *["x = 1\n"] * 500, "```\n", "\nEnd.\n"]
    shown = render(*map(delta, lines))
    assert sum(map(len, parsed)) < 20 * len("".join(lines))
    assert shown == render(completed("".join(lines)))


def test_markdown_loses_no_text(render):
    shown = render(completed("Use List<String>, :smile: and [bold]. See [docs](https://example.org/a)."))
    for text in ["List<String>", ":smile:", "[bold]", "https://example.org/a"]:
        assert text in shown


def test_text_that_was_replaced_or_withdrawn_is_marked(render):
    assert "final wording" in render(delta("Draft"), completed("Final"))
    assert "took that back" in render(delta("Draft"), {"type": "message.retracted"})


def test_long_output_is_cut_unless_asked_for_whole(render):
    event = tool(output="\n".join(f"line {number}" for number in range(20)), status="failed", exitCode=2)
    assert "line 7\n  … 12 more lines\n  ✗ failed with exit code 2" in render(event)
    assert "line 19" in render(event, whole=True)


def test_an_unknown_event_is_passed_over(render):
    assert render({"type": "message.future"}, {"type": "tool.future"}, {"type": "future"}) == ""


def test_a_quota_is_shown_once_and_only_when_it_runs_low(render):
    def quota(percent):
        return {
            "type": "limits.updated",
            "limits": [{"id": "week", "name": "Weekly", "usedPercent": percent}],
        }

    assert render(quota(10), quota(85), quota(86)) == "! Weekly: 85% used\n"


def test_an_ending_says_why_and_what_came_of_it(render):
    ending = {"type": "run.completed", "status": "completed"}
    error = {"code": "provider.rateLimited", "message": "Out of quota.", "data": {"resetsAt": 86_400_000}}
    assert "limit resets on" in render(ending | {"status": "failed", "error": error})
    assert "daemon was stopped" in render(ending | {"status": "interrupted", "interruptedBy": "shutdown"})
    assert "limit of cost" in render(ending | {"stopReason": "budget"})
    assert '"bird": "owl"' in render(ending | {"output": {"bird": "owl"}})


def test_changes_that_have_no_diff_are_named(render):
    shown = render({"type": "files.changed", "files": [], "uncovered": ["/work/.env"]})

    assert shown.strip() == "! /work/.env: changed, but there is no earlier copy, so no diff and no undo."
