import re

import pytest

from eyrie_trio.cli.terminal.dialogs import AGENT_FILES
from tests.support.doc_examples import CHECKOUT
from tests.support.mock_model import Say


@pytest.mark.parametrize(("answer", "trusted"), [("y", True), ("", False)])
def test_a_repository_with_agent_settings_is_asked_about_once(eyrie, answer, trusted):
    eyrie.run(["sh", "-c", "git init -q && mkdir sub && echo Rules > CLAUDE.md"])
    with eyrie.terminal("run", "-p", "demo", "--cwd", "sub", "ask") as terminal:
        terminal.wait_for("Trust this project?")
        assert "CLAUDE.md" in terminal.text
        terminal.type(f"{answer}\n")
        terminal.wait_for("Your answer")
    with eyrie.terminal("run", "-p", "demo", "ask") as terminal:
        terminal.wait_for("Your answer")
    assert [project["trusted"] for project in eyrie.json("project", "list")] == [trusted]


def test_the_question_covers_the_files_that_any_agent_skips():
    sources = "".join(path.read_text() for path in (CHECKOUT / "eyrie_trio/providers").rglob("*.py"))
    lists = re.findall(r"(?:\bTrust\(|_PROJECT_\w+: Final = ).+?[])],?\n", sources, re.DOTALL)
    names = {name.partition("/")[0] for name in re.findall(r'"([\w./]+\.\w[\w./]*|\.\w+)"', "".join(lists))}
    assert {"CLAUDE.md", ".codex", "GEMINI.md"} <= names <= {*AGENT_FILES}


@pytest.mark.real_agent
def test_the_hint_about_trust_works_when_pasted(with_claude, sandbox):
    (sandbox.work / "CLAUDE.md").write_text("Always mention medlars.")
    before, after = sandbox.script(Say("One.")), sandbox.script(Say("Two."))
    hint = re.search("`eyrie (.+?)`", with_claude("run", before).stderr)[1]
    with_claude(*hint.split())
    assert "not trusted" not in with_claude("run", after).stderr
    assert [sandbox.requests(each)[-1].mentions("medlars") for each in (before, after)] == [False, True]
