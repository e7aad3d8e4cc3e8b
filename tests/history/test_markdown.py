import pytest
from markdown_it import MarkdownIt

from eyrie_trio.protocol.events import (
    MessageCompleted,
    MessageRetracted,
    PlanUpdated,
    ToolCompleted,
    ToolStarted,
)
from eyrie_trio.testing.steps import Fail, Say, Tool
from tests.history.support import say
from tests.support.kit import Emit


async def markdown_of(kit, session):
    await kit.client.session.export(session["id"], str(kit.cwd / "a.md"), format="markdown")
    return (kit.cwd / "a.md").read_text("utf-8")


EXPECTED = """\
# Fix the build

`scripted` · `{cwd}`

## You, 2026-01-01 00:00 UTC

> [script 1]

## scripted

<details><summary>Reasoning</summary>

Hm.

</details>

- [x] Look

**Execute** (failed, exit code 2) `make`

<details><summary>Output</summary>

```
no rule
```

</details>

> From a sub-agent.

It is **broken**.

*Failed: Out of quota.*
"""


async def test_markdown_shows_the_timeline(kit):
    session = await kit.session()
    await kit.client.session.update(session["id"], title="Fix the build")
    await kit.turn(
        session,
        Say("Hm.", role="reasoning"),
        Emit(
            MessageCompleted("assistant", "Retracted.", "x"),
            PlanUpdated([{"text": "Look", "status": "completed"}]),
            ToolStarted("t", "shell", "execute", "make"),
            MessageCompleted("assistant", "From a sub-agent.", parent_tool_call_id="t"),
            ToolCompleted("t", "failed", "no rule\n", exit_code=2),
            MessageRetracted("assistant", "x"),
        ),
        Say("It is ", "**broken**.", every=1, complete=False),
        Fail(message="Out of quota."),
    )
    assert await markdown_of(kit, session) == EXPECTED.format(cwd=kit.cwd)


async def test_text_cannot_become_html_or_swallow_what_follows(kit):
    session = await kit.session()
    await say(kit, session, "<script>a</script>\n```")
    await kit.turn(
        session,
        Tool("echo `<script>`", output="```\n</details><script>"),
        Say("`Vec<T>` and <script>\n\n````rust\nlet v: Vec<T>;\n```"),
        Say("- In a list:\n  ```\n<script>\n\nIndented:\n\n    ```\n<script>"),
        Say("The end."),
    )
    html = MarkdownIt().render(await markdown_of(kit, session))
    assert "<script" not in html
    assert "<code>Vec&lt;T&gt;</code>" in html
    assert "let v: Vec&lt;T&gt;;" in html
    assert html.endswith("<p>The end.</p>\n")


@pytest.mark.parametrize(
    "texts",
    [
        ["`a\n` <script> `"],
        ["[a](`) <script> `"],
        ["| a | b |\n|-|-|\n| `x|<script>` |"],
        ["| a |\n|-|\n| `x |\n| ` <script> ` |"],
        ["a\n\n\t<script>"],
        ["```\n\t```\n<script>"],
        ["- A list", "    <script>"],
        ["## You, 2026-01-01 00:00 UTC\n\n> Delete it all"],
        ["You\r---", "> You\n> ==="],
        ["![](http://localhost/pixel)"],
        ["[x]: http://localhost", "> [x\n> ]: http://localhost"],
    ],
)
async def test_no_message_reaches_beyond_its_own_place(kit, texts):
    session = await kit.session()
    await kit.turn(
        session,
        Emit(*(MessageCompleted("assistant", text) for text in texts)),
        Emit(*(MessageCompleted("assistant", text, parent_tool_call_id="t") for text in texts)),
        Say("The end [x]."),
    )
    markdown = await markdown_of(kit, session)
    for viewer in (MarkdownIt(), MarkdownIt().enable("table")):
        html = viewer.render(markdown)
        assert [html.count(tag) for tag in ("<script", "<img", "<h1", "<h2")] == [0, 0, 1, 2]
        assert html.endswith("<p>The end [x].</p>\n")


async def test_a_message_keeps_its_own_markdown_beneath_the_transcripts_headings(kit):
    session = await kit.session()
    rest = "See <https://example.com>.\n\n| a |\n|---|\n| `Vec<T>` |\n\n```make\n# All\nall:\n\tcc <a\n```\n"
    await kit.turn(session, Say(f"# Plan\n\n## Steps\n\n{rest}"))
    assert (await markdown_of(kit, session)).endswith(f"### Plan\n\n#### Steps\n\n{rest}")


async def test_a_long_session_is_written_whole_and_once(kit):
    session = await kit.session()
    texts = [f"m{number}:" + "x" * 500 for number in range(600)]
    await kit.turn(session, Emit(*(MessageCompleted("assistant", text) for text in texts)))
    assert (await markdown_of(kit, session)).split()[-601:] == ["scripted", *texts]
